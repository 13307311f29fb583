//! The one test command.

use std::fs;

use anyhow::{Result, ensure};

use crate::guests::{self, GUESTS};
use crate::shell::{self, cargo};
use crate::{dist, tools};

const PROGRAMS: &[&str] = &[
    "busybox",
    "chromedriver",
    "chromium",
    "cosign",
    "etcd",
    "git",
    "helm",
    "initdb",
    "ip",
    "k9s",
    "kube-apiserver",
    "kubectl",
    "nft",
    "postgres",
    "prometheus",
    "psql",
    "promtool",
    "python",
    "qemu-system-x86_64",
    "faketime",
    "socat",
    "squid",
    "strip",
    "mosquitto",
    "mosquitto_passwd",
    "mosquitto_pub",
    "mosquitto_rr",
    "mosquitto_sub",
    "docker-registry",
    "openssl",
    "oras",
    "script",
];

/// What must hold on any store and any broker, and so runs again on PostgreSQL and Mosquitto.
const CONTRACT: &str = "apply:: api::differential clients::objects deployments:: images:: logs:: restarts:: \
    controllers::batch controllers::daemons";

/// Both the build and the tests select the same packages, with their test targets. Cargo then
/// resolves the same features for both, and builds each dependency once.
const SELECTION: [&str; 2] = ["--workspace", "--locked"];

/// End-to-end tests spend most of their time waiting for time-outs, so they outnumber the cores.
const MIN_THREADS: usize = 4;

pub(crate) fn run(arguments: &[&str]) -> Result<()> {
    let mut missing: Vec<_> =
        PROGRAMS.iter().filter_map(|name| tools::install(name).err()).collect();
    guests::build_sensors()?;
    for guest in &GUESTS {
        match tools::install(guest.compiler) {
            Ok(compiler) => guest.build(&compiler)?,
            Err(error) => {
                // An older build may not match the source.
                let _ = fs::remove_file(guest.output()?);
                missing.push(error);
            }
        }
    }
    match dist::emulation_tools() {
        Ok(()) => dist::emulated_agents()?,
        Err(error) => missing.push(error),
    }
    let skipped: String = missing.iter().map(|error| format!("\n  {error:#}")).collect();
    let in_ci = std::env::var("CI").is_ok_and(|value| value == "true");
    ensure!(missing.is_empty() || !in_ci, "with CI=true no test may be skipped:{skipped}");

    // The end-to-end tests run the programs of other packages, which `cargo test` does not build.
    let mut build = cargo();
    build.arg("build").args(SELECTION).args(["--bins", "--tests"]);
    shell::run(build.args(profile(arguments)))?;
    // Without it, the tests of the packages say that they are skipped.
    if shell::on_system("dpkg-deb").is_some() {
        dist::trial_packages(&shell::target()?.join(directory(&profile(arguments))))?;
    }
    let test = || {
        let mut test = cargo();
        if std::env::var_os("RUST_TEST_THREADS").is_none() {
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            test.env("RUST_TEST_THREADS", cores.max(MIN_THREADS).to_string());
        }
        test.arg("test").args(SELECTION);
        test
    };
    let mut outcome = shell::run(test().args(arguments));
    if missing.is_empty()
        && arguments.iter().all(|it| matches!(*it, "--no-fail-fast" | "--release"))
    {
        let mut again = test();
        again.env("SKERRY_TEST_SHARED", "1").args(arguments).args(["--test", "e2e", "--"]);
        outcome = outcome.and(shell::run(again.args(CONTRACT.split_whitespace())));
    }
    if !missing.is_empty() {
        eprintln!("xtask: SKIPPED the tests that need these programs:{skipped}");
    }
    outcome
}

/// Those of `cargo test`'s arguments that choose a profile.
fn profile<'a>(arguments: &[&'a str]) -> Vec<&'a str> {
    match *arguments {
        [] | ["--", ..] => Vec::new(),
        [flag @ "--profile", name, ..] => vec![flag, name],
        [flag, ..] if matches!(flag, "--release" | "-r") || flag.starts_with("--profile=") => {
            vec![flag]
        }
        [_, ref rest @ ..] => profile(rest),
    }
}

/// Where cargo puts what it builds with the arguments that [`profile`] gives.
fn directory<'a>(profile: &[&'a str]) -> &'a str {
    match profile.last().map(|last| last.trim_start_matches("--profile=")) {
        None | Some("dev" | "test") => "debug",
        Some("--release" | "-r" | "bench") => "release",
        Some(name) => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_programs_are_built_in_the_profile_of_the_tests() {
        assert_eq!(profile(&["--test", "e2e", "--release"]), ["--release"]);
        assert_eq!(profile(&["--profile", "small", "apply"]), ["--profile", "small"]);
        assert!(profile(&["apply", "--", "--release"]).is_empty());
        let profiles = [&[][..], &["-r"], &["--profile=dev"], &["--profile", "small"]];
        assert_eq!(profiles.map(directory), ["debug", "release", "debug", "small"]);
    }
}
