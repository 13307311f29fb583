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

/// `text` with everything that a terminal would act on written as an escape.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if acts(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    Cow::Owned(escaped)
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
    }
}
