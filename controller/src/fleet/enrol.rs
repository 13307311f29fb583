//! Registers a device that presents a join token.

use skerry_objects::Status;
use skerry_protocol::enrol::{Join, Joined};
use skerry_protocol::{Digest, Down, Identity, Refusal};

use super::node_status;
use crate::authority::Authority;
use crate::directory::{self, Credential};
use crate::gateway::Peer;
use crate::state::State;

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
    let by_another = matches!(directory::stored(&state.store, &identity)?, Some(Credential::Keys { session, .. }) if session != peer.key);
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
