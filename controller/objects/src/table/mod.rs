//! The columns of `get`, as kubectl shows them.

pub(crate) mod cells;
mod network;
mod pod;
mod workload;

use jiff::Timestamp;
use serde_json::Value;

use self::cells::*;
pub use self::pod::pod_status;
pub use self::workload::{access_modes, metrics};
use crate::{Kind, printable};

#[derive(Clone, Copy)]
enum Cell {
    /// The text at a JSON pointer, or what to show in its absence.
    At(&'static str, &'static str),
    Of(fn(&Value) -> String),
    Timed(fn(&Value, Timestamp) -> String),
}

/// A heading, whether only `-o wide` shows it, and its content.
type Column = (&'static str, bool, Cell);

const ALWAYS: bool = false;
const WIDE: bool = true;
const NONE: &str = "<none>";
const UNSET: &str = "<unset>";
const UNKNOWN: &str = "<unknown>";

#[rustfmt::skip]
fn layout(kind: Kind) -> &'static [Column] {
    use Cell::{At, Of, Timed};
    const NAME: Column = ("NAME", ALWAYS, At("/metadata/name", ""));
    const AGE: Column = ("AGE", ALWAYS, Timed(|object, now| since(&object["metadata"]["creationTimestamp"], now)));
    const CONTAINERS: Column = ("CONTAINERS", WIDE, Of(|object| containers(object, "name")));
    const IMAGES: Column = ("IMAGES", WIDE, Of(|object| containers(object, "image")));
    const SELECTOR: Column = ("SELECTOR", WIDE, Of(workload_selector));
    const PHASE: Column = ("STATUS", ALWAYS, Of(workload::phase));
    const CLASS: Column = ("STORAGECLASS", ALWAYS, At("/spec/storageClassName", ""));
    // Attribute classes are refused, but scripts count on the column.
    const ATTRIBUTES: Column = ("VOLUMEATTRIBUTESCLASS", ALWAYS, Of(|_| UNSET.into()));
    const MODE: Column = ("VOLUMEMODE", WIDE, At("/spec/volumeMode", UNSET));
    const CREATED: Column = ("CREATED AT", ALWAYS, At("/metadata/creationTimestamp", ""));
    match kind {
        Kind::Namespace => &[NAME, ("STATUS", ALWAYS, At("/status/phase", "")), AGE],
        Kind::Node => &[
            NAME,
            ("STATUS", ALWAYS, Of(node_status)),
            ("ROLES", ALWAYS, Of(node_roles)),
            AGE,
            ("VERSION", ALWAYS, At("/status/nodeInfo/kubeletVersion", "")),
            ("INTERNAL-IP", WIDE, Of(|node| node_address(node, "InternalIP"))),
            ("EXTERNAL-IP", WIDE, Of(|node| node_address(node, "ExternalIP"))),
            ("OS-IMAGE", WIDE, At("/status/nodeInfo/osImage", UNKNOWN)),
            ("KERNEL-VERSION", WIDE, At("/status/nodeInfo/kernelVersion", UNKNOWN)),
            ("CONTAINER-RUNTIME", WIDE, At("/status/nodeInfo/containerRuntimeVersion", UNKNOWN)),
        ],
        Kind::Pod => &[
            NAME,
            ("READY", ALWAYS, Of(pod::ready)),
            ("STATUS", ALWAYS, Of(pod_status)),
            ("RESTARTS", ALWAYS, Timed(pod::restarts)),
            AGE,
            ("IP", WIDE, At("/status/podIP", NONE)),
            ("NODE", WIDE, At("/spec/nodeName", NONE)),
            ("NOMINATED NODE", WIDE, At("/status/nominatedNodeName", NONE)),
            // Readiness gates are refused, but scripts count on the column.
            ("READINESS GATES", WIDE, Of(|_| NONE.into())),
        ],
        Kind::ReplicaSet => &[
            NAME,
            ("DESIRED", ALWAYS, At("/spec/replicas", "0")),
            ("CURRENT", ALWAYS, At("/status/replicas", "0")),
            ("READY", ALWAYS, At("/status/readyReplicas", "0")),
            AGE, CONTAINERS, IMAGES, SELECTOR,
        ],
        Kind::Deployment => &[
            NAME,
            ("READY", ALWAYS, Of(ready_replicas)),
            ("UP-TO-DATE", ALWAYS, At("/status/updatedReplicas", "0")),
            ("AVAILABLE", ALWAYS, At("/status/availableReplicas", "0")),
            AGE, CONTAINERS, IMAGES, SELECTOR,
        ],
        Kind::DaemonSet => &[
            NAME,
            ("DESIRED", ALWAYS, At("/status/desiredNumberScheduled", "0")),
            ("CURRENT", ALWAYS, At("/status/currentNumberScheduled", "0")),
            ("READY", ALWAYS, At("/status/numberReady", "0")),
            ("UP-TO-DATE", ALWAYS, At("/status/updatedNumberScheduled", "0")),
            ("AVAILABLE", ALWAYS, At("/status/numberAvailable", "0")),
            ("NODE SELECTOR", ALWAYS, Of(|set| labels(&set["spec"]["template"]["spec"]["nodeSelector"]))),
            AGE, CONTAINERS, IMAGES, SELECTOR,
        ],
        Kind::StatefulSet => &[NAME, ("READY", ALWAYS, Of(ready_replicas)), AGE, CONTAINERS, IMAGES],
        Kind::ControllerRevision => &[
            NAME,
            ("CONTROLLER", ALWAYS, Of(workload::controller)),
            ("REVISION", ALWAYS, At("/revision", "0")),
            AGE,
        ],
        Kind::Job => &[
            NAME,
            ("STATUS", ALWAYS, Of(workload::job_status)),
            ("COMPLETIONS", ALWAYS, Of(workload::completions)),
            ("DURATION", ALWAYS, Timed(workload::duration)),
            AGE, CONTAINERS, IMAGES, SELECTOR,
        ],
        Kind::CronJob => &[
            NAME,
            ("SCHEDULE", ALWAYS, At("/spec/schedule", "")),
            ("TIMEZONE", ALWAYS, At("/spec/timeZone", NONE)),
            ("SUSPEND", ALWAYS, Of(workload::suspended)),
            ("ACTIVE", ALWAYS, Of(|cron_job| length(&cron_job["status"]["active"]))),
            ("LAST SCHEDULE", ALWAYS, Timed(workload::last_schedule)),
            AGE, CONTAINERS, IMAGES, SELECTOR,
        ],
        Kind::HorizontalPodAutoscaler => &[
            NAME,
            ("REFERENCE", ALWAYS, Of(workload::scale_target)),
            ("TARGETS", ALWAYS, Of(workload::targets)),
            ("MINPODS", ALWAYS, At("/spec/minReplicas", UNSET)),
            ("MAXPODS", ALWAYS, At("/spec/maxReplicas", "0")),
            ("REPLICAS", ALWAYS, At("/status/currentReplicas", "0")),
            AGE,
        ],
        Kind::PersistentVolume => &[
            NAME,
            ("CAPACITY", ALWAYS, At("/spec/capacity/storage", "")),
            ("ACCESS MODES", ALWAYS, Of(|volume| access_modes(&volume["spec"]))),
            ("RECLAIM POLICY", ALWAYS, At("/spec/persistentVolumeReclaimPolicy", "")),
            PHASE,
            ("CLAIM", ALWAYS, Of(workload::claimant)),
            CLASS, ATTRIBUTES,
            ("REASON", ALWAYS, At("/status/reason", "")),
            AGE, MODE,
        ],
        Kind::PersistentVolumeClaim => &[
            NAME, PHASE,
            ("VOLUME", ALWAYS, At("/spec/volumeName", "")),
            ("CAPACITY", ALWAYS, At("/status/capacity/storage", "")),
            ("ACCESS MODES", ALWAYS, Of(|claim| access_modes(&claim["status"]))),
            CLASS, ATTRIBUTES, AGE, MODE,
        ],
        Kind::StorageClass => &[
            ("NAME", ALWAYS, Of(workload::class_name)),
            ("PROVISIONER", ALWAYS, At("/provisioner", "")),
            ("RECLAIMPOLICY", ALWAYS, At("/reclaimPolicy", "Delete")),
            ("VOLUMEBINDINGMODE", ALWAYS, At("/volumeBindingMode", "Immediate")),
            ("ALLOWVOLUMEEXPANSION", ALWAYS, At("/allowVolumeExpansion", "false")),
            AGE,
        ],
        Kind::PriorityClass => &[
            NAME,
            ("VALUE", ALWAYS, At("/value", "0")),
            ("GLOBAL-DEFAULT", ALWAYS, At("/globalDefault", "false")),
            AGE,
            ("PREEMPTIONPOLICY", ALWAYS, At("/preemptionPolicy", "")),
        ],
        Kind::PodDisruptionBudget => &[
            NAME,
            ("MIN AVAILABLE", ALWAYS, At("/spec/minAvailable", "N/A")),
            ("MAX UNAVAILABLE", ALWAYS, At("/spec/maxUnavailable", "N/A")),
            ("ALLOWED DISRUPTIONS", ALWAYS, At("/status/disruptionsAllowed", "0")),
            AGE,
        ],
        Kind::ResourceQuota => &[
            NAME,
            ("REQUEST", ALWAYS, Of(|quota| workload::quota_use(quota, false))),
            ("LIMIT", ALWAYS, Of(|quota| workload::quota_use(quota, true))),
            AGE,
        ],
        Kind::ConfigMap => &[NAME, ("DATA", ALWAYS, Of(key_count)), AGE],
        Kind::Secret => &[NAME, ("TYPE", ALWAYS, At("/type", "")), ("DATA", ALWAYS, Of(key_count)), AGE],
        Kind::Service => &[
            NAME,
            ("TYPE", ALWAYS, At("/spec/type", "")),
            ("CLUSTER-IP", ALWAYS, At("/spec/clusterIP", NONE)),
            ("EXTERNAL-IP", ALWAYS, Of(network::external_address)),
            ("PORT(S)", ALWAYS, Of(service_ports)),
            AGE,
            ("SELECTOR", WIDE, Of(|service| labels(&service["spec"]["selector"]))),
        ],
        Kind::Event => &[
            ("LAST SEEN", ALWAYS, Timed(last_seen)),
            ("TYPE", ALWAYS, At("/type", "")),
            ("REASON", ALWAYS, At("/reason", "")),
            ("OBJECT", ALWAYS, Of(event_object)),
            ("SUBOBJECT", WIDE, At("/involvedObject/fieldPath", "")),
            ("SOURCE", WIDE, Of(event_source)),
            ("MESSAGE", ALWAYS, At("/message", "")),
            ("FIRST SEEN", WIDE, Timed(first_seen)),
            ("COUNT", WIDE, Of(event_count)),
            ("NAME", WIDE, At("/metadata/name", "")),
        ],
        Kind::Image => &[
            NAME,
            ("ID", ALWAYS, Of(image_id)),
            ("SIZE", ALWAYS, Of(image_size)),
            AGE,
            ("DIGEST", WIDE, At("/spec/digest", "")),
        ],
        Kind::Endpoints => &[NAME, ("ENDPOINTS", ALWAYS, Of(network::endpoints)), AGE],
        Kind::EndpointSlice => &[
            NAME,
            ("ADDRESSTYPE", ALWAYS, At("/addressType", "")),
            ("PORTS", ALWAYS, Of(network::slice_ports)),
            ("ENDPOINTS", ALWAYS, Of(network::slice_addresses)),
            AGE,
        ],
        Kind::Ingress => &[
            NAME,
            ("CLASS", ALWAYS, At("/spec/ingressClassName", NONE)),
            ("HOSTS", ALWAYS, Of(network::hosts)),
            ("ADDRESS", ALWAYS, Of(network::balancers)),
            ("PORTS", ALWAYS, Of(network::ingress_ports)),
            AGE,
        ],
        Kind::NetworkPolicy => &[NAME, ("POD-SELECTOR", ALWAYS, Of(network::pod_selector)), AGE],
        Kind::ServiceAccount => &[NAME, ("SECRETS", ALWAYS, Of(|account| length(&account["secrets"]))), AGE],
        Kind::Role | Kind::ClusterRole | Kind::CustomResourceDefinition | Kind::LimitRange => &[NAME, CREATED],
        Kind::RoleBinding | Kind::ClusterRoleBinding => &[
            NAME,
            ("ROLE", ALWAYS, Of(bound_role)),
            AGE,
            ("USERS", WIDE, Of(|binding| subjects(binding, "User"))),
            ("GROUPS", WIDE, Of(|binding| subjects(binding, "Group"))),
            ("SERVICEACCOUNTS", WIDE, Of(|binding| subjects(binding, "ServiceAccount"))),
        ],
        Kind::User => &[NAME, ("GROUPS", ALWAYS, Of(groups)), AGE],
        Kind::Custom(_) => &[NAME, AGE],
        Kind::Lease => &[NAME, ("HOLDER", ALWAYS, At("/spec/holderIdentity", "")), AGE],
        Kind::ValidatingAdmissionPolicy => &[
            NAME,
            ("VALIDATIONS", ALWAYS, Of(|policy| length(&policy["spec"]["validations"]))),
            ("PARAMKIND", ALWAYS, At("/spec/paramKind/kind", UNSET)),
            AGE,
        ],
        Kind::ValidatingAdmissionPolicyBinding => &[
            NAME,
            ("POLICYNAME", ALWAYS, At("/spec/policyName", "")),
            ("PARAMREF", ALWAYS, At("/spec/paramRef/name", UNSET)),
            AGE,
        ],
    }
}

