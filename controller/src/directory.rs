//! Who may connect. The store is the record; this copy answers the broker and the gateway without
//! a turn of the core.

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use skerry_objects::Status;
use skerry_protocol::keys::PublicKey;
use skerry_protocol::{Digest, Identity, decode, encode};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::output::Output;
use crate::state::State;
use crate::store::Store;

const ROWS: &str = "_credentials/";

/// Stored with postcard, so variants are only ever added at the end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Credential {
    /// Of a node or a user: the key of its sessions, and the digest of its client certificate.
    Keys { session: PublicKey, certificate: Digest },
    /// Of a join token: the digest of its broker password, which only its secret gives.
    Token { password: Digest },
    /// Of a node that has been given new keys, and has yet to use them. Both hold meanwhile.
    Changing { old: (PublicKey, Digest), new: (PublicKey, Digest) },
}

impl Credential {
    pub(crate) fn token(password: &[u8]) -> Self {
        Self::Token { password: Digest::of(password) }
    }

    /// Each session key, with the digest of its certificate.
    pub(crate) fn keys(self) -> impl Iterator<Item = (PublicKey, Digest)> {
        let keys = match self {
            Self::Keys { session, certificate } => [Some((session, certificate)), None],
            Self::Changing { old, new } => [Some(old), Some(new)],
            Self::Token { .. } => [None, None],
        };
        keys.into_iter().flatten()
    }

    /// The digests of what its holder may show at a door.
    fn proofs(self) -> impl Iterator<Item = Digest> {
        let password = if let Self::Token { password } = self { Some(password) } else { None };
        self.keys().map(|(_, certificate)| certificate).chain(password)
    }
}

pub(crate) fn stored(store: &Store, identity: &Identity) -> Result<Option<Credential>, Status> {
    Ok(store.row(&format!("{ROWS}{identity}"))?.and_then(|bytes| decode(&bytes).ok()))
}

pub(crate) fn register(
    state: &mut State,
    identity: Identity,
    credential: Credential,
) -> Result<(), Status> {
    if stored(&state.store, &identity)? != Some(credential) {
        state.store.set_row(format!("{ROWS}{identity}"), Some(encode(&credential).into()));
        state.outputs.push(Output::Register(identity, credential));
    }
    Ok(())
}

pub(crate) fn revoke(state: &mut State, identity: Identity) -> Result<(), Status> {
    if stored(&state.store, &identity)?.is_some() {
        state.store.set_row(format!("{ROWS}{identity}"), None);
        state.outputs.push(Output::Revoke(identity));
    }
    Ok(())
}

/// Announces everything that is stored, as at a start.
pub(crate) fn announce_all(state: &mut State) -> Result<(), Status> {
    state.store.scan(ROWS, None, |row, bytes| {
        if let (Ok(identity), Ok(credential)) = (row[ROWS.len()..].parse(), decode(bytes)) {
            state.outputs.push(Output::Register(identity, credential));
        }
        ControlFlow::Continue(())
    })
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Directory {
    entries: Arc<RwLock<Entries>>,
    changed: Arc<Notify>,
}

#[derive(Debug, Default)]
struct Entries {
    credentials: HashMap<Identity, Credential>,
    passes: HashMap<Digest, Pass>,
    /// Those who have lost a credential since the gateway last asked.
    narrowed: BTreeSet<Identity>,
}

/// What a certificate or a password stands for.
#[derive(Debug, Clone)]
pub(crate) struct Pass {
    pub identity: Identity,
    /// Cancelled when it no longer does. Whatever was opened with it must then end.
    pub revoked: CancellationToken,
}

impl Directory {
    fn read(&self) -> RwLockReadGuard<'_, Entries> {
        self.entries.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Entries> {
        self.entries.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn insert(&self, identity: Identity, credential: Credential) {
        self.replace(identity, Some(credential));
    }

    pub(crate) fn remove(&self, identity: &Identity) {
        self.replace(identity.clone(), None);
    }

    fn replace(&self, identity: Identity, new: Option<Credential>) {
        let entries = &mut *self.write();
        let old = match new {
            Some(new) => entries.credentials.insert(identity.clone(), new),
            None => entries.credentials.remove(&identity),
        };
        let [before, after] = [old, new].map(|it| it.into_iter().flat_map(Credential::proofs));
        let after = BTreeSet::from_iter(after);
        for lost in before.filter(|proof| !after.contains(proof)) {
            entries.passes.remove(&lost).inspect(|pass| pass.revoked.cancel());
        }
        for proof in after {
            let pass = || Pass { identity: identity.clone(), revoked: CancellationToken::new() };
            entries.passes.entry(proof).or_insert_with(pass);
        }
        if old.is_some() && old != new {
            entries.narrowed.insert(identity);
            self.changed.notify_one();
        }
    }

    /// Waits until somebody has lost a credential. It is for one caller, and is cancel-safe.
    pub(crate) async fn narrowed(&self) -> BTreeSet<Identity> {
        self.changed.notified().await;
        std::mem::take(&mut self.write().narrowed)
    }

    pub(crate) fn credential(&self, identity: &Identity) -> Option<Credential> {
        self.read().credentials.get(identity).copied()
    }

    pub(crate) fn by_certificate(&self, certificate: &Digest) -> Option<Pass> {
        let pass = self.read().passes.get(certificate).cloned();
        pass.filter(|pass| !matches!(pass.identity, Identity::Joiner(_)))
    }

    /// Only a token has one. A certificate is public, and must not do as a password.
    pub(crate) fn by_password(&self, password: &[u8]) -> Option<Pass> {
        let pass = self.read().passes.get(&Digest::of(password)).cloned();
        pass.filter(|pass| matches!(pass.identity, Identity::Joiner(_)))
    }

    /// A joiner's key is new by nature; its secret is checked when it asks to join.
    pub(crate) fn accepts(&self, identity: &Identity, key: &PublicKey) -> bool {
        match self.credential(identity) {
            Some(Credential::Token { .. }) => true,
            Some(credential) => credential.keys().any(|(session, _)| session == *key),
            None => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_ends_with_its_own_certificate_and_is_no_password() {
        let (directory, node) = (Directory::default(), "node_pi".parse::<Identity>().unwrap());
        let [old, new] = [1, 2].map(|byte| (PublicKey([byte; 32]), Digest::of(&[byte])));
        directory.insert(node.clone(), Credential::Keys { session: old.0, certificate: old.1 });
        let first = directory.by_certificate(&old.1).unwrap().revoked;
        assert!(directory.by_password(&[1]).is_none());

        directory.insert(node.clone(), Credential::Changing { old, new });
        let second = directory.by_certificate(&new.1).unwrap().revoked;
        assert!(!first.is_cancelled() && directory.accepts(&node, &old.0));
        directory.insert(node.clone(), Credential::Keys { session: new.0, certificate: new.1 });
        assert!(first.is_cancelled() && !second.is_cancelled());
        assert!(!directory.accepts(&node, &old.0));
        directory.remove(&node);
        assert!(second.is_cancelled() && directory.by_certificate(&new.1).is_none());
    }
}
