//! What a node says, from its hello on.

use std::time::Duration;

use skerry_objects::Status;
use skerry_protocol::lending::{Lenders, Ticket};
use skerry_protocol::parcel::CHUNK_BYTES;
use skerry_protocol::{Digest, Down, Hello, Identity, NodeName, Refusal, Up};

use super::link::{Challenger, Link};
use super::restoring::Restoring;
use super::{Fleet, carried, enrol, node_status, report};
use crate::events::{self, Event};
use crate::gateway::Peer;
use crate::output::Output;
use crate::state::State;
use crate::trust::standing::Standing;
use crate::view::Pulse;
use crate::work::Work;

/// How long a session has to answer before a second one with its key takes over. A device that lost
/// power is back before its old connection has timed out, and waits this long.
const CHALLENGE: Duration = Duration::from_secs(5);

impl Fleet {
    pub(crate) fn receive(
        &mut self,
        state: &mut State,
        peer: Peer,
        message: Up,
    ) -> Result<(), Status> {
        let name = match (&peer.identity, &message) {
            (Identity::Joiner(token), Up::Join(join)) => {
                let answer = enrol::join(state, &self.authority, (&peer, token), join)?;
                state.outputs.push(Output::Send(peer, answer));
                return Ok(());
            }
            (Identity::Joiner(token), Up::Enrol { join, serial }) => {
                let answer =
                    enrol::enrol(state, &self.authority, (&peer, token), join, serial.as_deref())?;
                state.outputs.push(Output::Send(peer, answer));
                return Ok(());
            }
            (Identity::Node(name), Up::Hello(hello)) if self.peer(name) != Some(&peer) => {
                return self.hello(state, &name.clone(), peer, hello);
            }
            (Identity::Node(name), _) => name.clone(),
            _ => return Ok(()),
        };
        let challenger = self.links.get(&name).and_then(|link| link.challenger.as_ref());
        let is_waiting = challenger.is_some_and(|challenger| challenger.peer == peer)
            || self.waiting.get(&name) == Some(&peer);
        let Some(link) = self.links.get_mut(&name).filter(|link| link.peer == peer) else {
            // A broker can deliver the hello of a dead connection late, and that displaces the live one.
            state.outputs.extend((!is_waiting).then_some(Output::Dismiss(peer)));
            return Ok(());
        };
        link.hear(state.now.uptime);
        if state.view.node(&name).is_some_and(|node| !node.ready) {
            node_status::set_ready(state, &name)?;
            link.ask_for_status();
            state.queue.wake_all([Work::Plan(name.clone()), Work::Assign(name.clone())]);
        }
        if let Some(clone) = link.challenger.take() {
            state.outputs.push(Output::Send(clone.peer, Down::Refused(Refusal::Cloned)));
            let message = format!(
                "two devices are connected as node {name}, as when a card is cloned. The first keeps the pods; run `skerry-agent reset` on the other, and join it again"
            );
            events::record(
                state,
                &node_status::key(&name),
                Event::warning("ClonedIdentity", message),
            )?;
        }
        let output = match message {
            Up::Hello(_) => {
                Output::Send(peer, self.welcome_for(&Standing::of(&state.store, &name)?))
            }
            Up::Rekey(keys) => match enrol::rekey(state, &self.authority, (&peer, &name), &keys)? {
                Some(answer) => Output::Send(peer, answer),
                None => return Ok(()),
            },
            Up::Status(status) => {
                if link.accept(&status) {
                    report::take(state, &name, (link.run, &mut link.reported), &status)?;
                    self.records.report(&name, &status);
                    carried::note_progress(state, &name, link)?;
                    let (clock, received) = (Duration::from_millis(status.now.0), state.now.uptime);
                    state.view.pulses.take(
                        &name,
                        Pulse { run: link.run, clock, received },
                        &mut state.queue,
                    );
                    if link.site.is_lost() {
                        state.queue.wake(Work::Plan(name.clone()));
                    }
                    state.queue.wake(Work::Assign(name));
                }
                Output::Send(peer, Down::StatusAck { sequence: status.sequence })
            }
            Up::Fetch { digest, offset } if link.contents.names(&digest) => Output::Send(
                peer,
                chunk(link.contents.document(&state.store, &digest)?, digest, offset),
            ),
            Up::Fetch { digest, offset } => Output::Chunk { to: peer, digest, offset },
            Up::Want(want) => {
                let agent = self.rollout.order_for(&name).map(|order| order.agent);
                self.wants.answer(peer, want, &link.contents.images, agent)
            }
            Up::Seek { image } if link.contents.images.contains(&image) => {
                let peers = self.seekers.lenders(&state.view, &name, image);
                let ticket =
                    self.authority.sign_for(peer.generation, &Ticket { node: name, image });
                Output::Send(peer, Down::Lenders(Lenders { image, ticket, peers }))
            }
            Up::Seek { image } => Output::Send(peer, Down::Missing { digest: image }),
            Up::Report(report) => return self.take_report(state, &name, report),
            Up::Renew { .. } if self.restoring == Restoring::Held => return Ok(()),
            Up::Renew { asked } => {
                Output::Send(peer, Down::Lease { asked, pods: self.absence.grant(state, &name) })
            }
            Up::Present
            | Up::AskKeys { .. }
            | Up::Join(_)
            | Up::Enrol { .. }
            | Up::Relay { .. }
            | Up::Request { .. }
            | Up::Stream { .. } => return Ok(()),
        };
        state.outputs.push(output);
        Ok(())
    }

    fn hello(
        &mut self,
        state: &mut State,
        name: &NodeName,
        peer: Peer,
        hello: &Hello,
    ) -> Result<(), Status> {
        // The same process reconnecting, or a new device that was given the name, is no rival.
        let Some(link) = self
            .links
            .get_mut(name)
            .filter(|link| link.run != hello.run && link.peer.key == peer.key)
        else {
            return self.welcome(state, name, peer, hello);
        };
        let wins_at = link
            .challenger
            .as_ref()
            .map_or(state.now.uptime + CHALLENGE, |earlier| earlier.wins_at);
        link.challenger = Some(Challenger { peer, hello: hello.clone(), wins_at });
        state.outputs.push(Output::Send(link.peer.clone(), Down::Ping));
        state.queue.wake_at(wins_at, Work::Link(name.clone()));
        Ok(())
    }

    pub(super) fn welcome(
        &mut self,
        state: &mut State,
        name: &NodeName,
        peer: Peer,
        hello: &Hello,
    ) -> Result<(), Status> {
        if !self.admit(state, name, &peer, hello)? {
            return Ok(());
        }
        node_status::set_ready(state, name)?;
        if let Some(held) = hello.assignment.filter(|held| held.version > state.store.version()) {
            let message = format!(
                "the device holds assignment {}, which is newer than this store, and refuses older ones. The store seems to be an old copy",
                held.version
            );
            events::record(
                state,
                &node_status::key(name),
                Event::warning("AheadOfController", message),
            )?;
        }
        self.rush.forget(name);
        self.links.insert(name.clone(), Link::new(peer, hello, state.now.uptime));
        state.queue.wake_all([Work::Plan(name.clone()), Work::Assign(name.clone())]);
        Ok(())
    }
}

fn chunk(document: Option<bytes::Bytes>, digest: Digest, offset: u64) -> Down {
    match (document, usize::try_from(offset)) {
        (Some(document), Ok(start)) if start <= document.len() => {
            let bytes = document.slice(start..document.len().min(start + CHUNK_BYTES));
            Down::Chunk { digest, offset, total: document.len() as u64, bytes }
        }
        _ => Down::Missing { digest },
    }
}
