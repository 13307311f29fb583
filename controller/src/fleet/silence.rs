//! How long each node has been silent, as far as that should count against its pods. Pure.

use std::collections::BTreeMap;
use std::time::Duration;

use skerry_protocol::NodeName;

use crate::gateway::SILENCE;

/// When most of a fleet vanishes at once, the fault is more likely near the controller than on the
/// devices, and moving every pod to the few that are left would only add harm.
const MASS_PERCENT: usize = 55;
const MASS_NODES: usize = 3;
const MASS_WITHIN: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_secs(600);

/// A node that came back after its pods were replaced gets this much longer the next time, doubling
/// each time, so that a link which flaps does not make and delete replacements without end.
const FLAP_ALLOWANCE: Duration = Duration::from_secs(30);
const MAX_FLAP_ALLOWANCE: Duration = Duration::from_secs(900);
const FORGET_FLAPS_AFTER: Duration = Duration::from_secs(3600);

#[derive(Debug)]
pub(super) struct Silence {
    since: BTreeMap<NodeName, Duration>,
    /// When each node last came back too late, and the allowance that it got.
    flaps: BTreeMap<NodeName, (Duration, Duration)>,
    pause_ends: Option<Duration>,
    /// Since when the timers stand still.
    frozen: Option<Duration>,
    /// Nodes need until then to find a broker that has just come back.
    not_before: Duration,
    /// When a node was last given time to return with a crowd, and how much.
    crowd: Option<(Duration, Duration)>,
}

impl Silence {
    /// Frozen, since there is no broker yet.
    pub(super) fn new(now: Duration) -> Self {
        Self {
            since: BTreeMap::new(),
            flaps: BTreeMap::new(),
            pause_ends: None,
            frozen: Some(now),
            not_before: now,
            crowd: None,
        }
    }

    pub(super) fn freeze(&mut self, now: Duration) {
        self.frozen.get_or_insert(now);
    }

    pub(super) fn thaw(&mut self, now: Duration) {
        let Some(frozen) = self.frozen.take() else { return };
        for since in self.since.values_mut() {
            *since = (*since + (now - frozen)).min(now);
        }
        self.pause_ends = self.pause_ends.map(|end| end + (now - frozen));
        self.not_before = now + SILENCE;
    }

    /// Those that are silent already queue in the same crowd, and so get as long. Nodes that are not yet marked
    /// do not count towards a pause.
    pub(super) fn crowd_returns(&mut self, now: Duration, grace: Duration) {
        self.crowd = Some((now, grace));
    }

    /// Returns true when this node's silence begins a pause. `fleet` counts the nodes.
    pub(super) fn begins(&mut self, node: &NodeName, now: Duration, fleet: usize) -> bool {
        if self.since.contains_key(node) {
            return false;
        }
        self.since.insert(node.clone(), now);
        if self.is_paused(now) || !is_most(self.since.len(), fleet) {
            return false;
        }
        let recent = self.since.values().filter(|since| now <= **since + MASS_WITHIN).count();
        let mass = is_most(recent, fleet);
        if mass {
            self.pause_ends = Some(now + PAUSE);
        }
        mass
    }

