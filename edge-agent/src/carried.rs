//! What a person carries to and from a device that has no link: a bundle, and the device's status.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read};
use std::sync::Arc;
use std::time::Duration;

use skerry_protocol::assignment::Assignment;
use skerry_protocol::bundle::{
    BundleError, Consignment, Direction, Homecoming, Reader, Subject, Writer,
};
use skerry_protocol::keys::{SecretKey, VerifyingKey};
use skerry_protocol::site::Site;
use skerry_protocol::{Digest, Held, NodeName, Version, encode, parcel};
use tempfile::NamedTempFile;
use tokio::time::{sleep, timeout};

use crate::board::Board;
use crate::data_dir::{IDENTITY, digest_of};
use crate::identity::{self, Member};
use crate::images::{Mark, Workshop};
use crate::ledger::{Documents, Unverified, Verified};
use crate::link::{Health, Inbox, Sites, offer_site};
use crate::task::blocking;
use crate::{AgentError, RunArgs};

const COMMIT_WITHIN: Duration = Duration::from_secs(20);
const LOOK_EVERY: Duration = Duration::from_millis(20);
/// In the refusal of a bundle that is for others.
const NAMES_SHOWN: usize = 5;

pub(crate) struct Carrier {
    pub(crate) args: Arc<RunArgs>,
    pub(crate) run: u64,
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) sites: Sites,
    pub(crate) workshop: Arc<Workshop>,
    pub(crate) board: Arc<Board>,
    pub(crate) health: Arc<Health>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error(transparent)]
    File(#[from] BundleError),
    #[error("it has nothing for the node {0}; it is for {1}")]
    ForOthers(NodeName, String),
    #[error("it is from another cluster, or for another device of the same name")]
    Foreign,
    #[error(transparent)]
    Unverified(#[from] Unverified),
    #[error("it is stale: it has assignment {0}, and the device has {1}; export a new one")]
    Stale(Version, Version),
    #[error("it lacks a part of its assignment; export it again")]
    Incomplete,
    #[error("cannot store it: {0}")]
    Disk(io::Error),
    #[error(transparent)]
    Identity(#[from] AgentError),
}

/// A bundle's share for this node, read to the end and checked.
struct Cargo {
    assignment: Verified<Assignment>,
    site: Verified<Site>,
    documents: Documents,
    /// Those that the shelf lacks. To drop one removes it.
    files: BTreeMap<Digest, NamedTempFile>,
    /// All of the assignment's.
    images: Vec<Mark>,
}

fn check_age(new: Held, current: Option<Held>) -> Result<(), Refusal> {
    match current.filter(|it| new.version < it.version && new.content != it.content) {
        Some(current) => Err(Refusal::Stale(new.version, current.version)),
        None => Ok(()),
    }
}

impl Carrier {
    /// As the disk has it, since the link may have changed its keys.
    fn member(&self) -> Result<Member, Refusal> {
        let member = identity::peek(&self.args.data_dir.join(IDENTITY), &self.args)?;
        Ok(member.ok_or(AgentError::NotJoined)?)
    }

    /// Nothing has changed unless all of the bundle is sound. Returns what to tell the person.
    pub(crate) async fn import(
        self: Arc<Self>,
        file: impl Read + Send + 'static,
    ) -> Result<String, String> {
        let carrier = self.clone();
        let cargo = blocking(move || carrier.unload(file).and_then(|cargo| carrier.stow(cargo)));
        let (Cargo { assignment, site, documents, images, .. }, stored) =
            cargo.await.map_err(|why| format!("the bundle is refused: {why}"))?;
        let (new, pods) = (assignment.held, assignment.content.pods.len());
        let is_known = self.board.snapshot().assignment.is_some_and(|it| it.content == new.content);
        offer_site(&self.sites, site);
        self.inbox.receive_carried(assignment, documents);
        self.workshop.announce(images.iter().map(|image| **image));
        let committed = async {
            while self.board.snapshot().assignment.is_none_or(|it| it.version < new.version) {
                sleep(LOOK_EVERY).await;
            }
        };
        timeout(COMMIT_WITHIN, committed).await.map_err(
            |_| "the bundle is sound, and the disk has not taken it yet; see `skerry-agent status`",
        )?;
        tracing::info!("took assignment {} from a bundle", new.version);
        let mut text = match is_known {
            true => format!("The device had this assignment already. New images: {stored}.\n"),
            false => {
                format!("Took assignment {}. Pods: {pods}. New images: {stored}.\n", new.version)
            }
        };
        text.extend(self.board.snapshot().closed.map(|closed| format!("For now, {closed}.\n")));
        Ok(
            text + "`skerry-agent pods` shows how they do, and `skerry-agent export FILE` tells the controller.\n"
        )
    }

    fn unload(&self, file: impl Read) -> Result<Cargo, Refusal> {
        let member = self.member()?;
        let mut reader = Reader::new(BufReader::new(file), Direction::ToDevices)?;
        let (mut own, mut keys, mut others) = (None::<Cargo>, BTreeMap::new(), Vec::new());
        while let Some(subject) = reader.next_part()? {
            match (subject, &mut own) {
                (Subject::Node(name), None) if name == member.name => {
                    let writer = member.session_keys().find_map(|key| reader.open(key));
                    let signer = writer.and_then(|key| member.signer_for(key));
                    let (signer, consignment) = (signer.ok_or(Refusal::Foreign)?, reader.value()?);
                    own = Some(self.check(consignment, (&signer, &name), &mut keys)?);
                }
                (Subject::Node(name), _) if others.len() <= NAMES_SHOWN => {
                    others.push(name.to_string())
                }
                (Subject::Image(image), Some(cargo)) => {
                    if let Some(key) = keys.remove(&image) {
                        reader.open(&key).ok_or(BundleError::Damaged)?;
                        cargo.files.insert(image, self.unpack(image, &mut reader)?);
                    }
                }
                _ => {}
            }
        }
        others.iter_mut().skip(NAMES_SHOWN).for_each(|name| *name = "and more".into());
        let cargo = own.ok_or_else(|| Refusal::ForOthers(member.name, others.join(", ")))?;
        if keys.is_empty() { Ok(cargo) } else { Err(Refusal::Incomplete) }
    }

    /// Leaves in `keys` those of the images that the shelf lacks.
    fn check(
        &self,
        consignment: Consignment,
        (signer, name): (&VerifyingKey, &NodeName),
        keys: &mut BTreeMap<Digest, SecretKey>,
    ) -> Result<Cargo, Refusal> {
        let Consignment { assignment, site, documents, images: sealed } = consignment;
        let assignment = Verified::new(assignment, signer, name)?;
        let site = Verified::new(site, signer, name)?;
        check_age(assignment.held, self.inbox.newest())?;
        let documents: Documents = documents.into_iter().map(|it| (Digest::of(&it), it)).collect();
        if !assignment.content.documents().all(|digest| documents.contains_key(&digest)) {
            return Err(Refusal::Incomplete);
        }
        let images = sealed.iter().map(|(image, _)| self.workshop.expected.mark(*image)).collect();
        keys.extend(sealed.into_iter().filter(|(image, _)| !self.workshop.shelf.holds(*image)));
        Ok(Cargo { assignment, site, documents, files: BTreeMap::new(), images })
    }

    fn unpack(&self, image: Digest, parcel: impl Read) -> Result<NamedTempFile, Refusal> {
        let mut file = self.workshop.shelf.scratch(image).map_err(Refusal::Disk)?;
        match parcel::unpack(BufReader::new(parcel), None, file.as_file_mut()) {
            Err(error) if error.raw_os_error().is_some() => Err(Refusal::Disk(error)),
            Err(error) => Err(error.downcast().unwrap_or(BundleError::Damaged).into()),
            Ok(()) if digest_of(file.path()).map_err(Refusal::Disk)? == image => Ok(file),
            Ok(()) => Err(BundleError::Damaged.into()),
        }
    }

    /// Puts the images on the shelf, and returns how many they were.
    fn stow(&self, mut cargo: Cargo) -> Result<(Cargo, usize), Refusal> {
        check_age(cargo.assignment.held, self.inbox.newest())?;
        let (shelf, count) = (&self.workshop.shelf, cargo.files.len());
        for (image, file) in std::mem::take(&mut cargo.files) {
            // A link that has come up meanwhile may have brought the same, and cleared this away.
            if let Err(error) = shelf.keep_wasm(image, file)
                && !shelf.holds(image)
            {
                return Err(Refusal::Disk(error));
            }
        }
        Ok((cargo, count))
    }

    /// A file that only the controller can read.
    pub(crate) async fn export(self: Arc<Self>) -> Result<Vec<u8>, String> {
        if self.board.snapshot().is_starting {
            return Err("the pods are still starting; try again in a moment".into());
        }
        let status = self.board.status(None, self.health.totals());
        let write = move || {
            let member = self.member().map_err(io::Error::other)?;
            let keys = (&member.credentials.key, &member.credentials.cluster.session_key);
            let mut writer = Writer::new(Vec::new(), Direction::ToController)?;
            let content = encode(&Homecoming { run: self.run, status });
            writer.add(Subject::Node(member.name.clone()), keys, &content)?;
            writer.finish()
        };
        blocking(write).await.map_err(|error| format!("cannot make the status: {error}"))
    }
}
