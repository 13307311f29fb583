//! A dev cluster's own files, beside the controller's.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use skerry_io::files::{create_private_dir, write_private};

const FORMAT: u32 = 1;
const SETTINGS: &str = "dev.json";

#[derive(Serialize, Deserialize)]
struct Settings {
    version: u32,
    #[serde(flatten)]
    ports: Ports,
}

/// Zero is any that is free.
#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Ports {
    pub mqtt_port: u16,
    pub api_port: u16,
}

/// The data directory, which no other `skerry dev` can use meanwhile.
pub(super) struct DevDir {
    pub path: PathBuf,
    _lock: File,
}

impl DevDir {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let open = || {
            create_private_dir(path)?;
            std::io::Result::Ok((path.canonicalize()?, File::create(path.join("dev.lock"))?))
        };
        let (path, lock) =
            open().with_context(|| format!("cannot use the data directory {}", path.display()))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, _lock: lock }),
            Err(TryLockError::WouldBlock) => bail!(
                "`skerry dev` is already running on {}; stop it, or give this one its own --data-dir",
                path.display()
            ),
            Err(TryLockError::Error(error)) => bail!("cannot lock {}: {error}", path.display()),
        }
    }

    /// Those of the last run.
    pub(super) fn ports(&self) -> Option<Ports> {
        let bytes = std::fs::read(self.path.join(SETTINGS)).ok()?;
        let settings: Settings = serde_json::from_slice(&bytes).ok()?;
        (settings.version == FORMAT).then_some(settings.ports)
    }

    pub(super) fn keep_ports(&self, ports: Ports) -> Result<()> {
        let (path, settings) = (self.path.join(SETTINGS), Settings { version: FORMAT, ports });
        write_private(&path, &serde_json::to_vec(&settings)?)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub(super) fn node(&self, name: &str) -> PathBuf {
        self.path.join("nodes").join(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_ports_and_admits_one_cluster_at_a_time() {
        let temporary = tempfile::tempdir().unwrap();
        let first = DevDir::open(temporary.path()).unwrap();
        assert_eq!(first.ports(), None);
        let ports = Ports { mqtt_port: 4242, api_port: 4243 };
        first.keep_ports(ports).unwrap();
        let error = DevDir::open(temporary.path()).err().unwrap();
        assert!(error.to_string().contains("already running"), "{error}");
        drop(first);
        assert_eq!(DevDir::open(temporary.path()).unwrap().ports(), Some(ports));
    }
}
