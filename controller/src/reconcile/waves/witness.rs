//! Makes sure that a wave's devices have lived through their soak. Pure.
//!
//! A link can be dead for minutes before that is noticed, and a status can be long on its way. So before
//! the next wave, each device must report a time by its own clock that lies a whole soak after the start.

use std::collections::BTreeMap;
use std::time::Duration;

use skerry_protocol::NodeName;

use crate::view::Pulse;

/// Between two questions to a device whose clock is behind.
const ASK_EVERY: Duration = Duration::from_secs(1);

/// For each node of a member, the run of its agent and its clock when the soak began.
#[derive(Debug, Default)]
pub(super) struct Witnesses(BTreeMap<NodeName, (u64, Duration)>);

/// What is still to be done about the devices that have not borne witness.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Pending {
    pub ask: Vec<NodeName>,
    pub times: Vec<Duration>,
}

impl Witnesses {
    pub(super) fn hear(
        &mut self,
        nodes: &[NodeName],
        pulses: &dyn Fn(&NodeName) -> Option<Pulse>,
        (soak, now): (Duration, Duration),
        pending: &mut Pending,
    ) {
        self.0.retain(|node, _| nodes.contains(node));
        for node in nodes {
            let Some(Pulse { run, clock, received }) = pulses(node) else {
                pending.ask.push(node.clone());
                continue;
            };
            let reading = clock + now.saturating_sub(received);
            let start =
                self.0.get(node).filter(|(earlier, _)| *earlier == run).map_or(reading, |it| it.1);
            self.0.insert(node.clone(), (run, start));
            let next = (received + ASK_EVERY).max(now + (start + soak).saturating_sub(reading));
            match clock >= start + soak {
                true => {}
                false if next <= now => pending.ask.push(node.clone()),
                false => pending.times.push(next),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_devices_own_clock_ends_its_soak() {
        let (nodes, secs) = (["pi".parse().unwrap()], Duration::from_secs);
        let (ask, done) = (|| Pending { ask: nodes.to_vec(), times: vec![] }, Pending::default);
        let wait = |until| Pending { ask: vec![], times: vec![secs(until)] };
        // The soak began at 10, which was 500 on the device.
        for (name, (run, clock, received), now, expected) in [
            ("it is asked when the time is up", (1, 500, 10), 70, ask()),
            ("and not before", (1, 520, 30), 30, wait(70)),
            ("its answer ends the soak", (1, 560, 70), 70, done()),
            ("but not one that was long on its way", (1, 501, 70), 70, wait(129)),
            ("nor one from a new run", (2, 900, 70), 70, wait(130)),
        ] {
            let mut witnesses = Witnesses::default();
            let mut hear = |(run, clock, received), now| {
                let (pulse, mut pending) =
                    (Pulse { run, clock: secs(clock), received: secs(received) }, done());
                witnesses.hear(&nodes, &|_| Some(pulse), (secs(60), secs(now)), &mut pending);
                pending
            };
            hear((1, 500, 10), 10);
            assert_eq!(hear((run, clock, received), now), expected, "{name}");
        }
    }
}
