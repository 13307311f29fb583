//! Builds the release programs and the benchmark's guests, and runs the benchmark.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::shell::{self, cargo};

/// A line of the `hello` guest, and an edit of it that changes code as well as text.
const EDIT: (&str, &str) = (
    r#""GET" | "HEAD" => (200, page.clone().into_bytes()),"#,
    r#""GET" | "HEAD" => (200, format!("{page}method: {}\n", request.method).into_bytes()),"#,
);

const PROGRAMS: &str = "chromedriver chromium etcd initdb ip kube-apiserver kube-controller-manager kube-scheduler kubectl \
    mosquitto nomad postgres psql wrk";

pub(crate) fn run(names: &[&str]) -> Result<()> {
    build_guests()?;
    PROGRAMS.split_whitespace().try_for_each(|name| crate::tools::install(name).map(drop))?;
    shell::run(shell::release("bench", &["skerry", "skerry-agent"])?.args(names))
}

/// `hello` before and after the edit, both from a copy, so that nothing else differs.
fn build_guests() -> Result<()> {
    let (guests, copy) =
        (shell::target()?.join("guests"), shell::target()?.join("bench-workloads"));
    fs::create_dir_all(&guests)?;
    fs::create_dir_all(&copy)?;
    shell::run(
        Command::new("cp")
            .current_dir(shell::checkout().join("workloads"))
            .arg("-R")
            .args(crate::workloads::SOURCES)
            .args(crate::workloads::OTHERS)
            .arg(&copy),
    )?;
    let source = copy.join("hello/src/main.rs");
    let before = fs::read_to_string(&source)?;
    ensure!(
        before.contains(EDIT.0),
        "workloads/hello no longer has the line that the benchmark edits"
    );
    for (name, text) in [
        ("hello-before.wasm", before.clone()),
        ("hello-after.wasm", before.replace(EDIT.0, EDIT.1)),
    ] {
        fs::write(&source, text)?;
        shell::run(cargo().current_dir(&copy).args([
            "build",
            "--release",
            "--target-dir",
            "target",
            "-p",
            "hello",
            "--target",
            "wasm32-wasip2",
        ]))?;
        fs::copy(copy.join("target/wasm32-wasip2/release/hello.wasm"), guests.join(name))?;
    }
    Ok(())
}
