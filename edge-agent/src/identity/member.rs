//! A device that has joined, and how its keys and its pins change.
//!
//! Each change is on the disk before it is used. What it replaces is kept to fall back on, since the
//! controller may be restored from a backup that is older than the change.

use std::io;
use std::path::{Path, PathBuf};

use skerry_io::{ClientCertificate, Credentials, Login, repin};
use skerry_protocol::enrol::{BrokerAccess, Cluster};
use skerry_protocol::keys::{PublicKey, SecretKey, VerifyingKey};
use skerry_protocol::rotation::ClusterKeys;
use skerry_protocol::upkeep::digest;
use skerry_protocol::{Digest, Identity, NodeName};

use super::brokers::{Book, is_same};
use super::file::{self, IdentityFile, Keys, Membership, Rotations};
use crate::task::blocking;
use crate::{AgentError, RunArgs};

/// Of its own earlier keys, any of which a backup may hold.
const MAX_PREVIOUS: usize = 8;

#[derive(Clone)]
pub(crate) struct Member {
    pub(crate) name: NodeName,
    /// What to connect with next.
    pub(crate) credentials: Credentials,
    path: PathBuf,
    keys: Keys,
    membership: Membership,
    rotations: Rotations,
    /// Which of the accepted generations it tries.
    pin: usize,
    /// Which of its own keys it tries: 0 for the present ones, and then each of the previous.
    fallback: usize,
    /// What it uses is not on the disk yet.
    is_unsaved: bool,
    book: Book,
    /// Of the announced brokers, as far as they are on the disk.
    pub(crate) stored_brokers: Digest,
    /// The broker that the settings name.
    given: Option<BrokerAccess>,
}

impl Member {
    pub(super) fn new(
        path: &Path,
        (keys, membership, rotations): (Keys, Membership, Rotations),
        args: &RunArgs,
    ) -> Result<Self, AgentError> {
        let (name, book) = (membership.name.clone(), Book::read(path));
        let given = super::through(args, membership.broker.clone())?;
        let given = args.broker.is_some().then_some(given);
        let credentials = Credentials {
            cluster: membership.cluster.clone(),
            broker: given.as_ref().or(book.worked.as_ref()).unwrap_or(&membership.broker).clone(),
            detour: args.detour_if_any(),
            identity: Identity::Node(name.clone()),
            key: keys.session.clone(),
            login: Login::Anonymous,
        };
        let mut member = Self {
            name,
            credentials,
            path: path.to_owned(),
            keys,
            membership,
            rotations,
            pin: 0,
            fallback: 0,
            is_unsaved: false,
            stored_brokers: digest(&book.announced),
            book,
            given,
        };
        member.choose();
        Ok(member)
    }

    pub(crate) fn use_broker(&mut self, broker: BrokerAccess) {
        self.credentials.broker = broker;
        self.choose();
    }

    /// The brokers to look for besides the one in use. While that works, only ones that should replace it.
    pub(crate) fn other_brokers(&self, has_link: bool) -> Vec<Credentials> {
        let (book, current) = (&self.book, &self.credentials.broker);
        if has_link && (self.given.is_some() || book.lists(current)) {
            return Vec::new();
        }
        let old =
            self.given.iter().chain([book.worked.as_ref().unwrap_or(&self.membership.broker)]);
        let mut seen = vec![current.clone()];
        let is_new = |broker: &&BrokerAccess| {
            let is_new = !seen.iter().any(|it| is_same(it, broker));
            seen.push((*broker).clone());
            is_new
        };
        let others = book.announced.iter().chain(old.filter(|_| !has_link));
        let through = |broker: &BrokerAccess| {
            let mut member = self.clone();
            member.use_broker(broker.clone());
            member.credentials
        };
        others.filter(is_new).map(through).collect()
    }

    /// For a link that works. The list counts at once, also if it cannot be stored.
    pub(crate) async fn learn_brokers(&mut self, announced: Vec<BrokerAccess>) -> io::Result<()> {
        let worked = match &self.credentials.broker {
            current if self.given.as_ref().is_some_and(|it| is_same(it, current)) => {
                self.book.worked.clone()
            }
            current => Some(current.clone()).filter(|it| !is_same(it, &self.membership.broker)),
        };
        let book = Book { worked, announced };
        if book != self.book || digest(&book.announced) != self.stored_brokers {
            let (path, copy) = (self.path.clone(), book.clone());
            (self.book, self.stored_brokers) = (book, Digest::of(b""));
            blocking(move || copy.write(&path)).await?;
            self.stored_brokers = digest(&self.book.announced);
        }
        Ok(())
    }

    fn own(&self) -> (&Keys, &Vec<u8>) {
        match self.fallback.checked_sub(1).and_then(|at| self.rotations.previous.get(at)) {
            Some((keys, certificate)) => (keys, certificate),
            None => (&self.keys, &self.membership.certificate),
        }
    }

