//! The subresources that lead to a device: a pod's log, a command in it, and connections into it.

mod log;
mod proxy;

use std::time::Duration;

use serde_json::Value;
use skerry_io::Duplex;
use skerry_objects::{Kind, Status};
use skerry_protocol::PodUid;
use skerry_protocol::api::{Method, Request};
use skerry_protocol::tunnel::{Target, Verdict};
use tokio::io::AsyncReadExt;

use super::{Api, Reply, write};
use crate::core::Core;
use crate::gateway::Peer;
use crate::json::{Json, containers};
use crate::store::Key;
use crate::view::Stage;

/// For the device to answer, on a slow link.
const OPEN_WITHIN: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Way {
    Log,
    Exec,
    Attach,
    PortForward,
    Proxy,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Subresource<'a> {
    pub way: Way,
    kind: Kind,
    namespace: &'a str,
    /// For a proxy, `[SCHEME:]NAME[:PORT]`.
    name: &'a str,
}

impl<'a> Subresource<'a> {
    pub(crate) fn parse(path: &'a str) -> Option<Self> {
        let parts: Vec<_> = path.strip_prefix("/api/v1/namespaces/")?.splitn(5, '/').collect();
        let (kind, way) = match parts.get(1..)? {
            ["services", _, "proxy", ..] => (Kind::Service, Way::Proxy),
            ["pods", _, "proxy", ..] => (Kind::Pod, Way::Proxy),
            ["pods", _, "log"] => (Kind::Pod, Way::Log),
            ["pods", _, "exec"] => (Kind::Pod, Way::Exec),
            ["pods", _, "attach"] => (Kind::Pod, Way::Attach),
            ["pods", _, "portforward"] => (Kind::Pod, Way::PortForward),
            _ => return None,
        };
        Some(Self { way, kind, namespace: parts[0], name: parts[2] })
    }

    /// The request has been authorized.
    pub(super) async fn answer(&self, api: &Api, request: &Request) -> Result<Reply, Status> {
        let key = Key::new(self.kind, self.namespace, self.name);
        let duplex = match (request.method, self.way) {
            (Method::Get, Way::Log) => return log::log(api, key, request).await,
            // A bare connection would let whoever may only `get` send any method.
            (_, Way::Proxy) => return Err(Status::bad_request("proxy is served over HTTPS only")),
            (_, Way::Attach) => {
                let message = "Skerry cannot attach to a container; follow its log, or use exec";
                return Err(Status::bad_request(message));
            }
            (Method::Get | Method::Post, Way::Exec) => exec(api, key, request.clone()).await?,
            (Method::Get | Method::Post, Way::PortForward) => {
                let (peer, pod) = api.engine.read(move |core, _| running(core, &key)).await?;
                // For a client that names its ports only later.
                if request.param("dryRun").is_some() {
                    return Ok(Status::new(200, "", "").into());
                }
                open(api, peer, Target::Port { pod, port: port_of(request)? }).await?
            }
            _ => return Err(write::method_not_allowed()),
        };
        Ok(Reply::duplex(duplex))
    }
}

async fn exec(api: &Api, key: Key, request: Request) -> Result<Duplex, Status> {
    // Unlike other parameters, an empty one counts.
    let words = request.query.iter().filter(|(name, _)| name == "command");
    let command: Vec<_> = words.map(|(_, word)| word.clone()).collect();
    if command.is_empty() {
        return Err(Status::bad_request("you must specify at least one command for the container"));
    }
    let found = api.engine.read(move |core, _| {
        Ok((container(&core.state.store.require(&key)?, &request)?, running(core, &key)?))
    });
    let (container, (peer, pod)) = found.await?;
    open(api, peer, Target::Exec { pod, container, command }).await
}

pub(crate) fn port_of(request: &Request) -> Result<u16, Status> {
    port(request.param("port").unwrap_or_default())
        .ok_or_else(|| Status::bad_request("port must be a number from 1 to 65535"))
}

fn port(text: &str) -> Option<u16> {
    text.parse().ok().filter(|port| *port != 0)
}

/// The one that the request names, or else the only one.
fn container(pod: &Value, request: &Request) -> Result<String, Status> {
    let names: Vec<&str> = containers(&pod["spec"]).map(|it| it["name"].text()).collect();
    let name = pod["metadata"]["name"].text();
    match (request.param("container"), pod["spec"]["containers"].items()) {
        (Some(wanted), _) if names.contains(&wanted) => Ok(wanted.to_owned()),
        (Some(wanted), _) => Err(format!("container {wanted} is not valid for pod {name}")),
        (None, [only]) => Ok(only["name"].text().to_owned()),
        (None, _) => Err(format!(
            "a container name must be specified for pod {name}, choose one of: [{}]",
            names.join(" ")
        )),
    }
    .map_err(Status::bad_request)
}

fn running(core: &Core, key: &Key) -> Result<(Peer, PodUid), Status> {
    let phase = core.state.store.require(key)?["status"]["phase"].take();
    // An init container runs while its pod is pending, so that is left to the device to refuse.
    let pod = core.state.view.pod(key).filter(|pod| pod.stage >= Stage::Pending);
    let (pod, node) = pod.and_then(|pod| Some((pod, pod.node()?))).ok_or_else(|| {
        Status::bad_request(format!("pod {} is not running; its phase is {phase}", key.name))
    })?;
    let peer = core.fleet.peer(node);
    let peer = peer.ok_or_else(|| unavailable(format!("node {node} is not connected")))?;
    Ok((peer.clone(), pod.uid))
}

pub(crate) async fn open(api: &Api, peer: Peer, target: Target) -> Result<Duplex, Status> {
    let opening = async {
        let mut duplex =
            api.gateway.connect(peer, target).await.ok_or("the node is not connected")?;
        match duplex.read_u8().await.map(Verdict::from) {
            Ok(Verdict::Open) => Ok(duplex),
            Ok(verdict) => Err(format!("the node answered {verdict:?}")),
            Err(error) => Err(error.to_string()),
        }
    };
    let opened = tokio::time::timeout(OPEN_WITHIN, opening).await;
    opened.unwrap_or_else(|_| Err("the node did not answer".into())).map_err(unavailable)
}

pub(crate) fn unavailable(why: String) -> Status {
    Status::new(503, "ServiceUnavailable", why)
}
