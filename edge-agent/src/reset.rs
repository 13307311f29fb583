//! `skerry-agent reset`: makes a card forget who it is, so that each copy of it joins by itself.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use skerry_io::files::sync_parent;
use skerry_protocol::NodeName;

use crate::data_dir::{DataDir, IDENTITY, LOCK, entries, is_own, remove};
use crate::volumes::Persistent;
use crate::{AgentError, RunArgs, identity};

#[derive(clap::Args)]
pub struct ResetArgs {
    /// The agent's data directory
    #[arg(long, value_name = "DIR", default_value = crate::DATA_DIR)]
    pub data_dir: PathBuf,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    /// Here only so that a name in the settings is noticed.
    #[arg(long, hide = true)]
    name: Option<NodeName>,
}

#[derive(Debug, thiserror::Error)]
pub enum ResetError {
    #[error(
        "an agent is running on {0:?}; stop it first, as with `sudo systemctl stop skerry-agent`"
    )]
    Running(PathBuf),
    #[error(
        "nothing was removed; to remove this device's identity, images and volumes{0}, add --yes"
    )]
    NotConfirmed(String),
    #[error(
        "cannot remove {0:?}, so the card is not ready to be cloned; remove it as root, and try again"
    )]
    Stays(PathBuf),
    #[error(transparent)]
    Agent(#[from] AgentError),
}

/// Returns what to tell the person who asked.
pub fn reset(ResetArgs { data_dir: dir, yes, name }: ResetArgs) -> Result<String, ResetError> {
    let unusable = |error| AgentError::DataDir(dir.clone(), error);
    let has = |name| dir.join(name).try_exists().map_err(unusable);
    if !has(LOCK)? && !has(IDENTITY)? {
        return Ok(format!("No agent has run on {dir:?}, so there is nothing to remove."));
    }
    let data_dir = match DataDir::open(&dir) {
        Err(AgentError::Locked(dir)) => return Err(ResetError::Running(dir)),
        other => other?,
    };
    let args = RunArgs { name, ..RunArgs::new(&dir) };
    let member = identity::peek(&data_dir.identity(), &args).ok().flatten();
    let mut data = match &Persistent::new(data_dir.volumes()).handles()[..] {
        [] => String::new(),
        handles => format!(" (among them the data of the persistent volumes {handles:?})"),
    };
    if entries(&data_dir.outbox()).next().is_some() {
        data += ", and messages that are not delivered yet";
    }
    if !yes && !is_confirmed(&data) {
        return Err(ResetError::NotConfirmed(data));
    }
    let mut own: Vec<_> = entries(data_dir.root()).filter(|(name, _)| is_own(name)).collect();
    // The identity goes last, so that after a power cut no new one inherits the old one's volumes.
    own.sort_by_key(|(name, _)| name.starts_with(IDENTITY));
    for (_, path) in own {
        remove(&path);
        if path.symlink_metadata().is_ok() {
            return Err(ResetError::Stays(path));
        }
        sync_parent(&path).map_err(unusable)?;
    }

    let mut report = format!(
        "The device has forgotten its identity, images and volumes{data}. Shut it down and copy \
         the card before the agent starts again."
    );
    if let Some(member) = member {
        report += &format!("\nTo free its name: skerry delete node {}", member.name);
    }
    if let Some(name) = identity::shared_name(&args) {
        report += &format!(
            "\nEvery copy will ask for the name {name}, and only one can have it. Give each its own, \
             or set no name and the host name raspberrypi, to which the serial number is added."
        );
    }
    Ok(report)
}

fn is_confirmed(data: &str) -> bool {
    io::stdin().is_terminal() && {
        eprint!("Remove this device's identity, its images and its pods' volumes{data}? [y/N] ");
        let answer = io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
        matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
    }
}
