//! What is kept in memory of a pod.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;
use skerry_objects::annotations::{
    FOLLOWS, GATED, PUBLISH, REPLACES, ROLLBACK_AFTER, STAND_IN, STANDBY_BEHIND, STANDBY_FOR,
    SUBSCRIBE, SUPERSEDED,
};
use skerry_objects::disconnection::{
    OUT_OF_SERVICE, Toleration, UNREACHABLE, rollback, toleration,
};
use skerry_objects::{Kind, edge};
use skerry_protocol::charter::Rollback;
use skerry_protocol::pod::{Source, Transport};
use skerry_protocol::status::{FALLBACK, HELD, ROLLED_BACK, STAGED, STANDBY};
use skerry_protocol::{Digest, NodeName, PodUid, encode};

use super::Target;
use super::meta::{Meta, Uid};
use crate::fleet::pod_status;
use crate::json::{Json, containers};
use crate::pins::Pins;
use crate::scheduler::{Named, Rules};
use crate::view::lower;

/// The condition of a pod that is evicted or written off. Its reason says which.
pub(crate) const DISRUPTION_TARGET: &str = "DisruptionTarget";
/// The condition of a pod that has stopped counting as a replica while its node is unreachable.
pub(crate) const WRITTEN_OFF: &str = DISRUPTION_TARGET;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct PodView {
    pub uid: PodUid,
    /// The uid of its controller.
    pub group: Option<Uid>,
    pub created: Arc<str>,
    pub placement: Option<Placement>,
    /// Its placement is only a nomination: it holds room there behind a closed gate, and may yet move.
    pub nominated: bool,
    pub demands: Arc<Demands>,
    /// Only while it waits for a node.
    pub named: Option<Box<Named>>,
    pub has_claims: bool,
    /// Its controller is a DaemonSet, a StatefulSet or a Job.
    has_identity: bool,
    /// `None` until every image has a digest.
    pub template: Option<Arc<Template>>,
    /// Some image has no digest, or has changed since it got one.
    pub unpinned: bool,
    /// Its labels and annotations as documents, where it reads them.
    pub own_sources: Vec<(Source, Digest)>,
    /// For Services and policies that name a port.
    pub named_ports: Vec<(String, Transport, u16)>,
    /// Its `hostname` and `subdomain`, where it has both.
    pub dns_name: Option<Box<(String, String)>>,
    pub restarts: u32,
    pub stage: Stage,
    pub deletion: Option<Deletion>,
    pub gate: Gate,
    pub written_off: bool,
    /// It was made while a pod of its set was written off.
    pub stand_in: bool,
    /// Of an unreachable node. `None` leaves the wait to the fleet's setting.
    pub toleration: Option<Toleration>,
    pub standby: Option<Box<Standby>>,
    pub rollback: Option<Rollback>,
    pub plight: Option<Plight>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Standby {
    /// The name of a pod of the same ReplicaSet.
    pub owner: String,
    pub behind: Vec<Ipv4Addr>,
}

/// Why a pod does not simply run, as far as a rollout cares.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Plight {
    /// It is staged, and its device puts its update off.
    Held,
    /// It has given way to a successor that is still on trial.
    Fallback,
    RolledBack,
    /// It ends again and again, or cannot be made at all.
    Crashing,
    /// It waits for something that will not come by itself.
    Stuck,
}

