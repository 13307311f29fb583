//! What reaches the terminal, and the exit code.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::{Context, Error, Result};
use skerry_objects::{Status, printable};

/// The space between two columns, as in kubectl.
const GAP: usize = 3;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Exit {
    /// The command has printed its errors already.
    #[error("failed")]
    Reported,
    /// Whoever read the output has had enough, as `head` does.
    #[error("the output was closed")]
    OutputClosed,
    /// As `Reported`, for `diff`, where 1 says that there are differences.
    #[error("failed")]
    Trouble,
}

/// Writes what a command was asked to show. The command ends if nobody reads it.
pub(crate) fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(Exit::OutputClosed.into()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

/// Reports a step on standard output. The work goes on whether or not anybody reads it.
pub(crate) fn say(text: impl Display) {
    let _ = write_lines(io::stdout().lock(), text);
}

/// Like [`say`], on standard error.
pub(crate) fn note(text: impl Display) {
    let _ = write_lines(io::stderr().lock(), text);
}

fn write_lines(mut out: impl Write, text: impl Display) -> io::Result<()> {
    text.to_string().split('\n').try_for_each(|line| writeln!(out, "{}", printable(line)))
}

pub(crate) fn complain(error: &Error) {
    match (error.downcast_ref::<Exit>(), error.downcast_ref::<Status>()) {
        (Some(_), _) => {}
        (_, Some(status)) => note(format_args!("Error from server ({}): {status}", status.reason)),
        _ => note(format_args!("error: {error:#}")),
    }
}

pub(crate) fn conclude(outcome: Result<()>) -> ExitCode {
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if matches!(error.downcast_ref(), Some(Exit::OutputClosed)) => ExitCode::SUCCESS,
        Err(error) if matches!(error.downcast_ref(), Some(Exit::Trouble)) => ExitCode::from(2),
        Err(error) => {
            complain(&error);
            ExitCode::FAILURE
        }
    }
}

/// Lets a command carry on past the objects that it fails on, and still end in failure.
#[derive(Default)]
pub(crate) struct Failures {
    any: bool,
}

impl Failures {
    pub(crate) fn check<T>(&mut self, outcome: Result<T>) -> Option<T> {
        self.any |= outcome.is_err();
        outcome.inspect_err(complain).ok()
    }

    pub(crate) fn any(&self) -> bool {
        self.any
    }

    pub(crate) fn finish(self) -> Result<()> {
        if self.any { Err(Exit::Reported.into()) } else { Ok(()) }
    }
}

/// Aligns rows. It remembers its widths, so that the later rows of a watch line up too.
#[derive(Default)]
pub(crate) struct Columns {
    widths: Vec<usize>,
}

impl Columns {
    pub(crate) fn render(&mut self, rows: &[Vec<String>]) -> String {
        for row in rows {
            self.widths.resize(self.widths.len().max(row.len()), 0);
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = printable(cell).chars().count().max(*width);
            }
        }
        let mut text = String::new();
        for row in rows {
            for (cell, width) in row.iter().map(|cell| printable(cell)).zip(&self.widths) {
                text.push_str(&cell);
                text.push_str(&" ".repeat(width + GAP - cell.chars().count()));
            }
            text.truncate(text.trim_end_matches(' ').len());
            text.push('\n');
        }
        text
    }
}

pub(crate) fn cells<const N: usize>(cells: [&str; N]) -> Vec<String> {
    cells.map(str::to_owned).into()
}

/// `1 node` or `2 nodes`.
pub(crate) fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// In decimal units, as carriers and the makers of cards count.
pub(crate) fn size(bytes: u64) -> String {
    let units = [("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)];
    match units.into_iter().find(|(_, scale)| bytes as f64 >= *scale) {
        Some((unit, scale)) => format!("{:.1} {unit}", bytes as f64 / scale),
        None => format!("{bytes} B"),
    }
}

/// `word` as a POSIX shell must be given it.
pub(crate) fn shell_word(word: impl Display) -> String {
    let word = word.to_string();
    let plain = |c: char| c.is_ascii_alphanumeric() || "/._-+:@,".contains(c);
    if word.chars().all(plain) { word } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_align_and_keep_their_widths() {
        let mut columns = Columns::default();
        let table = columns.render(&[cells(["NAME", "AGE"]), cells(["tromsø", "1\x1b[2J"])]);
        assert_eq!(table, "NAME     AGE\ntromsø   1\\u{1b}[2J\n");
        assert_eq!(columns.render(&[cells(["a", "2"])]), "a        2\n");
    }

    #[test]
    fn quotes_only_what_a_shell_would_read() {
        assert_eq!(shell_word("/opt/skerry-1.0"), "/opt/skerry-1.0");
        assert_eq!(shell_word("/Jo's $files"), r"'/Jo'\''s $files'");
    }
}
