//! Gives a StatefulSet one pod for each ordinal.

mod claims;
mod plan;
mod staging;
mod status;

use std::collections::BTreeMap;

use serde_json::{Value, json};
use skerry_objects::{Kind, Status};

use self::plan::{Goal, Health, Member, Members, Version};
use super::configs;
use super::history::{History, Revision};
use super::ownership::{claim_if, is_ending};
use super::pods::{self, Availability};
use crate::admission;
use crate::events::{self, Event};
use crate::json::Json;
use crate::reconcile::history::revision_of;
use crate::state::State;
use crate::store::Key;
use crate::view::{Stage, View};
use crate::work::Work;

/// One pass over a set.
struct Set<'a> {
    key: &'a Key,
    object: &'a Value,
    goal: Goal,
    latest: &'a Revision,
    current: &'a Revision,
    members: Members,
}

pub(crate) fn reconcile(state: &mut State, key: &Key) -> Result<(), Status> {
    let Some(object) = state.store.get(key)?.filter(|_| !is_ending(state, key)) else {
        return Ok(());
    };
    let object = configs::resolve(state, key, object)?;
    let history = History::sync(state, key, &object)?;
    let is_current = |revision: &&Revision| object["status"]["currentRevision"] == revision.label();
    let current = history.earlier.iter().find(is_current).unwrap_or(&history.latest);
    let (goal, members) = (goal(&object["spec"]), Members::new());
    let mut set = Set { key, object: &object, goal, latest: &history.latest, current, members };

    let owned = claim_if(state, key, &object, Kind::Pod, |pod, entry, matches| {
        (matches && set.ordinal(&pod.name).is_some()) || staging::is_stager(&set, pod, entry)
    })?;
    state.settle();
    let pods: BTreeMap<u32, Key> =
        owned.iter().filter_map(|pod| Some((set.ordinal(&pod.name)?, pod.clone()))).collect();
    let mut availability =
        Availability::of(&object, &object["status"]["availableReplicas"], state.now.uptime);
    let member =
        |(&ordinal, pod)| Some((ordinal, set.member(&state.view, pod, &mut availability)?));
    set.members = pods.iter().filter_map(member).collect();
    if let Some(at) = availability.next {
        state.queue.wake_at(at, Work::StatefulSet(key.clone()));
    }
    staging::survey(state, &mut set, &owned)?;

    let plan = plan::plan(&set.goal, &set.members);
    // A claim must know whether it goes with its pod before that pod is deleted.
    claims::set_owners(state, &set)?;
    let is_update =
        |ordinal: &u32| set.members.get(ordinal).is_some_and(|it| set.goal.replaces(*ordinal, it));
    let [outdated, surplus] = [true, false].map(|wanted| {
        let doomed = plan.delete.iter().filter(|ordinal| is_update(ordinal) == wanted);
        Vec::from_iter(doomed.map(|ordinal| set.pod_key(*ordinal)))
    });
    pods::supersede(state, key, &outdated)?;
    pods::delete(state, key, &surplus)?;
    let refusal = create(state, &set, &plan.create)?;
    let stall = staging::stage(state, &set, &plan.stage)?;
    if refusal.is_none() && !(plan.create.is_empty() && plan.delete.is_empty()) {
        // The change wakes it again, and it sums up then.
        return Ok(());
    }
    let labels = pods.values().filter_map(|pod| revision_of(&state.view, pod));
    let labels: Vec<String> = labels.map(str::to_owned).collect();
    history.trim(state, &object, |revision| {
        revision.key == current.key || labels.iter().any(|label| label == revision.label())
    })?;
    status::write(state, &set, refusal, stall)
}

fn goal(spec: &Value) -> Goal {
    let (start, replicas) = (spec["ordinals"]["start"].count(), spec["replicas"].count());
    let strategy = &spec["updateStrategy"];
    Goal {
        ordinals: start..start.saturating_add(replicas),
        ordered: spec["podManagementPolicy"] != "Parallel",
        update_from: start.saturating_add(strategy["rollingUpdate"]["partition"].count()),
        rolls: strategy["type"] != "OnDelete",
    }
}

impl Set<'_> {
    fn pod_key(&self, ordinal: u32) -> Key {
        self.key.sibling(Kind::Pod, &format!("{}-{ordinal}", self.key.name))
    }

    fn ordinal(&self, name: &str) -> Option<u32> {
        let digits = name.strip_prefix(&*self.key.name)?.strip_prefix('-')?;
        digits.parse().ok().filter(|ordinal: &u32| ordinal.to_string() == digits)
    }

    fn member(&self, view: &View, key: &Key, availability: &mut Availability) -> Option<Member> {
        let (pod, revision) = (view.pod(key)?, revision_of(view, key));
        Some(Member {
            version: match revision {
                Some(label) if label == self.latest.label() => Version::Latest,
                Some(label) if label == self.current.label() => Version::Current,
                _ => Version::Abandoned,
            },
            health: match pod.stage {
                Stage::Finished => Health::Finished,
                Stage::Pending => Health::Pending,
                _ if view.is_cut_off(pod) => Health::Away,
                stage if pod.deletion.is_none() && availability.has(stage) => Health::Available,
                _ => Health::Unready,
            },
            leaving: pod.deletion.is_some(),
            staged: pod.placement.is_none() || pod.template.is_none(),
        })
    }

    fn pod(&self, ordinal: u32, version: Version) -> Value {
        let revision = if version == Version::Latest { self.latest } else { self.current };
        let (mut pod, name) = (revision.pod(self.object), json!(*self.pod_key(ordinal).name));
        let labels = &mut pod["metadata"]["labels"];
        labels.set("statefulset.kubernetes.io/pod-name", name.clone());
        labels.set("apps.kubernetes.io/pod-index", ordinal.to_string().into());
        pod["metadata"].set("name", name.clone());
        pod["spec"].set("hostname", name);
        let service = self.object["spec"]["serviceName"].as_str().filter(|it| !it.is_empty());
        pod["spec"].set("subdomain", service.into());
        claims::mount(self, ordinal, &mut pod["spec"]);
        pod
    }
}

/// Makes pods, each after its claims, up to the first that is refused. Returns why that was.
fn create(state: &mut State, set: &Set, new: &[(u32, Version)]) -> Result<Option<String>, Status> {
    let has_no_node = |ordinal: &u32| state.view.unplaced.contains(&set.pod_key(*ordinal));
    let waiting: Vec<u32> = set.members.keys().copied().filter(has_no_node).collect();
    let (retry, mut made) = (Work::StatefulSet(set.key.clone()), Vec::new());
    let outcome = new.iter().try_for_each(|&(ordinal, version)| {
        claims::ensure(state, set, ordinal)?;
        made.push((set.pod(ordinal, version), 1));
        Ok(())
    });
    let outcome = outcome.and_then(|()| {
        waiting.into_iter().try_for_each(|ordinal| claims::ensure(state, set, ordinal))
    });
    let refusal = pods::create(state, set.key, retry.clone(), made)?;
    match outcome {
        Ok(()) => Ok(refusal),
        Err(status) if status.code < 500 => {
            state.queue.wake_at(state.now.uptime + admission::RETRY_AFTER, retry);
            let message = format!("Error creating a claim: {}", status.message);
            events::record_once(state, set.key, Event::warning("FailedCreate", message))?;
            Ok(Some(status.message))
        }
        Err(status) => Err(status),
    }
}
