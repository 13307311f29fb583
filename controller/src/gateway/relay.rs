//! Carries pods' connections between nodes that cannot reach each other.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use skerry_io::Duplex;
use skerry_protocol::Identity;
use skerry_protocol::pod::Transport;
use skerry_protocol::tunnel::{Dial, Target, Verdict};
use tokio::io::AsyncWriteExt;

use super::Peer;
use crate::api::Api;
use crate::network::relay::route;

/// From and to one node. It leaves half of a session's streams for logs and for people.
const MAX_FOR_NODE: usize = 128;
/// Each end may hold a window in either direction, so this bounds the controller's memory.
const MAX_ENDS: usize = 4096;
/// A flow of datagrams has no end of its own, so it is held to the policies again and again.
const CHECK_FLOW_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub(super) struct Relay(Arc<Mutex<Ends>>);

#[derive(Default)]
struct Ends {
    by_node: BTreeMap<Identity, usize>,
    all: usize,
}

/// One end of one connection, counted while it lives.
struct Seat(Relay, Identity);

impl Relay {
    fn seat(&self, peer: &Peer) -> Result<Seat, Verdict> {
        let mut ends = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let taken = ends.by_node.get(&peer.identity).copied().unwrap_or(0);
        if taken >= MAX_FOR_NODE || ends.all >= MAX_ENDS {
            return Err(Verdict::Unreachable);
        }
        ends.by_node.insert(peer.identity.clone(), taken + 1);
        ends.all += 1;
        Ok(Seat(self.clone(), peer.identity.clone()))
    }

    pub(super) async fn carry(self, api: Api, asker: Peer, dial: Dial, mut near: Duplex) {
        let (mut far, _seats) = match self.open(&api, &asker, dial).await {
            Ok(opened) => opened,
            Err(verdict) => {
                return drop(near.write_u8(verdict as u8).await.and(near.shutdown().await));
            }
        };
        let forbidden = async {
            loop {
                tokio::time::sleep(CHECK_FLOW_EVERY).await;
                if far_end(&api, &asker, dial).await.is_err() {
                    return;
                }
            }
        };
        tokio::select! {
            // The far node's verdict passes through with the rest.
            _ = near.splice(&mut far) => {}
            () = forbidden, if dial.transport == Transport::Udp => {}
        }
    }

    async fn open(
        &self,
        api: &Api,
        asker: &Peer,
        dial: Dial,
    ) -> Result<(Duplex, [Seat; 2]), Verdict> {
        let near = self.seat(asker)?;
        let peer = far_end(api, asker, dial).await?;
        let far = self.seat(&peer)?;
        let duplex = api.gateway.connect(peer, Target::Pod(dial)).await;
        Ok((duplex.ok_or(Verdict::Unreachable)?, [near, far]))
    }
}

async fn far_end(api: &Api, asker: &Peer, dial: Dial) -> Result<Peer, Verdict> {
    let asker = asker.clone();
    let routed = api.engine.read(move |core, _| {
        Ok(match &asker.identity {
            Identity::Node(name) if core.fleet.peer(name) == Some(&asker) => {
                route(&core.network, &core.state.view, name, &dial)
                    .and_then(|node| core.fleet.peer(node).cloned().ok_or(Verdict::Unreachable))
            }
            _ => Err(Verdict::Denied),
        })
    });
    routed.await.unwrap_or(Err(Verdict::Unreachable))
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut ends = self.0.0.lock().unwrap_or_else(PoisonError::into_inner);
        ends.all -= 1;
        if let Some(left) = ends.by_node.remove(&self.1).filter(|taken| *taken > 1) {
            ends.by_node.insert(self.1.clone(), left - 1);
        }
    }
}
