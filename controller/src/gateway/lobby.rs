//! Devices' handshakes, while they wait for their turn.
//!
//! A device that gets no answer starts a new handshake, and forgets the old. If they waited in line with all
//! else, a fleet that returns would be answered only on handshakes that it has given up.

use std::collections::{BTreeMap, VecDeque};

use skerry_protocol::{ConnectionId, Frame, Identity};

/// More than the embedded broker has connections. Past it, one is dropped and comes again.
const MAX_WAITING: usize = 32_768;
/// A real one has under a hundred.
const MAX_NOISE_BYTES: usize = 256;

type Place = (Identity, ConnectionId);

#[derive(Default)]
pub(super) struct Lobby {
    /// The latest of each connection, or nothing if that has ended.
    frames: BTreeMap<Place, Option<Frame>>,
    order: VecDeque<Place>,
}

impl Lobby {
    /// Gives back a frame that need not wait. A person never does.
    pub(super) fn enter(&mut self, place: &Place, frame: Frame) -> Option<Frame> {
        match frame {
            Frame::Initiate { session, noise }
                if noise.len() <= MAX_NOISE_BYTES && !matches!(place.0, Identity::User(_)) =>
            {
                if !self.frames.contains_key(place) {
                    (self.order.len() < MAX_WAITING)
                        .then(|| self.order.push_back(place.clone()))?;
                }
                // A slice would keep all of the connection's buffer.
                self.frames.insert(
                    place.clone(),
                    Some(Frame::Initiate { session, noise: noise.to_vec().into() }),
                );
                None
            }
            Frame::Gone => {
                self.frames.get_mut(place).map(Option::take);
                Some(frame)
            }
            other => Some(other),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    pub(super) fn next(&mut self) -> Option<(Place, Frame)> {
        std::iter::from_fn(|| self.order.pop_front())
            .find_map(|place| Some((place.clone(), self.frames.remove(&place)??)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_handshake_takes_the_old_ones_place_in_line() {
        let place = |name: &str| (name.parse().unwrap(), ConnectionId(1));
        let (mut lobby, frame) =
            (Lobby::default(), |session| Frame::Initiate { session, noise: vec![0; 96].into() });
        for (name, session) in [("node_a", 1), ("node_b", 2), ("node_c", 3), ("node_a", 4)] {
            assert_eq!(lobby.enter(&place(name), frame(session)), None);
        }
        assert_eq!(lobby.enter(&place("user_u"), frame(5)), Some(frame(5)));
        assert_eq!(lobby.enter(&place("node_b"), Frame::Gone), Some(Frame::Gone));
        let served = Vec::from_iter(std::iter::from_fn(|| lobby.next()));
        assert_eq!(served, [(place("node_a"), frame(4)), (place("node_c"), frame(3))]);
    }
}
