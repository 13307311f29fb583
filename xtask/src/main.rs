//! The project's chores. Run `cargo xtask` for a list.

mod bench;
mod check_install;
mod dist;
mod fuzz;
mod guests;
mod shell;
mod simulate;
mod test;
mod tools;
mod workloads;

use std::process::ExitCode;

use anyhow::{Result, bail};

const USAGE: &str = "usage: cargo xtask COMMAND

  test [ARGS]     build everything and run every test; ARGS go to `cargo test`
  bench [NAMES]   measure the release build against its targets and peers; a FILE.svg gets a plot
  simulate [ARGS] run seeded faults in virtual time: --seeds N, --from SEED, --replay SEED, --plant
  fuzz [ARGS]     fuzz the parsers, all at once: --seconds N (600), and the names of some targets
  dist [ARGS]     make tarballs, .deb packages and checksums in target/dist: --target T, --agent-only
  boards          build the ARM agents and the packages that tests run, from a debug build
  tools           install the outside programs that tests need, under target/tools
  guests          build the sensor, Go, Python and JavaScript examples into target/guests
  workloads       rebuild the Rust guests in workloads/prebuilt
  check-install   install the last commit with `cargo install --git`, and try its demo";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match run(&arguments.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: &[&str]) -> Result<()> {
    match arguments {
        ["test", rest @ ..] => test::run(rest),
        ["bench", names @ ..] => bench::run(names),
        ["simulate", "--plant"] => simulate::plant(),
        ["simulate", rest @ ..] => simulate::run(rest),
        ["fuzz", rest @ ..] => fuzz::run(rest),
        ["dist", rest @ ..] => dist::run(rest),
        ["boards"] => {
            dist::trial_packages(&shell::target()?.join("debug"))?;
            dist::emulation_tools().and_then(|()| dist::emulated_agents())
        }
        ["tools"] => tools::install_all(),
        ["guests"] => guests::build_all(),
        ["workloads"] => workloads::run(shell::checkout()),
        ["check-install"] => check_install::run(),
        [] | ["help" | "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => bail!("there is no command `{}`\n\n{USAGE}", arguments.join(" ")),
    }
}
