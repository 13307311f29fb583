//! Places in the checkout, and running programs.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};

pub(crate) fn checkout() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// Cargo's target directory, wherever it has been put: this program is in it.
pub(crate) fn target() -> Result<PathBuf> {
    let this = env::current_exe().context("cannot find this program")?;
    Ok(this.ancestors().nth(2).context("run this as `cargo xtask`")?.to_owned())
}

pub(crate) fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(checkout());
    // `cargo run` describes this package in the environment. Build scripts that watch those
    // variables, such as ring's, would run again whenever a build moves into or out of xtask.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"]
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            command.env_remove(name);
        }
    }
    command
}

/// Builds programs in release, and returns a command for the first. The packages are always the same,
/// so that dependencies get the features of a plain `cargo build --release` and are built once.
pub(crate) fn release(program: &str, others: &[&str]) -> Result<Command> {
    let mut build = cargo();
    build.args(["build", "--release", "--locked"]);
    build.args(
        ["skerry", "skerry-agent", "skerry-tests"].iter().flat_map(|name| ["--package", name]),
    );
    run(build.args([program].iter().chain(others).flat_map(|name| ["--bin", name])))?;
    Ok(Command::new(target()?.join("release").join(program)))
}

/// Runs a command, which must succeed.
pub(crate) fn run(command: &mut Command) -> Result<()> {
    let name = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot run {name}"))?;
    ensure!(status.success(), "{name} ended with {status}");
    Ok(())
}

/// Runs a command, which must succeed, and returns what it printed.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {name}"))?;
    ensure!(output.status.success(), "{name} ended with {}", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Looks on the PATH, and in /usr/sbin, which only root has on it.
pub(crate) fn on_system(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let directories = env::split_paths(&path).chain(["/usr/sbin".into()]);
    directories.map(|directory| directory.join(name)).find(|file| file.is_file())
}

/// Calls `make`, unless `product` is there and was last made from the same `inputs`.
pub(crate) fn unless_fresh(
    product: &Path,
    inputs: &[u8],
    make: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let stamp = product.with_added_extension("inputs");
    if product.exists() && fs::read(&stamp).is_ok_and(|old| old == inputs) {
        return Ok(());
    }
    // Tests must not pass on what older inputs made.
    for stale in [product, &stamp] {
        match fs::remove_file(stale) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(error).with_context(|| format!("cannot remove {}", stale.display()));
            }
            _ => {}
        }
    }
    make()?;
    fs::write(&stamp, inputs).with_context(|| format!("cannot write {}", stamp.display()))
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}
