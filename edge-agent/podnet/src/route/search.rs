//! Works through the steps of a route that lead to other nodes.

use std::net::SocketAddrV4;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use skerry_protocol::tunnel::{Dial, Verdict};
use tokio::time::timeout;

use super::{Near, Route, Step, Way};
use crate::limits::Slot;
use crate::policy::Origin;
use crate::{Mesh, NetError, Path, Patience, Tunnel};

/// For a verdict: two trips over slow mobile links.
const ANSWER_WITHIN: Duration = Duration::from_secs(15);
/// The same while the relay could try another endpoint. It may not have noticed a node's death.
const MOVE_ON_AFTER: Duration = Duration::from_secs(3);
/// For all steps together, as for a connection to the outside.
const FIND_WITHIN: Duration = Duration::from_secs(30);

pub(crate) enum Lead {
    /// Still to be tried.
    Near(Near),
    Far(FarEnd),
}

/// A tunnel that a pod on another node has accepted.
pub(crate) struct FarEnd {
    pub(crate) endpoint: SocketAddrV4,
    pub(crate) way: Way,
    pub(crate) tunnel: Box<dyn Tunnel>,
    pub(crate) slots: (Option<Slot>, Option<Slot>),
}

impl Route {
    /// `port` is the asker's own. Within the node this never waits.
    pub(crate) async fn next(&mut self, port: u16) -> Option<Lead> {
        if matches!(self.steps.front()?, Step::Far(..)) {
            // Boxed, so that a connection within the node does not pay for it.
            match Box::pin(timeout(FIND_WITHIN, self.next_far(port))).await {
                Ok(Some(end)) => return Some(Lead::Far(end)),
                Ok(None) => {}
                Err(_) => {
                    self.steps.retain(|step| matches!(step, Step::Near(_)));
                    self.fail(NetError::TimedOut);
                }
            }
        }
        self.next_near().map(Lead::Near)
    }

    /// Takes the asker's leave to hold a tunnel, which covers the search for one too.
    pub(crate) fn reserve(&mut self) -> Result<(), NetError> {
        if self.slot.is_none() {
            self.slot = Some(self.from.pod.far_slots.take()?);
        }
        Ok(())
    }

    /// `None` when the next step is a near one, or there is none.
    async fn next_far(&mut self, port: u16) -> Option<FarEnd> {
        while let Some(&Step::Far(to, way)) = self.steps.front() {
            self.steps.pop_front();
            let mesh = self.from.pod.node.mesh().ok_or(NetError::Unreachable);
            let end = match self.reserve().and(mesh) {
                Ok(mesh) if way == Way::LastTry => self.last_try(&mesh, port, to).await,
                Ok(mesh) => self.step(&mesh, port, to, way).await,
                Err(error) => {
                    self.fail(error);
                    None
                }
            };
            if end.is_some() {
                return end;
            }
        }
        None
    }

    async fn step(
        &mut self,
        mesh: &Arc<dyn Mesh>,
        port: u16,
        to: SocketAddrV4,
        mut way: Way,
    ) -> Option<FarEnd> {
        if way != Way::Remote {
            mesh.meet(*to.ip(), Patience::Brief).await;
        }
        // The relay costs money, so a node that has just come back is spared it.
        if way == Way::Detour && mesh.standing(*to.ip()) != crate::Standing::Away {
            way = Way::Direct;
        }
        match self.open(mesh, port, to, way).await {
            Ok(end) => return Some(end),
            Err(None) if way == Way::Direct => {
                // Other nodes may have gone with it. To find that out one by one would take too long.
                for step in &self.steps {
                    if let Step::Far(other, Way::Direct) = step {
                        drop(mesh.meet(*other.ip(), Patience::Brief));
                    }
                }
                // It is there already if this was a detour.
                if !self.offers((to, Way::LastTry)) {
                    self.add_away(to);
                    self.steps.make_contiguous().sort_by_key(Step::rank);
                }
            }
            Err(None | Some(Verdict::Unreachable)) => {}
            Err(Some(_)) => self.steps.retain(|step| step.address() != to.into()),
        }
        None
    }

    /// Calls all the nodes that are left at once, and takes them as they answer.
    async fn last_try(
        &mut self,
        mesh: &Arc<dyn Mesh>,
        port: u16,
        first: SocketAddrV4,
    ) -> Option<FarEnd> {
        let rest = self.steps.drain(..).filter_map(|step| match step {
            Step::Far(to, _) => Some(to),
            Step::Near(_) => None,
        });
        let meet = |to: SocketAddrV4| mesh.meet(*to.ip(), Patience::Full).map(move |()| to);
        let mut met: FuturesUnordered<_> = rest.chain([first]).map(meet).collect();
        while let Some(to) = met.next().await {
            if let Ok(end) = self.open(mesh, port, to, Way::Direct).await {
                return Some(end);
            }
        }
        None
    }

    /// The error is the verdict, if there was one.
    async fn open(
        &mut self,
        mesh: &Arc<dyn Mesh>,
        port: u16,
        to: SocketAddrV4,
        way: Way,
    ) -> Result<FarEnd, Option<Verdict>> {
        let is_relayed = |way| matches!(way, Way::Detour | Way::Remote);
        let source = match self.from.origin {
            Origin::Pod => self.from.pod.ip,
            _ => self.table.block.ok_or(None)?.node_address(),
        };
        let (from, transport, only_ready) =
            (SocketAddrV4::new(source, port), self.transport, self.only_ready);
        let (path, relay_slot) = match is_relayed(way).then(|| self.from.pod.relay_slots.take()) {
            None => (Path::Direct, None),
            Some(Ok(slot)) => (Path::Relay, Some(slot)),
            Some(Err(error)) => {
                self.fail(error);
                return Err(Some(Verdict::Refused));
            }
        };
        let has_other = is_relayed(way) && self.steps.iter().any(|step| is_relayed(step.rank()));
        let patience = if has_other { MOVE_ON_AFTER } else { ANSWER_WITHIN };
        let opened = timeout(patience, mesh.open(Dial { transport, from, to, only_ready }, path));
        let verdict = match opened.await.ok().flatten() {
            Some(Ok(tunnel)) => {
                let slots = (self.slot.take(), relay_slot);
                return Ok(FarEnd { endpoint: to, way, tunnel, slots });
            }
            Some(Err(verdict)) => Some(verdict),
            None => None,
        };
        self.fail(match verdict {
            Some(Verdict::Denied) => NetError::Denied,
            Some(Verdict::Refused | Verdict::NotReady) => NetError::Refused,
            _ => NetError::Unreachable,
        });
        Err(verdict)
    }
}
