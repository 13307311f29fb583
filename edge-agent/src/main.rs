use std::error::Error;
use std::fmt::Display;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use skerry_agent::settings::{Completion, Settings};
use skerry_agent::upgrade::{self, Launch, Role};
use skerry_agent::{AgentError, LocalCommand, ResetArgs, RunArgs, Shutdown, compiler, systemd};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

/// Threads for the disk. A card does one thing at a time, so more would only cost memory.
const DISK_THREADS: usize = 8;
/// How long a write that is under way may delay the exit. Any write is safe to cut short.
const LAST_WRITES: Duration = Duration::from_secs(2);
/// The exit code for what only other settings can cure, as clap gives it for a wrong flag. The
/// systemd unit does not start the agent again after it.
const BAD_SETTINGS: u8 = 2;

const SETTINGS: Settings = Settings {
    commands: &[
        "run", "join", "doctor", "reset", "status", "pods", "logs", "restart", "hold", "release",
        "import", "export",
    ],
    prefix: "SKERRY_",
    default_file: "/etc/skerry/agent.toml",
    examples: include_str!("examples.txt"),
};

/// Runs the pods that a Skerry controller assigns to this device.
#[derive(Parser)]
#[command(name = "skerry-agent", version)]
enum Command {
    /// Join a cluster if need be, and run this node's pods
    Run(Box<RunArgs>),
    /// Join a cluster, or say why that fails, and run nothing
    Join {
        /// A token from `skerry token create` [default: that of --join or --join-file]
        token: Option<String>,
        #[command(flatten)]
        args: Box<RunArgs>,
    },
    /// Check the clock, the disk, the address space and the way to the controller
    Doctor(Box<RunArgs>),
    /// Forget this device's identity, images and volumes, so that its card can be cloned
    Reset(ResetArgs),
    #[command(flatten)]
    Local(LocalCommand),
    /// Print the script that has a shell complete commands and flags
    Completion(Completion),
    #[command(hide = true)]
    Compile(compiler::ChildArgs),
}

type Outcome = Result<(), Box<dyn Error>>;

fn main() -> ExitCode {
    let outcome = match SETTINGS.parse().unwrap_or_else(despite) {
        Command::Compile(args) => return compiler::child_main(args),
        Command::Completion(it) => {
            say(&it.script(SETTINGS.command::<Command>()));
            Ok(())
        }
        Command::Run(args) => as_owner(&args.data_dir).and_then(|()| run(*args)),
        Command::Join { token, args } => join(RunArgs { join: token.or(args.join), ..*args }),
        Command::Doctor(args) => doctor(&args),
        Command::Reset(args) => reset(args),
        Command::Local(command) => block_on(skerry_agent::ask(command)),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    if error.downcast_ref().is_some_and(AgentError::is_lasting) {
        return BAD_SETTINGS.into();
    }
    ExitCode::FAILURE
}

/// Around an upgrade, the settings may be meant for a later release than this program. Exits otherwise.
fn despite(error: clap::Error) -> Command {
    match SETTINGS.parse_known() {
        Ok(Command::Run(args)) if upgrade::is_one_of_two(&args) => {
            eprintln!("warning: this release passes over a setting: {}", error.to_string().trim());
            Command::Run(args)
        }
        _ => error.exit(),
    }
}

/// Under sudo, starts this command again as the user whose data directory it is.
fn as_owner(dir: &Path) -> Outcome {
    let Some((user, group)) = skerry_agent::other_owner(dir) else { return Ok(()) };
    let mut again = std::process::Command::new(std::env::current_exe()?);
    let error = again.args(std::env::args_os().skip(1)).uid(user).gid(group).exec();
    Err(format!("cannot run as the owner of {dir:?}: {error}; run it as that user").into())
}

/// A reader that has left, such as `head`, is no reason to fail.
fn say(line: &dyn Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

fn block_on(work: impl Future<Output = Result<(), impl Into<Box<dyn Error>>>>) -> Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(DISK_THREADS)
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_timeout(LAST_WRITES);
    outcome.map_err(Into::into)
}

fn join(args: RunArgs) -> Outcome {
    as_owner(&args.data_dir)?;
    block_on(async { skerry_agent::join_once(&args).await.map(|report| say(&report)) })?;
    if args.data_dir == Path::new(skerry_agent::DATA_DIR) {
        say(&"To run its pods: sudo systemctl start skerry-agent");
    }
    Ok(())
}

fn doctor(args: &RunArgs) -> Outcome {
    as_owner(&args.data_dir)?;
    block_on(async {
        skerry_agent::doctor(args, say).await.then_some(()).ok_or("a check has failed")
    })
}

fn reset(args: ResetArgs) -> Outcome {
    as_owner(&args.data_dir)?;
    say(&skerry_agent::reset(args)?);
    Ok(())
}

fn run(mut args: RunArgs) -> Outcome {
    skerry_agent::init_logging();
    let (role, (switch, mut switches)) = (Role::of_process(), mpsc::channel(1));
    match role {
        Role::Check => {
            say(&upgrade::engine(&args));
            return Ok(());
        }
        Role::Installed(installed) => {
            args.settings_file = SETTINGS.named_file();
            skerry_agent::confine(&args);
            if !args.no_upgrades {
                upgrade::follow(&args, installed);
            }
        }
        _ => {}
    }
    let installed = match role {
        Role::Keeper(installed, attempt) => {
            return block_on(async {
                upgrade::keep(&args, (installed, attempt), stop_signal()?).await
            });
        }
        Role::OnTrial(attempt) => {
            args.launch = Some(Launch::OnTrial(attempt));
            None
        }
        Role::Installed(it) | Role::Settled(it)
            if !args.no_upgrades && cfg!(target_os = "linux") =>
        {
            args.launch = Some(Launch::Settled(it, switch));
            Some(it)
        }
        _ => None,
    };
    let mut next = None;
    block_on(async {
        let stopped = stop_signal()?;
        let shutdown = async {
            tokio::select! {
                signal = stopped => signal,
                Some(attempt) = switches.recv() => {
                    next = Some(attempt);
                    Shutdown::Upgrade
                }
            }
        };
        Outcome::Ok(skerry_agent::run(args, shutdown).await?)
    })?;
    if let Some((installed, attempt)) = installed.zip(next) {
        upgrade::hand_over(installed, attempt)?;
    }
    Ok(())
}

/// It feeds systemd's watchdog meanwhile.
fn stop_signal() -> std::io::Result<impl Future<Output = Shutdown>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => Shutdown::Signal("SIGTERM"),
            _ = interrupt.recv() => Shutdown::Signal("SIGINT"),
            // The link and every supervisor run on this thread, so it turns only if they can.
            never = systemd::feed_watchdog(async || {}) => never,
        }
    })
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

    #[test]
    fn every_command_has_an_example_and_every_example_parses() {
        assert_eq!(SETTINGS.faults_of_examples::<Command>(), [""; 0]);
    }
}
