//! What each device must come to know of the pod network.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use serde_json::Value;
use skerry_protocol::pod::Transport;
use skerry_protocol::site::{Direction, Plan};

use super::{Checked, Oracle, demand, text};
use crate::device::node_name;
use crate::users::{POLICY, SERVICE, ZONE};

fn address(pod: &Value) -> Ipv4Addr {
    text(&pod["status"]["podIP"]).parse().unwrap()
}

impl Oracle {
    /// Every pod that is meant to run is ready by now.
    pub(super) fn sites_agree(&self, devices: usize) -> Checked {
        let members = self.members(|_| true);
        let slices = self.all("endpointslices").flat_map(|slice| slice["endpoints"].as_array());
        let ready = slices.flatten().filter(|endpoint| endpoint["conditions"]["ready"] == true);
        let listed: BTreeSet<_> =
            ready.map(|it| text(&it["addresses"][0]).parse().unwrap()).collect();
        demand!(Convergence, listed == members, "the slices list {listed:?}, not {members:?}");
        (0..devices).try_for_each(|device| {
            let node = node_name(device);
            let plan = self.plans.get(&device);
            demand!(Convergence, plan.is_some(), "{node} has no site on its card");
            self.plan_agrees(node.as_str(), plan.unwrap(), &members)
        })
    }

    fn plan_agrees(&self, node: &str, plan: &Plan, members: &BTreeSet<Ipv4Addr>) -> Checked {
        let zone =
            |node: &str| &self.objects[&format!("nodes//{node}")]["metadata"]["labels"][ZONE];
        let own = self.members(|other| zone(other) == zone(node));
        let endpoints = plan.services.iter().flat_map(|service| &service.ports[0].endpoints);
        let known: BTreeSet<_> = endpoints.map(|endpoint| *endpoint.ip()).collect();
        let is_right = if own.is_empty() {
            known.is_subset(members) && known.len() == members.len().min(3)
        } else {
            known == own
        };
        demand!(
            Convergence,
            is_right,
            "{node} knows of {known:?}; its site has {own:?} of {members:?}"
        );

        // The policy lets the Service's pods hear only each other.
        let has_policy = self.get("networkpolicies", POLICY).is_some();
        let running = || self.all("pods").filter(|pod| pod["status"]["phase"] == "Running");
        for pod in running().filter(|pod| pod["spec"]["nodeName"] == node) {
            let uid = text(&pod["metadata"]["uid"]).parse().unwrap();
            for caller in running().filter(|it| zone(text(&it["spec"]["nodeName"])) == zone(node)) {
                let (from, to) = (address(caller), address(pod));
                let wanted = !has_policy || !members.contains(&to) || members.contains(&from);
                let port = (Transport::Tcp, 80);
                let found =
                    plan.policies.allows(("default", uid), Direction::Ingress, from.into(), port);
                demand!(Convergence, found == wanted, "{node} lets {from} reach {to}: {found}");
            }
        }
        Ok(())
    }

    fn members(&self, is_on: impl Fn(&str) -> bool) -> BTreeSet<Ipv4Addr> {
        let pods = self.all("pods").filter(|pod| pod["metadata"]["labels"]["app"] == SERVICE);
        pods.filter(|pod| is_on(text(&pod["spec"]["nodeName"]))).map(address).collect()
    }
}