    /// The node is ready, or deleted. `replaced` says that its pods had stopped counting. Returns true
    /// when this ends a pause.
    pub(super) fn ends(
        &mut self,
        node: &NodeName,
        now: Duration,
        replaced: bool,
        fleet: usize,
    ) -> bool {
        if self.since.remove(node).is_none() {
            return false;
        }
        if replaced {
            let allowance =
                (2 * self.allowance(node, now)).clamp(FLAP_ALLOWANCE, MAX_FLAP_ALLOWANCE);
            self.flaps.retain(|_, (at, _)| now < *at + FORGET_FLAPS_AFTER);
            self.flaps.insert(node.clone(), (now, allowance));
        }
        let recovered = self.is_paused(now) && !is_most(self.since.len(), fleet);
        if recovered {
            // The rest are probably on their way back too, so their wait starts over.
            self.pause_ends = None;
            self.since.values_mut().for_each(|since| *since = now);
        }
        recovered
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = &NodeName> {
        self.since.keys()
    }

    /// When a pod that waits this long stops counting. `None` while the timers stand still.
    pub(super) fn deadline(&self, node: &NodeName, wait: Duration) -> Option<Duration> {
        let since = *self.since.get(node).filter(|_| self.frozen.is_none())?;
        let crowd = self.crowd.filter(|(at, grace)| since < *at + *grace);
        Some(
            (since + wait + self.allowance(node, since) + crowd.unwrap_or_default().1)
                .max(self.not_before)
                .max(self.pause_ends.unwrap_or_default()),
        )
    }

    fn allowance(&self, node: &NodeName, at: Duration) -> Duration {
        self.flaps
            .get(node)
            .filter(|(last, _)| at < *last + FORGET_FLAPS_AFTER)
            .map_or(Duration::ZERO, |(_, allowance)| *allowance)
    }

    fn is_paused(&self, now: Duration) -> bool {
        self.pause_ends.is_some_and(|end| now < end)
    }
}

fn is_most(silent: usize, fleet: usize) -> bool {
    silent >= MASS_NODES && silent * 100 > fleet * MASS_PERCENT
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    fn node(number: u64) -> NodeName {
        format!("n{number}").parse().unwrap()
    }

    fn running() -> Silence {
        let mut silence = Silence::new(at(0));
        silence.thaw(at(0));
        silence
    }

    fn deadline(silence: &Silence, number: u64) -> Option<u64> {
        silence.deadline(&node(number), at(30)).map(|deadline| deadline.as_secs())
    }

    #[test]
    fn timers_stand_still_without_a_broker() {
        let mut silence = running();
        silence.begins(&node(0), at(100), 9);
        assert_eq!(silence.deadline(&node(0), at(300)), Some(at(400)));
        silence.freeze(at(110));
        assert_eq!(deadline(&silence, 0), None);
        silence.thaw(at(1110));
        assert_eq!(silence.deadline(&node(0), at(300)), Some(at(1400)));
        assert_eq!(deadline(&silence, 0), Some(1150));
    }

    #[test]
    fn replacements_pause_when_most_of_the_fleet_goes_within_a_minute() {
        for (name, fleet, times, paused) in [
            ("three of five", 5, &[100, 110, 160][..], true),
            ("too slowly", 5, &[100, 110, 161], false),
            ("two of two", 2, &[100, 100], false),
            ("exactly 55%", 20, &[100; 11], false),
            ("over 55%", 20, &[100; 12], true),
        ] {
            let mut silence = running();
            for (number, time) in times.iter().enumerate() {
                silence.begins(&node(number as u64), at(*time), fleet);
            }
            assert_eq!(
                deadline(&silence, 0),
                Some(if paused { times.last().unwrap() + 600 } else { 130 }),
                "{name}"
            );
        }
    }

    #[test]
    fn a_pause_ends_when_the_fleet_is_mostly_back() {
        let mut silence = running();
        for number in 0..4 {
            silence.begins(&node(number), at(100), 5);
        }
        assert!(!silence.ends(&node(3), at(200), false, 5));
        assert!(silence.ends(&node(2), at(210), false, 5));
        assert_eq!(deadline(&silence, 0), Some(240));
    }

    #[test]
    fn the_first_of_a_crowd_wait_as_long_as_the_rest() {
        let mut silence = running();
        silence.begins(&node(0), at(100), 10_000);
        silence.crowd_returns(at(101), at(100));
        silence.begins(&node(1), at(202), 10_000);
        assert_eq!([0, 1].map(|it| deadline(&silence, it)), [Some(230), Some(232)]);
    }

    #[test]
    fn a_node_that_flaps_gets_longer_each_time_for_an_hour() {
        let mut silence = running();
        let waits = [100, 400, 700, 1000, 9000].map(|start| {
            silence.begins(&node(0), at(start), 9);
            let wait = deadline(&silence, 0).unwrap() - start;
            silence.ends(&node(0), at(start + 200), true, 9);
            wait
        });
        assert_eq!(waits, [30, 60, 90, 150, 30]);
    }
}
