//! A program with the files of cross/package, as a tarball and as a .deb.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::board::Board;
use crate::shell::{self, checkout, target};

pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(super) struct Package {
    /// Also that of its program, its user and its data directory.
    pub(super) name: &'static str,
    /// Names its service and its settings.
    role: &'static str,
    scripts: &'static [&'static str],
    description: &'static str,
}

pub(super) const AGENT: Package = Package {
    name: "skerry-agent",
    role: "agent",
    scripts: &["setup", "take-token"],
    description: "runs WebAssembly pods on a device\n \
        The agent runs the pods that a Skerry controller assigns, and keeps them\n \
        running while the link is down.",
};

pub(super) const CLI: Package = Package {
    name: "skerry",
    role: "controller",
    scripts: &["setup"],
    description: "controller and client for a fleet of Skerry devices\n \
        The skerry command applies Kubernetes manifests. The controller's service,\n \
        skerry-controller, is off until it is enabled.",
};

#[derive(Clone, Copy)]
pub(super) enum Squeeze {
    Hard,
    Quick,
}

impl Package {
    pub(super) fn make(
        &self,
        board: &Board,
        program: &Path,
        out: &Path,
        squeeze: Squeeze,
    ) -> Result<()> {
        let (name, stage) = (self.name, target()?.join("cross/stage"));
        let _ = fs::remove_dir_all(&stage);
        fs::create_dir_all(out)?;
        // Bullseye's dpkg reads xz, but not the zstd that some systems' dpkg-deb would choose.
        let (gzip, deb) = match squeeze {
            Squeeze::Hard => ("gzip -9n", "-Zxz"),
            Squeeze::Quick => ("gzip -1n", "-Znone"),
        };

        let folder = format!("{name}-{VERSION}-{}", board.name);
        self.lay_out(&stage.join(&folder), "/usr/local", program)?;
        let mut tar = Command::new("tar");
        tar.args([
            "--create",
            "--sort=name",
            "--owner=0",
            "--group=0",
            "--numeric-owner",
            "--mode=go=rX",
        ]);
        tar.args(["--use-compress-program", gzip, "--file"])
            .arg(out.join(format!("{folder}.tar.gz")));
        shell::run(tar.arg(&folder).current_dir(&stage))?;

        let root = stage.join("deb");
        self.lay_out(&root.join("usr"), "/usr", program)?;
        let control = self.control(board, fs::metadata(program)?.len());
        put(&root.join("DEBIAN/control"), control, 0o644)?;
        for script in ["preinst", "postinst", "prerm", "postrm"] {
            put(&root.join("DEBIAN").join(script), self.fill("setup", "/usr")?, 0o755)?;
        }
        // Directories are made with the builder's umask.
        shell::run(Command::new("chmod").args(["-R", "go=rX,a-s"]).arg(&root))?;
        let mut dpkg = Command::new("dpkg-deb");
        dpkg.args(["--root-owner-group", deb, "--build"]).arg(&root);
        shell::output(dpkg.arg(out.join(format!("{name}_{VERSION}_{}.deb", board.debian))))?;
        Ok(fs::remove_dir_all(stage)?)
    }

    /// Puts into `tree` what will be installed under `prefix`.
    fn lay_out(&self, tree: &Path, prefix: &str, program: &Path) -> Result<()> {
        let Self { name, role, scripts, .. } = self;
        let (unit, settings) = (format!("skerry-{role}.service"), format!("{role}.toml"));
        let own = tree.join("lib").join(name);
        put(&tree.join("bin").join(name), shell::read(program)?, 0o755)?;
        put(&tree.join("lib/systemd/system").join(&unit), self.fill(&unit, prefix)?, 0o644)?;
        put(&own.join(&settings), self.fill(&settings, prefix)?, 0o644)?;
        for script in *scripts {
            put(&own.join(script), self.fill(script, prefix)?, 0o755)?;
        }
        let licence = shell::read(&checkout().join("LICENSE"))?;
        put(&tree.join(format!("share/doc/{name}/copyright")), licence, 0o644)
    }

    fn fill(&self, template: &str, prefix: &str) -> Result<String> {
        let read = |name: &str| -> Result<String> {
            Ok(String::from_utf8(shell::read(&checkout().join("cross/package").join(name))?)?)
        };
        let text = read(template)?.replace("@HARDENING@", &read("hardening.conf")?);
        Ok(text
            .replace("@NAME@", self.name)
            .replace("@ROLE@", self.role)
            .replace("@PREFIX@", prefix))
    }

    fn control(&self, board: &Board, program_bytes: u64) -> String {
        let Self { name, description, .. } = self;
        format!(
            "Package: {name}\nVersion: {VERSION}\nArchitecture: {}\nMaintainer: The Skerry project\n\
             Installed-Size: {}\nDepends: libc6 (>= 2.31), passwd\nRecommends: ca-certificates\n\
             Section: admin\nPriority: optional\nDescription: {description}\n",
            board.debian,
            program_bytes.div_ceil(1024)
        )
    }
}

fn put(path: &Path, bytes: impl AsRef<[u8]>, mode: u32) -> Result<()> {
    let write = || {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        fs::write(path, bytes)?;
        fs::set_permissions(path, fs::Permissions::from_mode(mode))
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
