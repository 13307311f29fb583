//! Runs the simulator, and shows that it can fail.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::shell::{self, cargo};

const PROGRAM: [&str; 5] = ["--locked", "--package", "skerry-tests", "--bin", "simulate"];
/// Without `--seeds`. The program's own default is the quick set that CI runs.
const SEEDS: &str = "1000";

struct Bug {
    what: &'static str,
    file: &'static str,
    sound: &'static str,
    planted: &'static str,
    /// The invariant that must catch it.
    breaks: &'static str,
}

const BUGS: [Bug; 3] = [
    Bug {
        what: "the agent accepts an older assignment",
        file: "edge-agent/src/ledger/verified.rs",
        sound: "self.held.version >= old.held.version && self.held != old.held",
        planted: "self.held != old.held",
        breaks: "Monotonicity",
    },
    Bug {
        what: "the controller answers a small write before it commits it",
        file: "controller/src/store/mod.rs",
        sound: "if !self.pending.is_empty() {",
        planted: "if self.pending.len() > 1 {",
        breaks: "Durability",
    },
    Bug {
        what: "the controller fences a lease without waiting",
        file: "controller/src/fleet/absence.rs",
        sound: "granted.max(heard.unwrap_or_default()) + reach;",
        planted: "heard.map_or(now, |heard| granted.max(heard) + reach);",
        breaks: "NoGhosts",
    },
];

impl Bug {
    fn plant_in(&self, source: &str) -> Result<String> {
        let Self { file, sound, planted, .. } = self;
        ensure!(source.matches(sound).count() == 1, "{file} must have `{sound}` exactly once");
        Ok(source.replace(sound, planted))
    }
}

pub(crate) fn run(arguments: &[&str]) -> Result<()> {
    let mut command = shell::release("simulate", &[])?;
    if !arguments.contains(&"--replay") {
        command.args(["--seeds", SEEDS]);
    }
    shell::run(command.args(arguments))
}

/// Works on a copy, which is removed afterwards, so the checkout never holds a planted bug.
pub(crate) fn plant() -> Result<()> {
    let copy = shell::target()?.join("planted");
    if copy.exists() {
        fs::remove_dir_all(&copy)?;
    }
    let outcome = copy_checkout(&copy).and_then(|()| plant_each(&copy));
    outcome.and(fs::remove_dir_all(&copy).context("cannot remove the copy"))
}

fn copy_checkout(copy: &Path) -> Result<()> {
    let mut list = Command::new("git");
    list.args(["ls-files", "-z", "--cached", "--others", "--exclude-standard"]);
    let listed = list.current_dir(shell::checkout()).output().context("cannot run git")?;
    ensure!(listed.status.success(), "git cannot list the files of the checkout");
    for name in String::from_utf8(listed.stdout)?.split_terminator('\0') {
        let (from, to) = (shell::checkout().join(name), copy.join(name));
        if from.is_file() {
            fs::create_dir_all(to.parent().unwrap_or(copy))?;
            fs::copy(from, to)?;
        }
    }
    // Real copies of what is compiled already. Cargo would write through a hard link.
    let (built, own) = (shell::target()?.join("debug"), copy.join("target/debug"));
    fs::create_dir_all(&own)?;
    for part in [".fingerprint", "build", "deps"].map(|part| built.join(part)) {
        if part.exists() {
            // What is missing or half written is built again.
            let _ =
                Command::new("cp").arg("-Rp").arg(part).arg(&own).stderr(Stdio::null()).status();
        }
    }
    Ok(())
}

fn plant_each(copy: &Path) -> Result<()> {
    for bug in &BUGS {
        let path = copy.join(bug.file);
        let source = String::from_utf8(shell::read(&path)?)?;
        fs::write(&path, bug.plant_in(&source)?)?;
        let mut build = cargo();
        build.current_dir(copy).args(["build", "--quiet", "--target-dir", "target"]);
        shell::run(build.args(PROGRAM))?;
        let output = Command::new(copy.join("target/debug/simulate")).output()?;
        let report = String::from_utf8_lossy(&output.stdout);
        let caught = report.lines().find(|line| line.contains(&format!(" broke {} ", bug.breaks)));
        let caught = caught.with_context(|| {
            format!("{}, and no quick seed broke {}\n{report}", bug.what, bug.breaks)
        })?;
        println!("caught: {}\n  {caught}", bug.what);
        fs::write(&path, source)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_bug_can_still_be_planted() {
        for bug in &BUGS {
            let source = fs::read_to_string(shell::checkout().join(bug.file)).unwrap();
            assert_ne!(bug.plant_in(&source).unwrap(), source);
        }
    }
}