/// A column as a client is told of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Heading {
    pub name: String,
    /// The OpenAPI type of its cells.
    pub kind: &'static str,
    /// Only `-o wide` shows it.
    pub wide: bool,
}

pub(crate) fn headings(kind: Kind) -> Vec<Heading> {
    let heading = |&(name, wide, _): &Column| Heading { name: name.into(), kind: "string", wide };
    layout(kind).iter().map(heading).collect()
}

fn shown(kind: Kind, wide: bool) -> impl Iterator<Item = &'static Column> {
    layout(kind).iter().filter(move |(_, only_wide, _)| wide || !only_wide)
}

pub fn columns(kind: Kind, wide: bool) -> Vec<&'static str> {
    shown(kind, wide).map(|(heading, ..)| *heading).collect()
}

/// One cell for each of [`columns`], safe to print.
pub fn row(kind: Kind, object: &Value, wide: bool, now: Timestamp) -> Vec<String> {
    let content = |cell: Cell| match cell {
        Cell::At(pointer, absent) => {
            or(object.pointer(pointer).map(crate::json::plain).unwrap_or_default(), absent)
        }
        Cell::Of(read) => read(object),
        Cell::Timed(read) => read(object, now),
    };
    shown(kind, wide).map(|(.., cell)| printable(content(*cell).trim()).into_owned()).collect()
}

