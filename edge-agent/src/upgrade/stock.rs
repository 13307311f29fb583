//! The programs that upgrades have brought, and the record of which one runs. All of this blocks.
//!
//! - `state`, the record
//! - `DIGEST/skerry-agent`
//! - `DIGEST.PARCEL.part` and `DIGEST.RANDOM.tmp`, as on the shelf of images
//! - `starts-BOOT`, with a byte for each start that has not lasted
//! - `before`, the [snapshot](super::snapshot) of a trial

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use skerry_io::files::{create_private_dir, persist, sync_parent};
use skerry_protocol::Digest;
use tempfile::NamedTempFile;

use super::Stamp;
use crate::data_dir::{digest_of, entries, remove};
use crate::sealed_file::{self, Stored};

pub(crate) const DIR: &str = "agents-v1";
const STATE: &str = "state";
const STARTS: &str = "starts-";

/// The installed program reads it however old that is, so its format never changes.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Record {
    /// With the installed program that it was an upgrade of. A package that is installed later wins.
    pub current: Option<(Stamp, Digest)>,
    /// The rollout whose program may have touched the data directory.
    pub trying: Option<u64>,
    /// The last whose trial was undone.
    pub interrupted: Option<u64>,
    /// The last that has ended, with why it failed if it did.
    pub outcome: Option<(u64, Option<String>)>,
}

impl Stored for Record {
    const HEADER: &'static str = "skerry agents 1\n";
}

#[derive(Clone)]
pub(super) struct Stock {
    pub dir: PathBuf,
}

impl Stock {
    pub(super) fn new(data_dir: &Path) -> Self {
        Self { dir: data_dir.join(DIR) }
    }

    pub(super) fn record(&self) -> Record {
        let read = sealed_file::read(&self.dir.join(STATE));
        let read =
            read.inspect_err(|error| tracing::warn!("cannot read the record of upgrades: {error}"));
        read.ok().flatten().unwrap_or_default()
    }

    pub(super) fn change(&self, change: impl FnOnce(&mut Record)) -> io::Result<()> {
        let mut record = self.record();
        change(&mut record);
        sealed_file::write(&self.dir.join(STATE), &record)
    }

    pub(super) fn program(&self, agent: Digest) -> PathBuf {
        self.dir.join(agent.hex()).join("skerry-agent")
    }

    pub(super) fn holds(&self, agent: Digest) -> bool {
        digest_of(&self.program(agent)).is_ok_and(|digest| digest == agent)
    }

    /// Checked byte for byte, since a card can rot.
    pub(super) fn current(&self, installed: Stamp) -> Option<PathBuf> {
        let (_, agent) = self.record().current.filter(|(base, _)| *base == installed)?;
        if !self.holds(agent) {
            tracing::warn!("the upgraded agent is damaged; running the installed one");
            return None;
        }
        Some(self.program(agent))
    }

    pub(super) fn keep(&self, agent: Digest, file: NamedTempFile) -> io::Result<()> {
        let home = self.dir.join(agent.hex());
        create_private_dir(&home)
            .and_then(|()| sync_parent(&home))
            .and_then(|()| sync_parent(&self.dir))?;
        file.as_file().set_permissions(Permissions::from_mode(0o700))?;
        persist(file, &self.program(agent))
    }

    /// Returns how many there have been in this boot. It need not outlast that, and so is not synced.
    pub(super) fn count_start(&self) -> u64 {
        let path = self.dir.join(format!("{STARTS}{}", crate::machine::boot_id()));
        let file = File::options().append(true).create(true).open(path);
        // A hole takes no room on a full disk.
        let counted = file.and_then(|file| {
            let count = file.metadata()?.len() + 1;
            file.set_len(count).map(|()| count)
        });
        counted.unwrap_or(0)
    }

    pub(super) fn forget_starts(&self) {
        self.remove_if(|name| name.starts_with(STARTS));
    }

    /// Removes the programs that have passed no trial.
    pub(super) fn drop_untried(&self) {
        let current = self.record().current.map(|(_, agent)| agent);
        self.remove_if(|name| Digest::from_hex(name).is_some_and(|agent| Some(agent) != current));
    }

    /// Leaves the record, what that needs, and of the rest what `stays`.
    pub(super) fn tidy(&self, installed: Stamp, stays: impl Fn(&str) -> bool) {
        let record = self.record();
        let current =
            record.current.filter(|(base, _)| *base == installed).map(|(_, agent)| agent.hex());
        let needed =
            [Some(STATE), current.as_deref(), record.trying.map(|_| super::snapshot::FILE)];
        self.remove_if(|name| {
            !needed.contains(&Some(name)) && !name.starts_with(STARTS) && !stays(name)
        });
    }

    fn remove_if(&self, goes: impl Fn(&str) -> bool) {
        for (name, path) in entries(&self.dir) {
            if goes(&name) {
                remove(&path);
            }
        }
    }
}
