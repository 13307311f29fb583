//! A device that has joined, and how its keys and its pins change.
//!
//! Each change is on the disk before it is used. What it replaces is kept to fall back on, since the
//! controller may be restored from a backup that is older than the change.

use std::path::{Path, PathBuf};

use skerry_io::{ClientCertificate, Credentials, Login, repin};
use skerry_protocol::enrol::{BrokerAccess, Cluster};
use skerry_protocol::keys::VerifyingKey;
use skerry_protocol::rotation::ClusterKeys;
use skerry_protocol::{Digest, Identity, NodeName};

use super::file::{self, IdentityFile, Keys, Membership, Rotations};
use crate::AgentError;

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
    falls_back: bool,
}

impl Member {
    /// `broker` is that of the membership, or the one that the settings name.
    pub(super) fn new(
        path: &Path,
        (keys, membership, rotations): (Keys, Membership, Rotations),
        broker: BrokerAccess,
    ) -> Self {
        let name = membership.name.clone();
        let credentials = Credentials {
            cluster: membership.cluster.clone(),
            broker,
            identity: Identity::Node(name.clone()),
            key: keys.session.clone(),
            login: Login::Anonymous,
        };
        let (path, pin, falls_back) = (path.to_owned(), 0, false);
        let mut member =
            Self { name, credentials, path, keys, membership, rotations, pin, falls_back };
        member.choose();
        member
    }

    fn own(&self) -> (&Keys, &Vec<u8>) {
        match &self.rotations.previous {
            Some((keys, certificate)) if self.falls_back => (keys, certificate),
            _ => (&self.keys, &self.membership.certificate),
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
        self.falls_back = !self.falls_back;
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
        self.commit(next).await?;
        Ok(self.credentials.cluster.session_key != before)
    }

    /// The controller has registered `keys` beside those in use.
    pub(crate) async fn rekey(&mut self, keys: Keys, der: Vec<u8>) -> Result<(), AgentError> {
        let (mut next, (old_keys, old_der)) = (self.clone(), self.own());
        next.rotations.previous = Some((old_keys.clone(), old_der.clone()));
        (next.keys, next.membership.certificate, next.falls_back) = (keys, der, false);
        self.commit(next).await
    }

    async fn commit(&mut self, next: Self) -> Result<(), AgentError> {
        if (&next.keys, &next.rotations) != (&self.keys, &self.rotations) {
            let Self { keys, membership, rotations, .. } = next.clone();
            let file = IdentityFile { keys, membership: Some(membership), rotations };
            file::save(&self.path, file).await?;
        }
        *self = next;
        self.choose();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use skerry_protocol::enrol::Trust;
    use skerry_protocol::keys::PublicKey;

    use super::*;
    use crate::RunArgs;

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
            broker: broker.clone(),
            certificate: vec![1],
        };
        Member::new(path, (Keys::generate().unwrap(), membership, Rotations::default()), broker)
    }

    fn rebooted(path: &Path) -> Member {
        crate::identity::peek(path, &RunArgs::new("")).unwrap().unwrap()
    }

    /// The generation that it pins, and its own certificate.
    fn tries(member: &Member) -> (u8, u8) {
        (member.credentials.cluster.session_key.0[0], member.certificate().der[0])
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
        assert!(member.pin(vec![generation(2)]).await.is_err());
        assert_eq!(tries(&member), (1, 1));
    }
}