/// A duration to two or three figures: `95s`, `3m20s`, `47h`, `2y30d`.
pub fn age(seconds: i64) -> String {
    const MINUTE: i64 = 60;
    const HOUR: i64 = 60 * MINUTE;
    const DAY: i64 = 24 * HOUR;
    const YEAR: i64 = 365 * DAY;
    let one = |unit: i64, name: char| format!("{}{name}", seconds / unit);
    let two = |unit: i64, name: char, small: i64, small_name: char| match seconds % unit / small {
        0 => one(unit, name),
        rest => format!("{}{rest}{small_name}", one(unit, name)),
    };
    match seconds {
        ..-1 => "<invalid>".into(),
        // Two clocks can differ by this much.
        -1 => "0s".into(),
        s if s < 2 * MINUTE => one(1, 's'),
        s if s < 10 * MINUTE => two(MINUTE, 'm', 1, 's'),
        s if s < 3 * HOUR => one(MINUTE, 'm'),
        s if s < 8 * HOUR => two(HOUR, 'h', MINUTE, 'm'),
        s if s < 2 * DAY => one(HOUR, 'h'),
        s if s < 8 * DAY => two(DAY, 'd', HOUR, 'h'),
        s if s < 2 * YEAR => one(DAY, 'd'),
        s if s < 8 * YEAR => two(YEAR, 'y', DAY, 'd'),
        _ => one(YEAR, 'y'),
    }
}

#[cfg(test)]
mod tests;