impl Plight {
    fn of(status: &Value) -> Option<Self> {
        let waits = || {
            let lists = ["initContainerStatuses", "containerStatuses"].map(|it| status[it].items());
            lists.into_iter().flatten().map(|it| (it["state"]["waiting"]["reason"].text(), it))
        };
        let crashes = |(reason, container): (&str, &Value)| match reason {
            "CrashLoopBackOff" => container["restartCount"].count() > 0,
            reason => reason == "CreateContainerError",
        };
        Some(match status["reason"].text() {
            HELD => Self::Held,
            FALLBACK => Self::Fallback,
            ROLLED_BACK => Self::RolledBack,
            _ if waits().any(crashes) => Self::Crashing,
            _ if waits().any(|(reason, _)| !pod_status::PASSING.contains(&reason)) => Self::Stuck,
            _ => return None,
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Gate {
    Open,
    Closed,
    /// Closed, and its device has its images ready.
    Staged,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Placement {
    pub node: NodeName,
    pub ip: Ipv4Addr,
    pub replaces: Option<PodUid>,
    /// A pod of an earlier version, beside which it is to start.
    pub follows: Option<PodUid>,
}

/// In the order in which a ReplicaSet gives pods up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Finished,
    Pending,
    Unknown,
    Running,
    /// `since` is `None` when it was ready before the controller could see that.
    Ready {
        since: Option<Duration>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Deletion {
    /// Seconds, where they differ from the spec's.
    pub grace_override: Option<u32>,
    pub is_for_update: bool,
}

/// What a pod needs of a node. Replicas share one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Demands {
    pub millicores: u64,
    pub memory_bytes: u64,
    pub containers: u64,
    pub host_ports: Vec<(Transport, u16)>,
    pub devices: Vec<String>,
    pub capabilities: Vec<&'static str>,
    pub rules: Rules,
    pub tolerates_out_of_service: bool,
    pub priority: i32,
    /// It may displace pods of a lower priority than this.
    pub preempts_below: Option<i32>,
}

/// A lowered spec. Replicas share one.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Template {
    pub digest: Digest,
    pub document: Bytes,
    pub sources: Vec<Source>,
    pub images: Vec<Digest>,
    /// Its grants, within its namespace.
    pub publish: Vec<String>,
    pub subscribe: Vec<String>,
    /// The lease and the grace period: how long the pod can still run after a grant.
    pub lease: Option<Duration>,
}

impl PodView {
    pub(super) fn of(pod: &Value, meta: &Meta, ready_since: Option<Duration>) -> Option<Self> {
        let (spec, status) = (&pod["spec"], &pod["status"]);
        let pins = Pins::of(pod);
        let template = lower::pod_spec(pod, &pins).map(|spec| {
            let document = Bytes::from(encode(&spec));
            let images = spec.containers.iter().map(|container| container.image.digest).collect();
            Arc::new(Template {
                digest: Digest::of(&document),
                document,
                lease: spec.lease_seconds.map(|lease| {
                    Duration::from_secs(u64::from(lease) + u64::from(spec.grace_seconds))
                }),
                sources: spec.sources().into_iter().cloned().collect(),
                images,
                publish: spec.edge.publish.clone(),
                subscribe: spec.edge.subscribe.clone(),
            })
        });
        let sources = template.iter().flat_map(|template| &template.sources);
        let own = sources.filter(|source| matches!(source, Source::Labels | Source::Annotations));
        let address = status["podIP"].text().parse().ok();
        let at = |node: &Value| node.text().parse().ok().zip(address);
        let (bound, nomination) = (at(&spec["nodeName"]), at(&status["nominatedNodeName"]));
        let nominated = bound.is_none() && nomination.is_some();
        let mut demands = Demands::of(spec, Rules::of_pod(pod, &meta.labels));
        let has_topics = [PUBLISH, SUBSCRIBE].iter().any(|name| pod.annotation(name).is_some());
        demands.capabilities.extend(
            (has_topics || !demands.devices.is_empty())
                .then_some(skerry_protocol::capability::EDGE),
        );
        let named = demands.rules.named.take().filter(|_| bound.is_none());
        let owner = meta.controller().and_then(|owner| owner.key.as_ref());
        let disruption = status.condition(DISRUPTION_TARGET);
        let grace = &pod["metadata"]["deletionGracePeriodSeconds"];
        let stands_by = pod.annotation(STANDBY_FOR).zip(pod.annotation(STANDBY_BEHIND));
        Some(Self {
            uid: meta.uid.parse().ok()?,
            group: meta.controller().map(|owner| owner.uid.clone()),
            created: pod["metadata"]["creationTimestamp"].text().into(),
            placement: bound.or(nomination).map(|(node, ip)| Placement {
                node,
                ip,
                replaces: pod.annotation(REPLACES).and_then(|uid| uid.parse().ok()),
                follows: pod.annotation(FOLLOWS).and_then(|uid| uid.parse().ok()),
            }),
            nominated,
            demands: Arc::new(demands),
            named,
            has_claims: (spec["volumes"].items().iter())
                .any(|volume| !volume["persistentVolumeClaim"].is_null()),
            has_identity: owner.is_some_and(|it| {
                matches!(it.kind, Kind::DaemonSet | Kind::StatefulSet | Kind::Job)
            }),
            unpinned: containers(spec).any(|container| pins.current(container).is_none()),
            own_sources: own
                .map(|source| (source.clone(), Digest::of(&lower::data(source, pod))))
                .collect(),
            template,
            named_ports: containers(spec)
                .flat_map(|container| container["ports"].items())
                .filter_map(|port| {
                    Some((
                        port["name"].as_str()?.to_owned(),
                        lower::transport(port),
                        lower::port_number(&port["containerPort"])?,
                    ))
                })
                .collect(),
            dns_name: (spec["hostname"].as_str().zip(spec["subdomain"].as_str()))
                .map(|(hostname, subdomain)| Box::new((hostname.into(), subdomain.into()))),
            restarts: ["initContainerStatuses", "containerStatuses"]
                .iter()
                .flat_map(|list| status[list].items())
                .fold(0, |sum, container| container["restartCount"].count().saturating_add(sum)),
            gate: match nominated || stands_by.is_some() || pod.annotation(GATED).is_some() {
                false => Gate::Open,
                true if [STAGED, STANDBY].contains(&status["reason"].text()) => Gate::Staged,
                true => Gate::Closed,
            },
            written_off: disruption["status"] == "True"
                && disruption["reason"] == "NodeUnreachable",
            stand_in: pod.annotation(STAND_IN).is_some(),
            toleration: toleration(spec, UNREACHABLE),
            standby: stands_by.map(|(owner, behind)| {
                let behind = behind.split(',').filter_map(|ip| ip.parse().ok()).collect();
                Box::new(Standby { owner: owner.to_owned(), behind })
            }),
            rollback: pod.annotation(ROLLBACK_AFTER).and_then(|text| rollback(text).ok()),
            plight: Plight::of(status),
            stage: match status["phase"].text() {
                "Succeeded" | "Failed" => Stage::Finished,
                "Unknown" => Stage::Unknown,
                "Running" if status.condition("Ready")["status"] == "True" => {
                    Stage::Ready { since: ready_since }
                }
                "Running" => Stage::Running,
                _ => Stage::Pending,
            },
            deletion: meta.deleting.then(|| Deletion {
                grace_override: (*grace != spec["terminationGracePeriodSeconds"])
                    .then(|| grace.count()),
                is_for_update: pod.annotation(SUPERSEDED).is_some(),
            }),
        })
    }

    pub(crate) fn node(&self) -> Option<&NodeName> {
        self.placement.as_ref().map(|placement| &placement.node)
    }

    /// Its node, or else the one node that it can go to.
    pub(crate) fn destination(&self) -> Option<&NodeName> {
        self.node().or(self.named.as_ref().map(|named| &named.node))
    }

    pub(crate) fn awaits_node(&self) -> bool {
        self.is_active() && (self.placement.is_none() || self.nominated)
    }

    /// A terminating pod holds its room until its device has stopped it, unless it never ran.
    pub(crate) fn holds_room(&self) -> bool {
        // One that was to take another's place has only that place.
        let is_borrowed =
            self.stage == Stage::Pending && self.placement.iter().any(|it| it.replaces.is_some());
        let never_ran = self.gate != Gate::Open || self.template.is_none() || is_borrowed;
        self.placement.is_some()
            && self.stage != Stage::Finished
            && !(self.deletion.is_some() && never_ran)
    }

    /// No other pod can stand in for it while its node is silent.
    pub(crate) fn is_singular(&self) -> bool {
        self.has_identity || self.has_claims
    }

    /// As a disruption budget counts.
    pub(crate) fn is_healthy(&self) -> bool {
        self.deletion.is_none() && matches!(self.stage, Stage::Ready { .. })
    }

    pub(crate) fn named_port(&self, transport: Transport, name: &str) -> Option<u16> {
        self.named_ports.iter().find(|it| it.0 == name && it.1 == transport).map(|it| it.2)
    }

    pub(crate) fn port(&self, transport: Transport, target: &Target) -> Option<u16> {
        match target {
            Target::Number(number) => Some(*number),
            Target::Name(name) => self.named_port(transport, name),
        }
    }

    pub(crate) fn lease(&self) -> Option<Duration> {
        self.template.as_ref()?.lease
    }

    pub(crate) fn is_leaving_on_lease(&self) -> bool {
        self.deletion.is_some() && self.lease().is_some() && self.stage != Stage::Finished
    }

    pub(crate) fn is_superseded(&self) -> bool {
        self.deletion.is_some_and(|deletion| deletion.is_for_update)
    }

    /// It is meant to run.
    pub(crate) fn is_active(&self) -> bool {
        self.deletion.is_none() && self.stage != Stage::Finished
    }
}

impl Demands {
    fn of(spec: &Value, rules: Rules) -> Self {
        let ports = containers(spec).flat_map(lower::ports);
        let host_path = spec["volumes"].items().iter().any(|volume| !volume["hostPath"].is_null());
        let capabilities = [
            Some(skerry_protocol::capability::PODS),
            host_path.then_some(skerry_protocol::capability::HOST_PATH),
        ];
        let priority: i32 =
            spec["priority"].as_i64().and_then(|it| it.try_into().ok()).unwrap_or(0);
        // Anybody can write a number. Only a class, which an administrator makes, lets it displace.
        let rank =
            if spec["priorityClassName"].text().is_empty() { priority.min(0) } else { priority };
        Self {
            millicores: peak(spec, |requests| requests["cpu"].millis()),
            memory_bytes: peak(spec, |requests| requests["memory"].units()),
            containers: peak(spec, |_| Some(1)),
            host_ports: ports.filter_map(|port| Some((port.transport, port.host?))).collect(),
            devices: BTreeSet::from_iter(containers(spec).flat_map(edge::devices))
                .into_iter()
                .map(str::to_owned)
                .collect(),
            rules,
            priority,
            preempts_below: (spec["preemptionPolicy"] != "Never").then_some(rank),
            tolerates_out_of_service: toleration(spec, OUT_OF_SERVICE).is_some(),
            capabilities: capabilities.into_iter().flatten().collect(),
        }
    }
}

/// The most that the pod requests at any one time: an init container runs beside only the sidecars
/// before it, and the main containers beside all of them.
fn peak(spec: &Value, amount: impl Fn(&Value) -> Option<u64>) -> u64 {
    let request = |container: &Value| amount(&container["resources"]["requests"]).unwrap_or(0);
    let (mut sidecars, mut peak) = (0u64, 0);
    for container in spec["initContainers"].items() {
        let running = sidecars.saturating_add(request(container));
        peak = peak.max(running);
        if container["restartPolicy"] == "Always" {
            sidecars = running;
        }
    }
    peak.max(spec["containers"].items().iter().map(request).fold(sidecars, u64::saturating_add))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_demands_its_busiest_moment() {
        let plain = |cpu: &str| json!({ "resources": { "requests": { "cpu": cpu } } });
        let sidecar = |cpu: &str| json!({ "restartPolicy": "Always", "resources": { "requests": { "cpu": cpu } } });
        for (init, expected) in [
            (vec![], 300),
            (vec![plain("1")], 1000),
            (vec![plain("100m"), sidecar("50m")], 350),
            (vec![sidecar("50m"), plain("1")], 1050),
            (vec![plain("1"), sidecar("50m")], 1000),
        ] {
            let spec =
                json!({ "initContainers": init, "containers": [plain("100m"), plain("200m")] });
            assert_eq!(Demands::of(&spec, Rules::default()).millicores, expected, "{spec}");
        }
    }
}
