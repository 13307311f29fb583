//! Join tokens, and the registration of a device that presents one.

use std::time::Duration;

use serde_json::json;
use skerry_objects::Status;
use skerry_protocol::enrol::{Join, JoinToken, Joined};
use skerry_protocol::{Digest, Down, Identity, Refusal};

use super::node_status;
use crate::authority::Authority;
use crate::directory::{self, Credential};
use crate::gateway::Peer;
use crate::json::to_bytes;
use crate::state::State;

pub(crate) const TOKEN_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// The terms of a token, in JSON.
fn terms_row(token: &Identity) -> String {
    format!("_tokens/{token}")
}

/// Without a lifetime it never expires. The controller's clock decides, since a device's may be wrong.
pub(crate) fn issue(
    state: &mut State,
    token: &JoinToken,
    lifetime: Option<Duration>,
) -> Result<(), Status> {
    let identity = Identity::Joiner(token.id.clone());
    let now = state.now.wall.as_millisecond();
    let expires = lifetime.and_then(|it| now.checked_add(it.as_millis().try_into().ok()?));
    let terms = json!({ "createdMillis": now, "expiresMillis": expires });
    state.store.set_row(terms_row(&identity), Some(to_bytes(&terms)));
    directory::register(
        state,
        identity,
        Credential::token(token.secret.broker_password().as_bytes()),
    )
}

fn has_expired(state: &State, token: &Identity) -> Result<bool, Status> {
    let Some(terms) = state.store.row(&terms_row(token))? else { return Ok(false) };
    let expires = state.store.parse(&terms)?["expiresMillis"].as_i64();
    Ok(expires.is_some_and(|expires| expires <= state.now.wall.as_millisecond()))
}

pub(super) fn join(
    state: &mut State,
    authority: &Authority,
    peer: &Peer,
    join: &Join,
) -> Result<Down, Status> {
    if directory::stored(&state.store, &peer.identity)?
        != Some(Credential::token(join.secret.broker_password().as_bytes()))
    {
        return Ok(Down::Refused(Refusal::BadToken));
    }
    let identity = Identity::Node(join.name.clone());
    let holder = match directory::stored(&state.store, &identity)? {
        Some(Credential::Keys { session, .. }) => Some(session),
        _ => None,
    };
    // A device that joined in time, and lost the answer, may ask again.
    if holder != Some(peer.key) && has_expired(state, &peer.identity)? {
        return Ok(Down::Refused(Refusal::ExpiredToken));
    }
    let by_another = holder.is_some_and(|key| key != peer.key);
    // Deleting a Node frees its name. One that a person made ahead of time has no block yet.
    if by_another && state.view.node(&join.name).is_some_and(|node| node.block.is_some()) {
        return Ok(Down::Refused(Refusal::NameTaken));
    }
    let certificate =
        match authority.client_certificate(&identity.to_string(), &join.tls_public_key) {
            Ok(certificate) => certificate.der().to_vec(),
            Err(error) => {
                return Ok(Down::Refused(Refusal::Other(format!(
                    "no certificate can be made for this device's key: {error}"
                ))));
            }
        };
    node_status::ensure(state, &join.name)?;
    directory::register(
        state,
        identity,
        Credential::Keys { session: peer.key, certificate: Digest::of(&certificate) },
    )?;
    tracing::info!(node = %join.name, "a device has joined");
    Ok(Down::Joined(Joined { certificate }))
}
