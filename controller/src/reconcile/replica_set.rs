//! Keeps a ReplicaSet at its number of pods.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use skerry_objects::{Kind, Status};
use skerry_protocol::NodeName;

use super::ownership::{claim, is_ending, reference_to};
use crate::api::{Propagation, delete_object};
use crate::events::{self, Event};
use crate::json::{Json, set_condition, unless_zero};
use crate::pins::Pins;
use crate::state::State;
use crate::store::Key;
use crate::view::Stage;
use crate::work::Work;

/// Pods made in one pass. The rest follow, with other work in between.
const BURST: usize = 500;
/// Pods without a node, past which no more are made: a mistyped `replicas` must not fill the store.
const MAX_UNPLACED: usize = 1000;
/// Evicted pods that are kept to show what happened.
const KEEP_FINISHED: usize = 5;
/// In one pass, more than this many pods share one event.
const EVENTS_EACH: usize = 10;

#[derive(Debug, Clone)]
struct Replica<'a> {
    node: Option<&'a NodeName>,
    stage: Stage,
    created: &'a str,
}

#[derive(Debug, Default, PartialEq, Eq)]
struct Plan {
    create: usize,
    /// Positions in the list of replicas.
    delete: Vec<usize>,
}

/// `replicas` leaves out pods that are being deleted.
fn plan(wanted: usize, replicas: &[Replica]) -> Plan {
    let mut order: Vec<usize> = (0..replicas.len()).collect();
    order.sort_by_key(|&at| (Reverse(progress(&replicas[at])), replicas[at].created));
    let (finished, mut active): (Vec<usize>, Vec<usize>) =
        order.into_iter().partition(|&at| replicas[at].stage == Stage::Finished);

    // The third pod on a node goes before the second on any other, which keeps the rest spread.
    let mut on_node = BTreeMap::new();
    let mut crowding = vec![0; replicas.len()];
    for &at in &active {
        let count = on_node.entry(replicas[at].node).or_insert(0);
        *count += 1;
        crowding[at] = *count;
    }
    active.sort_by_key(|&at| {
        (Reverse(progress(&replicas[at])), crowding[at], replicas[at].stage, replicas[at].created)
    });

    let unplaced = on_node.get(&None).copied().unwrap_or(0);
    let stale = &finished[..finished.len().saturating_sub(KEEP_FINISHED)];
    Plan {
        create: wanted
            .saturating_sub(active.len())
            .min(BURST)
            .min(MAX_UNPLACED.saturating_sub(unplaced)),
        delete: active.iter().skip(wanted).rev().chain(stale).copied().collect(),
    }
}

/// How much would be lost by deleting it.
fn progress(replica: &Replica) -> (bool, Stage) {
    let stage = if let Stage::Ready { .. } = replica.stage {
        Stage::Ready { since: None }
    } else {
        replica.stage
    };
    (replica.node.is_some(), stage)
}

pub(crate) fn reconcile(state: &mut State, key: &Key) -> Result<(), Status> {
    let Some(set) = state.store.get(key)?.filter(|_| !is_ending(state, key)) else { return Ok(()) };
    let owned = claim(state, key, &set, Kind::Pod)?;
    let pods: Vec<_> = owned
        .iter()
        .filter_map(|key| Some((key, state.view.pod(key)?)))
        .filter(|(_, pod)| pod.deletion.is_none())
        .collect();
    let replicas: Vec<_> = pods
        .iter()
        .map(|(_, pod)| Replica { node: pod.node(), stage: pod.stage, created: &pod.created })
        .collect();
    let plan = plan(set["spec"]["replicas"].count() as usize, &replicas);
    let doomed: Vec<&Key> = plan.delete.iter().map(|&at| pods[at].0).collect();
    let stages: Vec<Stage> = replicas
        .iter()
        .map(|replica| replica.stage)
        .filter(|stage| *stage != Stage::Finished)
        .collect();

    for pod in &doomed {
        delete_object(state, pod, None, Propagation::Background)?;
    }
    tell(state, key, "SuccessfulDelete", "Deleted", &doomed)?;
    let failure = match create(state, key, &set, plan.create) {
        Ok(created) => {
            tell(state, key, "SuccessfulCreate", "Created", &created.iter().collect::<Vec<_>>())
                .map(|()| None)?
        }
        Err(refusal) if refusal.code < 500 => Some(refusal.message),
        Err(status) => return Err(status),
    };
    // After a change it is woken again, and sums up then.
    if plan == Plan::default() || failure.is_some() {
        write_status(state, key, &set, &stages, failure)
    } else {
        Ok(())
    }
}

