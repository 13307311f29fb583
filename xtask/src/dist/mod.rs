//! Builds for boards: the release's files, and the cheaper ones that tests run.

mod board;
mod elf;
mod package;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::shell::{self, checkout, target};
use crate::tools;
use board::{BOARDS, Board, Profile};
use package::{AGENT, CLI, Squeeze, VERSION};

/// Every upgrade sends the agent to each device, over whatever link it has.
const MAX_AGENT_BYTES: u64 = 25_000_000;

/// `cargo xtask dist`.
pub(crate) fn run(arguments: &[&str]) -> Result<()> {
    let (boards, with_cli) = choose(arguments)?;
    let needs =
        [("dpkg-deb", "dpkg"), ("tar", "tar"), ("gzip", "gzip"), ("sha256sum", "coreutils")];
    for (program, package) in needs {
        ensure!(shell::on_system(program).is_some(), "{program} is missing; install {package}");
    }
    let out = target()?.join("dist");
    for board in boards {
        let has_cli = with_cli && board.has_controller;
        for package in [&AGENT].into_iter().chain(has_cli.then_some(&CLI)) {
            board::build(package.name, &[board], Profile::Release)?;
            let program = board.program(package.name, Profile::Release)?;
            let bytes = fs::metadata(&program)?.len();
            ensure!(
                package.name != AGENT.name || bytes <= MAX_AGENT_BYTES,
                "the agent for {} has {bytes} bytes, and may have {MAX_AGENT_BYTES}",
                board.name
            );
            let glibc = elf::check(&program, board)?;
            let tried = board.try_out(&program)?;
            package.make(board, &program, &out, Squeeze::Hard)?;
            let megabytes = bytes as f64 / 1e6;
            println!(
                "{} for {}: {megabytes:.1} MB, glibc {glibc}, {tried}",
                package.name, board.name
            );
        }
    }
    finish(&out)?;
    println!("The files are in {}", out.display());
    Ok(())
}

/// The boards, and whether `skerry` is wanted too.
fn choose(mut arguments: &[&str]) -> Result<(Vec<&'static Board>, bool)> {
    let (mut boards, mut with_cli) = (Vec::new(), true);
    while let [first, rest @ ..] = arguments {
        arguments = rest;
        match (first.split_once('='), *first, rest) {
            (Some(("--target", name)), ..) => boards.push(Board::named(name)?),
            (None, "--target", [name, rest @ ..]) => {
                boards.push(Board::named(name)?);
                arguments = rest;
            }
            (None, "--agent-only", _) => with_cli = false,
            _ => bail!("usage: cargo xtask dist [--target x86_64|aarch64|armv7]... [--agent-only]"),
        }
    }
    Ok((if boards.is_empty() { BOARDS.iter().collect() } else { boards }, with_cli))
}

/// Builds the ARM agents that the tests run under qemu.
pub(crate) fn emulated_agents() -> Result<()> {
    let boards: Vec<&Board> = BOARDS.iter().filter(|board| board.name != "x86_64").collect();
    let programs = boards.iter().map(|board| board.program(AGENT.name, Profile::Emulated));
    let programs = programs.collect::<Result<Vec<_>>>()?;
    // Tests must not pass on an older build. If it is current, cargo only links it here again.
    programs.iter().for_each(|program| drop(fs::remove_file(program)));
    board::build(AGENT.name, &boards, Profile::Emulated)?;
    boards
        .iter()
        .zip(&programs)
        .try_for_each(|(board, program)| elf::check(program, board).map(drop))
}

/// Installs what [`emulated_agents`] and their tests need.
pub(crate) fn emulation_tools() -> Result<()> {
    let qemu = BOARDS.iter().filter_map(|board| Some(board.emulator?.0));
    ["zig", "readelf"].into_iter().chain(qemu).try_for_each(|name| tools::install(name).map(drop))
}

/// Packs this machine's own programs from `built`, for the tests of the packages and the installer.
pub(crate) fn trial_packages(built: &Path) -> Result<()> {
    let out = target()?.join("cross/trial");
    let _ = fs::remove_dir_all(&out);
    fs::create_dir_all(&out)?;
    let board = Board::named(std::env::consts::ARCH)?;
    for package in [&AGENT, &CLI] {
        let program = out.join(package.name);
        shell::run(Command::new("strip").arg(built.join(package.name)).arg("-o").arg(&program))?;
        package.make(board, &program, &out, Squeeze::Quick)?;
        fs::remove_file(program)?;
    }
    finish(&out)
}

/// Adds the installer, and the checksums of all that this version has in `out`.
fn finish(out: &Path) -> Result<()> {
    fs::copy(checkout().join("cross/install.sh"), out.join("install.sh"))?;
    let marks = [format!("-{VERSION}-"), format!("_{VERSION}_"), "install.sh".into()];
    let names =
        fs::read_dir(out)?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let mut names: Vec<_> = names.filter(|name| marks.iter().any(|it| name.contains(it))).collect();
    names.sort();
    let sums = shell::output(Command::new("sha256sum").args(names).current_dir(out))?;
    fs::write(out.join("SHA256SUMS"), sums).context("cannot write SHA256SUMS")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_target_goes_by_any_of_its_names() {
        let chosen = |arguments: &[&str]| {
            let (boards, _) = super::choose(arguments).map_err(|error| error.to_string())?;
            Ok::<_, String>(boards.iter().map(|board| board.name).collect::<Vec<_>>().join(" "))
        };
        assert_eq!(chosen(&[]).unwrap(), "x86_64 aarch64 armv7");
        let two = ["--target", "aarch64-unknown-linux-gnu", "--target=armhf"];
        assert_eq!(chosen(&two).unwrap(), "aarch64 armv7");
        assert!(chosen(&["--target", "mips"]).unwrap_err().contains("x86_64, aarch64 or armv7"));
        assert!(chosen(&["--target"]).unwrap_err().starts_with("usage"));
    }
}
