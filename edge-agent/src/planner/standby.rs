//! When a standby takes over, and when it stands down. Pure, and each node decides for itself.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::Duration;

use skerry_protocol::PodUid;
use skerry_protocol::charter::Charter;

const SILENCE: Duration = Duration::from_secs(10);
/// An earlier standby whose node answers has this long to become ready, before the next starts too.
const PATIENCE: Duration = Duration::from_secs(30);

/// What the LAN shows of a pod on another node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sight {
    Ready,
    Unready,
    /// Its node is, and had been for this long when that was noticed.
    Silent(Duration),
}

#[derive(Debug, Default)]
pub(crate) struct Vigil {
    /// Each with the time since which it has been so.
    sights: BTreeMap<Ipv4Addr, (Sight, Duration)>,
    pub(crate) on_duty: BTreeSet<PodUid>,
    pub(crate) deadline: Option<Duration>,
}

/// The pods that the node's standbys are behind.
pub(crate) fn watched(charter: &Charter) -> BTreeSet<Ipv4Addr> {
    charter.standbys.iter().flat_map(|(_, ahead)| ahead).copied().collect()
}

impl Vigil {
    /// Returns the standbys that have taken over, with true, and those that have stood down.
    pub(crate) fn review(
        &mut self,
        charter: &Charter,
        look: impl Fn(Ipv4Addr) -> Sight,
        now: Duration,
    ) -> Vec<(PodUid, bool)> {
        let follow = |ip| match (self.sights.get(&ip).copied(), look(ip)) {
            (Some(old @ (Sight::Silent(_), _)), Sight::Silent(_)) => (ip, old),
            (Some(old), sight) if old.0 == sight => (ip, old),
            (Some(_), sight @ Sight::Silent(lag)) => (ip, (sight, now.saturating_sub(lag))),
            (_, sight) => (ip, (sight, now)),
        };
        self.sights = watched(charter).into_iter().map(follow).collect();

        let (before, mut changes) = (std::mem::take(&mut self.on_duty), Vec::new());
        self.deadline = None;
        for (uid, ahead) in &charter.standbys {
            let ahead = Vec::from_iter(ahead.iter().filter_map(|ip| self.sights.get(ip).copied()));
            let is_on_duty = match due(&ahead) {
                _ if ahead.iter().any(|(sight, _)| *sight == Sight::Ready) => false,
                _ if before.contains(uid) => true,
                Some(at) if at > now => {
                    self.deadline = Some(self.deadline.map_or(at, |other| other.min(at)));
                    false
                }
                at => at.is_some(),
            };
            self.on_duty.extend(is_on_duty.then_some(*uid));
            changes.extend((is_on_duty != before.contains(uid)).then_some((*uid, is_on_duty)));
        }
        changes
    }
}

/// When a standby starts, if nothing changes. The first of those ahead is its owner.
fn due(ahead: &[(Sight, Duration)]) -> Option<Duration> {
    let (&(Sight::Silent(_), since), earlier) = ahead.split_first()? else { return None };
    let given_up = since + SILENCE;
    earlier.iter().try_fold(given_up, |at, &(sight, since)| match sight {
        Sight::Ready => None,
        Sight::Unready => Some(at.max(since.max(given_up) + PATIENCE)),
        Sight::Silent(_) => Some(at.max(since + SILENCE)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::uid;

    /// Each step is a second, and what is seen from then on of the owner and of the earlier standby: `R`
    /// for ready, `u` for unready and `-` for silent. Returns the seconds at which the standby changes.
    fn changes(steps: &[(u64, &str)]) -> Vec<u64> {
        let ahead = (0..steps[0].1.len() as u8).map(|at| [240, 0, 0, at].into()).collect();
        let charter = Charter { standbys: vec![(uid(1), ahead)], ..Charter::default() };
        let mut vigil = Vigil::default();
        let changes_at = |second: &u64| {
            let (_, seen) = steps.iter().rfind(|(from, _)| from <= second).unwrap();
            let look = |ip: Ipv4Addr| match seen.as_bytes()[usize::from(ip.octets()[3])] {
                b'R' => Sight::Ready,
                b'u' => Sight::Unready,
                _ => Sight::Silent(Duration::from_secs(2)),
            };
            let (now, foreseen) = (Duration::from_secs(*second), vigil.deadline);
            let changes = vigil.review(&charter, look, now);
            assert!(!changes.contains(&(uid(1), true)) || foreseen == Some(now));
            !changes.is_empty()
        };
        (0..100).filter(changes_at).collect()
    }

    #[test]
    fn takeovers() {
        type Row<'a> = (&'a str, &'a [(u64, &'a str)], &'a [u64]);
        let rows: [Row; 9] = [
            ("silence counts from the last packet", &[(0, "R"), (22, "-")], &[30]),
            ("or from the start", &[(0, "-")], &[10]),
            ("a short one is nothing", &[(0, "R"), (5, "-"), (12, "R"), (13, "-"), (20, "u")], &[]),
            ("an owner that fails on a live node is its node's affair", &[(0, "u")], &[]),
            ("it stays until the owner is ready", &[(0, "-"), (20, "u"), (50, "R")], &[10, 50]),
            ("the earlier standby goes first", &[(0, "-u"), (11, "-R")], &[]),
            ("unless it is silent too", &[(0, "--")], &[10]),
            ("or falls silent", &[(0, "-R"), (22, "--"), (60, "-R")], &[30, 60]),
            ("or never gets ready", &[(0, "-u")], &[40]),
        ];
        for (name, steps, expected) in rows {
            assert_eq!(changes(steps), expected, "{name}");
        }
    }
}
