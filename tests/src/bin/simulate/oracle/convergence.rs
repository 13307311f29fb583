//! What a healed fleet must come to.

use serde_json::Value;
use skerry_protocol::pod::Source;

use super::{Checked, Oracle, count, demand, holds, image, text};
use crate::device::{Device, node_name, number_of};
use crate::users::{CONFIG_MAP, CRASHING_IMAGE};

impl Oracle {
    /// No pod runs that is not stored, since that is checked throughout.
    pub(crate) fn converged(&self, devices: &[Device]) -> Checked {
        for (number, device) in devices.iter().enumerate() {
            let node = node_name(number);
            demand!(Convergence, self.is_ready(node.as_str()), "{node} is not Ready");
            let is_online = device.agent().is_some_and(|agent| agent.is_online());
            demand!(Convergence, is_online, "{node} is Ready, and has no session");
        }
        self.all("pods").try_for_each(|pod| self.pod_agrees(pod, devices))?;
        self.all("deployments").try_for_each(|deployment| self.is_rolled_out(deployment))?;
        for set in self.all("replicasets") {
            let (metadata, name) = (&set["metadata"], &set["metadata"]["name"]);
            let owner = self.deployment(text(&metadata["ownerReferences"][0]["uid"]));
            demand!(Convergence, owner.is_some(), "replica set {name} outlives its Deployment");
        }
        self.others_agree(devices.len())?;
        self.sites_agree(devices.len())
    }

    fn pod_agrees(&self, object: &Value, devices: &[Device]) -> Checked {
        let uid = text(&object["metadata"]["uid"]).parse().unwrap();
        let (pod, phase) = (&self.pods[&uid], text(&object["status"]["phase"]));
        let name = &pod.name;
        let is_terminating = !object["metadata"]["deletionTimestamp"].is_null();
        demand!(Convergence, !is_terminating, "{name} is still Terminating");
        demand!(Convergence, !pod.node.is_empty(), "{name} has no node");
        let has_owner = pod.owner.as_ref().is_none_or(|uid| self.deployment(uid).is_some());
        demand!(Convergence, has_owner, "{name} outlives its Deployment");
        let device = number_of(&pod.node);
        let runs = self.running.contains(&(device, uid));
        if self.runs_once(uid) {
            // One that a power cut has interrupted has failed.
            demand!(Convergence, pod.completed && !runs, "{name} is {phase}; runs: {runs}");
            return Ok(());
        }
        if pod.standby {
            let reason = &object["status"]["reason"];
            demand!(Convergence, !runs && reason == "Standby", "{name} is {reason}; runs: {runs}");
            return Ok(());
        }
        let is_ready = phase == "Running" && holds(object, "Ready");
        demand!(
            Convergence,
            runs && is_ready,
            "{name} is {phase}; ready: {is_ready}; runs: {runs}"
        );
        demand!(Convergence, !holds(object, "DisruptionTarget"), "{name} still does not count");
        if object["spec"]["volumes"].as_array().into_iter().flatten().any(|it| it["name"] == "etc")
        {
            let wanted = self.get("configmaps", CONFIG_MAP).map(|it| text(&it["data"]["value"]));
            let source = Source::ConfigMap(CONFIG_MAP.into());
            let data = devices[device].agent().and_then(|agent| agent.data(uid, &source));
            let found = data.and_then(|data| str::from_utf8(data.get("value")?).ok());
            demand!(Convergence, found == wanted, "{name} has settings {found:?}, not {wanted:?}");
        }
        Ok(())
    }

    fn is_rolled_out(&self, deployment: &Value) -> Checked {
        let (metadata, spec) = (&deployment["metadata"], &deployment["spec"]);
        self.standbys_agree(deployment)?;
        if image(&spec["template"]) == CRASHING_IMAGE {
            return self.is_undone();
        }
        let (name, wanted) = (text(&metadata["name"]), count(&spec["replicas"]));
        let owner = Some(text(&metadata["uid"]));
        let pods = || {
            self.pods
                .values()
                .filter(|pod| pod.stored && !pod.standby && pod.owner.as_deref() == owner)
        };
        let found = pods().count() as u64;
        demand!(Convergence, found == wanted, "{name} has {found} pods, not {wanted}");
        let is_current = pods().all(|pod| pod.image == image(&spec["template"]));
        demand!(Convergence, is_current, "{name} has a pod of an old version");
        let status = &deployment["status"];
        for field in ["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"] {
            let said = count(&status[field]);
            demand!(Convergence, said == wanted, "{name} has {field} {said}, not {wanted}");
        }
        let is_seen = status["observedGeneration"] == metadata["generation"];
        demand!(Convergence, is_seen, "{name} has a generation that its status has not observed");
        Ok(())
    }
}
