//! Users' text in messages: suggestions, quoting and escaping.

use std::borrow::Cow;

/// No field, kind or option is this long, and edit distance is quadratic.
const MAX_NEAR_MISS_BYTES: usize = 128;
/// Enough of a value to recognise it, while a megabyte of it stays out of the terminal.
const MAX_QUOTED_CHARS: usize = 100;

/// The candidate that `word` is most likely a slip for, if any is close.
pub fn near_miss<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if word.len() > MAX_NEAR_MISS_BYTES {
        return None;
    }
    let fold = |text: &str| text.to_lowercase().replace(['-', '_'], "");
    let word = fold(word);
    let allowed = (word.len() / 3).clamp(1, 3);
    candidates
        .into_iter()
        .map(|candidate| (strsim::osa_distance(&word, &fold(candidate)), candidate))
        .filter(|&(distance, _)| distance <= allowed && distance < word.len())
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, candidate)| candidate)
}

/// Control characters, and those that break a line or reorder it.
fn acts(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with everything that a terminal would act on written as an escape.
pub fn printable(text: &str) -> Cow<'_, str> {
    escaped(text, acts, |c| c.escape_default().to_string())
}

/// Like [`printable`], but lines and tabs stay.
pub fn printable_lines(text: &str) -> Cow<'_, str> {
    escaped(text, |c| acts(c) && !matches!(c, '\n' | '\t'), |c| c.escape_default().to_string())
}

/// The same JSON, with an escape for what a terminal would act on and JSON lets stand.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    escaped(json, |c| acts(c) && c >= '\x7f', |c| format!("\\u{:04x}", u32::from(c)))
}

fn escaped(text: &str, needs: fn(char) -> bool, escape: fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(needs) {
        return Cow::Borrowed(text);
    }
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if needs(c) {
            out.push_str(&escape(c));
        } else {
            out.push(c);
        }
    }
    Cow::Owned(out)
}

/// `text` in double quotes, escaped and cut short.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// A clause to append to a message; empty when nothing is close.
pub(crate) fn did_you_mean<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> String {
    near_miss(word, candidates).map(|near| format!("; did you mean {near:?}?")).unwrap_or_default()
}

pub(crate) const CURLY_QUOTES: [char; 5] = ['“', '”', '‘', '’', '„'];
pub(crate) const FALSE_SPACES: [char; 5] =
    ['\u{a0}', '\u{2007}', '\u{202f}', '\u{200b}', '\u{3000}'];

/// A clause about the characters that web pages and word processors slip in; empty without them.
pub(crate) fn lookalike_hint(text: &str) -> &'static str {
    if text.contains(FALSE_SPACES) {
        "; there is a non-breaking or invisible space here: retype it as an ordinary space"
    } else if text.contains(CURLY_QUOTES) {
        "; there are curly quotes here: retype them as straight quotes"
    } else {
        ""
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_only_what_is_close() {
        let fields = ["replicas", "selector", "imagePullPolicy", "env"];
        for (word, want) in [
            ("replica", Some("replicas")),
            ("selcetor", Some("selector")),
            ("image_pull_policy", Some("imagePullPolicy")),
            ("ENV", Some("env")),
            ("volumes", None),
            ("", None),
        ] {
            assert_eq!(near_miss(word, fields), want, "{word}");
        }
    }

    #[test]
    fn escapes_what_a_terminal_would_act_on() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}ø"), "a\\u{1b}[2J\\n\\u{202e}ø");
        assert!(matches!(printable("Tromsø"), Cow::Borrowed(_)));
        assert_eq!(printable_lines("a\n\tb\r\u{9b}"), "a\n\tb\\r\\u{9b}");
    }

    #[test]
    fn printable_json_means_the_same() {
        let value = serde_json::json!({ "a\u{85}": "\x1b\x7f\\\u{9b}\u{202e}ø" });
        let text = format!("{value:#}");
        let text = printable_json(&text);
        assert_eq!(printable_lines(&text), text);
        assert_eq!(text.parse::<serde_json::Value>().unwrap(), value);
    }
}
