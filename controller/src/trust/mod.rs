//! Who is let in, and with which keys: join tokens, the standing of each device, and rotations.

mod keys;
pub(crate) mod labels;
mod record;
pub(crate) mod standing;
pub(crate) mod tokens;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;
use skerry_objects::Status;
use skerry_protocol::api::{Method, Request};
use skerry_protocol::enrol::BrokerAccess;
use skerry_protocol::{IdError, NodeName};
use tokio::sync::Mutex;

pub(crate) use self::keys::note_backup;
pub(crate) use self::record::Record;
use crate::api::{Api, Reply, body};
use crate::authority::{Authority, Change};
use crate::state::State;

/// The keys, and where those who are given a token or a config find the controller.
pub(crate) struct Desk {
    pub authority: Arc<Authority>,
    pub data_dir: PathBuf,
    pub keys_file: PathBuf,
    /// With it, the keys are kept in the shared store.
    pub term: Option<Arc<crate::store::Term>>,
    pub devices: BrokerAccess,
    pub users: BrokerAccess,
    /// The URL of the HTTPS door.
    pub server: String,
    /// The same for a browser.
    pub dashboard: String,
    /// Where the embedded broker listens, unless it is advertised under a name. The machine's address
    /// is then looked up for each token, since DHCP may have given it since the start.
    pub unadvertised: Option<SocketAddr>,
    /// Held while the keys change.
    pub changing: Mutex<()>,
}

pub(crate) fn bootstrap(state: &mut State, authority: &Authority) -> Result<(), Status> {
    keys::register_admin(state, authority)?;
    standing::adopt_earlier_nodes(state)
}

pub(crate) fn sweep(state: &mut State) -> Result<(), Status> {
    tokens::sweep(state)?;
    standing::sweep(state)
}

/// `None` for a request that is about something else. It has been authorized.
pub(crate) async fn answer(api: &Api, request: &Request) -> Option<Result<Reply, Status>> {
    let path = request.path.strip_prefix("/apis/skerry.dev/v1/")?.trim_end_matches('/');
    let parts: Vec<&str> = path.split('/').collect();
    let is_ours = matches!(parts[0], "tokens" | "nodes" | "keys");
    if is_ours { Some(route(api, request, &parts).await) } else { None }
}

async fn route(api: &Api, request: &Request, parts: &[&str]) -> Result<Reply, Status> {
    let answer = match (request.method, parts) {
        (Method::Post, ["tokens"]) => {
            return Ok(Reply::json(201, &tokens::create(api, &body(request)?).await?));
        }
        _ if request.param("dryRun").is_some() => {
            return Err(Status::bad_request("this call has no dry run"));
        }
        (Method::Get, ["tokens"]) => {
            api.engine.read(|core, _| tokens::list(&core.state, &core.authority)).await?
        }
        (Method::Delete, ["tokens", id]) => {
            let id = id.parse().map_err(bad_name)?;
            api.engine.write(move |core| tokens::revoke(&mut core.state, &id)).await?;
            json!({})
        }
        (Method::Post, ["nodes", name, verb @ ("approve" | "revoke" | "rotate")]) => {
            let (name, verb) = (name.parse::<NodeName>().map_err(bad_name)?, (*verb).to_owned());
            let done = api.engine.write(move |core| match verb.as_str() {
                "approve" => core.fleet.approve(&mut core.state, &name).map(|()| json!({})),
                "rotate" => core.fleet.ask_for_keys(&mut core.state, &name).map(|()| json!({})),
                _ => core.fleet.revoke(&mut core.state, &name),
            });
            done.await?
        }
        (Method::Post, ["nodes", name, "replace"]) => {
            tokens::replace(api, name.parse().map_err(bad_name)?, &body(request)?).await?
        }
        (Method::Get, ["keys"]) => keys::status(api).await?,
        (Method::Post, ["keys", "rotate"]) => keys::rotate(api, request.flag("force")).await?,
        (Method::Post, ["keys", "retire"]) => keys::retire(api, request.flag("force")).await?,
        (Method::Post, ["keys", "admin"]) => keys::change(api, Change::ReplaceAdmin).await?,
        _ => return Err(Status::unknown_route()),
    };
    Ok(Reply::json(200, &answer))
}

fn bad_name(error: IdError) -> Status {
    Status::bad_request(error.to_string())
}

fn internal(error: impl ToString) -> Status {
    Status::new(500, "InternalError", error.to_string())
}
