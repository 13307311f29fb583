//! HorizontalPodAutoscalers. One round serves them all, so a device is asked once however many
//! there are, and never while none selects a pod of it.

mod figures;
mod pace;
mod proposal;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Value, json};
use skerry_objects::selector::LabelSelector;
use skerry_objects::{Kind, Status};
use skerry_protocol::NodeName;

pub(crate) use self::figures::Readings;
use self::figures::Resource;
use self::pace::Pace;
use self::proposal::Target;
use crate::events::{self, Event};
use crate::gateway::Peer;
use crate::json::{Json, set_condition, truth, unless_zero};
use crate::output::Output;
use crate::state::State;
use crate::store::Key;
use crate::view::Uid;
use crate::work::Work;

const PERIOD: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(crate) struct Autoscalers {
    next_round: Duration,
    paces: BTreeMap<Uid, Pace>,
}

/// What an autoscaler scales.
struct Workload {
    key: Key,
    replicas: u32,
    pods: Vec<Key>,
}

/// An autoscaler's status, while a round works it out.
struct Report {
    status: Value,
    now: String,
    warning: Option<(&'static str, String)>,
}

impl Autoscalers {
    /// Begins a round if one is due.
    pub(crate) fn ask(
        &mut self,
        state: &mut State,
        peer: impl Fn(&NodeName) -> Option<Peer>,
    ) -> Result<(), Status> {
        let (scalers, now) = (all(state)?, state.now.uptime);
        if scalers.is_empty() {
            self.paces.clear();
            return Ok(());
        }
        if now >= self.next_round {
            self.next_round = now + PERIOD;
            let mut nodes = BTreeSet::new();
            for (key, scaler) in &scalers {
                let pods = workload(state, key, scaler)?.map(|it| it.pods).unwrap_or_default();
                nodes.extend(pods.iter().filter_map(|pod| state.view.pod(pod)?.node()));
            }
            let peers =
                nodes.into_iter().filter_map(|node| Some((node.clone(), peer(node)?))).collect();
            state.outputs.push(Output::Measure(peers));
        }
        state.queue.wake_at(self.next_round, Work::Autoscale);
        Ok(())
    }

    /// Ends a round.
    pub(crate) fn decide(&mut self, state: &mut State, readings: &Readings) -> Result<(), Status> {
        let (scalers, mut before) = (all(state)?, std::mem::take(&mut self.paces));
        let target = |(key, scaler): &(Key, Value)| {
            let reference = &scaler["spec"]["scaleTargetRef"];
            [&key.namespace, reference["kind"].text(), reference["name"].text()].map(str::to_owned)
        };
        let mut claims = BTreeMap::new();
        scalers.iter().for_each(|it| *claims.entry(target(it)).or_insert(0) += 1);
        for it @ (key, scaler) in &scalers {
            let mut report =
                Report { status: scaler["status"].clone(), now: state.now.stamp(), warning: None };
            let uid: Uid = scaler["metadata"]["uid"].text().into();
            match workload(state, key, scaler)? {
                Err(why) => report.fail("AbleToScale", "FailedGetScale", why),
                Ok(_) if claims.get(&target(it)) > Some(&1) => report.fail(
                    "ScalingActive",
                    "AmbiguousSelector",
                    "another autoscaler has the same target".into(),
                ),
                Ok(workload) => {
                    let pace = before
                        .remove(&uid)
                        .unwrap_or_else(|| Pace::new(workload.replicas, state.now.uptime));
                    let pace = self.paces.entry(uid).or_insert(pace);
                    report.follow(state, key, &scaler["spec"], &workload, pace, readings)?;
                }
            }
            if let Some((reason, message)) = report.warning {
                events::record_once(state, key, Event::warning(reason, message))?;
            }
            state.edit(key, |scaler| scaler["status"] = report.status)?;
        }
        Ok(())
    }
}

impl Report {
    fn set(&mut self, kind: &str, holds: bool, [reason, message]: [&str; 2]) {
        set_condition(&mut self.status, kind, truth(holds), reason, message, &self.now);
    }

    fn fail(&mut self, kind: &str, reason: &'static str, message: String) {
        self.set(kind, false, [reason, &message]);
        self.warning = Some((reason, message));
    }

    fn follow(
        &mut self,
        state: &mut State,
        key: &Key,
        spec: &Value,
        workload: &Workload,
        pace: &mut Pace,
        readings: &Readings,
    ) -> Result<(), Status> {
        let (current, now) = (workload.replicas, state.now.uptime);
        self.status.set("currentReplicas", unless_zero(current));
        self.status.set("desiredReplicas", current.into());
        if current == 0 {
            self.set(
                "AbleToScale",
                true,
                ["SucceededGetScale", "the target's current scale is known"],
            );
            self.set(
                "ScalingActive",
                false,
                [
                    "ScalingDisabled",
                    "scaling is disabled since the replica count of the target is zero",
                ],
            );
            return Ok(());
        }
        let (proposed, by) = self.propose(state, spec, workload, readings)?;
        let step = pace.step(spec, current, proposed, now);
        let in_range = ["DesiredWithinRange", "the desired count is within the acceptable range"];
        self.set("ScalingLimited", step.limited.is_some(), step.limited.unwrap_or(in_range));
        if step.replicas == current {
            let content = ["ReadyForNewScale", "recommended size matches current size"];
            self.set("AbleToScale", true, step.stabilized.unwrap_or(content));
            return Ok(());
        }
        match crate::api::scale_to(state, "horizontal-pod-autoscaler", &workload.key, step.replicas)
        {
            Err(refusal) if refusal.code < 500 => {
                self.fail("AbleToScale", "FailedUpdateScale", refusal.message)
            }
            outcome => {
                outcome?;
                pace.scaled(current, step.replicas, now);
                self.status.set("desiredReplicas", step.replicas.into());
                self.status.set("lastScaleTime", self.now.clone().into());
                self.set(
                    "AbleToScale",
                    true,
                    ["SucceededRescale", &format!("the target was scaled to {}", step.replicas)],
                );
                let why = match (step.replicas > current, proposed.cmp(&current)) {
                    (true, std::cmp::Ordering::Greater) => format!("{by} above target"),
                    (false, std::cmp::Ordering::Less) => "All metrics below target".into(),
                    _ => "the replica count was outside its limits".into(),
                };
                let message = format!("New size: {}; reason: {why}", step.replicas);
                events::record(state, key, Event::normal("SuccessfulRescale", message))?;
            }
        }
        Ok(())
    }

