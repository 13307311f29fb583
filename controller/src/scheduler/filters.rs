//! What rules a node out. To add a rule, write a [`Filter`] and list it.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use skerry_objects::Kind;
use skerry_objects::disconnection::OUT_OF_SERVICE;
use skerry_protocol::capability;
use skerry_protocol::edge::RESOURCE_PREFIX;

use super::rules::{Effect, Rules};
use super::subject::{Candidate, IDLE, SAMPLE, Subject};
use super::{addresses, scores};
use crate::store::Key;
use crate::view::{NodeView, PodView};

pub(super) type Reason = Cow<'static, str>;
type Filter = fn(&Subject, &Candidate) -> Option<Reason>;

/// These concern the node alone. A node is counted under the first reason that it gives.
const NODE: &[Filter] = &[
    site,
    standby,
    selection,
    wave,
    variables,
    readiness,
    taints,
    capabilities,
    volumes,
    host_ports,
    devices,
    resources,
    address,
];
/// These concern the pods around it too.
const COMPANY: &[Filter] = &[spread, pod_affinity];

const OUT: &str = "node(s) were out of service";
/// Every taint is a reason of its own, and a fleet may have thousands.
const MAX_REASONS: usize = 12;

pub(super) fn objection(subject: &Subject, it: &Candidate) -> Option<Reason> {
    let company = if subject.own.insists() { &[] } else { COMPANY };
    NODE.iter().chain(company).find_map(|filter| filter(subject, it))
}

/// The node would not do even with no pod on it.
pub(super) fn is_hopeless(subject: &Subject, it: &Candidate) -> bool {
    NODE.iter().any(|filter| filter(subject, &Candidate { usage: &IDLE, ..*it }).is_some())
}

/// Enough of the nodes that will do, or a sentence that counts the others by reason.
pub(super) fn sift<'a>(
    subject: &Subject,
    nodes: impl Iterator<Item = Candidate<'a>>,
) -> Result<Vec<Candidate<'a>>, String> {
    let (mut fitting, mut objections) = (Vec::new(), BTreeMap::new());
    let (is_choosy, mut has_fresh) = (subject.is_choosy(), false);
    for it in nodes {
        match objection(subject, &it) {
            Some(reason) => *objections.entry(reason).or_insert(0usize) += 1,
            None => {
                // It looks further for a node that is in touch and has no replica yet.
                has_fresh |= it.node.ready && scores::siblings(subject, &it) == 0;
                fitting.push(it);
            }
        }
        if !is_choosy && fitting.len() >= if has_fresh { SAMPLE } else { 10 * SAMPLE } {
            break;
        }
    }
    match &subject.own.pod.named {
        _ if !fitting.is_empty() => Ok(fitting),
        _ if !objections.is_empty() => Err(summary(objections)),
        Some(named) => Err(format!("the requested node {} does not exist", named.node)),
        None => {
            Err("no nodes available to schedule pods; join a device with `skerry token create`"
                .into())
        }
    }
}

fn summary(objections: BTreeMap<Reason, usize>) -> String {
    let total: usize = objections.values().sum();
    let mut reasons = Vec::from_iter(objections);
    reasons.sort_by_key(|(_, count)| Reverse(*count));
    if reasons.len() > MAX_REASONS {
        let rest = reasons.drain(MAX_REASONS - 1..).map(|(_, count)| count).sum();
        reasons.push(("node(s) had other reasons".into(), rest));
    }
    let reasons: Vec<_> = reasons.iter().map(|(why, count)| format!("{count} {why}")).collect();
    format!("0/{total} nodes are available: {}.", reasons.join(", "))
}

fn when(condition: bool, reason: &'static str) -> Option<Reason> {
    condition.then_some(reason.into())
}

fn site(subject: &Subject, it: &Candidate) -> Option<Reason> {
    when(!subject.own.rules().is_for_site_of(it.node), "node(s) were in another site")
}

fn selection(subject: &Subject, it: &Candidate) -> Option<Reason> {
    when(!subject.own.wants(it.name, it.node), "node(s) didn't match Pod's node affinity/selector")
}

fn wave(subject: &Subject, it: &Candidate) -> Option<Reason> {
    let wave = subject.own.rules().wave.as_ref()?;
    (!wave.matches(&it.node.labels)).then(|| format!("node(s) were not in the wave {wave}").into())
}

fn standby(subject: &Subject, it: &Candidate) -> Option<Reason> {
    let (view, own) = (subject.view, subject.own);
    let owner = &own.pod.standby.as_ref()?.owner;
    let Some(home) = view.pod(&own.key.sibling(Kind::Pod, owner)).and_then(PodView::node) else {
        return when(true, "node(s) cannot stand by for a pod that has no node");
    };
    let is_fellow = |(_, other): (&Key, &PodView)| {
        other.group == own.pod.group
            && other.is_active()
            && other.standby.as_ref().is_some_and(|it| it.owner == *owner)
    };
    when(
        view.site_of(it.name) != view.site_of(home),
        "node(s) were in another site than the standby's owner",
    )
    .or_else(|| {
        let is_taken = it.name == home || view.pods_of_node(it.name).any(is_fellow);
        when(is_taken, "node(s) had the standby's owner, or another of its standbys")
    })
    .or_else(|| {
        when(
            !it.node.can(capability::CHARTER),
            "node(s) have an agent that is too old for standbys",
        )
    })
}

