//! Sees every commit and every container, and says when a promise is broken. It judges from the
//! objects as users see them, and shares no logic with the product.

mod autonomy;
mod convergence;
mod others;
mod pods;
mod sites;
mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use serde_json::Value;
use skerry_agent::simulation::Persisted;
use skerry_controller::simulation::Objects;
use skerry_protocol::site::Plan;
use skerry_protocol::{PodUid, Version};

use self::autonomy::Autonomy;
use self::pods::Pod;
pub(crate) use self::store::{Promise, SERIAL};
use crate::broker::End;
use crate::env::Env;

/// `docs/simulator.md` spells each one out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Invariant {
    Durability,
    Monotonicity,
    SingleCopy,
    RunOnce,
    NoGhosts,
    LinkAlone,
    Recreate,
    Room,
    NoStorm,
    Failover,
    Canary,
    Hold,
    Convergence,
    Silence,
    NoPanic,
}

#[derive(Debug)]
pub(crate) struct Violation {
    invariant: Invariant,
    detail: String,
    at: Option<Duration>,
}

pub(crate) type Checked = Result<(), Violation>;

impl Violation {
    pub(crate) fn new(invariant: Invariant, detail: impl Into<String>) -> Self {
        Self { invariant, detail: detail.into(), at: None }
    }

    pub(crate) fn at(self, time: Duration) -> Self {
        Self { at: Some(time), ..self }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.invariant)?;
        self.at.iter().try_for_each(|at| write!(f, " at {:.3}", at.as_secs_f64()))?;
        write!(f, ": {}", self.detail)
    }
}

/// Returns a violation of the invariant unless the condition holds.
macro_rules! demand {
    ($invariant:ident, $condition:expr, $($detail:tt)+) => {
        if !$condition {
            let invariant = $crate::oracle::Invariant::$invariant;
            return Err($crate::oracle::Violation::new(invariant, format!($($detail)+)));
        }
    };
}
use demand;

#[derive(Default)]
pub(crate) struct Oracle {
    /// What the controller has said that it committed.
    rows: Objects,
    /// The same, parsed, and without the events.
    objects: BTreeMap<String, Value>,
    /// For each object, the last write that succeeded.
    promises: BTreeMap<String, Promise>,
    /// Every pod that was ever stored.
    pods: BTreeMap<PodUid, Pod>,
    /// For each Deployment's uid, how many more pods its scale-downs may stop.
    shrinkage: BTreeMap<String, u64>,
    /// From the start of a container until its end, with its device.
    running: BTreeSet<(usize, PodUid)>,
    /// The indexes, of each Job's uid, that the controller has seen succeed.
    done: BTreeSet<String>,
    /// What its user last asked of the StatefulSet. Its autoscaler never has a figure.
    pub stateful_replicas: Option<u64>,
    /// The assignment on each device's card.
    versions: BTreeMap<usize, Option<Version>>,
    /// The site on each device's card.
    plans: BTreeMap<usize, Plan>,
    autonomy: Autonomy,
}

impl Oracle {
    pub(crate) fn persisted(&mut self, env: &Env, device: usize, card: &Persisted) -> Checked {
        let (node, now) = (End::Device(device), card.version);
        env.trace(node, format_args!("commits {now:?}, of which have ended {:?}", card.ended));
        let before = self.versions.insert(device, now).flatten();
        demand!(Monotonicity, before <= now, "{node} went from {before:?} back to {now:?}");
        self.autonomy.note_hold(device, card.is_held, env.now);
        self.plans.extend(card.plan.clone().map(|plan| (device, plan)));
        Ok(())
    }

    /// The objects of a kind, by its plural.
    fn all(&self, plural: &str) -> impl Iterator<Item = &Value> {
        self.objects.range(format!("{plural}/")..format!("{plural}0")).map(|(_, object)| object)
    }

    fn get(&self, plural: &str, name: &str) -> Option<&Value> {
        self.objects.get(&format!("{plural}/default/{name}"))
    }

    fn deployment(&self, uid: &str) -> Option<&Value> {
        self.all("deployments").find(|deployment| deployment["metadata"]["uid"] == uid)
    }

    fn is_ready(&self, node: &str) -> bool {
        self.objects.get(&format!("nodes//{node}")).is_some_and(|node| holds(node, "Ready"))
    }

    pub(crate) fn image_of(&self, deployment: &str) -> Option<&str> {
        Some(image(&self.get("deployments", deployment)?["spec"]["template"]))
    }

    pub(crate) fn pod_names(&self) -> Vec<String> {
        self.all("pods").map(|pod| text(&pod["metadata"]["name"]).to_owned()).collect()
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

/// Of a pod or a template. Versions of a workload differ in nothing else.
fn image(pod: &Value) -> &str {
    text(&pod["spec"]["containers"][0]["image"])
}

fn is_written_off(pod: &Value) -> bool {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|it| it["type"] == "DisruptionTarget" && it["reason"] == "NodeUnreachable")
}

fn holds(object: &Value, condition: &str) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|it| it["type"] == condition && it["status"] == "True")
}
