//! What the pods of an autoscaler's target ask for and use.

use std::collections::BTreeMap;

use serde_json::Value;
use skerry_objects::Status;
use skerry_protocol::query::Load;
use skerry_protocol::{NodeName, PodUid};

use super::proposal::{Reading, Sample};
use crate::json::Json;
use crate::state::State;
use crate::store::Key;
use crate::view::Stage;

/// The running containers of each pod, under the node that reported them.
pub(crate) type Readings = BTreeMap<NodeName, BTreeMap<PodUid, Vec<(String, Load)>>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Resource {
    Cpu,
    Memory,
}

impl Resource {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
        }
    }

    pub(super) fn amount(self, quantity: &Value) -> Option<u64> {
        match self {
            Self::Cpu => quantity.millis(),
            Self::Memory => quantity.units(),
        }
    }

    pub(super) fn quantity(self, amount: u64) -> String {
        match self {
            Self::Cpu if !amount.is_multiple_of(1000) => format!("{amount}m"),
            Self::Cpu => (amount / 1000).to_string(),
            Self::Memory => amount.to_string(),
        }
    }

    /// Of the containers that run as long as the pod does. An error names one that has no request.
    fn request(self, spec: &Value) -> Result<u64, String> {
        let sidecars =
            spec["initContainers"].items().iter().filter(|it| it["restartPolicy"] == "Always");
        sidecars.chain(spec["containers"].items()).try_fold(0u64, |sum, container| {
            let request =
                self.amount(&container["resources"]["requests"][self.name()]).filter(|it| *it > 0);
            let missing = || {
                format!(
                    "missing request for {} in container {}",
                    self.name(),
                    container["name"].text()
                )
            };
            Ok(sum.saturating_add(request.ok_or_else(missing)?))
        })
    }
}

/// The inner error says why a utilization cannot be had, if `by_request` asks for one.
pub(super) fn samples(
    state: &State,
    pods: &[Key],
    readings: &Readings,
    resource: Resource,
    by_request: bool,
) -> Result<Result<Vec<Sample>, String>, Status> {
    // Replicas share a template, so few pods are read from the store.
    let (mut requests, mut samples) = (BTreeMap::new(), Vec::new());
    for (key, pod) in pods.iter().filter_map(|key| Some((key, state.view.pod(key)?))) {
        let template = pod.template.as_ref().map(|template| template.digest);
        let request = match requests.get(&template) {
            Some(request) => *request,
            None if !by_request => 0,
            None => match resource.request(&state.store.require(key)?["spec"]) {
                Ok(request) => *requests.entry(template).or_insert(request),
                Err(why) => return Ok(Err(why)),
            },
        };
        let loads = pod.node().and_then(|node| readings.get(node)?.get(&pod.uid));
        let used = |(_, load): &(String, Load)| {
            if resource == Resource::Cpu { load.cpu.0 } else { load.memory_bytes }
        };
        let reading = match (pod.stage, loads) {
            _ if pod.written_off => Reading::WrittenOff,
            (Stage::Pending, _) => Reading::Unready,
            // A pod that starts for the first time is busy without taking load.
            (Stage::Running, Some(_))
                if resource == Resource::Cpu
                    && pod.restarts == 0
                    && is_new(state, &pod.created) =>
            {
                Reading::Unready
            }
            (_, Some(loads)) => Reading::Used(loads.iter().map(used).fold(0, u64::saturating_add)),
            (_, None) => Reading::Missing,
        };
        samples.push(Sample { request, reading });
    }
    Ok(Ok(samples))
}

/// Kubernetes gives a pod five minutes to start. Later, one that is not ready may well be overloaded.
fn is_new(state: &State, created: &str) -> bool {
    *created > *state.now.stamp_before(std::time::Duration::from_secs(300))
}
