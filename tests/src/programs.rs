//! Where the programs and guests are.

use std::env;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The root of the repository.
pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// `target/debug` or `target/release`, whichever this program was built into.
fn profile_directory() -> PathBuf {
    let this = env::current_exe().unwrap();
    let directory = this.parent().unwrap();
    let nested = directory.ends_with("deps") || directory.ends_with("examples");
    if nested { directory.parent().unwrap() } else { directory }.to_owned()
}

/// `skerry` or `skerry-agent`.
pub fn binary(name: &str) -> PathBuf {
    let path = profile_directory().join(name);
    assert!(path.exists(), "{} is missing; `cargo xtask test` builds it", path.display());
    path
}

/// A Rust guest from `workloads/prebuilt`.
pub fn prebuilt_guest(name: &str) -> PathBuf {
    checkout().join(format!("workloads/prebuilt/{name}.wasm"))
}

/// The guest built from `workloads/go`, `workloads/python` or `workloads/js`, or one of `workloads/sensors`.
/// `None` means that the test is to be skipped, as for [`program`].
pub fn foreign_guest(language: &str) -> Option<PathBuf> {
    let path = profile_directory().with_file_name("guests").join(format!("{language}.wasm"));
    found_or_skipped(&format!("the guest {language}"), path.exists().then_some(path))
}

/// An outside program, from `target/tools/bin` or the system.
///
/// `None` means that the test is to be skipped, which has been announced. With `CI=true` a missing
/// program is a failure.
pub fn program(name: &str) -> Option<Command> {
    let tools = profile_directory().with_file_name("tools").join("bin");
    let path = env::var_os("PATH").unwrap_or_default();
    // Debian keeps servers in /usr/sbin, which only root has on its PATH.
    let directories =
        [tools].into_iter().chain(env::split_paths(&path)).chain(["/usr/sbin".into()]);
    let found = directories.map(|directory| directory.join(name)).find(|file| file.is_file());
    found_or_skipped(name, found).map(Command::new)
}

/// Where Debian's kernel, qemu-system and busybox are unpacked.
pub fn machine_files() -> PathBuf {
    profile_directory().with_file_name("tools").join("machine/root")
}

/// A shared library from a Debian package, wherever [`program`] would find that package's programs.
pub(crate) fn library(name: &str) -> Option<PathBuf> {
    let path = format!("usr/lib/{}-linux-gnu/{name}", env::consts::ARCH);
    let roots = [profile_directory().with_file_name("tools").join("debian/root"), "/".into()];
    found_or_skipped(
        name,
        roots.map(|root| root.join(&path)).into_iter().find(|file| file.is_file()),
    )
}

/// Announces the skip if `name` was not found, or fails with `CI=true`.
pub fn found_or_skipped(name: &str, found: Option<PathBuf>) -> Option<PathBuf> {
    if found.is_none() {
        let why = format!("{name} is missing; `cargo xtask test` provides it where it can");
        assert!(!env::var("CI").is_ok_and(|value| value == "true"), "{why}");
        // The test runner would swallow what `eprintln!` prints in a test that passes.
        let test = std::thread::current();
        let _ = writeln!(std::io::stderr(), "SKIPPED {}: {why}", test.name().unwrap_or("a test"));
    }
    found
}
