//! What has happened to the pods: counted, bounded, and held until the controller has it.

use std::collections::VecDeque;
use std::time::Duration;

use skerry_protocol::PodUid;
use skerry_protocol::status::{Cause, MAX_EVENTS, PodEvent};

use crate::clock::moment;

/// Events whose repeats are still counted: about four for each pod of a full node.
const MAX_REMEMBERED: usize = 512;
/// A probe that fails all day must not cost a status each time. A repeat is worth one of its own
/// when its count has doubled, or after this long. Otherwise it travels with the next.
const REPEAT_SPACING: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Severity {
    Normal,
    Warning,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Delivery {
    Unsent,
    /// In the status with this sequence number, and in each one since.
    Sent(u64),
    Acknowledged,
}

struct Entry {
    event: PodEvent,
    delivery: Delivery,
    announced: Duration,
}

/// Least recent first.
#[derive(Default)]
pub(crate) struct Events(VecDeque<Entry>);

impl Events {
    /// Returns whether it is worth a status of its own.
    pub(crate) fn record(
        &mut self,
        pod: PodUid,
        severity: Severity,
        cause: Cause,
        now: Duration,
    ) -> bool {
        let (warning, last) = (severity == Severity::Warning, moment(now));
        let known = self.0.iter().position(|e| e.event.pod == pod && e.event.cause == cause);
        let mut entry = known.and_then(|at| self.0.remove(at)).unwrap_or(Entry {
            event: PodEvent { pod, warning, cause, count: 0, first: last, last },
            delivery: Delivery::Unsent,
            announced: now,
        });
        entry.event.count = entry.event.count.saturating_add(1);
        entry.event.last = last;
        entry.delivery = Delivery::Unsent;
        let worthy = entry.event.count.is_power_of_two() || now >= entry.announced + REPEAT_SPACING;
        if worthy {
            entry.announced = now;
        }
        if self.0.len() == MAX_REMEMBERED {
            self.0.pop_front();
        }
        self.0.push_back(entry);
        worthy
    }

    /// The events for the status with this sequence number.
    pub(crate) fn outgoing(&mut self, sequence: u64) -> Vec<PodEvent> {
        for entry in self.0.iter_mut().filter(|entry| entry.delivery == Delivery::Unsent) {
            entry.delivery = Delivery::Sent(sequence);
        }
        self.unacknowledged()
    }

    /// The latest of them, as far as they fit a status.
    pub(crate) fn unacknowledged(&self) -> Vec<PodEvent> {
        let open = self.0.iter().filter(|entry| entry.delivery != Delivery::Acknowledged);
        let surplus = open.clone().count().saturating_sub(MAX_EVENTS);
        open.skip(surplus).map(|entry| entry.event.clone()).collect()
    }

    pub(crate) fn acknowledge(&mut self, sequence: u64) {
        for entry in &mut self.0 {
            if matches!(entry.delivery, Delivery::Sent(first) if first <= sequence) {
                entry.delivery = Delivery::Acknowledged;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(events: &mut Events, message: &str, at: u64) -> bool {
        let (pod, cause) = (PodUid([1; 16]), Cause::new("Unhealthy", message));
        events.record(pod, Severity::Warning, cause, Duration::from_secs(at))
    }

    #[test]
    fn repeats_are_counted_and_seldom_announced() {
        let mut events = Events::default();
        let announced: Vec<u64> = (1..=20).filter(|&at| record(&mut events, "x", at)).collect();
        assert_eq!(announced, [1, 2, 4, 8, 16]);
        assert!(record(&mut events, "x", 616));
        let [event] = &events.outgoing(1)[..] else { panic!("not one event") };
        assert_eq!((event.count, event.first.0, event.last.0), (21, 1000, 616_000));
    }

    #[test]
    fn an_event_is_sent_until_its_latest_count_is_acknowledged() {
        let mut events = Events::default();
        record(&mut events, "x", 0);
        assert_eq!(events.outgoing(1).len(), 1);
        record(&mut events, "x", 1);
        events.acknowledge(1);
        assert_eq!(events.outgoing(2).len(), 1);
        assert_eq!(events.outgoing(3).len(), 1);
        events.acknowledge(2);
        assert!(events.outgoing(4).is_empty());
    }

    #[test]
    fn a_long_outage_leaves_one_bounded_batch_of_the_newest() {
        let mut events = Events::default();
        for at in 0..2000 {
            record(&mut events, &at.to_string(), at);
        }
        let batch = events.outgoing(1);
        assert_eq!((events.0.len(), batch.len()), (MAX_REMEMBERED, MAX_EVENTS));
        assert_eq!(batch[MAX_EVENTS - 1].cause.message, "1999");
        events.acknowledge(1);
        assert!(events.outgoing(2).is_empty());
    }
}
