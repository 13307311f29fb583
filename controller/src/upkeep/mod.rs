//! Looking after the devices themselves: where they find the controller, which agent they run, and
//! the way to their hosts. This is the API's side; [`crate::fleet`] gives the orders.

pub(crate) mod brokers;
mod host;
mod plan;
pub(crate) mod rollout;
mod upgrades;

use serde::{Deserialize, Serialize};
use skerry_objects::Status;
use skerry_protocol::Digest;
use skerry_protocol::api::{Method, Request};
use skerry_protocol::upkeep::Step;

use crate::api::{Api, Reply, order};
use crate::trust::Record;

/// What a device has last reported.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Reported {
    pub brokers: Option<Digest>,
    pub via: String,
    pub upgrade: Option<(u64, Step)>,
}

impl Record for Reported {
    const ROWS: &'static str = "_upkeep/";
}

/// `None` for a request that is about something else. It has been authorized.
pub(crate) async fn answer(api: &Api, request: &Request) -> Option<Result<Reply, Status>> {
    let path = request.path.strip_prefix("/apis/skerry.dev/v1/")?.trim_end_matches('/');
    let parts: Vec<&str> = path.split('/').collect();
    let is_ours = matches!(
        parts[..],
        ["brokers" | "upgrades" | "agents", ..] | ["nodes", _, "logs" | "doctor" | "tunnel"]
    );
    if is_ours { Some(route(api, request, &parts).await) } else { None }
}

async fn route(api: &Api, request: &Request, parts: &[&str]) -> Result<Reply, Status> {
    if request.param("dryRun").is_some() {
        return Err(Status::bad_request("this call has no dry run"));
    }
    let answer = match (request.method, parts) {
        // These only read, but are posted, so that a role which reads everything does not have them.
        (Method::Post, ["nodes", name, way]) => return host::reach(api, name, way, request).await,
        (Method::Get, ["brokers"]) => api.engine.read(|core, _| brokers::status(core)).await?,
        (Method::Put, ["brokers"]) => brokers::set(api, order(request)?).await?,
        (Method::Get | Method::Put, ["agents", digest]) => {
            let digest = digest.parse().map_err(|_| Status::bad_request("that is not a digest"))?;
            upgrades::upload(api, digest, request).await?
        }
        (Method::Get, ["upgrades"]) => api.engine.read(|core, _| upgrades::status(core)).await?,
        (Method::Post, ["upgrades"]) => upgrades::start(api, order(request)?).await?,
        (Method::Post, ["upgrades", "current", "stop"]) => api.engine.write(upgrades::stop).await?,
        _ => return Err(Status::unknown_route()),
    };
    Ok(Reply::json(200, &answer))
}
