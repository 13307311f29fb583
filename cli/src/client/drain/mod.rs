//! `skerry drain`.

mod triage;

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use serde_json::{Value, json};
use skerry_objects::selector::LabelSelector;
use skerry_objects::{Kind, Status};
use skerry_protocol::api::{Method, Request};
use tokio::time::{MissedTickBehavior, interval};

use self::triage::{Consent, title, triage};
use super::cordon;
use super::flags::{Deadline, DryRun, duration};
use crate::api::{Api, Change, JSON, Query};
use crate::config::Options;
use crate::json::{self, text};
use crate::output::{Failures, note, say};

/// Between tries to evict a pod that its budget cannot spare, as in kubectl.
const RETRY: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    #[command(flatten)]
    nodes: cordon::Args,
    #[command(flatten)]
    consent: Consent,
    /// Only the pods with these labels
    #[arg(long, value_name = "SELECTOR", value_parser = LabelSelector::parse)]
    pod_selector: Option<LabelSelector>,
    /// The time that a pod has to stop [default: its own]
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true)]
    grace_period: Option<i64>,
    /// How long to wait for each node; 0 is for ever
    #[arg(long, value_parser = duration, default_value = "0")]
    timeout: Duration,
    /// Delete the pods, whatever their disruption budgets say
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(action = clap::ArgAction::Set, default_value_t = false, default_missing_value = "true")]
    disable_eviction: bool,
    /// Do not wait for a pod that should have stopped this long ago, as on a node that is offline
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    skip_wait_for_delete_timeout: u32,
}

pub(super) async fn run(args: Args, options: &Options) -> Result<()> {
    // All are cordoned first, so that no pod moves to a node that is drained next.
    let (api, nodes) = cordon::set(true, &args.nodes, options).await?;
    let (mut failures, mut pending) = (Failures::default(), Vec::new());
    for node in &nodes {
        let outcome = Drain { api: &api, args: &args, node }.run().await;
        match failures.check(outcome.with_context(|| format!("unable to drain node {node:?}"))) {
            Some(()) => {
                say(format_args!("node/{node} drained{}", args.nodes.dry_run.mode.suffix()))
            }
            None => pending.push(node.as_str()),
        }
    }
    if !pending.is_empty() {
        note(format_args!("There are pending nodes to be drained:\n {}", pending.join("\n ")));
    }
    failures.finish()
}

struct Drain<'a> {
    api: &'a Api,
    args: &'a Args,
    node: &'a str,
}

