//! An upload's progress on standard error: a bar on a terminal, and a few lines anywhere else.

use std::io::{self, IsTerminal, Write};

use crate::output::note;

const BAR_WIDTH: usize = 24;
/// The most lines that an upload adds to a log, after its first.
const STEPS: usize = 4;

pub(super) struct Progress {
    name: String,
    size: usize,
    step: usize,
    terminal: bool,
}

impl Progress {
    pub(super) fn start(name: &str, size: usize, sent: usize) -> Self {
        let resuming = format!(", resuming after {}", amount(sent));
        note(format!(
            "Uploading {name} ({}){}",
            amount(size),
            if sent > 0 { &resuming } else { "" }
        ));
        let terminal = io::stderr().is_terminal();
        let mut progress =
            Self { name: name.to_owned(), size, step: share(sent, size, STEPS), terminal };
        progress.advance(sent);
        progress
    }

    pub(super) fn advance(&mut self, sent: usize) {
        let (percent, step) = (share(sent, self.size, 100), share(sent, self.size, STEPS));
        if self.terminal {
            let bar = "#".repeat(share(sent, self.size, BAR_WIDTH));
            let _ = write!(io::stderr(), "\r[{bar:BAR_WIDTH$}] {percent:3}% {:>10}", amount(sent));
        } else if step > self.step {
            note(format_args!("Uploading {}: {percent}%", self.name));
        }
        self.step = self.step.max(step);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.terminal {
            note("");
        }
    }
}

/// How many of `parts` are done. It is all of them only at the very end.
fn share(sent: usize, size: usize, parts: usize) -> usize {
    (sent.min(size) as u64 * parts as u64 / size.max(1) as u64) as usize
}

fn amount(bytes: usize) -> String {
    match bytes {
        ..0x400 => format!("{bytes} B"),
        0x400..0x10_0000 => format!("{} KiB", bytes >> 10),
        _ => format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20)),
    }
}