fn variables(subject: &Subject, it: &Candidate) -> Option<Reason> {
    let label = subject.own.rules().missing_label(it.node)?;
    Some(format!("node(s) lack the label {label} for $(node.labels.{label})").into())
}

/// No toleration lifts this: a replacement must not go to a node that is away too.
fn readiness(subject: &Subject, it: &Candidate) -> Option<Reason> {
    when(!it.ready && !subject.own.insists(), "node(s) were not ready")
}

fn taints(subject: &Subject, it: &Candidate) -> Option<Reason> {
    match subject.own.insists() {
        // The collector would delete it again, and knows only tolerations of every value and effect.
        _ if it.node.out_of_service && !subject.own.pod.demands.tolerates_out_of_service => {
            Some(OUT.into())
        }
        true => untolerated(subject.own.rules(), it.node, Effect::NoExecute),
        false => barrier(subject.own.rules(), it.node),
    }
}

/// A taint that keeps the pod off the node, or a state that Kubernetes would show as one.
pub(super) fn barrier(rules: &Rules, node: &NodeView) -> Option<Reason> {
    const SHORT: &str = "node(s) were short of memory or disk";
    let states = [
        (node.cordoned, "node.kubernetes.io/unschedulable", "node(s) were unschedulable"),
        (node.memory_pressure, "node.kubernetes.io/memory-pressure", SHORT),
        (node.disk_pressure, "node.kubernetes.io/disk-pressure", SHORT),
    ];
    let state = |(holds, key, reason)| when(holds && !rules.tolerates_state(key), reason);
    (states.into_iter().find_map(state))
        .or_else(|| untolerated(rules, node, Effect::NoExecute))
        .or_else(|| untolerated(rules, node, Effect::NoSchedule))
}

fn untolerated(rules: &Rules, node: &NodeView, effect: Effect) -> Option<Reason> {
    let taint = rules.untolerated(node, effect).next()?;
    when(taint.key == OUT_OF_SERVICE, OUT)
        .or_else(|| Some(format!("node(s) had untolerated taint {taint}").into()))
}

fn capabilities(subject: &Subject, it: &Candidate) -> Option<Reason> {
    let lacking =
        subject.own.pod.demands.capabilities.iter().find(|needed| !it.node.can(needed))?;
    Some(Cow::Borrowed(match *lacking {
        capability::HOST_PATH => {
            "node(s) allow no hostPath volumes (start the agent with --allow-path)"
        }
        _ => "node(s) have an agent that lacks a capability which the pod needs",
    }))
}

fn volumes(subject: &Subject, it: &Candidate) -> Option<Reason> {
    (subject.volumes)(it.name, it.node).map(Cow::Borrowed)
}

fn host_ports(subject: &Subject, it: &Candidate) -> Option<Reason> {
    let mut ports = subject.own.pod.demands.host_ports.iter();
    let taken = ports.any(|port| it.usage.host_ports.contains_key(port));
    when(taken, "node(s) didn't have free ports for the requested pod ports")
}

fn devices(subject: &Subject, it: &Candidate) -> Option<Reason> {
    let mut wanted = subject.own.pod.demands.devices.iter();
    let lacking =
        wanted.find(|name| !it.node.offers(name) || it.usage.devices.contains_key(*name))?;
    Some(format!("Insufficient {RESOURCE_PREFIX}{lacking}").into())
}

fn resources(subject: &Subject, it: &Candidate) -> Option<Reason> {
    let (pod, Candidate { node, usage, .. }) = (&subject.own.pod.demands, it);
    let amounts = [
        (pod.millicores, usage.millicores, node.millicores, "Insufficient cpu"),
        (pod.memory_bytes, usage.memory_bytes, node.memory_bytes, "Insufficient memory"),
        (1, usage.pods, node.pods, "Too many pods"),
        (
            pod.containers,
            usage.containers,
            node.containers.unwrap_or(u64::MAX),
            "node(s) had no room for more containers (see the agent's --max-containers)",
        ),
    ];
    amounts.into_iter().find_map(|(wanted, used, allocatable, reason)| {
        when(wanted > 0 && used.saturating_add(wanted) > allocatable, reason)
    })
}

fn address(_: &Subject, it: &Candidate) -> Option<Reason> {
    let next = addresses::free(it.node, it.usage, it.usage.addresses.last().copied());
    when(next.is_none(), "node(s) had no free pod address")
}

fn spread(subject: &Subject, it: &Candidate) -> Option<Reason> {
    subject.skews.iter().find_map(|skew| skew.objection(it.node)).map(Cow::Borrowed)
}

fn pod_affinity(subject: &Subject, it: &Candidate) -> Option<Reason> {
    subject.neighbours.objection(it.node).map(Cow::Borrowed)
}
