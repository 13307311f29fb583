//! Shows that a `skerry` installed from git needs nothing of the checkout.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::shell::{self, cargo, checkout, target};

/// The demo starts in a second or two. This allows for a very busy machine.
const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) fn run() -> Result<()> {
    let scratch = std::env::temp_dir().join(format!("skerry-install-{}", std::process::id()));
    fs::create_dir(&scratch).with_context(|| format!("cannot create {}", scratch.display()))?;
    let outcome = install(&scratch).and_then(|()| try_demo(&scratch));
    let _ = fs::remove_dir_all(&scratch);
    outcome
}

fn install(root: &Path) -> Result<()> {
    let mut install = cargo();
    install.args(["install", "--locked", "--git"]).arg(format!("file://{}", checkout().display()));
    // Shares compiled dependencies with other release builds.
    install.args(["skerry", "--target-dir"]).arg(target()?).arg("--root").arg(root);
    shell::run(install.current_dir(root))
}

fn try_demo(root: &Path) -> Result<()> {
    let mut command = Command::new(root.join("bin/skerry"));
    command.args(["dev", "--demo"]).current_dir(root).env_clear().env("HOME", root);
    let mut demo = command.stdout(Stdio::piped()).spawn().context("cannot start skerry")?;
    let outcome = ask(&mut demo);
    let _ = demo.kill();
    let _ = demo.wait();
    outcome
}

fn ask(demo: &mut Child) -> Result<()> {
    let output = BufReader::new(demo.stdout.take().context("the demo has no output")?);
    let (found, addresses) = mpsc::channel();
    std::thread::spawn(move || {
        for line in output.lines().map_while(Result::ok) {
            println!("{line}");
            if let Some((_, rest)) = line.split_once("http://") {
                let _ = found.send(rest.split(['/', ' ']).next().unwrap_or(rest).to_owned());
            }
        }
    });
    let address = addresses.recv_timeout(PATIENCE).context("the demo printed no URL")?;
    let mut stream =
        TcpStream::connect(&address).with_context(|| format!("cannot reach {address}"))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(
        format!("GET / HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n").as_bytes(),
    )?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer).with_context(|| format!("{address} did not answer"))?;
    let (head, body) = answer.split_once("\r\n\r\n").unwrap_or((&answer, ""));
    ensure!(
        head.split(' ').nth(1) == Some("200") && !body.is_empty(),
        "{address} answered {answer:?}"
    );
    println!("The installed demo answers at http://{address}:\n{body}");
    Ok(())
}
