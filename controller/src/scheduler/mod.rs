//! Gives each pod a node and an address, or says why it has none. [`plan`] decides, from [`filters`]
//! and [`scores`], and this carries it out.

mod addresses;
mod filters;
mod index;
mod neighbours;
mod outdated;
mod plan;
mod preempt;
mod priority;
mod rules;
mod scores;
mod spread;
mod subject;
mod trial;
mod wake;

use std::cmp::Reverse;
use std::sync::Arc;

use serde_json::{Value, json};
use skerry_objects::Status;
use skerry_objects::annotations::{FOLLOWS, NODE_VALUES, REPLACES};
use skerry_protocol::{NodeName, PodUid};

pub(crate) use self::index::Index;
use self::index::Likeness;
use self::outdated::Outdated;
use self::plan::Plan;
use self::preempt::Allowances;
pub(crate) use self::priority::{bootstrap, complete, is_system_class, remark};
pub(crate) use self::rules::{Effect, Named, NodeSelector, Rules, Taint};
use self::subject::{Resident, Subject};
pub(crate) use self::wake::wake;
use crate::events::{self, Event};
use crate::json::{Json, set_condition};
use crate::reconcile::locality;
use crate::state::State;
use crate::state::remove::{Propagation, delete_object};
use crate::store::Key;
use crate::view::{NodeView, PodView};
use crate::{disruption, volumes};

const SCHEDULED: &str = "PodScheduled";

/// Earlier variants run first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Task {
    /// Wake the pods that new room on some node may help.
    Roamers,
    /// The highest priority goes first, and then the oldest.
    Pod { priority: Reverse<i32>, created: Arc<str>, key: Key },
    /// Wake the pods that wait for others to be placed, once the rest have had their turn.
    Followers,
}

pub(crate) fn perform(state: &mut State, task: &Task) -> Result<(), Status> {
    let view = &state.view;
    match task {
        Task::Roamers => wake::pods(view, &view.scheduling.roaming, &mut state.queue),
        Task::Pod { key, .. } => schedule(state, key)?,
        Task::Followers => wake::pods(view, &view.scheduling.following, &mut state.queue),
    }
    Ok(())
}

/// Wakes every pod that waits for a node.
pub(crate) fn retry(state: &mut State) {
    let view = &state.view;
    wake::pods(view, view.unplaced.iter().chain(&view.scheduling.nominees), &mut state.queue);
}

/// From now, pods can be placed on the nodes for which a bundle is being made.
pub(crate) fn open_visited(state: &mut State) {
    state.view.takes_arrivals = true;
    state.view.scheduling.verdicts.clear();
    retry(state);
}

fn schedule(state: &mut State, key: &Key) -> Result<(), Status> {
    let likeness = state.view.objects.get(key).and_then(Likeness::of);
    if let Some((group, own)) = &likeness
        && let Some((_, why)) = state.view.scheduling.verdicts.get(group).filter(|it| it.0 == *own)
    {
        return explain(state, key, &why.clone());
    }
    let (plan, follows) = decide(state, key, plan::plan)?.unzip();
    match plan {
        None => Ok(()),
        Some(Plan::Bind { node, replaces }) => {
            bind(state, key, &node, [replaces, follows.flatten()])
        }
        Some(Plan::Oust(standby)) => {
            let why = format!("Its room goes to pod {}, which is a replica", key.name);
            disruption::expel(
                state,
                &standby,
                "PreemptionByScheduler",
                Event::normal("Preempted", why),
            )
        }
        Some(Plan::Nominate { node, why }) => nominate(state, key, &node, &why),
        Some(Plan::Displace(victims)) => displace(state, key, &victims),
        Some(Plan::Wait(why)) => {
            let verdict = likeness.map(|(group, own)| (group, (own, why.clone())));
            state.view.scheduling.verdicts.extend(verdict);
            explain(state, key, &why)
        }
    }
}

/// Gives a pod that waits the place of `old`, whatever the bounds of its rollout. Returns whether it fits.
pub(crate) fn swap(state: &mut State, key: &Key, old: &Key) -> Result<bool, Status> {
    let decided = decide(state, key, |subject, _, _| {
        let old = Vec::from_iter(subject.view.pod(old));
        plan::in_place(subject, &old).unwrap_or(Plan::Wait(String::new()))
    })?;
    let Some((Plan::Bind { node, replaces }, _)) = decided else { return Ok(false) };
    bind(state, key, &node, [replaces, None]).map(|()| true)
}

/// With the pod of an earlier version beside which it would start.
fn decide(
    state: &State,
    key: &Key,
    plan: impl for<'a> FnOnce(&mut Subject<'a>, &Outdated<'a>, &mut Allowances<'a>) -> Plan,
) -> Result<Option<(Plan, Option<PodUid>)>, Status> {
    let Some(own) = Resident::find(&state.view, key).filter(|own| own.pod.awaits_node()) else {
        return Ok(None);
    };
    let claims = match volumes::placement(state, key) {
        Ok(claims) => claims,
        Err(why) => return Ok(Some((Plan::Wait(why), None))),
    };
    let volumes = |name: &NodeName, node: &NodeView| claims.objection(name, node);
    // A failure stays in the store, and fails the commit.
    let allowed = |budget: &Key| disruption::allowed(state, budget).unwrap_or(0);
    let outdated = Outdated::of(state, key)?;
    let mut subject = Subject::new(&state.view, own, &volumes);
    let plan = plan(&mut subject, &outdated, &mut Allowances::new(&allowed));
    let follows = match &plan {
        Plan::Bind { node, replaces: None } => outdated.on(node),
        _ => None,
    };
    Ok(Some((plan, follows)))
}

