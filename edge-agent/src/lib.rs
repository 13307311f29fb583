//! The Skerry agent, which runs a device's pods whether or not it can reach the controller.
//!
//! An assignment comes in by the `link`, gets its documents in `intake`, and is committed to the
//! `ledger` by the `node`. The node has `images` fetched and compiled, asks the `planner` for each
//! pod's goal, and hands that to the `pod`'s supervisor. Statuses go back by the `board`. At boot
//! the node starts from the ledger, and nothing on that path touches the network.

pub mod compiler;
pub mod settings;
#[doc(hidden)]
pub mod simulation;
pub mod systemd;
pub mod upgrade;

mod agent;
mod args;
mod board;
mod cache;
mod carried;
mod clock;
mod confine;
mod data_dir;
mod detour;
mod doctor;
mod error;
mod events;
#[cfg(test)]
mod fixtures;
mod host;
mod identity;
mod images;
mod ingress;
mod intake;
mod last_stop;
mod ledger;
mod lessee;
mod link;
mod local;
mod logging;
mod logs;
mod machine;
mod metrics;
mod node;
mod peers;
mod planner;
mod pod;
mod post;
mod queries;
mod reset;
mod sealed_file;
mod task;
mod vitals;
mod volumes;

pub use agent::run;
pub use args::{Compile, DATA_DIR, PodLogs, RunArgs};
pub use confine::confine;
pub use data_dir::other_owner;
pub use detour::{DetourError, detour};
pub use doctor::doctor;
pub use error::AgentError;
pub use identity::join_once;
pub use last_stop::Shutdown;
pub use link::Cable;
pub use local::{LocalCommand, LocalError, LogArgs, Place, ask};
pub use logging::init_logging;
pub use reset::{ResetArgs, ResetError, reset};
