//! The kinds of machine that Skerry is built for, and how.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::package::AGENT;
use crate::shell::{self, cargo, checkout, target};
use crate::tools;

pub(super) struct Board {
    pub(super) name: &'static str,
    triple: &'static str,
    /// Debian's name for the architecture.
    pub(super) debian: &'static str,
    /// What `readelf` calls the machine, and the dynamic loader that it has.
    pub(super) machine: &'static str,
    pub(super) loader: &'static str,
    /// qemu, and the oldest processor that must do.
    pub(super) emulator: Option<(&'static str, &'static str)>,
    pub(super) has_controller: bool,
}

pub(super) static BOARDS: [Board; 3] = [
    Board {
        name: "x86_64",
        triple: "x86_64-unknown-linux-gnu",
        debian: "amd64",
        machine: "Advanced Micro Devices X86-64",
        loader: "/lib64/ld-linux-x86-64.so.2",
        emulator: None,
        has_controller: true,
    },
    Board {
        name: "aarch64",
        triple: "aarch64-unknown-linux-gnu",
        debian: "arm64",
        machine: "AArch64",
        loader: "/lib/ld-linux-aarch64.so.1",
        emulator: Some(("qemu-aarch64", "cortex-a53")),
        has_controller: true,
    },
    Board {
        name: "armv7",
        triple: "armv7-unknown-linux-gnueabihf",
        debian: "armhf",
        machine: "ARM",
        loader: "/lib/ld-linux-armhf.so.3",
        emulator: Some(("qemu-arm", "cortex-a7")),
        has_controller: false,
    },
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Profile {
    Release,
    /// See cross/emulated.toml.
    Emulated,
}

impl Profile {
    fn name(self) -> &'static str {
        match self {
            Self::Release => "release",
            Self::Emulated => "emulated",
        }
    }
}

impl Board {
    pub(super) fn named(name: &str) -> Result<&'static Self> {
        let found =
            BOARDS.iter().find(|board| [board.name, board.triple, board.debian].contains(&name));
        found.with_context(|| {
            format!("there is no target {name:?}; choose x86_64, aarch64 or armv7")
        })
    }

    /// Where [`build`] puts a program.
    pub(super) fn program(&self, name: &str, profile: Profile) -> Result<PathBuf> {
        Ok(target()?.join("cross").join(self.triple).join(profile.name()).join(name))
    }

    /// Starts a program on the oldest processor that it is for, and says how that was done.
    pub(super) fn try_out(&self, program: &Path) -> Result<String> {
        let (mut command, how) = match self.emulator {
            Some((qemu, cpu)) => match tools::install(qemu) {
                Ok(qemu) => {
                    let mut command = Command::new(qemu);
                    command.args(["-cpu", cpu]).arg(program);
                    (command, format!("starts on an emulated {cpu}"))
                }
                Err(error) => return Ok(format!("NOT started ({error:#})")),
            },
            None if cfg!(all(target_os = "linux", target_arch = "x86_64")) => {
                (Command::new(program), "starts here".into())
            }
            None => return Ok("NOT started (this is another kind of machine)".into()),
        };
        shell::output(command.arg("--version")).map(|_| how)
    }
}

/// Builds one package alone. With `skerry`, the agent would get every back end of the compiler.
pub(super) fn build(package: &str, boards: &[&Board], profile: Profile) -> Result<()> {
    let (cross, out) = (checkout().join("cross"), target()?.join("cross"));
    let triples = boards.iter().map(|board| board.triple);
    shell::run(Command::new(cross.join("add-rust-target")).args(triples.clone()))?;
    let zig = tools::install("zig").or_else(|error| shell::on_system("zig").ok_or(error));
    let zig = zig.context("zig is missing; install micromamba, or put zig 0.15 on the PATH")?;

    let mut build = cargo();
    build.args(["build", "--locked", "--package", package, "--profile", profile.name()]);
    build.arg("--config").arg(cross.join("emulated.toml")).arg("--target-dir").arg(&out);
    if package == AGENT.name {
        build.arg("--config").arg(cross.join("small.toml"));
    }
    build.args(triples.flat_map(|triple| ["--target", triple]));
    // This overrides every other source of flags, where a `target-cpu=native` may be waiting.
    build.env("CARGO_ENCODED_RUSTFLAGS", "").env_remove("CFLAGS").env("ZIG", zig);
    build.env("ZIG_GLOBAL_CACHE_DIR", out.join("zig")).env("ZIG_LOCAL_CACHE_DIR", out.join("zig"));
    // For all boards each time: one may be this machine, and link the build scripts that they share.
    for Board { triple, .. } in &BOARDS {
        let (name, compiler) = (triple.replace('-', "_"), cross.join("cc").join(triple));
        build.env(format!("CARGO_TARGET_{}_LINKER", name.to_uppercase()), &compiler);
        build.env(format!("CC_{name}"), compiler).env(format!("AR_{name}"), cross.join("cc/ar"));
    }
    shell::run(&mut build)
}
