//! What is on its way to one node's pods. Little of it is let out at a time, since the node's control
//! traffic comes behind it on the same connection.

use std::collections::VecDeque;

use super::{Letter, PacketIds};

/// Unacknowledged. One more message may go while there is less.
const SENT: (usize, usize) = (16, 8 << 10);
/// Past either, new messages are dropped.
const WAITING: (usize, usize) = (512, 2 << 20);

#[derive(Default)]
pub(super) struct Lane {
    waiting: VecDeque<Letter>,
    waiting_bytes: usize,
    /// Packet ids, with their sizes.
    sent: Vec<(u16, usize)>,
    ids: PacketIds,
    pub dropped: u64,
}

impl Lane {
    /// Returns whether there was room.
    pub(super) fn push(&mut self, letter: &Letter) -> bool {
        let has_room =
            self.waiting.len() < WAITING.0 && self.waiting_bytes + letter.size() <= WAITING.1;
        if has_room {
            self.waiting_bytes += letter.size();
            self.waiting.push_back(letter.clone());
        }
        self.dropped += u64::from(!has_room);
        has_room
    }

    pub(super) fn acknowledge(&mut self, packet_id: u16) {
        self.sent.retain(|(sent, _)| *sent != packet_id);
    }

    /// The next to send, with its packet id.
    pub(super) fn pop(&mut self) -> Option<(Letter, u16)> {
        let has_room =
            self.sent.len() < SENT.0 && self.sent.iter().map(|it| it.1).sum::<usize>() < SENT.1;
        let letter = self.waiting.pop_front_if(|_| has_room)?;
        let id = self.ids.next(|id| self.sent.iter().any(|it| it.0 == id));
        self.waiting_bytes -= letter.size();
        self.sent.push((id, letter.size()));
        Some((letter, id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_message_goes_alone_and_what_waits_is_bounded() {
        let (mut lane, data) = (Lane::default(), vec![0; 16_000].into());
        let letter = Letter {
            topic: "t".into(),
            data,
            properties: vec![],
            response_topic: None,
            correlation: None,
        };
        let taken = (0..200).filter(|_| lane.push(&letter)).count();
        assert_eq!((taken, lane.dropped), (130, 70));
        for _ in 0..taken {
            let (_, id) = lane.pop().unwrap();
            lane.acknowledge(id.wrapping_add(1));
            assert!(lane.pop().is_none());
            lane.acknowledge(id);
        }
        assert!(lane.pop().is_none() && lane.waiting_bytes == 0);
    }
}
