//! What one agent's program tells another that it starts, with its own command line.
//!
//! Any two releases may meet here, so the words never change: see docs/protocol.md.

use std::convert::Infallible;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use serde::{Deserialize, Serialize};
use skerry_protocol::PodUid;
use skerry_protocol::upkeep::Upgrade;

const VARIABLE: &str = "_SKERRY_ROLE";

/// Tells one installed program from the next, without reading it: its size and its time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp(u64, i64);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attempt {
    pub(super) order: Upgrade,
    /// Those that were ready under the old agent.
    pub(super) pods: Vec<PodUid>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Role {
    /// Started by a person or a service manager, and so not confined yet.
    Installed(Stamp),
    /// An agent like any other, which is to start no further program in its place.
    Settled(Stamp),
    Keeper(Stamp, Attempt),
    OnTrial(Attempt),
    /// Read the settings, name the engine, and end.
    Check,
}

impl Role {
    pub fn of_process() -> Self {
        let told = std::env::var(VARIABLE).ok().and_then(|text| Self::parse(&text));
        told.unwrap_or_else(|| {
            let file = super::own_program().metadata();
            Self::Installed(file.map_or(Stamp(0, 0), |it| Stamp(it.size(), it.mtime())))
        })
    }

    fn parse(text: &str) -> Option<Self> {
        let stamp = |size: &str, time: &str| Some(Stamp(size.parse().ok()?, time.parse().ok()?));
        let attempt = |words: &[&str]| {
            let [id, agent, within, soak, pods @ ..] = words else { return None };
            let order = Upgrade {
                id: id.parse().ok()?,
                agent: agent.parse().ok()?,
                within_seconds: within.parse().ok()?,
                soak_seconds: soak.parse().ok()?,
            };
            Some(Attempt { order, pods: pods.iter().filter_map(|uid| uid.parse().ok()).collect() })
        };
        match &Vec::from_iter(text.split_whitespace())[..] {
            ["run", size, time] => Some(Self::Settled(stamp(size, time)?)),
            ["keep", size, time, rest @ ..] => {
                Some(Self::Keeper(stamp(size, time)?, attempt(rest)?))
            }
            ["try", rest @ ..] => Some(Self::OnTrial(attempt(rest)?)),
            ["check"] => Some(Self::Check),
            _ => None,
        }
    }

    fn words(&self) -> String {
        let attempt = |Attempt { order, pods }: &Attempt| {
            let Upgrade { id, agent, within_seconds, soak_seconds } = order;
            let pods = Vec::from_iter(pods.iter().map(PodUid::to_string)).join(" ");
            format!("{id} {agent} {within_seconds} {soak_seconds} {pods}")
        };
        match self {
            Self::Installed(_) => String::new(),
            Self::Settled(Stamp(size, time)) => format!("run {size} {time}"),
            Self::Keeper(Stamp(size, time), it) => format!("keep {size} {time} {}", attempt(it)),
            Self::OnTrial(it) => format!("try {}", attempt(it)),
            Self::Check => "check".into(),
        }
    }

    pub(super) fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.args(std::env::args_os().skip(1)).env(VARIABLE, self.words());
        command
    }

    /// The process keeps its id, and so stays the one that a service manager watches.
    pub(super) fn exec(&self, program: &Path) -> io::Result<Infallible> {
        Err(self.command(program).exec())
    }
}

#[cfg(test)]
mod tests {
    use skerry_protocol::Digest;

    use super::*;

    #[test]
    fn the_words_stay_as_they_are() {
        let order = Upgrade { id: 1, agent: Digest([0; 32]), within_seconds: 2, soak_seconds: 3 };
        let (attempt, stamp) = (Attempt { order, pods: vec![PodUid([0; 16])] }, Stamp(4, -5));
        let rest = format!("1 sha256:{} 2 3 00000000-0000-0000-0000-000000000000", "0".repeat(64));
        for (role, words) in [
            (Role::Settled(stamp), "run 4 -5".into()),
            (Role::Keeper(stamp, attempt.clone()), format!("keep 4 -5 {rest}")),
            (Role::OnTrial(attempt), format!("try {rest}")),
            (Role::Check, "check".into()),
        ] {
            assert_eq!((role.words(), Role::parse(&words)), (words, Some(role)));
        }
    }
}
