//! Chooses the pod that must go when memory runs short. Pure.

use std::cmp::Reverse;
use std::time::Duration;

use skerry_protocol::PodUid;

use crate::machine::Memory;

/// The machine is short below a twentieth of its memory, and never above this.
const MAX_THRESHOLD: u64 = 100 << 20;
/// When other programs have filled the machine, ending a pod smaller than this would not help.
const WORTH_EVICTING: u64 = 8 << 20;
/// The next look comes before pods that grow by this much a second can use up what is left.
const GROWTH_PER_SECOND: u64 = 256 << 20;
const LOOK_EVERY: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(10));

/// A running pod's memory, in bytes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Tenant {
    pub(crate) uid: PodUid,
    pub(crate) priority: i32,
    pub(crate) used: u64,
    pub(crate) request: u64,
    /// `None` if any container has none.
    pub(crate) limit: Option<u64>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Assessment {
    pub(crate) is_short: bool,
    pub(crate) victim: Option<PodUid>,
    pub(crate) look_again_in: Duration,
}

/// As in Kubernetes: pods over their request go first, then the lowest priority, then the one
/// that is furthest over.
pub(crate) fn assess(pods: &[Tenant], allocatable: u64, machine: Option<Memory>) -> Assessment {
    let pods_room = allocatable.checked_sub(pods.iter().map(|pod| pod.used).sum());
    let machine_room = machine.map_or(Some(u64::MAX), |Memory { total, available }| {
        available.checked_sub((total / 20).min(MAX_THRESHOLD))
    });
    let room = pods_room.min(machine_room);
    let victim = pods
        .iter()
        .filter(|pod| pods_room.is_none() || (machine_room.is_none() && pod.used >= WORTH_EVICTING))
        .min_by_key(|pod| {
            (pod.used <= pod.request, pod.priority, Reverse(pod.used.saturating_sub(pod.request)))
        });
    let growth = |pod: &Tenant| pod.limit.unwrap_or(u64::MAX).saturating_sub(pod.used);
    let possible_growth = pods.iter().map(growth).fold(0, u64::saturating_add);
    let look_again_in = match room {
        Some(room) if possible_growth <= room => LOOK_EVERY.1,
        None if victim.is_none() => Duration::from_secs(1),
        _ => Duration::from_millis(room.unwrap_or(0) / (GROWTH_PER_SECOND / 1000)),
    };
    Assessment {
        is_short: room.is_none(),
        victim: victim.map(|pod| pod.uid),
        look_again_in: look_again_in.clamp(LOOK_EVERY.0, LOOK_EVERY.1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::uid;

    /// Pods as (priority, used, request), on a node with 100 allocatable. All in MiB.
    fn assessed(pods: &[(i32, u64, u64)], available: u64, limit: Option<u64>) -> Assessment {
        let tenant = |(&(priority, used, request), number): (&(i32, u64, u64), u8)| Tenant {
            uid: uid(number),
            priority,
            used: used << 20,
            request: request << 20,
            limit: limit.map(|limit| limit << 20),
        };
        let pods: Vec<_> = pods.iter().zip(0..).map(tenant).collect();
        assess(&pods, 100 << 20, Some(Memory { total: 1000 << 20, available: available << 20 }))
    }

    #[test]
    fn who_goes() {
        type Row<'a> = (&'a str, &'a [(i32, u64, u64)], u64, bool, Option<u8>);
        let rows: [Row; 6] = [
            ("all fits", &[(0, 50, 0), (0, 50, 0)], 50, false, None),
            ("the lowest priority", &[(5, 90, 0), (-1, 20, 0)], 500, true, Some(1)),
            ("then the furthest over its request", &[(0, 70, 60), (0, 40, 10)], 500, true, Some(1)),
            ("a pod within its request is safe", &[(-1, 60, 60), (9, 50, 0)], 500, true, Some(1)),
            ("a full machine takes a pod that helps", &[(0, 1, 0), (1, 20, 0)], 49, true, Some(1)),
            ("and none if none would", &[(0, 1, 0)], 49, true, None),
        ];
        for (name, pods, available, is_short, victim) in rows {
            let assessment = assessed(pods, available, None);
            assert_eq!(
                (assessment.is_short, assessment.victim),
                (is_short, victim.map(uid)),
                "{name}"
            );
        }
    }

    #[test]
    fn only_pods_that_could_fill_the_node_are_watched_closely() {
        assert_eq!(assessed(&[(0, 1, 0)], 500, Some(64)).look_again_in, LOOK_EVERY.1);
        assert!(assessed(&[(0, 1, 0)], 500, None).look_again_in < Duration::from_secs(1));
    }
}
