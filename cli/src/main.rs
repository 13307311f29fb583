//! The `skerry` program: a controller, a local cluster, and the client for both.

mod api;
mod bundle;
mod client;
mod config;
mod files;
mod json;
mod new;
mod output;
mod readiness;
mod server;
mod signal;
mod wasm;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, Subcommand};
use rustix::process::Signal;
use skerry_agent::compiler;
use skerry_agent::settings::{Completion, Settings};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

/// Each thread costs memory, and a controller's work is mostly waiting.
const SERVER_THREADS: usize = 2;
const DISK_THREADS: usize = 16;
/// How long a write that is under way may delay the exit. Any write is safe to cut short.
const LAST_WRITES: Duration = Duration::from_secs(2);

const SETTINGS: Settings = Settings {
    commands: &["controller"],
    prefix: "SKERRY_CONTROLLER_",
    default_file: "/etc/skerry/controller.toml",
    examples: include_str!("examples.txt"),
};

/// Runs WebAssembly pods on small, distant devices, from Kubernetes manifests.
#[derive(Parser)]
#[command(name = "skerry", version)]
struct Cli {
    #[command(flatten)]
    options: config::Options,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a whole cluster on this machine
    Dev(server::dev::Args),
    /// Start a project that builds and deploys as it is
    New(new::Args),
    /// Run the controller of a fleet, with its MQTT broker
    Controller(server::controller::Args),
    /// Bring back a controller from a backup, and list what its devices would stop
    Restore(server::restore::Args),
    /// Put back the store from before an upgrade of the controller, for the earlier release
    Downgrade(server::downgrade::Args),
    #[command(flatten)]
    Client(client::Command),
    /// Print the script that has a shell complete commands and flags
    Completion(Completion),
    #[command(hide = true)]
    Compile(compiler::ChildArgs),
}

fn main() -> ExitCode {
    let Cli { options, command } = match SETTINGS.parse() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            // kubectl ends with 1 on a usage error, but for `diff`, where 1 means differences.
            let code = if std::env::args_os().any(|word| word == "diff") { 2 } else { 1 };
            return ExitCode::from(if error.use_stderr() { code } else { 0 });
        }
    };
    let server = || {
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(SERVER_THREADS).max_blocking_threads(DISK_THREADS);
        builder
    };
    output::conclude(match command {
        Command::Compile(args) => return compiler::child_main(args),
        Command::Completion(it) => output::print(it.script(SETTINGS.command::<Cli>())),
        Command::New(args) => new::run(&args),
        Command::Dev(args) => run(server(), server::dev::run(args)),
        Command::Controller(args) => run(server(), server::controller::run(args)),
        Command::Restore(args) => run(server(), server::restore::run(args)),
        Command::Downgrade(args) => server::downgrade::run(args),
        Command::Client(command) => run(Builder::new_current_thread(), command.run(&options)),
    })
}

fn run(mut builder: Builder, work: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = builder.enable_all().build()?;
    let outcome = runtime.block_on(async {
        // Once it is handled, a limit on the size of files fails a write, as a full disk does, and
        // does not end the process.
        drop(signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?);
        work.await
    });
    runtime.shutdown_timeout(LAST_WRITES);
    outcome
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_command_has_an_example_and_every_example_parses() {
        assert_eq!(SETTINGS.faults_of_examples::<Cli>(), [""; 0]);
    }

    #[test]
    fn takes_the_spellings_of_kubectl() {
        Cli::command().debug_assert();
        for line in [
            "get po,svc -owide -nedge -l app=web",
            "-n edge get pods -A -o=json",
            "apply -Rf a.yaml b.yaml -f - --dry-run=client",
            "delete pod a --wait=false --grace-period 0 --force",
            "delete --wait pod a --cascade=orphan",
            "label node a zone=north old- --overwrite",
            "taint nodes a k=v:NoExecute j- --overwrite",
            "top nodes -o wide",
            "logs -f web --tail=-1 --since 5m",
            "logs web --tail -1",
            "rollout status deploy/web --timeout=1m30s --watch=false",
        ] {
            let parsed = Cli::try_parse_from(["skerry"].into_iter().chain(line.split(' ')));
            assert!(parsed.is_ok(), "{line}: {:?}", parsed.err());
        }
    }
}