/// Gives the pod an address and its volumes on the node, and makes `change` in the same write.
fn place(
    state: &mut State,
    key: &Key,
    node: &NodeName,
    change: impl FnOnce(&mut Value),
) -> Result<(), Status> {
    let earlier = state.view.pod(key).and_then(|pod| pod.placement.as_ref());
    let kept = earlier.filter(|it| it.node == *node).map(|it| it.ip);
    let ip = kept.or_else(|| addresses::take(state, node)).ok_or_else(|| {
        Status::new(503, "ServiceUnavailable", format!("node {node} has no free pod address"))
    })?;
    volumes::bind(state, key, node)?;
    let values = match state.view.pod(key).is_some_and(|it| it.demands.rules.follows_labels()) {
        true => locality::values(state, &state.store.require(key)?, node),
        false => None,
    };
    state.edit(key, |pod| {
        pod.annotate(NODE_VALUES, values);
        let status = &mut pod["status"];
        if kept.is_none() {
            withdraw(status);
        }
        status.set("podIP", json!(ip));
        status.set("podIPs", json!([{ "ip": ip }]));
        change(pod);
    })
}

/// Ends a nomination, if there is one, with all that its device had reported.
fn withdraw(status: &mut Value) {
    if !status["nominatedNodeName"].is_null() {
        let conditions = status["conditions"].items().iter().filter(|it| it["type"] == SCHEDULED);
        let conditions = Vec::from_iter(conditions);
        *status =
            json!({ "phase": "Pending", "qosClass": status["qosClass"], "conditions": conditions });
    }
}

fn bind(
    state: &mut State,
    key: &Key,
    node: &NodeName,
    [replaces, follows]: [Option<PodUid>; 2],
) -> Result<(), Status> {
    state.view.scheduling.last_chosen = Some(node.clone());
    // A device swaps a pod for one successor only.
    let is_rival = |pod: &PodView| {
        pod.is_active()
            && replaces.is_some()
            && pod.placement.iter().any(|it| it.replaces == replaces)
    };
    let rivals = state.view.pods_of_node(node).filter(|(_, pod)| is_rival(pod));
    let rivals: Vec<Key> = rivals.map(|(key, _)| key.clone()).collect();
    let now = state.now.stamp();
    place(state, key, node, |pod| {
        pod["spec"].set("nodeName", node.as_str().into());
        pod.annotate(REPLACES, replaces.map(|uid| uid.to_string()));
        pod.annotate(FOLLOWS, follows.map(|uid| uid.to_string()));
        pod["status"].set("nominatedNodeName", Value::Null);
        set_condition(&mut pod["status"], SCHEDULED, "True", "", "", &now);
    })?;
    for rival in &rivals {
        delete_object(state, rival, None, Propagation::Background)?;
    }
    let how = if replaces.is_some() { ", in place of an outdated pod" } else { "" };
    let message = format!("Successfully assigned {key} to {node}{how}");
    events::record(state, key, Event::normal("Scheduled", message))
}

fn nominate(state: &mut State, key: &Key, node: &NodeName, why: &str) -> Result<(), Status> {
    let now = state.now.stamp();
    let message = format!(
        "{why} Pods of lower priority make way on node {node} once it has this pod's images."
    );
    place(state, key, node, |pod| {
        pod["status"].set("nominatedNodeName", node.as_str().into());
        set_condition(&mut pod["status"], SCHEDULED, "False", "Unschedulable", &message, &now);
    })?;
    events::record(state, key, Event::normal("Nominated", message))
}

fn displace(state: &mut State, key: &Key, victims: &[Key]) -> Result<(), Status> {
    let Some(node) = state.view.pod(key).and_then(PodView::node) else { return Ok(()) };
    let message = format!("Preempted by pod {key} on node {node}");
    victims.iter().try_for_each(|victim| {
        disruption::expel(
            state,
            victim,
            "PreemptionByScheduler",
            Event::normal("Preempted", &message),
        )
    })
}

fn explain(state: &mut State, key: &Key, why: &str) -> Result<(), Status> {
    let (now, revision) = (state.now.stamp(), state.store.revision());
    state.edit(key, |pod| {
        withdraw(&mut pod["status"]);
        set_condition(&mut pod["status"], SCHEDULED, "False", "Unschedulable", why, &now)
    })?;
    if state.store.revision() == revision {
        Ok(())
    } else {
        events::record(state, key, Event::warning("FailedScheduling", why))
    }
}

#[cfg(test)]
mod tests;
