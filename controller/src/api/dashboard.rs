//! The two routes that exist for the dashboard: its login links, and the whole fleet in short.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use skerry_objects::Status;
use skerry_objects::selector::LabelSelector;
use skerry_protocol::api::{Method, Request};
use skerry_protocol::{Digest, NodeName, encode};

use super::{Api, Reply};
use crate::access::{Caller, LINK_LASTS, LOGINS_PATH};
use crate::core::Core;
use crate::view::NodeView;

const FLEET_PATH: &str = "/apis/skerry.dev/v1/fleet";
/// Any change leaves a node behind for a moment.
const BEHIND_AFTER: Duration = Duration::from_secs(5);

struct Member {
    name: NodeName,
    site: String,
    state: &'static str,
    /// In seconds of Unix time.
    offline_since: Option<i64>,
    behind: Option<Duration>,
    pods: usize,
}

/// `None` for any other route.
pub(super) async fn answer(
    api: &Api,
    caller: &Caller,
    request: &Request,
) -> Option<Result<Reply, Status>> {
    match (request.method, &*request.path) {
        (Method::Post, LOGINS_PATH) => Some(link(api, caller)),
        (Method::Get, FLEET_PATH) => Some(fleet(api, request).await),
        _ => None,
    }
}

/// The code is in the fragment, which a browser sends to no server and a preview of the link does not spend.
fn link(api: &Api, caller: &Caller) -> Result<Reply, Status> {
    let code = api.logins.invite(caller.clone(), Instant::now())?;
    let url = format!("{}/dashboard/#login={code}", api.trust.dashboard);
    Ok(Reply::json(201, &json!({ "url": url, "expiresInSeconds": LINK_LASTS.as_secs() })))
}

fn state(node: &NodeView, is_behind: bool) -> &'static str {
    match node {
        NodeView { ready: false, by_bundle: true, .. } => "bundle",
        _ if !node.was_heard || node.is_shut_out => "waiting",
        NodeView { ready: false, .. } => "offline",
        _ if is_behind => "behind",
        _ if node.memory_pressure || node.disk_pressure => "pressure",
        NodeView { cordoned: true, .. } => "cordoned",
        NodeView { is_closed: true, .. } => "held",
        _ => "online",
    }
}

fn members(core: &Core, selector: &LabelSelector) -> Vec<Member> {
    let view = &core.state.view;
    let members =
        view.nodes().filter(|(_, node)| selector.matches(&node.labels)).map(|(name, node)| {
            let behind =
                Some(core.fleet.lag(name, core.state.now.uptime)).filter(|it| *it >= BEHIND_AFTER);
            let state = state(node, behind.is_some());
            Member {
                name: name.clone(),
                site: node.zone().to_owned(),
                state,
                offline_since: node
                    .ready_changed
                    .filter(|_| state == "offline")
                    .map(|it| it.as_second()),
                behind,
                pods: view.usage.get(name).map_or(0, |usage| usage.addresses.len()),
            }
        });
    members.collect()
}

/// A client that names the digest of its last answer in `unless` gets the nodes only if more than time has passed.
async fn fleet(api: &Api, request: &Request) -> Result<Reply, Status> {
    let selector = LabelSelector::parse(request.param("labelSelector").unwrap_or_default())
        .map_err(|error| Status::bad_request(error.to_string()))?;
    let read = api.engine.read(move |core, _| Ok((members(core, &selector), core.state.now.wall)));
    let (members, now) = read.await?;
    let timeless = members
        .iter()
        .map(|it| (&it.name, &it.site, it.state, it.offline_since, it.behind.is_some(), it.pods));
    let digest = Digest::of(&encode(&Vec::from_iter(timeless))).hex();
    let mut answer = json!({ "digest": digest });
    if request.param("unless") != Some(&digest) {
        let rows = members.iter().map(|it| {
            let offline = it.offline_since.map(|since| (now.as_second() - since).max(0));
            json!([
                it.name.as_str(),
                it.site,
                it.state,
                offline,
                it.behind.map(|lag| lag.as_secs()),
                it.pods
            ])
        });
        answer["nodes"] = rows.collect::<Value>();
    }
    Ok(Reply::json(200, &answer))
}
