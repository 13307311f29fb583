use std::error::Error;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use skerry_agent::{LocalCommand, RunArgs, Shutdown, compiler};
use tokio::signal::unix::{SignalKind, signal};

/// Threads for the disk. A card does one thing at a time, so more would only cost memory.
const DISK_THREADS: usize = 8;
/// How long a write that is under way may delay the exit. Any write is safe to cut short.
const LAST_WRITES: Duration = Duration::from_secs(2);

/// Runs the pods that a Skerry controller assigns to this device.
#[derive(Parser)]
#[command(name = "skerry-agent", version)]
enum Command {
    /// Join a cluster if need be, and run this node's pods
    Run(Box<RunArgs>),
    #[command(flatten)]
    Local(LocalCommand),
    #[command(hide = true)]
    Compile(compiler::ChildArgs),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Compile(args) => return compiler::child_main(args),
        Command::Run(args) => run(*args),
        Command::Local(command) => ask(command),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn ask(command: LocalCommand) -> Result<(), Box<dyn Error>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok(runtime.block_on(skerry_agent::ask(command))?)
}

fn run(args: RunArgs) -> Result<(), Box<dyn Error>> {
    skerry_agent::init_logging();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(DISK_THREADS)
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let shutdown = async {
            tokio::select! {
                _ = terminate.recv() => Shutdown::Signal("SIGTERM"),
                _ = interrupt.recv() => Shutdown::Signal("SIGINT"),
            }
        };
        Ok(skerry_agent::run(args, shutdown).await?)
    });
    runtime.shutdown_timeout(LAST_WRITES);
    outcome
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_command_is_well_formed() {
        Command::command().debug_assert();
    }

    #[test]
    fn metered_takes_an_optional_interval() {
        let metered = |flag| match Command::try_parse_from(["agent", "run", flag, "--data-dir=d"]) {
            Ok(Command::Run(args)) => args.metered,
            _ => None,
        };
        let flags = ["--metered", "--metered=5", "--metered=4", "--metered=3601", "--name=n"];
        assert_eq!(flags.map(metered), [Some(270), Some(5), None, None, None]);
    }
}
