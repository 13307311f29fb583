//! The agent's log, its checks, and a tunnel to its device.

use skerry_objects::{Kind, Status};
use skerry_protocol::api::Request;
use skerry_protocol::query::Query;
use skerry_protocol::tunnel::Target;
use skerry_protocol::{NodeName, capability};

use crate::api::{Api, Reply, connect, number};
use crate::core::Core;
use crate::gateway::Peer;

pub(super) async fn reach(
    api: &Api,
    name: &str,
    way: &str,
    request: &Request,
) -> Result<Reply, Status> {
    let name: NodeName = name.parse().map_err(|_| Status::not_found(Kind::Node, name))?;
    let peer = api.engine.read(move |core, _| session(core, &name)).await?;
    let query = match way {
        "logs" => Query::AgentLog {
            follow: request.flag("follow"),
            tail_lines: number(request, "tailLines")?,
        },
        "doctor" => Query::Doctor,
        _ => {
            let target = Target::Host { port: connect::port_of(request)? };
            return connect::open(api, peer, target).await.map(Reply::duplex);
        }
    };
    Ok(Reply::stream(api.gateway.query(peer, query).await))
}

fn session(core: &Core, name: &NodeName) -> Result<Peer, Status> {
    let node =
        core.state.view.node(name).ok_or_else(|| Status::not_found(Kind::Node, name.as_str()))?;
    match core.fleet.peer(name) {
        None => Err(connect::unavailable(format!("node {name} is not connected"))),
        Some(peer) if node.can(capability::HOST) => Ok(peer.clone()),
        Some(_) => {
            Err(Status::bad_request(format!("the agent of node {name} is too old for this")))
        }
    }
}