fn create(state: &mut State, key: &Key, set: &Value, count: usize) -> Result<Vec<Key>, Status> {
    if count == 0 {
        return Ok(Vec::new());
    }
    let (template, prefix) = (&set["spec"]["template"], format!("{}-", key.name));
    let mut pod = json!({ "apiVersion": "v1", "kind": "Pod", "spec": template["spec"], "metadata": {
        "name": key.name.as_ref(),
        "namespace": key.namespace.as_ref(),
        "generateName": prefix,
        "labels": template["metadata"]["labels"],
        "annotations": template["metadata"]["annotations"],
        "ownerReferences": [reference_to(set)],
    }});
    Pins::of(set).write(&mut pod);
    let pod = skerry_objects::admit(Kind::Pod, pod, None)
        .map_err(|problems| Status::invalid(Kind::Pod, &prefix, problems))?
        .object;
    (0..count)
        .map(|_| {
            let pod_key = state.generate_key(Kind::Pod, &key.namespace, &prefix)?;
            state.insert(&pod_key, &mut pod.clone())?;
            Ok(pod_key)
        })
        .collect()
}

fn tell(
    state: &mut State,
    key: &Key,
    reason: &str,
    verb: &str,
    pods: &[&Key],
) -> Result<(), Status> {
    if pods.len() > EVENTS_EACH {
        return events::record(
            state,
            key,
            Event::normal(reason, format!("{verb} {} pods", pods.len())),
        );
    }
    pods.iter().try_for_each(|pod| {
        events::record(state, key, Event::normal(reason, format!("{verb} pod: {}", pod.name)))
    })
}

fn write_status(
    state: &mut State,
    key: &Key,
    set: &Value,
    active: &[Stage],
    failure: Option<String>,
) -> Result<(), Status> {
    let min_ready = Duration::from_secs(set["spec"]["minReadySeconds"].count().into());
    let (mut ready, mut available) = (0, 0);
    for stage in active {
        let Stage::Ready { since } = stage else { continue };
        ready += 1;
        match since.map(|since| since + min_ready).filter(|at| *at > state.now.uptime) {
            Some(at) => state.queue.wake_at(at, Work::ReplicaSet(key.clone())),
            None => available += 1,
        }
    }
    let mut status =
        json!({ "replicas": active.len(), "observedGeneration": set["metadata"]["generation"] });
    for (field, count) in [
        ("fullyLabeledReplicas", active.len() as u32),
        ("readyReplicas", ready),
        ("availableReplicas", available),
    ] {
        status.set(field, unless_zero(count));
    }
    if let Some(message) = failure {
        status.set("conditions", set["status"]["conditions"].clone());
        set_condition(
            &mut status,
            "ReplicaFailure",
            "True",
            "FailedCreate",
            &message,
            &state.now.stamp(),
        );
    }
    state.edit(key, |set| set["status"] = status)
}

#[cfg(test)]
mod tests {
    use super::*;

    const READY: Stage = Stage::Ready { since: None };

    /// A wanted count, pods as (node, stage) from oldest to newest, and the plan.
    type Case = (&'static str, usize, Vec<(&'static str, Stage)>, usize, Vec<usize>);

    #[test]
    fn plans() {
        let later = Stage::Ready { since: Some(Duration::from_secs(9)) };
        let cases: Vec<Case> = vec![
            ("enough", 2, vec![("a", READY), ("b", Stage::Pending)], 0, vec![]),
            ("an unreachable pod still counts", 1, vec![("a", Stage::Unknown)], 0, vec![]),
            ("a finished pod does not", 1, vec![("a", Stage::Finished)], 1, vec![]),
            ("large counts come in bursts", 2_000_000_000, vec![], BURST, vec![]),
            (
                "and stop while nothing fits",
                5000,
                vec![("", Stage::Pending); MAX_UNPLACED],
                0,
                vec![],
            ),
            ("the newest goes", 1, vec![("a", READY), ("b", READY)], 0, vec![1]),
            ("the one ready for least time goes", 1, vec![("a", later), ("b", READY)], 0, vec![0]),
            (
                "the least advanced go first",
                1,
                vec![
                    ("a", Stage::Running),
                    ("", Stage::Pending),
                    ("b", Stage::Unknown),
                    ("c", Stage::Pending),
                    ("d", READY),
                ],
                0,
                vec![1, 3, 2, 0],
            ),
            (
                "what stays is spread",
                2,
                vec![("a", READY), ("a", READY), ("a", READY), ("b", READY), ("b", READY)],
                0,
                vec![2, 4, 1],
            ),
            (
                "old evicted pods are cleared",
                0,
                vec![("a", Stage::Finished); KEEP_FINISHED + 2],
                0,
                vec![0, 1],
            ),
        ];
        for (name, wanted, pods, create, delete) in cases {
            let nodes: Vec<Option<NodeName>> =
                pods.iter().map(|(node, _)| node.parse().ok()).collect();
            let times: Vec<String> = (0..pods.len()).map(|at| format!("{at:05}")).collect();
            let replicas: Vec<_> = (0..pods.len())
                .map(|at| Replica {
                    node: nodes[at].as_ref(),
                    stage: pods[at].1,
                    created: &times[at],
                })
                .collect();
            assert_eq!(plan(wanted, &replicas), Plan { create, delete }, "{name}");
        }
    }
}
