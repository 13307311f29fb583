//! From the bytes that an editor saved to text with `\n` line endings.

use super::ParseError;

const BOM: char = '\u{feff}';

pub fn to_text(bytes: &[u8]) -> Result<String, ParseError> {
    // Without a byte order mark, the zeros around the first character give the encoding away,
    // since a manifest starts with ASCII.
    let (name, decoded) = match bytes {
        [0, b'a', b's', b'm', ..] => {
            let message =
                "this is a Wasm file, not a manifest; upload it with `skerry push FILE NAME:TAG`";
            return Err(ParseError { line: None, message: message.into() });
        }
        [0, 0, 0xfe, 0xff, ..] | [0, 0, 0, _, ..] => ("UTF-32", utf32(bytes, u32::from_be_bytes)),
        [0xff, 0xfe, 0, 0, ..] | [_, 0, 0, 0, ..] => ("UTF-32", utf32(bytes, u32::from_le_bytes)),
        [0xfe, 0xff, ..] | [0, _, ..] => ("UTF-16", utf16(bytes, u16::from_be_bytes)),
        [0xff, 0xfe, ..] | [_, 0, ..] => ("UTF-16", utf16(bytes, u16::from_le_bytes)),
        _ => ("UTF-8", utf8(bytes)),
    };
    let text = decoded.map(|text| normalise(&text)).map_err(|before| {
        let cause = match name {
            "UTF-8" => "it may have been saved as Latin-1 or Windows-1252",
            _ => "it may be cut short, or joined to a file in another encoding",
        };
        ParseError::at(
            last_line(&normalise(&before)),
            format!("the file is not valid {name} here; {cause}: save it as UTF-8"),
        )
    })?;
    match text
        .char_indices()
        .find(|&(_, c)| c.is_ascii_control() && !matches!(c, '\n' | '\t' | '\x7f'))
    {
        Some((at, c)) => Err(ParseError::at(
            last_line(&text[..at]),
            format!(
                "control character U+{:04X}; remove it, or write it as an escape in double quotes",
                u32::from(c)
            ),
        )),
        None => Ok(text),
    }
}

fn last_line(text: &str) -> usize {
    text.matches('\n').count() + 1
}

/// Joined files have a byte order mark at the start of each, and so at the start of a line.
fn normalise(text: &str) -> String {
    let text = text.trim_start_matches(BOM).replace("\r\n", "\n").replace('\r', "\n");
    text.replace("\n\u{feff}", "\n")
}

/// The text, or as an error the part of it before the first fault.
type Decoded = Result<String, String>;

fn utf8(bytes: &[u8]) -> Decoded {
    match str::from_utf8(bytes) {
        Ok(text) => Ok(text.to_owned()),
        Err(error) => Err(String::from_utf8_lossy(&bytes[..error.valid_up_to()]).into_owned()),
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Decoded {
    let (units, rest) = bytes.as_chunks();
    gather(char::decode_utf16(units.iter().copied().map(unit)).map(Result::ok), rest)
}

fn utf32(bytes: &[u8], unit: fn([u8; 4]) -> u32) -> Decoded {
    let (units, rest) = bytes.as_chunks();
    gather(units.iter().copied().map(unit).map(char::from_u32), rest)
}

fn gather(chars: impl Iterator<Item = Option<char>>, left_over: &[u8]) -> Decoded {
    let mut text = String::new();
    for c in chars {
        match c {
            Some(c) => text.push(c),
            None => return Err(text),
        }
    }
    if left_over.is_empty() { Ok(text) } else { Err(text) }
}
