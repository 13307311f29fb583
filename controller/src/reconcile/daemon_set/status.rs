//! A DaemonSet's status. As in Kubernetes, a device that is offline is not among the desired, so a
//! rollout can end without it. A condition says how many there are.

use serde_json::{Value, json};

use super::plan::{Device, Fit, Health};
use crate::json::{Json, drop_condition, set_condition, unless_zero};

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Tally {
    pub desired: u32,
    pub updated: u32,
    scheduled: u32,
    ready: u32,
    available: u32,
    misscheduled: u32,
    offline: u32,
    /// Those offline that have another version, or none.
    behind: u32,
}

impl Tally {
    /// Each device comes with whether it is meant to have the latest version yet.
    pub(super) fn of<'a>(devices: impl Iterator<Item = (&'a Device, bool)>) -> Self {
        let mut tally = Self::default();
        for (device, is_reached) in devices {
            let live = || device.pods.iter().filter(|pod| pod.is_live() && !pod.fallback);
            let best = live().map(|pod| pod.health).max();
            let updated = is_reached && best.is_some() && live().all(|pod| pod.current);
            if device.fit != Fit::Wanted {
                tally.misscheduled += u32::from(best.is_some());
            } else if device.is_online() {
                tally.desired += 1;
                tally.scheduled += u32::from(best.is_some());
                tally.updated += u32::from(updated);
                tally.ready += u32::from(best >= Some(Health::Ready));
                tally.available += u32::from(best == Some(Health::Available));
            } else {
                tally.offline += 1;
                tally.behind += u32::from(!updated);
            }
        }
        tally
    }

    pub(super) fn status(&self, set: &Value, now: &str) -> Value {
        let mut status = json!({
            "observedGeneration": set["metadata"]["generation"],
            "desiredNumberScheduled": self.desired,
            "currentNumberScheduled": self.scheduled,
            "numberReady": self.ready,
            "numberMisscheduled": self.misscheduled,
        });
        status.set("updatedNumberScheduled", unless_zero(self.updated));
        status.set("numberAvailable", unless_zero(self.available));
        status.set("numberUnavailable", unless_zero(self.desired - self.available));
        status.set("conditions", set["status"]["conditions"].clone());
        if self.offline == 0 {
            drop_condition(&mut status, "NodesOffline");
        } else {
            let Self { offline, behind, .. } = self;
            let message = format!(
                "{offline} matching node(s) are offline and not counted; {behind} of them will be brought up to date on return"
            );
            set_condition(&mut status, "NodesOffline", "True", "NodeUnreachable", &message, now);
        }
        status
    }
}
