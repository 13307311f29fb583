//! The registration of a device's keys: the first with a token, and later ones when it is asked.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use skerry_objects::Status;
use skerry_protocol::enrol::{Join, Joined};
use skerry_protocol::rotation::DeviceKeys;
use skerry_protocol::{Digest, Down, Identity, NodeName, Refusal, TokenId};

use super::node_status;
use crate::authority::{Authority, certifies};
use crate::directory::{self, Credential};
use crate::gateway::Peer;
use crate::state::State;
use crate::trust::standing::{Access, Standing};
use crate::trust::tokens::Terms;
use crate::trust::{Record, labels};
use crate::view::NodeView;

pub(super) fn join(
    state: &mut State,
    authority: &Authority,
    (peer, token): (&Peer, &TokenId),
    join: &Join,
) -> Result<Down, Status> {
    if directory::stored(&state.store, &peer.identity)?
        != Some(Credential::token(join.secret.broker_password().as_bytes()))
    {
        return Ok(Down::Refused(Refusal::BadToken));
    }
    let (name, identity) = (&join.name, Identity::Node(join.name.clone()));
    let holder = directory::stored(&state.store, &identity)?;
    let mut terms = Terms::read(&state.store, token.as_str())?.unwrap_or_default();
    // A device that joined in time, and lost the answer, may ask again. It gains nothing by that.
    let is_repeat = matches!(holder, Some(Credential::Keys { session, .. }) if session == peer.key);
    let mut standing = if is_repeat {
        let standing = Standing::of(&state.store, name)?;
        if standing.certificate.is_some() && issued(&standing, &join.tls_public_key).is_none() {
            return Ok(Down::Refused(Refusal::NameTaken));
        }
        standing
    } else if let Some(refusal) = objection(state, &terms, name) {
        return Ok(Down::Refused(refusal));
    } else {
        Standing {
            access: if terms.require_approval { Access::Waiting } else { Access::Admitted },
            token: Some(token.clone()),
            terms: terms.labels.clone(),
            generation: Some(peer.generation),
            ..Standing::default()
        }
    };
    let certificate = match certify(authority, &identity, &mut standing, &join.tls_public_key) {
        Ok(certificate) => certificate,
        Err(refusal) => return Ok(Down::Refused(refusal)),
    };
    node_status::ensure(state, name)?;
    standing.write(&mut state.store, name.as_str())?;
    let keys = Credential::Keys { session: peer.key, certificate: Digest::of(&certificate) };
    directory::register(state, identity, keys)?;
    if !is_repeat {
        terms.uses = terms.uses.saturating_add(1);
        terms.write(&mut state.store, token.as_str())?;
        tracing::info!(node = %name, %token, "a device has joined");
    }
    Ok(Down::Joined(Joined { certificate }))
}

fn objection(state: &State, terms: &Terms, name: &NodeName) -> Option<Refusal> {
    let other = |why: String| Some(Refusal::Other(why));
    // A Node that a person made ahead of time may have labels which the token was meant to withhold.
    let is_restricted = |node: &NodeView| node.labels.keys().any(|key| labels::is_reserved(key));
    let is_open = terms.labels.is_open() && !state.view.node(name).is_some_and(is_restricted);
    let may_claim = is_open || terms.node.is_some() || terms.require_approval;
    match (&terms.node, state.view.node(name)) {
        _ if terms.has_expired(state.now.wall) => Some(Refusal::ExpiredToken),
        _ if terms.is_used_up() => {
            other("the join token is used up; make a new one with `skerry token create`".into())
        }
        (Some(only), _) if only != name => {
            other(format!("the join token is only for the node {only}; give --name {only}"))
        }
        // Deleting a Node frees its name. One that a person made has no block yet.
        (_, Some(node)) if node.block.is_some() => Some(Refusal::NameTaken),
        (_, Some(_)) if !may_claim => other(format!(
            "a Node of this name was made ahead of time; it takes a token from `skerry token create --node {name}`"
        )),
        _ => None,
    }
}

/// `None` unless the node was asked for new keys.
pub(super) fn rekey(
    state: &mut State,
    authority: &Authority,
    (peer, name): (&Peer, &NodeName),
    keys: &DeviceKeys,
) -> Result<Option<Down>, Status> {
    let mut standing = Standing::of(&state.store, name)?;
    let registered = directory::stored(&state.store, &peer.identity)?;
    let old = registered.and_then(|it| it.keys().next()).filter(|(key, _)| *key == peer.key);
    let Some(old) = old.filter(|_| standing.owes_keys && keys.session_key != peer.key) else {
        return Ok(None);
    };
    let certificate = match certify(authority, &peer.identity, &mut standing, &keys.tls_public_key)
    {
        Ok(certificate) => certificate,
        Err(refusal) => return Ok(Some(Down::Notice(refusal.to_string()))),
    };
    standing.write(&mut state.store, name.as_str())?;
    let new = (keys.session_key, Digest::of(&certificate));
    directory::register(state, peer.identity.clone(), Credential::Changing { old, new })?;
    Ok(Some(Down::Rekeyed { session_key: keys.session_key, certificate }))
}

/// Its last certificate, if that is for this key.
fn issued(standing: &Standing, tls_key: &[u8]) -> Option<Vec<u8>> {
    STANDARD.decode(standing.certificate.as_ref()?).ok().filter(|der| certifies(der, tls_key))
}

fn certify(
    authority: &Authority,
    identity: &Identity,
    standing: &mut Standing,
    tls_key: &[u8],
) -> Result<Vec<u8>, Refusal> {
    if let Some(der) = issued(standing, tls_key) {
        return Ok(der);
    }
    let made = authority.client_certificate(&identity.to_string(), tls_key).map_err(|error| {
        Refusal::Other(format!("no certificate can be made for this device's key: {error}"))
    })?;
    standing.certificate = Some(STANDARD.encode(made.der()));
    Ok(made.der().to_vec())
}
