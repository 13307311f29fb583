//! Reads from a program's ELF file whether it will run on a board.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::board::Board;
use crate::{shell, tools};

/// That of Raspberry Pi OS Bullseye.
const NEWEST_GLIBC: [u32; 2] = [2, 31];
/// The parts of glibc. A board need have no other library.
const LIBRARIES: [&str; 6] =
    ["libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1"];
/// What a Cortex-A7 has, in the words of a 32-bit ARM file's attributes. 64-bit files have none.
const CORTEX_A7: [(&str, &[&str]); 3] = [
    ("Tag_CPU_arch", &["v7"]),
    ("Tag_FP_arch", &["VFPv3", "VFPv3-D16", "VFPv4", "VFPv4-D16"]),
    ("Tag_Advanced_SIMD_arch", &["NEONv1", "NEONv1 with Fused-MAC"]),
];

/// Returns the version of glibc that the program needs.
pub(super) fn check(program: &Path, board: &Board) -> Result<String> {
    let mut readelf = Command::new(tools::install("readelf")?);
    readelf.args(["--wide", "--headers", "--dynamic", "--version-info", "--arch-specific"]);
    let report = shell::output(readelf.arg(program).env("LC_ALL", "C"))?;
    judge(&report, board)
        .with_context(|| format!("{} is unfit for {}", program.display(), board.name))
}

fn judge(report: &str, board: &Board) -> Result<String> {
    let fields = |name: &str| -> Vec<&str> {
        let rests = report.lines().filter_map(|line| line.split_once(name)?.1.strip_prefix(':'));
        rests.map(|rest| rest.trim_matches([' ', '[', ']'])).collect()
    };
    let machine = fields("Machine");
    ensure!(machine == [board.machine], "it is for {machine:?}");
    let loader = fields("program interpreter");
    ensure!(loader == [board.loader], "its loader is {loader:?}");
    for library in fields("Shared library") {
        ensure!(
            LIBRARIES.contains(&library) || board.loader.ends_with(library),
            "it needs {library}"
        );
    }
    if board.machine == "ARM" {
        ensure!(report.contains("hard-float ABI"), "it does not use the hard-float ABI");
        ensure!(!fields("Tag_CPU_arch").is_empty(), "it does not say what processor it needs");
        for (tag, allowed) in CORTEX_A7 {
            for value in fields(tag) {
                ensure!(allowed.contains(&value), "its {tag} is {value}, which a Cortex-A7 lacks");
            }
        }
    }
    ensure!(!report.contains(" .symtab "), "it is not stripped");

    let mut newest = Vec::new();
    for name in fields("Name").into_iter().filter_map(|rest| rest.split(' ').next()) {
        let numbers = name.strip_prefix("GLIBC_").unwrap_or(name).split('.').map(str::parse);
        let version: Option<Vec<u32>> = numbers.map(Result::ok).collect();
        let version = version.filter(|version| version[..] <= NEWEST_GLIBC[..]);
        newest = newest.max(version.with_context(|| format!("it needs {name}"))?);
    }
    ensure!(!newest.is_empty(), "it names no version of glibc");
    Ok(newest.iter().map(u32::to_string).collect::<Vec<_>>().join("."))
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPORT: &str = "
  Machine:                           ARM
  Flags:                             0x5000400, Version5 EABI, hard-float ABI
  [ 3] .dynsym           DYNSYM
      [Requesting program interpreter: /lib/ld-linux-armhf.so.3]
 0x00000001 (NEEDED)                     Shared library: [libc.so.6]
 0x00000001 (NEEDED)                     Shared library: [ld-linux-armhf.so.3]
  0x0080:   Name: GLIBC_2.30  Flags: none  Version: 6
  0x0090:   Name: GLIBC_2.4  Flags: none  Version: 5
  Tag_CPU_arch: v7
  Tag_CPU_arch_profile: Application
  Tag_FP_arch: VFPv4
";

    #[test]
    fn each_thing_that_a_board_lacks_is_caught() {
        let armv7 = Board::named("armv7").unwrap();
        assert_eq!(judge(REPORT, armv7).unwrap(), "2.30");
        let rows = [
            ("GLIBC_2.4", "GLIBC_2.34", "needs GLIBC_2.34"),
            ("GLIBC_2.4", "GLIBC_ABI_DT_RELR", "needs GLIBC_ABI_DT_RELR"),
            ("Name:", "Nom:", "no version"),
            ("libc.so.6", "libssl.so.3", "needs libssl.so.3"),
            ("  ARM", "  AArch64", "is for"),
            ("interpreter: /lib", "interpreter: /opt", "loader"),
            ("hard-float", "soft-float", "hard-float"),
            ("arch: v7", "arch: v8", "Tag_CPU_arch is v8"),
            ("VFPv4", "FP for ARMv8", "Tag_FP_arch"),
            (".dynsym", ".symtab", "not stripped"),
        ];
        for (good, bad, expected) in rows {
            let error = judge(&REPORT.replace(good, bad), armv7).unwrap_err().to_string();
            assert!(error.contains(expected), "{bad}: {error}");
        }
    }
}
