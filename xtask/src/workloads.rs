//! Rebuilds the guests in `workloads/prebuilt/`, which are committed so that the demo and the
//! tests need no Wasm toolchain.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

/// Package, target, and the file's name in `prebuilt/`.
const GUESTS: [(&str, &str, &str); 5] = [
    ("hello", "wasm32-wasip2", "hello.wasm"),
    ("handler", "wasm32-wasip2", "handler.wasm"),
    ("sockets", "wasm32-wasip2", "sockets.wasm"),
    ("toolbox", "wasm32-wasip2", "toolbox.wasm"),
    ("toolbox", "wasm32-wasip1", "toolbox-p1.wasm"),
];
/// What the guests are built from, under `workloads/`.
pub(crate) const SOURCES: [&str; 7] =
    ["Cargo.lock", "Cargo.toml", "handler", "hello", "sockets", "toolbox", "web"];
/// The other members of their workspace.
pub(crate) const OTHERS: [&str; 2] = ["edge", "sensors"];
const HASH_FILE: &str = "prebuilt/sources.hash";
/// Every rebuild stays in the repository's history, and some guests are embedded in `skerry`.
const MAX_TOTAL_BYTES: u64 = 1_000_000;

pub(crate) fn run(root: &Path) -> Result<()> {
    let dir = root.join("workloads").canonicalize()?;
    let mut total = 0;
    for (package, target, name) in GUESTS {
        let status = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
            .args(["build", "--release", "--target-dir", "target", "-p", package])
            .args(["--target", target])
            .env("CARGO_ENCODED_RUSTFLAGS", remap_flags(&dir)?.join("\x1f"))
            .current_dir(&dir)
            .status()
            .context("cannot run cargo")?;
        ensure!(
            status.success(),
            "cannot build {package}; if the target is missing, run `cross/add-rust-target {target}`"
        );
        let built = dir.join(format!("target/{target}/release/{package}.wasm"));
        let bytes = fs::read(&built).with_context(|| format!("cannot read {}", built.display()))?;
        fs::write(dir.join("prebuilt").join(name), &bytes)?;
        println!("{name}: {} bytes", bytes.len());
        total += bytes.len() as u64;
    }
    ensure!(total < MAX_TOTAL_BYTES, "the guests take {total} bytes, over {MAX_TOTAL_BYTES}");
    Ok(fs::write(dir.join(HASH_FILE), hash_sources(&dir)? + "\n")?)
}

/// Panic messages hold source paths, which must not tell where the guests were built.
fn remap_flags(dir: &Path) -> Result<Vec<String>> {
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).current_dir(dir).output()?;
    let sysroot = PathBuf::from(String::from_utf8(sysroot.stdout)?.trim());
    let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let cargo_home = cargo_home.or_else(|| Some(env::home_dir()?.join(".cargo")));
    let cargo_home = cargo_home.context("cannot find cargo's home: set CARGO_HOME")?;
    // Each registry has a directory named after its host. There is none before the first fetch.
    Command::new("cargo").arg("fetch").current_dir(dir).status()?;
    let registries = fs::read_dir(cargo_home.join("registry/src")).into_iter().flatten().flatten();
    let mut paths = vec![(dir.to_owned(), "workloads"), (sysroot, "rust")];
    paths.extend(registries.map(|registry| (registry.path(), "crates")));
    let flag = |(from, to): (PathBuf, _)| format!("--remap-path-prefix={}={to}", from.display());
    Ok(paths.into_iter().map(flag).collect())
}

/// FNV-1a over the sources' names and text, whatever their line endings. It only has to notice
/// an edit, and to stay the same from one Rust release to the next.
fn hash_sources(dir: &Path) -> Result<String> {
    let mut hash: u64 = 0xcbf2_9ce4_8422_2325;
    let mut pending: Vec<String> = SOURCES.map(String::from).into();
    while let Some(name) = pending.pop() {
        let path = dir.join(&name);
        if path.is_dir() {
            for entry in fs::read_dir(&path)? {
                pending.push(format!("{name}/{}", entry?.file_name().display()));
            }
            pending.sort();
        } else if [".rs", ".toml", ".lock"].iter().any(|ending| name.ends_with(ending)) {
            let text =
                fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
            for byte in name.bytes().chain([0]).chain(text).filter(|&byte| byte != b'\r') {
                hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
            }
        }
    }
    Ok(format!("{hash:016x}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_prebuilt_guests_are_up_to_date() {
        let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../workloads");
        let recorded = fs::read_to_string(dir.join(HASH_FILE)).unwrap();
        let advice = "the guests' sources have changed: run `cargo xtask workloads`";
        assert_eq!(recorded.trim(), hash_sources(&dir).unwrap(), "{advice}");
    }

    #[test]
    fn the_hash_sees_edits_but_not_line_endings() {
        let dir = tempfile::tempdir().unwrap();
        let dir = dir.path();
        fs::create_dir_all(dir.join("hello/src")).unwrap();
        let hash_of = |text: &str| {
            for name in ["Cargo.lock", "Cargo.toml", "hello/src/main.rs"] {
                fs::write(dir.join(name), if name.ends_with(".rs") { text } else { "" }).unwrap();
            }
            hash_sources(dir).unwrap()
        };
        assert_eq!(hash_of("a\nb\n"), hash_of("a\r\nb\r\n"));
        assert_ne!(hash_of("a\nb\n"), hash_of("a\nc\n"));
    }
}