    /// The most that any metric calls for, and its resource. One that cannot be had calls for the
    /// present size, so the others can raise that and not lower it.
    fn propose(
        &mut self,
        state: &State,
        spec: &Value,
        workload: &Workload,
        readings: &Readings,
    ) -> Result<(u32, &'static str), Status> {
        let (mut most, mut metrics, mut failure) = ((0, ""), Vec::new(), None);
        for metric in spec["metrics"].items().iter().map(|metric| &metric["resource"]) {
            let resource =
                if metric["name"] == "memory" { Resource::Memory } else { Resource::Cpu };
            let percent = metric["target"]["averageUtilization"].as_u64();
            let average = || {
                Target::Average(
                    resource.amount(&metric["target"]["averageValue"]).unwrap_or(0).max(1),
                )
            };
            let target = percent.map_or_else(average, Target::Utilization);
            let proposal =
                figures::samples(state, &workload.pods, readings, resource, percent.is_some())?
                    .and_then(|samples| {
                        proposal::propose(
                            target,
                            pace::tolerance(spec),
                            workload.replicas,
                            &samples,
                        )
                        .ok_or_else(|| "no ready pod's device has reported its usage".into())
                    });
            most = most.max((
                proposal.as_ref().map_or(workload.replicas, |it| it.replicas),
                resource.name(),
            ));
            metrics.push(match proposal {
                Ok(proposal) => {
                    let mut current = json!({ "averageValue": resource.quantity(proposal.average) });
                    current.set("averageUtilization", proposal.utilization.map(|it| it.min(i32::MAX as u64)).into());
                    json!({ "type": "Resource", "resource": { "name": resource.name(), "current": current } })
                }
                Err(why) => {
                    failure = Some(format!("failed to get {} usage: {why}", resource.name()));
                    json!({ "type": "" })
                }
            });
        }
        self.status.set("currentMetrics", metrics.into());
        match failure {
            Some(message) => self.fail("ScalingActive", "FailedGetResourceMetric", message),
            None => self.set(
                "ScalingActive",
                true,
                ["ValidMetricFound", "a replica count was calculated from the metrics"],
            ),
        }
        Ok(most)
    }
}

fn all(state: &State) -> Result<Vec<(Key, Value)>, Status> {
    let scalers = state.view.all(Kind::HorizontalPodAutoscaler).filter(|(_, it)| !it.meta.deleting);
    scalers.map(|(key, _)| Ok((key.clone(), state.store.require(key)?))).collect()
}

/// The inner error says why there is nothing to scale.
fn workload(state: &State, key: &Key, scaler: &Value) -> Result<Result<Workload, String>, Status> {
    let reference = &scaler["spec"]["scaleTargetRef"];
    let [api_version, kind, name] =
        ["apiVersion", "kind", "name"].map(|field| reference[field].text());
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    let built_in = Kind::ALL.iter().copied().find(|it| it.name() == kind && it.group() == group);
    let resource = built_in
        .or(state.catalog.custom_kind(group, kind))
        .map(|kind| state.catalog.resource(kind));
    let Some(resource) = resource.filter(|it| it.has_scale()) else {
        return Ok(Err(format!("kind {kind:?} of {api_version:?} cannot be scaled")));
    };
    let key = key.sibling(resource.kind, name);
    let Some(object) = state.store.get(&key)? else {
        return Ok(Err(Status::not_found(key.kind, name).message));
    };
    let is_of_a_site = state.view.controller_of(&key, Kind::Deployment).is_some();
    if state.view.per_site.contains(&key) || (key.kind == Kind::Deployment && is_of_a_site) {
        return Ok(Err("a per-site Deployment has the same replicas in each site".into()));
    }
    let scale = resource.scale_of(&object);
    let Some(Ok(selector)) =
        scale["status"]["selector"].as_str().filter(|it| !it.is_empty()).map(LabelSelector::parse)
    else {
        return Ok(Err("the target's scale has no selector".into()));
    };
    let is_selected = |pod: &&Key| {
        let entry = state.view.objects.get(pod);
        entry.is_some_and(|it| {
            it.pod().is_some_and(|pod| pod.is_active() && pod.standby.is_none())
                && selector.matches(&it.meta.labels)
        })
    };
    let pods = state.view.keys_in(Kind::Pod, &key.namespace).filter(is_selected).cloned().collect();
    Ok(Ok(Workload { key, replicas: scale["spec"]["replicas"].count(), pods }))
}
