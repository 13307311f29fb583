//! Who may connect. The store is the record; this copy answers the broker and the gateway without
//! a turn of the core.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::{Arc, PoisonError, RwLock};

use skerry_objects::Status;
use skerry_protocol::keys::PublicKey;
use skerry_protocol::{Digest, Identity, decode, encode};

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
}

impl Credential {
    pub(crate) fn token(password: &[u8]) -> Self {
        Self::Token { password: Digest::of(password) }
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
pub(crate) struct Directory(Arc<RwLock<Entries>>);

#[derive(Debug, Default)]
struct Entries {
    credentials: HashMap<Identity, Credential>,
    holders: HashMap<Digest, Identity>,
}

impl Directory {
    pub(crate) fn insert(&self, identity: Identity, credential: Credential) {
        let mut entries = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(Credential::Keys { certificate, .. }) =
            entries.credentials.insert(identity.clone(), credential)
        {
            entries.holders.remove(&certificate);
        }
        if let Credential::Keys { certificate, .. } = credential {
            entries.holders.insert(certificate, identity);
        }
    }

    pub(crate) fn remove(&self, identity: &Identity) {
        let mut entries = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(Credential::Keys { certificate, .. }) = entries.credentials.remove(identity) {
            entries.holders.remove(&certificate);
        }
    }

    pub(crate) fn credential(&self, identity: &Identity) -> Option<Credential> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).credentials.get(identity).copied()
    }

    pub(crate) fn holder(&self, certificate: &Digest) -> Option<Identity> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).holders.get(certificate).cloned()
    }

    /// A joiner's key is new by nature; its secret is checked when it asks to join.
    pub(crate) fn accepts(&self, identity: &Identity, key: &PublicKey) -> bool {
        match self.credential(identity) {
            Some(Credential::Keys { session, .. }) => session == *key,
            Some(Credential::Token { .. }) => true,
            None => false,
        }
    }
}
