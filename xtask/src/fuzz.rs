//! Builds the fuzzers in `fuzz/` with cargo-fuzz, and runs them side by side.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};

use crate::shell::{self, cargo, checkout, target};

const CARGO_FUZZ: &str = "cargo-fuzz@0.13.2";
const DEFAULT_SECONDS: u32 = 600;
/// An input that takes longer, or a fuzzer that takes more memory, is a finding.
const LIMITS: [&str; 3] = ["-timeout=30", "-rss_limit_mb=1024", "-max_len=4096"];

pub(crate) fn run(arguments: &[&str]) -> Result<()> {
    let (seconds, chosen) = match *arguments {
        ["--seconds", seconds, ref names @ ..] => {
            let seconds = seconds.parse().ok().filter(|seconds| *seconds > 0);
            (seconds.context("--seconds takes a whole number above 0")?, names)
        }
        _ => (DEFAULT_SECONDS, arguments),
    };
    let known = shell::output(cargo_fuzz()?.arg("list"))?;
    let known: Vec<&str> = known.lines().collect();
    for name in chosen {
        ensure!(known.contains(name), "there is no target `{name}`, only {}", known.join(", "));
    }
    let programs = build()?;
    let names = if chosen.is_empty() { &known } else { chosen };
    let fuzzers: Vec<_> = names.iter().map(|name| start(&programs, name, seconds)).collect();
    let mut is_clean = true;
    for (name, fuzzer) in names.iter().zip(fuzzers) {
        let outcome = fuzzer.and_then(|(child, log)| finish(child, &log));
        is_clean &= outcome.is_ok();
        println!("{name}: {}", outcome.unwrap_or_else(|error| format!("{error:#}")));
    }
    ensure!(is_clean, "a fuzzer has failed");
    Ok(())
}

fn cargo_fuzz() -> Result<Command> {
    let root = target()?.join("tools").join(CARGO_FUZZ);
    let program = root.join("bin/cargo-fuzz");
    if !program.exists() {
        shell::run(
            cargo().args(["install", "--locked", "--debug", CARGO_FUZZ, "--root"]).arg(root),
        )?;
    }
    let mut command = Command::new(program);
    command.current_dir(checkout()).arg("fuzz");
    Ok(command)
}

/// Returns the directory of the programs.
fn build() -> Result<PathBuf> {
    // So the libraries under test are the very ones that the product has.
    fs::copy(checkout().join("Cargo.lock"), checkout().join("fuzz/Cargo.lock"))?;
    let host = shell::output(Command::new("rustc").args(["--print", "host-tuple"]))?;
    let (host, directory) = (host.trim(), target()?.join("fuzz"));
    // The parsers have no unsafe code, and a sanitizer needs a nightly compiler.
    let flags = ["build", "--dev", "--sanitizer", "none", "--target", host, "--target-dir"];
    shell::run(cargo_fuzz()?.args(flags).arg(&directory))?;
    Ok(directory.join(host).join("debug"))
}

fn start(programs: &Path, name: &str, seconds: u32) -> Result<(Child, PathBuf)> {
    let [corpus, artifacts] =
        ["fuzz/corpus", "fuzz/artifacts"].map(|place| checkout().join(place).join(name));
    fs::create_dir_all(&corpus)?;
    fs::create_dir_all(&artifacts)?;
    let log = artifacts.join("log");
    let mut fuzzer = Command::new(programs.join(name));
    fuzzer.arg(&corpus).env("SKERRY_CORPUS", &corpus).stderr(File::create(&log)?).args(LIMITS);
    fuzzer.arg(format!("-max_total_time={seconds}"));
    fuzzer.arg(format!("-artifact_prefix={}/", artifacts.display()));
    Ok((fuzzer.spawn().context("cannot start it")?, log))
}

/// Returns libFuzzer's last line, which counts the runs.
fn finish(mut child: Child, log: &Path) -> Result<String> {
    ensure!(child.wait()?.success(), "a finding; see {}", log.display());
    Ok(String::from_utf8_lossy(&shell::read(log)?).lines().last().unwrap_or_default().to_owned())
}