impl Drain<'_> {
    async fn run(&self) -> Result<()> {
        let query = Query::all(Kind::Pod, None).with_fields(format!("spec.nodeName={}", self.node));
        let labels = self.args.pod_selector.as_ref().map(ToString::to_string).unwrap_or_default();
        let mut pods = self.api.list(&Query { labels, ..query.clone() }).await?;
        pods.retain(|pod| !self.is_overdue(pod));
        let (pods, warnings) = triage(pods, &self.args.consent)?;
        if !warnings.is_empty() {
            note(format_args!("Warning: {}", warnings.join("; ")));
        }
        if self.args.nodes.dry_run.mode == DryRun::None {
            return self.empty(query, pods).await;
        }
        for pod in &pods {
            self.evict(pod).await?;
        }
        Ok(())
    }

    /// Evicts the pods as their budgets allow, and waits until they have gone.
    async fn empty(&self, query: Query, mut left: Vec<Value>) -> Result<()> {
        let (deadline, mut watch) = (Deadline::after(self.args.timeout), self.api.watch(query));
        let (mut rounds, mut granted, mut is_offline) = (interval(RETRY), HashSet::new(), false);
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let verb = if self.args.disable_eviction { "deleted" } else { "evicted" };
        let drop_gone = |left: &mut Vec<Value>, is_gone: &dyn Fn(&str) -> bool| {
            for pod in left.extract_if(.., |pod| is_gone(json::uid(pod))) {
                say(format_args!("pod/{} {verb}", json::name(&pod)));
            }
        };
        while !left.is_empty() {
            tokio::select! {
                change = watch.next() => match change? {
                    Change::Listed(pods) => {
                        let present: HashSet<_> = pods.iter().map(json::uid).collect();
                        drop_gone(&mut left, &|uid| !present.contains(uid));
                        pods.iter().for_each(|pod| refresh(&mut left, pod));
                    }
                    Change::Deleted(pod) => drop_gone(&mut left, &|uid| uid == json::uid(&pod)),
                    Change::Put(pod) => refresh(&mut left, &pod),
                },
                _ = rounds.tick() => {
                    for pod in &left {
                        if !granted.contains(json::uid(pod)) && self.evict(pod).await? {
                            granted.insert(json::uid(pod).to_owned());
                        }
                    }
                    left.retain(|pod| !self.is_overdue(pod));
                    is_offline = is_offline || self.tell_if_offline().await;
                }
                () = deadline.passed() => {
                    let pods = Vec::from_iter(left.iter().map(title)).join(", ");
                    bail!("timed out, and these pods are still there: {pods}");
                }
            }
        }
        Ok(())
    }

    /// Returns false if the pod's budget cannot spare it now.
    async fn evict(&self, pod: &Value) -> Result<bool> {
        let (dry_run, name) = (self.args.nodes.dry_run.mode, json::name(pod));
        // Zero would forget the pod without waiting for its device, which may still run it.
        let grace = self.args.grace_period.filter(|seconds| *seconds >= 0).map(|it| it.max(1));
        // A StatefulSet's next pod has the same name, and may be on another node.
        let options =
            json!({ "gracePeriodSeconds": grace, "preconditions": { "uid": json::uid(pod) } });
        let path = Query::of(Kind::Pod, pod).path();
        let (verb, request) = if self.args.disable_eviction {
            ("deleting", Request::new(Method::Delete, path).with_body(JSON, options.to_string()))
        } else {
            let eviction = json!({
                "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": name }, "deleteOptions": options,
            });
            let request = Request::new(Method::Post, format!("{path}/eviction"));
            ("evicting", request.with_body(JSON, eviction.to_string()))
        };
        say(format_args!("{verb} pod {}{}", title(pod), dry_run.suffix()));
        let Some(request) = dry_run.guard(request) else { return Ok(true) };
        let Err(error) = self.api.call(request).await else { return Ok(true) };
        let subject = format!(
            "error when {verb} pods/{name:?} -n {:?}",
            json::namespace(pod).unwrap_or_default()
        );
        match error.downcast_ref::<Status>() {
            Some(Status { code: 404 | 409, .. }) => Ok(true),
            Some(status @ Status { code: 429, .. }) => {
                let retry = if dry_run == DryRun::None { " (will retry after 5s)" } else { "" };
                let causes: String =
                    status.causes.iter().map(|it| format!(" {}.", it.message)).collect();
                note(format_args!("{subject}{retry}: {status}{causes}"));
                Ok(false)
            }
            _ => bail!("{subject}: {error:#}"),
        }
    }

    fn is_overdue(&self, pod: &Value) -> bool {
        let limit = i64::from(self.args.skip_wait_for_delete_timeout);
        let due = text(&pod["metadata"]["deletionTimestamp"]).parse::<Timestamp>();
        limit > 0 && due.is_ok_and(|due| Timestamp::now().as_second() - due.as_second() > limit)
    }

    async fn tell_if_offline(&self) -> bool {
        let node = self.api.get(&Query::named(Kind::Node, None, self.node)).await;
        let is_offline = node.is_ok_and(|node| !json::is_ready(&node));
        if is_offline {
            note(format_args!(
                "Node {} is offline, so its pods run and stay Terminating until it returns. If it is gone for \
                 good, `skerry delete node` forgets them.",
                self.node
            ));
        }
        is_offline
    }
}

fn refresh(known: &mut [Value], pod: &Value) {
    if let Some(old) = known.iter_mut().find(|old| json::uid(old) == json::uid(pod)) {
        old.clone_from(pod);
    }
}
