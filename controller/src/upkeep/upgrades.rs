//! The calls that upload agents, and that start, follow and stop their rollout.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};
use skerry_objects::Status;
use skerry_objects::selector::LabelSelector;
use skerry_protocol::api::{Method, Request};
use skerry_protocol::upkeep::{Step, architecture_of};
use skerry_protocol::{Digest, capability};

use super::rollout::{End, Rollout, Terms};
use crate::api::{Api, place};
use crate::core::Core;
use crate::trust::Record;
use crate::trust::labels::ARCH;
use crate::work::Work;

/// Four releases for three architectures, as bases for deltas.
const AGENTS_KEPT: usize = 12;
const MAX_AGENTS: usize = 3;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Order {
    agents: Vec<Agent>,
    /// Of nodes, by label. The empty one is all.
    selector: String,
    batch: NonZeroUsize,
    within_seconds: NonZeroU32,
    soak_seconds: u32,
}

#[derive(Deserialize)]
struct Agent {
    digest: Digest,
    /// What `cosign sign-blob` wrote, in base64.
    signature: Option<String>,
}

fn invalid(why: impl Into<String>) -> Status {
    Status::new(422, "Invalid", why.into())
}

pub(super) async fn upload(api: &Api, digest: Digest, request: &Request) -> Result<Value, Status> {
    let progress = if request.method == Method::Put {
        let (offset, size) = place(request)?;
        let progress = api.agents.append(digest, offset, size, request.body.clone()).await?;
        if progress.complete {
            let in_use = api
                .engine
                .read(|core, _| Ok(core.fleet.rollout.running().map(|it| it.agents.clone())));
            let in_use = in_use.await?.into_iter().flat_map(BTreeMap::into_values).collect();
            api.agents.keep_newest(AGENTS_KEPT, in_use).await?;
        }
        progress
    } else {
        api.agents.progress(digest).await?
    };
    Ok(json!({ "received": progress.received, "complete": progress.complete }))
}

pub(super) async fn start(api: &Api, order: Order) -> Result<Value, Status> {
    let selector =
        LabelSelector::parse(&order.selector).map_err(|it| Status::bad_request(it.to_string()))?;
    if !(1..=MAX_AGENTS).contains(&order.agents.len()) {
        return Err(invalid("give one agent for each architecture"));
    }
    let mut agents = BTreeMap::new();
    for Agent { digest, signature } in &order.agents {
        let found = api.agents.examine(*digest, architecture_of).await?;
        let architecture =
            found.map_err(|error| invalid(format!("{digest} is no agent: {error}")))?;
        if agents.insert(architecture.to_owned(), *digest).is_some() {
            return Err(invalid(format!("two of the agents are for {architecture}")));
        }
        // Whoever may upgrade could otherwise run any code on a fleet that takes only signed images.
        if api.signers.are_required() {
            let file = signature.as_ref().and_then(|it| STANDARD.decode(it).ok()).ok_or_else(|| {
                invalid(format!(
                    "the cluster runs only signed code, and the agent for {architecture} has no signature; \
                     make one with `cosign sign-blob --key KEY --bundle FILE.sigstore.json FILE`"
                ))
            })?;
            api.signer(&api.agents, *digest, &file).await?;
        }
    }
    api.engine.write(move |core| begin(core, &order, &selector, agents)).await
}

fn begin(
    core: &mut Core,
    order: &Order,
    selector: &LabelSelector,
    agents: BTreeMap<String, Digest>,
) -> Result<Value, Status> {
    let (state, rollout) = (&mut core.state, &mut core.fleet.rollout);
    if rollout.running().is_some() {
        let why = "an upgrade is under way; see `skerry upgrade status`, or end it with `skerry upgrade stop`";
        return Err(Status::new(409, "Conflict", why));
    }
    let (mut nodes, mut skipped) = (BTreeMap::new(), Vec::new());
    let members = state.view.nodes().filter(|(_, node)| node.certificate.is_some());
    for (name, node) in members.filter(|(_, node)| selector.matches(&node.labels)) {
        let architecture = node.labels.get(ARCH).cloned().unwrap_or_default();
        if !node.can(capability::UPGRADE) {
            skipped.push(name.clone());
        } else if agents.contains_key(&architecture) {
            nodes.insert(name.clone(), architecture);
        } else {
            let given = Vec::from_iter(agents.keys().cloned()).join(" and ");
            return Err(invalid(format!(
                "node {name} is {architecture}, and the agent is for {given}; give its agent too, or \
                 leave it out with -l {ARCH}!={architecture}"
            )));
        }
    }
    if nodes.is_empty() {
        return Err(invalid(match skipped.is_empty() {
            true => "no node that a device has joined as matches the selector",
            false => {
                "the agents of those nodes take no upgrades: they are too old, or have --no-upgrades"
            }
        }));
    }
    let now = u64::try_from(state.now.wall.as_millisecond()).unwrap_or(0);
    let terms = Terms {
        id: rollout.terms.as_ref().map_or(now, |last| now.max(last.id.saturating_add(1))),
        agents,
        nodes,
        batch: order.batch.get(),
        within_seconds: order.within_seconds.get(),
        soak_seconds: order.soak_seconds,
        end: None,
    };
    terms.write(&mut state.store, "")?;
    let answer = json!({ "id": terms.id, "nodes": terms.nodes.len(), "skipped": skipped });
    state.queue.wake_all(rollout.ordered.iter().cloned().map(Work::Orders).chain([Work::Upgrade]));
    *rollout = Rollout { terms: Some(terms), ..Rollout::default() };
    Ok(answer)
}

pub(super) fn stop(core: &mut Core) -> Result<Value, Status> {
    let rollout = &mut core.fleet.rollout;
    rollout.running().ok_or_else(|| Status::new(409, "Conflict", "no upgrade is under way"))?;
    let end = End::Stopped("`skerry upgrade stop` ended it".into());
    rollout.change(&mut core.state, |terms| terms.end = Some(end))?;
    status(core)
}

pub(super) fn status(core: &Core) -> Result<Value, Status> {
    let (rollout, view) = (&core.fleet.rollout, &core.state.view);
    let terms = rollout.terms.as_ref();
    let terms = terms.ok_or_else(|| Status::new(404, "NotFound", "no upgrade has been started"))?;
    let nodes = terms.nodes.keys().filter_map(|name| {
        let node = view.node(name).filter(|node| node.certificate.is_some())?;
        let step = rollout.steps.get(name);
        let (state, message) = match step {
            Some(Step::Done) => ("Done", ""),
            Some(Step::Failed(why)) => ("Failed", why.as_str()),
            Some(Step::Trying) => ("Trying", ""),
            _ if terms.end.is_some() => ("Untouched", ""),
            _ if !node.ready => ("Offline", "it follows when it is back"),
            Some(Step::Fetching) => ("Fetching", ""),
            Some(Step::Compiling) => ("Compiling", ""),
            Some(Step::Waiting) => ("Waiting", "for the end of pods that a restart would fail"),
            None if rollout.ordered.contains(name) => ("Fetching", ""),
            None => ("Queued", ""),
        };
        Some(json!({ "name": name, "state": state, "message": message }))
    });
    let (state, message) = match &terms.end {
        None => ("Running", ""),
        Some(End::Finished) => ("Finished", ""),
        Some(End::Stopped(why)) => ("Stopped", why.as_str()),
    };
    Ok(json!({
        "id": terms.id, "state": state, "message": message, "batch": terms.batch,
        "agents": terms.agents, "nodes": Vec::from_iter(nodes),
    }))
}
