//! What the devices see of each other.

use std::net::Ipv4Addr;
use std::time::Duration;

use skerry_agent::simulation::Sight;

use crate::oracle::Checked;
use crate::world::World;

impl World {
    /// Shows each device the pods that it watches, and has the oracle judge what the standbys do.
    pub(crate) fn look_around(&mut self) -> Checked {
        let now = self.env.now;
        let is_there = Vec::from_iter(
            self.devices.iter().map(|it| it.agent().is_some() && it.lan_cut_until <= now),
        );
        for looker in 0..self.devices.len() {
            let sight = |ip: Ipv4Addr| {
                let holder =
                    self.oracle.holder_of(ip).filter(|at| is_there[*at] && is_there[looker]);
                match holder.and_then(|at| self.devices[at].agent()) {
                    Some(agent) if agent.is_ready_at(ip) => Sight::Ready,
                    Some(_) => Sight::Unready,
                    None => Sight::Silent(Duration::ZERO),
                }
            };
            let sights = Vec::from_iter(self.oracle.watched().map(|ip| (ip, sight(ip))));
            let seen = |ip| {
                sights.iter().find(|it| it.0 == ip).map_or(Sight::Silent(Duration::ZERO), |it| it.1)
            };
            self.devices[looker].look(seen);
        }
        self.oracle.judge_standbys(now, &self.devices, &is_there)
    }
}
