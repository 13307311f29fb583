//! WASI has no terminals. With `exec -t` the user's own is in raw mode, so the door does the little
//! that a terminal's driver would: it echoes, edits a line, and turns line endings.

/// A longer line is passed on in parts, and its start can no longer be edited.
const MAX_LINE_BYTES: usize = 4096;
const INTERRUPT: u8 = 3;
const END: u8 = 4;
const BACKSPACE: u8 = 8;
const DELETE: u8 = 127;

#[derive(Default)]
pub(super) struct Terminal {
    line: Vec<u8>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Typed {
    pub echo: Vec<u8>,
    /// For the program.
    pub input: Vec<u8>,
    pub ending: Option<Ending>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Ending {
    OfInput,
    Interrupt,
}

impl Terminal {
    pub(super) fn press(&mut self, keys: &[u8]) -> Typed {
        let mut typed = Typed::default();
        for &key in keys {
            match key {
                INTERRUPT => return Typed { ending: Some(Ending::Interrupt), ..typed },
                END if self.line.is_empty() => typed.ending = Some(Ending::OfInput),
                END => typed.input.append(&mut self.line),
                b'\r' | b'\n' => {
                    typed.input.extend(self.line.drain(..).chain(*b"\n"));
                    typed.echo.extend(b"\r\n");
                }
                BACKSPACE | DELETE => {
                    // The whole of a character in UTF-8.
                    if let Some(start) = self.line.iter().rposition(|byte| byte & 0xc0 != 0x80) {
                        self.line.truncate(start);
                        typed.echo.extend(b"\x08 \x08");
                    }
                }
                _ => {
                    self.line.push(key);
                    typed.echo.push(key);
                    if self.line.len() >= MAX_LINE_BYTES {
                        typed.input.append(&mut self.line);
                    }
                }
            }
        }
        typed
    }
}

pub(super) fn shown(output: &[u8]) -> Vec<u8> {
    output.split(|byte| *byte == b'\n').collect::<Vec<_>>().join(&b"\r\n"[..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_edited_before_the_program_gets_it() {
        let mut terminal = Terminal::default();
        assert_eq!(terminal.press("aé".as_bytes()).input, b"");
        let typed = terminal.press(b"\x7fb\r\x7f\x04");
        assert_eq!((&typed.input[..], &typed.echo[..]), (&b"ab\n"[..], &b"\x08 \x08b\r\n"[..]));
        assert_eq!(typed.ending, Some(Ending::OfInput));
        assert_eq!(terminal.press(b"x\x03").ending, Some(Ending::Interrupt));
        assert_eq!(shown(b"a\nb\n"), b"a\r\nb\r\n");
    }
}