    pub(crate) fn certificate(&self) -> ClientCertificate {
        let (keys, der) = self.own();
        ClientCertificate { der: der.clone(), key: keys.tls.clone() }
    }

    fn choose(&mut self) {
        self.credentials.key = self.own().0.session.clone();
        self.credentials.login = Login::Certificate(self.certificate());
        let Credentials { cluster, broker, .. } = &mut self.credentials;
        if let Some(keys) = self.rotations.accepted.get(self.pin)
            && let Err(error) = repin(cluster, &mut broker.trust, keys)
        {
            tracing::warn!("cannot use the cluster's new keys: {error}");
        }
    }

    /// Every key that the cluster has signed with. They are for the cache, and never for the link.
    pub(crate) fn signers(&self) -> Vec<VerifyingKey> {
        [&self.rotations.signers[..], &[self.membership.cluster.signing_key]].concat()
    }

    pub(super) fn belongs_to(&self, cluster: &Cluster) -> bool {
        self.signers().contains(&cluster.signing_key)
    }

    /// The keys that its sessions may have been registered under, the present one first.
    pub(crate) fn session_keys(&self) -> impl Iterator<Item = &SecretKey> {
        let previous = self.rotations.previous.iter().map(|(keys, _)| &keys.session);
        [&self.keys.session].into_iter().chain(previous)
    }

    /// The key with which the controller signs, if `session_key` is one of its that is not retired.
    pub(crate) fn signer_for(&self, session_key: PublicKey) -> Option<VerifyingKey> {
        let accepted = self.rotations.accepted.iter().map(|it| (it.session_key, it.signing_key));
        let Cluster { session_key: pinned, signing_key, .. } = self.credentials.cluster;
        let mut known = accepted.chain([(pinned, signing_key)]);
        known.find(|(key, _)| *key == session_key).map(|(_, signer)| signer)
    }

    pub(crate) fn held_keys(&self) -> Digest {
        ClusterKeys::digest(&self.rotations.accepted)
    }

    /// The controller has other keys than the ones that were tried.
    pub(crate) fn try_other_pins(&mut self) {
        self.pin = (self.pin + 1) % self.rotations.accepted.len().max(1);
        self.choose();
    }

    /// The controller does not know the device's keys that were tried.
    pub(crate) fn try_other_keys(&mut self) {
        self.fallback = (self.fallback + 1) % (self.rotations.previous.len() + 1);
        self.choose();
    }

    /// Takes the controller's list, where an empty one confirms what is held. Returns whether the
    /// session should be opened again, with the newest.
    pub(crate) async fn pin(&mut self, list: Vec<ClusterKeys>) -> Result<bool, AgentError> {
        let (mut next, before) = (self.clone(), self.credentials.cluster.session_key);
        if !list.is_empty() {
            let unknown = list.iter().map(|keys| keys.signing_key);
            next.rotations.signers.extend(unknown.filter(|key| !self.signers().contains(key)));
            next.rotations.accepted = list;
        }
        next.pin = 0;
        let is_retired = next.rotations.accepted.iter().all(|keys| keys.session_key != before);
        if let Err(error) = self.commit(next.clone()).await {
            if !is_retired {
                return Err(error);
            }
            // With a full disk, only the new keys let anyone in who could make room.
            *self = Self { is_unsaved: true, ..next };
            self.choose();
        }
        Ok(self.credentials.cluster.session_key != before)
    }

    /// The controller has registered `keys` beside those in use.
    pub(crate) async fn rekey(&mut self, keys: Keys, der: Vec<u8>) -> Result<(), AgentError> {
        let mut next = self.clone();
        next.promote();
        let old = (next.keys, next.membership.certificate);
        next.rotations.previous.insert(0, old);
        next.rotations.previous.truncate(MAX_PREVIOUS);
        (next.keys, next.membership.certificate) = (keys, der);
        self.commit(next).await
    }

    /// The keys in use have been welcomed, so they are the ones to show its peers after a reboot.
    pub(crate) async fn confirm_keys(&mut self) -> Result<(), AgentError> {
        let mut next = self.clone();
        next.promote();
        self.commit(next).await
    }

    fn promote(&mut self) {
        if let Some(at) = std::mem::take(&mut self.fallback).checked_sub(1) {
            let (keys, der) = self.rotations.previous.remove(at);
            let keys = std::mem::replace(&mut self.keys, keys);
            let der = std::mem::replace(&mut self.membership.certificate, der);
            self.rotations.previous.insert(0, (keys, der));
        }
    }

