//! Upgrades of the agent itself.
//!
//! The installed program is never touched. It confines the process, and then runs the program that
//! the [`stock`] names, if there is one. For an upgrade, the running agent [`prepare`]s the next and
//! becomes the [`keeper`], which runs that as its child, on [`trial`]. Only a program that has passed is
//! named in the stock, by one write, so whatever happens before it leaves the old one in place.

mod keeper;
mod prepare;
mod role;
mod snapshot;
mod stock;
mod trial;

use std::convert::Infallible;
use std::io;
use std::path::PathBuf;

use skerry_sandbox::{Layout, Target};
use tokio::sync::mpsc;

pub use self::keeper::keep;
pub(crate) use self::prepare::Upgrader;
pub use self::role::{Attempt, Role, Stamp};
pub(crate) use self::stock::DIR;
use self::stock::Stock;
use crate::{RunArgs, machine};

/// How the first line starts that a program answers [`Role::Check`] with.
const CHECKED: &str = "skerry-agent-engine-1";

/// Of an upgraded agent, in a row and in one boot. A trial does not show all that a start can meet.
const MAX_SHORT_RUNS: u64 = 5;

/// What a process that is an agent and nothing else gives that agent.
#[derive(Clone)]
pub enum Launch {
    /// It may be upgraded. It sends the attempt when it is to be stopped for that.
    Settled(Stamp, mpsc::Sender<Attempt>),
    OnTrial(Attempt),
}

/// The answer to [`Role::Check`].
pub fn engine(args: &RunArgs) -> String {
    let layout = machine::floor(args).layout;
    let word = if layout == Layout::Compact { "compact" } else { "fast" };
    format!("{CHECKED} {word} {}", Target::host().with_layout(layout).fingerprint())
}

/// Whether another release runs before or after this program, on the same settings.
pub fn is_one_of_two(args: &RunArgs) -> bool {
    match Role::of_process() {
        Role::Installed(_) => {
            !args.no_upgrades && Stock::new(&args.data_dir).record().current.is_some()
        }
        role => role != Role::Check,
    }
}

/// Becomes the program of the last upgrade. It returns if that is not to be, or cannot.
pub fn follow(args: &RunArgs, installed: Stamp) {
    let stock = Stock::new(&args.data_dir);
    if let Some(program) = stock.current(installed) {
        if stock.count_start() > MAX_SHORT_RUNS {
            return tracing::warn!(
                "the upgraded agent keeps ending as it starts; running the installed one"
            );
        }
        let Err(error) = Role::Settled(installed).exec(&program);
        tracing::warn!(
            "cannot run the upgraded agent {program:?}: {error}; running the installed one"
        );
    }
}

/// Leaves all that this process holds behind, and becomes the keeper of the attempt.
pub fn hand_over(installed: Stamp, attempt: Attempt) -> io::Result<Infallible> {
    Role::Keeper(installed, attempt).exec(&own_program())
}

/// Its file may have been replaced since it started.
pub(crate) fn own_program() -> PathBuf {
    std::env::current_exe().ok().filter(|path| path.exists()).unwrap_or("/proc/self/exe".into())
}

/// Undoes an attempt whose keeper did not see it out. The caller holds the data directory.
pub(crate) fn recover(args: &RunArgs) {
    let stock = Stock::new(&args.data_dir);
    let record = stock.record();
    if let Some(id) = record.trying {
        // Once may be a power cut. Twice is more likely the new agent's doing.
        let is_final = record.interrupted == Some(id);
        keeper::give_up(
            args,
            &stock,
            id,
            is_final.then_some("the device or its agent was restarted in two trials"),
        );
    }
}
