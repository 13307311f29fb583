//! The outside programs that tests and lints need.
//!
//! All go under `target/tools` (npm's under `workloads/js/node_modules`), with a launcher in
//! `target/tools/bin`. That needs no root, changes nothing on the system and starts no service.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{checkout, on_system, read, run, target, unless_fresh};

#[derive(Clone, Copy)]
enum Source {
    /// A Debian package, unless the system has the program already.
    Debian(&'static str),
    /// Debian's qemu-user, with the package of the emulated machine's C library, and its triple.
    Qemu(&'static str, &'static str),
    /// A program of a virtual PC, whatever the system has. Debian's kernel is unpacked with it.
    Machine(&'static str),
    /// A conda-forge package. Tests count on its version, so the system's copy will not do.
    Conda(&'static str),
    /// Pinned in workloads/python/requirements.txt.
    PyPi,
    /// Pinned in workloads/js/package-lock.json.
    Npm,
}

const GO: Source = Source::Conda("go-nocgo=1.26");

const TOOLS: &[(&str, Source)] = &[
    ("mosquitto", Source::Debian("mosquitto")),
    ("mosquitto_passwd", Source::Debian("mosquitto")),
    ("mosquitto_pub", Source::Debian("mosquitto-clients")),
    ("mosquitto_rr", Source::Debian("mosquitto-clients")),
    ("mosquitto_sub", Source::Debian("mosquitto-clients")),
    ("initdb", Source::Debian("postgresql")),
    ("postgres", Source::Debian("postgresql")),
    ("psql", Source::Debian("postgresql")),
    ("docker-registry", Source::Debian("docker-registry")),
    ("chromium", Source::Debian("chromium")),
    ("chromedriver", Source::Debian("chromium-driver")),
    ("socat", Source::Debian("socat")),
    ("squid", Source::Debian("squid-openssl")),
    ("faketime", Source::Debian("faketime")),
    ("openssl", Source::Debian("openssl")),
    ("shellcheck", Source::Debian("shellcheck")),
    ("ip", Source::Debian("iproute2")),
    ("nft", Source::Debian("nftables")),
    ("git", Source::Debian("git")),
    ("promtool", Source::Debian("prometheus")),
    ("wrk", Source::Debian("wrk")),
    ("strip", Source::Debian("binutils")),
    ("readelf", Source::Debian("binutils")),
    ("script", Source::Debian("bsdutils")),
    ("qemu-aarch64", Source::Qemu("libc6-arm64-cross", "aarch64-linux-gnu")),
    ("qemu-arm", Source::Qemu("libc6-armhf-cross", "arm-linux-gnueabihf")),
    ("qemu-system-x86_64", Source::Machine("qemu-system-x86")),
    ("busybox", Source::Machine("busybox-static")),
    ("zig", Source::Conda("zig=0.15.2")),
    ("cargo-deny", Source::Conda("cargo-deny=0.19.0")),
    ("cosign", Source::Conda("cosign=3.0.4")),
    ("etcd", Source::Conda("etcd")),
    ("helm", Source::Conda("kubernetes-helm=4")),
    ("k9s", Source::Conda("k9s")),
    ("kube-apiserver", Source::Conda("kubernetes-server=1.34")),
    ("kube-controller-manager", Source::Conda("kubernetes-server=1.34")),
    ("kube-scheduler", Source::Conda("kubernetes-server=1.34")),
    ("nomad", Source::Conda("nomad=1.11")),
    ("kubectl", Source::Conda("kubernetes-client=1.34")),
    ("oras", Source::Conda("oras=1.2.3")),
    // Debian builds it without Kubernetes service discovery.
    ("prometheus", Source::Conda("prometheus=2.34")),
    ("go", GO),
    ("gofmt", GO),
    ("componentize-py", Source::PyPi),
    ("mypy", Source::PyPi),
    ("python", Source::PyPi),
    ("ruff", Source::PyPi),
    ("componentize-js", Source::Npm),
    ("eslint", Source::Npm),
    ("tsc", Source::Npm),
];

pub(crate) fn install_all() -> Result<()> {
    // Only the benchmarks need Nomad.
    TOOLS
        .iter()
        .filter(|(name, _)| *name != "nomad")
        .try_for_each(|(name, _)| install(name).map(drop))
}

/// Installs one program if need be, and returns its launcher.
pub(crate) fn install(name: &str) -> Result<PathBuf> {
    let (_, source) = TOOLS.iter().find(|(tool, _)| *tool == name).context("no such tool")?;
    let tools = target()?.join("tools");
    let launcher = tools.join("bin").join(name);
    fs::create_dir_all(tools.join("bin"))?;
    // A launcher from an earlier run must not stand in for a program that is gone.
    let _ = fs::remove_file(&launcher);

    let mut environment = Vec::new();
    let (debian, root) = (tools.join("debian"), tools.join("debian/root"));
    let libraries = root.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH));
    let program = match (*source, on_system(name).filter(|found| *found != launcher)) {
        (Source::Debian(_), Some(program)) => Ok(program),
        (Source::Debian(package), None) => {
            // Chromium needs a library that Debian keeps apart.
            let paths = [libraries.clone(), libraries.join("pulseaudio")];
            environment
                .push(("LD_LIBRARY_PATH", paths.map(|it| it.display().to_string()).join(":")));
            from_debian(&debian, package, name)
        }
        (Source::Qemu(libc, triple), _) => {
            environment.push(("LD_LIBRARY_PATH", libraries.display().to_string()));
            environment
                .push(("QEMU_LD_PREFIX", root.join("usr").join(triple).display().to_string()));
            unpack(&debian, libc).and_then(|()| from_debian(&debian, "qemu-user", name))
        }
        (Source::Machine(package), _) => {
            let machine = tools.join("machine");
            let libraries = ["usr/lib", "lib"]
                .map(|it| format!("{}/root/{it}/x86_64-linux-gnu", machine.display()));
            environment.push(("LD_LIBRARY_PATH", libraries.join(":")));
            // What the kernel depends on has another busybox, so it goes first.
            unpack(&machine, "linux-image-amd64")
                .and_then(|()| from_debian(&machine, package, name))
        }
        (Source::Conda(package), _) => from_conda(&tools.join("conda"), package, name),
        (Source::PyPi, _) => from_pypi(&tools.join("python"), name),
        (Source::Npm, _) => from_npm(name),
    };
    let program = program.with_context(|| format!("cannot install {name}"))?;
    if name == "go" {
        // Go reads its telemetry mode from a file in the user's settings, and from no variable.
        let settings = tools.join("go-settings");
        fs::create_dir_all(settings.join("go/telemetry"))?;
        fs::write(settings.join("go/telemetry/mode"), "off")?;
        environment.extend([
            ("XDG_CONFIG_HOME", settings.display().to_string()),
            ("GOCACHE", tools.join("go-cache").display().to_string()),
            ("GOTOOLCHAIN", "local".into()),
            ("GOPROXY", "off".into()),
        ]);
    }
    write_launcher(&launcher, &program, &environment)?;
    Ok(launcher)
}

fn write_launcher(launcher: &Path, program: &Path, environment: &[(&str, String)]) -> Result<()> {
    let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let mut script = String::from("#!/bin/sh\n");
    for (name, value) in environment {
        script += &format!("export {name}={}\n", quoted(value));
    }
    script += &format!("exec {} \"$@\"\n", quoted(&program.to_string_lossy()));
    fs::write(launcher, script)?;
    Ok(fs::set_permissions(launcher, fs::Permissions::from_mode(0o755))?)
}

fn from_debian(directory: &Path, package: &str, name: &str) -> Result<PathBuf> {
    unpack(directory, package)?;
    let root = directory.join("root");
    // PostgreSQL's programs are in a directory for each version, also where the system has them.
    let versions =
        [&root, Path::new("/")].map(|root| fs::read_dir(root.join("usr/lib/postgresql")));
    let versions =
        versions.into_iter().flatten().flatten().flatten().map(|it| it.path().join("bin"));
    // Chromium's script in usr/bin works only where it is installed.
    let usual =
        ["usr/lib/chromium", "usr/bin", "usr/sbin", "bin", "sbin"].map(|place| root.join(place));
    let mut places = versions.chain(usual).map(|place| place.join(name));
    places.find(|place| place.exists()).with_context(|| format!("{package} does not have it"))
}

/// Unpacks the package, and whatever it needs that the system lacks. Installing it would start
/// its service and enable it at boot.
fn unpack(directory: &Path, package: &str) -> Result<()> {
    let root = directory.join("root");
    let unpacked = directory.join(format!("{package}.unpacked"));
    unless_fresh(&unpacked, package.as_bytes(), || {
        eprintln!("xtask: unpacking Debian's {package}");
        let (lists, cache) = (directory.join("lists"), directory.join("cache"));
        fs::create_dir_all(lists.join("partial"))?;
        fs::create_dir_all(cache.join("archives/partial"))?;
        // The system's sources and proxy apply, but not its hooks, which write to its own caches.
        let settings = directory.join("apt.conf");
        let hooks = ["Pre-Invoke", "Post-Invoke", "Post-Invoke-Success"];
        fs::write(&settings, hooks.map(|hook| format!("#clear APT::Update::{hook};\n")).concat())?;
        let apt = || {
            let mut apt = Command::new("apt-get");
            apt.arg("-c").arg(&settings);
            apt.args(["-qq", "-o", "Debug::NoLocking=1", "-o", "APT::Sandbox::User=root"]);
            apt.arg("-o").arg(format!("Dir::State::lists={}", lists.display()));
            apt.arg("-o").arg(format!("Dir::Cache={}", cache.display()));
            apt
        };
        run(apt().arg("update"))?;
        run(apt().args([
            "install",
            "--download-only",
            "--reinstall",
            "--no-install-recommends",
            package,
        ]))?;
        for entry in fs::read_dir(cache.join("archives"))? {
            let archive = entry?.path();
            if archive.extension().is_some_and(|extension| extension == "deb") {
                run(Command::new("dpkg").arg("--extract").arg(&archive).arg(&root))?;
                fs::remove_file(archive)?;
            }
        }
        Ok(fs::write(&unpacked, "")?)
    })
}

fn from_conda(directory: &Path, package: &str, name: &str) -> Result<PathBuf> {
    let prefix = directory.join(package.replace('=', "-"));
    let program = prefix.join("bin").join(name);
    if !program.exists() {
        eprintln!("xtask: installing conda-forge's {package}");
        let mut create = Command::new("micromamba");
        create.args([
            "create",
            "--yes",
            "--quiet",
            "--override-channels",
            "--channel",
            "conda-forge",
        ]);
        run(create.arg("--prefix").arg(&prefix).arg(package))?;
    }
    Ok(program)
}

fn from_pypi(environment: &Path, name: &str) -> Result<PathBuf> {
    let requirements = checkout().join("workloads/python/requirements.txt");
    unless_fresh(&environment.join("pyvenv.cfg"), &read(&requirements)?, || {
        eprintln!("xtask: installing workloads/python/requirements.txt");
        run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(environment))?;
        let mut pip = Command::new(environment.join("bin/pip"));
        run(pip
            .args(["install", "--quiet", "--disable-pip-version-check", "--requirement"])
            .arg(&requirements))
    })?;
    Ok(environment.join("bin").join(name))
}

fn from_npm(name: &str) -> Result<PathBuf> {
    let project = checkout().join("workloads/js");
    let lock = read(&project.join("package-lock.json"))?;
    unless_fresh(&project.join("node_modules/.package-lock.json"), &lock, || {
        eprintln!("xtask: installing workloads/js/package-lock.json");
        run(Command::new("npm").args(["ci", "--loglevel=error"]).current_dir(&project))
    })?;
    Ok(project.join("node_modules/.bin").join(name))
}