    async fn commit(&mut self, next: Self) -> Result<(), AgentError> {
        if self.is_unsaved || (&next.keys, &next.rotations) != (&self.keys, &self.rotations) {
            let Self { keys, membership, rotations, .. } = next.clone();
            let file = IdentityFile { keys, membership: Some(membership), rotations };
            file::save(&self.path, file).await?;
        }
        *self = Self { is_unsaved: false, ..next };
        self.choose();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use skerry_protocol::enrol::Trust;
    use skerry_protocol::keys::PublicKey;

    use super::*;

    fn generation(number: u8) -> ClusterKeys {
        let (session_key, signing_key) = (PublicKey([number; 32]), VerifyingKey([number; 32]));
        ClusterKeys { session_key, signing_key, ca_pem: String::new() }
    }

    fn joined(path: &Path) -> Member {
        let ClusterKeys { session_key, signing_key, .. } = generation(1);
        let broker = BrokerAccess { url: "mqtt://127.0.0.1:1".into(), trust: Trust::System };
        let membership = Membership {
            name: "pi".parse().unwrap(),
            cluster: Cluster { name: "c".parse().unwrap(), session_key, signing_key },
            broker,
            certificate: vec![1],
        };
        Member::new(
            path,
            (Keys::generate().unwrap(), membership, Rotations::default()),
            &RunArgs::new(""),
        )
        .unwrap()
    }

    fn rebooted(path: &Path) -> Member {
        crate::identity::peek(path, &RunArgs::new("")).unwrap().unwrap()
    }

    /// The generation that it pins, and its own certificate.
    fn tries(member: &Member) -> (u8, u8) {
        (member.credentials.cluster.session_key.0[0], member.certificate().der[0])
    }

    #[tokio::test]
    async fn the_old_broker_is_kept_until_a_new_one_has_worked() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("identity");
        let broker =
            |port| BrokerAccess { url: format!("mqtt://127.0.0.1:{port}"), trust: Trust::System };
        let ports = |member: &Member, has_link| {
            let all = [vec![member.credentials.clone()], member.other_brokers(has_link)].concat();
            String::from_iter(all.iter().filter_map(|it| it.broker.url.chars().last()))
        };
        joined(&path).learn_brokers(vec![broker(2), broker(3)]).await.unwrap();
        let mut member = joined(&path);
        assert_eq!([ports(&member, true), ports(&member, false)], ["123"; 2]);
        member.use_broker(broker(3));
        assert_eq!([ports(&member, true), ports(&member, false)], ["3", "321"]);
        member.learn_brokers(vec![broker(2), broker(3)]).await.unwrap();
        std::fs::write(dir.path().join("brokers"), "rot").unwrap();
        assert_eq!(ports(&joined(&path), false), "32");

        // Neither a list without it nor another CA for its address loses the one that works.
        let untried = BrokerAccess { trust: Trust::Anchors(Vec::new()), ..broker(3) };
        for (list, expected) in [(vec![], "3"), (vec![untried], "33")] {
            member.learn_brokers(list).await.unwrap();
            assert_eq!(joined(&path).credentials.broker, broker(3));
            assert_eq!(ports(&joined(&path), true), expected);
        }
    }

    #[tokio::test]
    async fn old_pins_are_a_fallback_until_they_are_retired() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("identity");
        assert!(joined(&path).pin(vec![generation(2), generation(1)]).await.unwrap());
        let mut member = rebooted(&path);
        assert_eq!(tries(&member), (2, 1));
        member.try_other_pins();
        assert_eq!(tries(&member), (1, 1));
        assert!(member.pin(Vec::new()).await.unwrap(), "a confirmation leads back to the newest");

        assert!(!member.pin(vec![generation(2)]).await.unwrap());
        let mut member = rebooted(&path);
        member.try_other_pins();
        assert_eq!(tries(&member), (2, 1));
        assert_eq!(member.signers(), [2, 1].map(|number| generation(number).signing_key));
    }

    #[tokio::test]
    async fn the_keys_that_last_worked_are_kept_and_a_failed_write_changes_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("identity");
        joined(&path).rekey(Keys::generate().unwrap(), vec![2]).await.unwrap();
        let mut member = rebooted(&path);
        assert_eq!(tries(&member), (1, 2));
        member.try_other_keys();
        member.rekey(Keys::generate().unwrap(), vec![3]).await.unwrap();
        assert_eq!(tries(&member), (1, 3));
        member.try_other_keys();
        assert_eq!(tries(&member), (1, 1));

        drop(dir);
        assert!(member.rekey(Keys::generate().unwrap(), vec![4]).await.is_err());
        assert!(member.pin(vec![generation(2), generation(1)]).await.is_err());
        assert_eq!(tries(&member), (1, 1));
        // Once the old ones are retired, it goes on with the new, and stores them when it can.
        assert!(member.pin(vec![generation(2)]).await.unwrap());
        assert!(member.pin(Vec::new()).await.is_err());
        std::fs::create_dir(path.parent().unwrap()).unwrap();
        member.confirm_keys().await.unwrap();
        let mut member = rebooted(&path);
        std::fs::remove_dir_all(path.parent().unwrap()).unwrap();
        let all = [(); 4].map(|()| (tries(&member), member.try_other_keys()).0);
        assert_eq!(all, [(2, 1), (2, 3), (2, 2), (2, 1)]);
    }
}
