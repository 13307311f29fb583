//! Cuts a log into whole lines, so that several logs can share one output.

use skerry_objects::printable_lines;

/// A line that grows past this is printed in parts.
const MAX_LINE_BYTES: usize = 64 * 1024;

pub(crate) struct Lines {
    prefix: String,
    terminal: bool,
    unfinished: Vec<u8>,
}

impl Lines {
    pub(crate) fn new(prefix: String, terminal: bool) -> Self {
        Self { prefix, terminal, unfinished: Vec::new() }
    }

    /// What can be printed now.
    pub(crate) fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.unfinished.extend_from_slice(part);
            if part.ends_with(b"\n") || self.unfinished.len() > MAX_LINE_BYTES {
                out.append(&mut self.take());
            }
        }
        out
    }

    pub(crate) fn finish(mut self) -> Vec<u8> {
        if self.unfinished.is_empty() { Vec::new() } else { self.take() }
    }

    fn take(&mut self) -> Vec<u8> {
        let whole = std::mem::take(&mut self.unfinished);
        let line = whole.strip_suffix(b"\n").unwrap_or(&whole);
        let tamed =
            self.terminal.then(|| tame(String::from_utf8_lossy(line).trim_end_matches('\r')));
        [self.prefix.as_bytes(), tamed.as_ref().map_or(line, String::as_bytes), b"\n"].concat()
    }
}

/// Lets tabs and colours through, and escapes whatever else a terminal would act on.
fn tame(line: &str) -> String {
    let escape = |text: &str| printable_lines(text).into_owned();
    let mut parts = line.split("\x1b[");
    let (mut out, mut coloured) = (escape(parts.next().unwrap_or_default()), false);
    for part in parts {
        let colour =
            part.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').starts_with('m');
        coloured |= colour;
        out.push_str(&if colour { "\x1b[".to_owned() } else { escape("\x1b[") });
        out.push_str(&escape(part));
    }
    if coloured { out + "\x1b[0m" } else { out }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefixes_whole_lines_however_they_arrive() {
        let mut lines = Lines::new("[a] ".into(), false);
        assert_eq!(lines.push(b"on"), b"");
        assert_eq!(lines.push(b"e\n\xff\nthr"), b"[a] one\n[a] \xff\n");
        assert_eq!(lines.finish(), b"[a] thr\n");
    }

    #[test]
    fn a_terminal_gets_colours_and_no_commands() {
        assert_eq!(tame("\x1b[1;31mred\tx"), "\x1b[1;31mred\tx\x1b[0m");
        assert_eq!(tame("a\x1b[2J\x1b]0;t\x07"), r"a\u{1b}[2J\u{1b}]0;t\u{7}");
    }
}
