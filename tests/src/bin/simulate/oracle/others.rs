//! What holds of DaemonSets, StatefulSets, Jobs and CronJobs, and of the room that pods take.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Checked, Oracle, count, demand, holds, image, text};
use crate::users::{
    CRASHING_IMAGE, CRON, DAEMONS, JOB, NODE_MILLICORES, QUOTA_MILLICORES, STATEFUL,
};

fn millicores(pod: &Value) -> u64 {
    let request = text(&pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]);
    match request.strip_suffix('m') {
        Some(millicores) => millicores.parse().unwrap(),
        None => request.parse::<u64>().map_or(0, |cores| cores * 1000),
    }
}

impl Oracle {
    /// A StatefulSet's ordinal, a Job's index, or a node of a DaemonSet that allows no surge.
    pub(super) fn post(&self, pod: &Value) -> Option<String> {
        let (metadata, labels) = (&pod["metadata"], &pod["metadata"]["labels"]);
        let owner = text(&metadata["ownerReferences"][0]["uid"]);
        match text(&labels["app"]) {
            STATEFUL => Some(text(&metadata["name"]).to_owned()),
            JOB | CRON => {
                Some(format!("{owner}/{}", labels["batch.kubernetes.io/job-completion-index"]))
            }
            DAEMONS => {
                let bounds =
                    &self.get("daemonsets", DAEMONS)?["spec"]["updateStrategy"]["rollingUpdate"];
                (bounds["maxSurge"] == 0).then(|| format!("{owner}/{}", pod["spec"]["affinity"]))
            }
            _ => None,
        }
    }

    pub(super) fn follow_others(&mut self) -> Checked {
        let succeeded = self.all("pods").filter(|pod| pod["status"]["phase"] == "Succeeded");
        let done: Vec<String> = succeeded.filter_map(|pod| self.post(pod)).collect();
        self.done.extend(done);

        // A pod and the one that is to take its place are not both counted.
        let (mut taken, mut total) = (BTreeMap::<&str, u64>::new(), 0);
        for pod in self
            .all("pods")
            .filter(|pod| !matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed"))
        {
            let notes = &pod["metadata"]["annotations"];
            let is_waiting = !notes["skerry.dev/gated"].is_null()
                || text(&notes["skerry.dev/replaces"])
                    .parse()
                    .is_ok_and(|uid| self.pods[&uid].stored);
            let is_leaving = !pod["metadata"]["deletionTimestamp"].is_null();
            if !is_waiting && !is_leaving {
                total += millicores(pod);
                *taken.entry(text(&pod["spec"]["nodeName"])).or_default() += millicores(pod);
            }
        }
        demand!(Room, total <= QUOTA_MILLICORES, "pods request {total}m, which is over the quota");
        for (node, taken) in taken.into_iter().filter(|(node, _)| !node.is_empty()) {
            demand!(Room, taken <= NODE_MILLICORES, "the pods of {node} request {taken}m");
        }
        Ok(())
    }

    pub(super) fn others_agree(&self, nodes: usize) -> Checked {
        let pods_of = |app: &'static str| {
            self.all("pods").filter(move |pod| pod["metadata"]["labels"]["app"] == app)
        };
        for (plural, app, wanted, fields) in [
            (
                "daemonsets",
                DAEMONS,
                Some(nodes as u64),
                ["updatedNumberScheduled", "numberAvailable"],
            ),
            (
                "statefulsets",
                STATEFUL,
                self.stateful_replicas,
                ["updatedReplicas", "availableReplicas"],
            ),
        ] {
            let Some(set) = self.get(plural, app) else { continue };
            if image(&set["spec"]["template"]) == CRASHING_IMAGE {
                return self.is_undone();
            }
            let (found, template) = (pods_of(app).count() as u64, &set["spec"]["template"]);
            demand!(Convergence, Some(found) == wanted, "{app} has {found} pods, not {wanted:?}");
            demand!(
                Convergence,
                pods_of(app).all(|pod| image(pod) == image(template)),
                "{app} has a pod of an old version"
            );
            for field in fields {
                let said = count(&set["status"][field]);
                demand!(Convergence, said == found, "{app} has {field} {said}, not {found}");
            }
        }
        for job in self.all("jobs") {
            let (name, status) = (&job["metadata"]["name"], &job["status"]);
            let is_done =
                holds(job, "Complete") && status["succeeded"] == job["spec"]["completions"];
            demand!(Convergence, is_done, "job {name} is not complete: {status}");
        }
        let kept = self.all("jobs").filter(|job| job["metadata"]["name"] != JOB).count();
        demand!(Convergence, kept <= 3, "the CronJob keeps {kept} Jobs");
        for object in self.all("persistentvolumes").chain(self.all("persistentvolumeclaims")) {
            let (metadata, phase) = (&object["metadata"], &object["status"]["phase"]);
            let is_settled = metadata["deletionTimestamp"].is_null() && phase != "Released";
            demand!(Convergence, is_settled, "{} is {phase}, and on its way out", metadata["name"]);
        }
        Ok(())
    }
}
