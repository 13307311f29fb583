//! The registration of a device's keys: the first with a token, and later ones when it is asked.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use skerry_objects::Status;
use skerry_objects::annotations::SERIAL_NUMBER;
use skerry_protocol::enrol::{Join, Joined, serial_number};
use skerry_protocol::rotation::DeviceKeys;
use skerry_protocol::{Digest, Down, Identity, NodeName, Refusal, TokenId};

use super::node_status;
use crate::authority::{Authority, certifies};
use crate::directory::{self, Credential};
use crate::gateway::Peer;
use crate::json::Json;
use crate::state::State;
use crate::trust::standing::{Access, Standing};
use crate::trust::tokens::Terms;
use crate::trust::{Record, labels};
use crate::view::NodeView;

const NOT_REGISTERED: &str = "the join token is for devices that are known by their serial numbers; leave out --name, or upgrade the agent";

/// Under the name that the device asks for.
pub(super) fn join(
    state: &mut State,
    authority: &Authority,
    joiner: (&Peer, &TokenId),
    join: &Join,
) -> Result<Down, Status> {
    register(state, authority, joiner, join, false)
}

/// Under the name that its token or its serial number stands for, if there is one.
pub(super) fn enrol(
    state: &mut State,
    authority: &Authority,
    joiner: (&Peer, &TokenId),
    join: &Join,
    serial: Option<&str>,
) -> Result<Down, Status> {
    let terms = Terms::read(&state.store, joiner.1.as_str())?.unwrap_or_default();
    let serial = serial.and_then(serial_number);
    let mut nodes =
        state.view.nodes().filter(|(_, node)| serial.is_some() && node.serial == serial);
    let (registered, twin) = (nodes.next().map(|(name, _)| name.clone()), nodes.next().is_some());
    drop(nodes);
    let name = terms.node.clone().or(registered.clone()).unwrap_or_else(|| join.name.clone());
    let is_registered = registered.as_ref() == Some(&name) && !twin;
    let serial = serial.map(|it| node_status::cut(&it));
    let shown = serial.as_deref().unwrap_or("which it does not have");
    let is_spare = Standing::of(&state.store, &name)?.vacancy.is_some() && registered.is_none();
    let other = |why: String| Down::Refused(Refusal::Other(why));
    let join = Join { name: name.clone(), ..join.clone() };
    if twin && terms.node.is_none() {
        return Ok(other(format!("two nodes have this device's serial number, {shown}")));
    }
    Ok(match register(state, authority, joiner, &join, is_registered)? {
        Down::Joined(Joined { certificate }) => {
            if is_spare && serial.is_some() {
                state
                    .edit(&node_status::key(&name), |node| node.annotate(SERIAL_NUMBER, serial))?;
            }
            Down::Enrolled { name, certificate }
        }
        Down::Refused(Refusal::NameTaken) if is_registered || terms.node.is_some() => {
            other(format!("node {name} has been joined already; see `skerry node replace`"))
        }
        Down::Refused(Refusal::Other(why)) if why == NOT_REGISTERED => other(format!(
            "no node has this device's serial number, {shown}; register it with `skerry node import`"
        )),
        answer => answer,
    })
}

/// `is_registered` says that the Node of that name has the device's serial number.
fn register(
    state: &mut State,
    authority: &Authority,
    (peer, token): (&Peer, &TokenId),
    join: &Join,
    is_registered: bool,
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
    let standing = Standing::of(&state.store, name)?;
    let is_vacant = standing.vacancy.as_ref().is_some_and(|own| own == token || is_registered)
        && state.view.node(name).is_some();
    let mut standing = if is_repeat {
        if standing.certificate.is_some() && issued(&standing, &join.tls_public_key).is_none() {
            return Ok(Down::Refused(Refusal::NameTaken));
        }
        standing
    } else if let Some(refusal) = objection(state, &terms, name, is_registered, is_vacant) {
        return Ok(Down::Refused(refusal));
    } else {
        Standing {
            access: if terms.require_approval { Access::Waiting } else { Access::Admitted },
            token: Some(token.clone()),
            terms: terms.labels.clone(),
            // A spare has the labels of the device before it, and brings none.
            labels: is_vacant.then(|| standing.labels.unwrap_or_default()),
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
    if is_vacant && standing.access == Access::Admitted {
        node_status::let_in(state, name)?;
    }
    if !is_repeat {
        terms.uses = terms.uses.saturating_add(1);
        terms.write(&mut state.store, token.as_str())?;
        tracing::info!(node = %name, %token, "a device has joined");
    }
    Ok(Down::Joined(Joined { certificate }))
}

fn objection(
    state: &State,
    terms: &Terms,
    name: &NodeName,
    is_registered: bool,
    is_vacant: bool,
) -> Option<Refusal> {
    let other = |why: String| Some(Refusal::Other(why));
    // A Node that a person made ahead of time may have labels which the token was meant to withhold.
    let is_restricted = |node: &NodeView| node.labels.keys().any(|key| labels::is_reserved(key));
    let is_open = terms.labels.is_open() && !state.view.node(name).is_some_and(is_restricted);
    let may_claim = is_open || terms.node.is_some() || terms.require_approval || terms.registered;
    match (&terms.node, state.view.node(name)) {
        _ if terms.has_expired(state.now.wall) => Some(Refusal::ExpiredToken),
        _ if terms.is_used_up() => {
            other("the join token is used up; make a new one with `skerry token create`".into())
        }
        (Some(only), _) if only != name => {
            other(format!("the join token is only for the node {only}; give --name {only}"))
        }
        _ if terms.registered && !is_registered => other(NOT_REGISTERED.into()),
        // Deleting a Node frees its name. One that a person made has no block yet.
        (_, Some(node)) if node.block.is_some() && !is_vacant => Some(Refusal::NameTaken),
        (None, Some(node))
            if node.serial.is_some() && !is_registered && !terms.require_approval =>
        {
            other(format!(
                "the node {name} is registered for a device with another serial number; give another --name"
            ))
        }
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
