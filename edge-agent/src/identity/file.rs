//! The identity on disk: two files of its own, so that it outlasts damage to any one file.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use skerry_protocol::NodeName;
use skerry_protocol::enrol::{BrokerAccess, Cluster};
use skerry_protocol::keys::{KeyError, SecretKey, TlsKey, VerifyingKey};
use skerry_protocol::rotation::ClusterKeys;

use crate::AgentError;
use crate::sealed_file::{self, Stored};
use crate::task::blocking;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct IdentityFile {
    pub keys: Keys,
    /// `None` until a controller has registered the keys.
    pub membership: Option<Membership>,
    pub rotations: Rotations,
}

impl Stored for IdentityFile {
    const HEADER: &'static str = "skerry identity 2\n";
}

/// Also written for as long as it can hold everything, so that an upgrade can be taken back.
#[derive(Serialize, Deserialize)]
struct FirstFormat(Keys, Option<Membership>);

impl Stored for FirstFormat {
    const HEADER: &'static str = "skerry identity 1\n";
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Keys {
    pub(crate) session: SecretKey,
    pub(crate) tls: TlsKey,
}

impl Keys {
    pub(crate) fn generate() -> Result<Self, KeyError> {
        Ok(Self { session: SecretKey::generate()?, tls: TlsKey::generate()? })
    }
}

/// As it was at joining, but for the certificate.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Membership {
    pub name: NodeName,
    pub cluster: Cluster,
    pub broker: BrokerAccess,
    pub certificate: Vec<u8>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Rotations {
    /// What the controller last listed, the newest first. They replace the pins of the membership.
    pub accepted: Vec<ClusterKeys>,
    /// Of every such list. One of them may have signed what is in the cache.
    pub signers: Vec<VerifyingKey>,
    /// The device's other keys with their certificates, the last used first.
    pub previous: Vec<(Keys, Vec<u8>)>,
}

fn copies(path: &Path) -> [PathBuf; 2] {
    [path.to_owned(), path.with_extension("copy")]
}

fn read_copy(path: &Path) -> io::Result<Option<IdentityFile>> {
    let rotations = Rotations::default();
    match sealed_file::read(path) {
        Err(error) if error.kind() == io::ErrorKind::Unsupported => sealed_file::read(path),
        first => Ok(first?.map(|FirstFormat(keys, membership)| IdentityFile {
            keys,
            membership,
            rotations,
        })),
    }
}

fn write_copy(path: &Path, file: &IdentityFile) -> io::Result<()> {
    if file.rotations == Rotations::default() {
        sealed_file::write(path, &FirstFormat(file.keys.clone(), file.membership.clone()))
    } else {
        sealed_file::write(path, file)
    }
}

/// Like [`load`], and writes nothing.
pub(super) fn peek(path: &Path) -> Result<Option<IdentityFile>, AgentError> {
    match copies(path).map(|path| read_copy(&path)) {
        [Ok(Some(file)), _] | [_, Ok(Some(file))] => Ok(Some(file)),
        [Ok(None), Ok(None)] => Ok(None),
        [Err(error), _] | [_, Err(error)] => {
            Err(AgentError::Identity(path.to_owned(), error.to_string()))
        }
    }
}

pub(super) async fn load(path: &Path) -> Result<Option<IdentityFile>, AgentError> {
    let path = path.to_owned();
    blocking(move || read(&path).map_err(|error| AgentError::Identity(path, error.to_string())))
        .await
}

/// The first copy that is whole, which is never the older. It mends the other.
pub(super) fn read(path: &Path) -> io::Result<Option<IdentityFile>> {
    let [first, second] = copies(path);
    let (file, other) = match read_copy(&first) {
        Ok(Some(file)) => (file, second),
        Err(error) if error.kind() == io::ErrorKind::Unsupported => return Err(error),
        lost => match read_copy(&second) {
            Ok(Some(file)) => {
                tracing::warn!("{first:?} is damaged or missing, and is restored from its copy");
                (file, first)
            }
            also_lost => return lost.and(also_lost),
        },
    };
    if let Err(error) = write_copy(&other, &file) {
        tracing::warn!("cannot write {other:?}: {error}; the next start tries again");
    }
    Ok(Some(file))
}

pub(super) async fn save(path: &Path, file: IdentityFile) -> Result<(), AgentError> {
    let (dir, path) = (path.parent().unwrap_or(path).to_owned(), path.to_owned());
    let write = move || copies(&path).iter().try_for_each(|path| write_copy(path, &file));
    blocking(write).await.map_err(|error| AgentError::DataDir(dir, error))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data_dir::DataDir;
    use crate::fixtures::{wreck, wrecks};

    #[tokio::test]
    async fn either_copy_mends_the_other_and_no_leftover_counts() {
        let rotated = Rotations { signers: vec![VerifyingKey([1; 32])], ..Rotations::default() };
        for (rotations, header) in
            [(Rotations::default(), FirstFormat::HEADER), (rotated, IdentityFile::HEADER)]
        {
            let dir = tempfile::tempdir().unwrap();
            let (path, leftover) = (dir.path().join("identity"), dir.path().join(".tmpAbC123"));
            let file =
                IdentityFile { keys: Keys::generate().unwrap(), membership: None, rotations };
            save(&path, file.clone()).await.unwrap();
            let good = std::fs::read(&path).unwrap();
            assert!(good.starts_with(header.as_bytes()));
            for (victim, bad) in
                copies(&path).iter().flat_map(|it| wrecks(&good).map(move |bad| (it, bad)))
            {
                wreck(victim, bad.as_deref());
                wreck(&leftover, bad.as_deref());
                drop(DataDir::open(dir.path()).unwrap());
                let mended = read(&path).unwrap().unwrap();
                assert!(sealed_file::seal(&mended) == sealed_file::seal(&file));
                assert!(std::fs::read(victim).unwrap() == good && !leftover.exists());
            }
            let torn = Some(&good[1..]);
            for states in [[torn; 2], [None, torn], [torn, None]] {
                copies(&path).iter().zip(states).for_each(|(path, state)| wreck(path, state));
                assert!(read(&path).is_err(), "damage must not look like a new device");
            }
        }
    }
}
