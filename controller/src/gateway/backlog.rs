//! What waits for room in the core's queue.
//!
//! A node says its hello or its status again when the answer is slow. Only the latest waits, or a controller
//! that is behind would be given ever more to do.

use std::collections::{BTreeMap, VecDeque};

use skerry_protocol::Up;

use super::Peer;
use crate::core::Input;

/// In pods and the like, at about 200 bytes each. Past it, nothing is read from the broker.
const MAX_WEIGHT: usize = 250_000;

/// A session, and whether this is its hello.
type Slot = (Peer, bool);

#[derive(Default)]
pub(super) struct Backlog {
    inputs: VecDeque<Box<Input>>,
    /// By how many inputs came before.
    places: BTreeMap<Slot, usize>,
    taken: usize,
    weight: usize,
}

fn slot(input: &Input) -> Option<Slot> {
    match input {
        Input::Message(peer, Up::Hello(_)) => Some((peer.clone(), true)),
        Input::Message(peer, Up::Status(_)) => Some((peer.clone(), false)),
        _ => None,
    }
}

/// Any other message may be a whole packet.
fn weight(input: &Input) -> usize {
    match input {
        Input::Message(_, Up::Status(status)) => 2 + skerry_protocol::encode(status).len() / 32,
        Input::Message(_, Up::Hello(hello)) => 2 + skerry_protocol::encode(hello).len() / 64,
        Input::Message(_, Up::Present) | Input::Closed(_) => 2,
        _ => 100,
    }
}

impl Backlog {
    pub(super) fn push(&mut self, input: Input) {
        self.weight += weight(&input);
        let end = self.taken + self.inputs.len();
        let place = slot(&input).map_or(end, |slot| *self.places.entry(slot).or_insert(end));
        match self.inputs.get_mut(place - self.taken) {
            Some(earlier) => self.weight -= weight(&std::mem::replace(&mut **earlier, input)),
            None => self.inputs.push_back(input.into()),
        }
    }

    pub(super) fn pop(&mut self) -> Option<Input> {
        let input = self.inputs.pop_front()?;
        slot(&input).map(|slot| self.places.remove(&slot));
        (self.taken, self.weight) = (self.taken + 1, self.weight - weight(&input));
        Some(*input)
    }

    pub(super) fn len(&self) -> usize {
        self.inputs.len()
    }

    pub(super) fn has_room(&self) -> bool {
        self.weight < MAX_WEIGHT
    }
}

#[cfg(test)]
mod tests {
    use skerry_protocol::ConnectionId;
    use skerry_protocol::keys::PublicKey;
    use skerry_protocol::status::NodeStatus;

    use super::*;

    #[test]
    fn a_later_status_takes_the_place_of_one_that_still_waits() {
        let status = |session, sequence| {
            let (identity, key) = ("node_a".parse().unwrap(), PublicKey([0; 32]));
            let peer = Peer { identity, connection: ConnectionId(1), session, key, generation: 1 };
            Input::Message(peer, Up::Status(NodeStatus { sequence, ..NodeStatus::default() }))
        };
        let next = |backlog: &mut Backlog| match backlog.pop()? {
            Input::Message(_, Up::Status(status)) => Some(status.sequence),
            _ => Some(0),
        };
        let mut backlog = Backlog::default();
        for input in [status(1, 1), Input::RollCalled, status(2, 2), status(1, 3)] {
            backlog.push(input);
        }
        assert_eq!(next(&mut backlog), Some(3));
        [status(1, 4), status(2, 5)].into_iter().for_each(|input| backlog.push(input));
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| next(&mut backlog))), [0, 5, 4]);
        assert!(backlog.weight == 0 && backlog.places.is_empty());
    }
}
