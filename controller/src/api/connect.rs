//! Connections from a user into a pod.

use std::time::Duration;

use skerry_io::Duplex;
use skerry_objects::Status;
use skerry_protocol::api::Request;
use skerry_protocol::tunnel::{Target, Verdict};
use tokio::io::AsyncReadExt;

use super::{Api, Content, Reply};
use crate::core::Core;
use crate::gateway::Peer;
use crate::store::Key;
use crate::view::{PodView, Stage};

/// For the device to answer, on a slow link.
const OPEN_WITHIN: Duration = Duration::from_secs(30);

/// One TCP connection to the pod's port `port`.
pub(super) async fn port_forward(api: &Api, key: Key, request: &Request) -> Result<Reply, Status> {
    let port = request.param("port").and_then(|port| port.parse().ok()).filter(|port| *port != 0);
    let port = port.ok_or_else(|| Status::bad_request("port must be a number from 1 to 65535"))?;
    let (peer, pod) = api
        .engine
        .read(move |core, _| running(core, &key).map(|(peer, pod)| (peer, pod.uid)))
        .await?;
    let duplex = open(api, peer, Target::Port { pod, port }).await?;
    Ok(Reply { code: 200, warnings: Vec::new(), content: Content::Duplex(duplex) })
}

fn running<'a>(core: &'a Core, key: &Key) -> Result<(Peer, &'a PodView), Status> {
    let phase = core.state.store.require(key)?["status"]["phase"].take();
    let pod = core.state.view.pod(key).filter(|pod| pod.stage >= Stage::Unknown);
    let (pod, node) = pod.and_then(|pod| Some((pod, pod.node()?))).ok_or_else(|| {
        Status::bad_request(format!("pod {} is not running; its phase is {phase}", key.name))
    })?;
    let peer = core
        .fleet
        .peer(node)
        .ok_or_else(|| unavailable(format!("node {node} is not connected")))?;
    Ok((peer.clone(), pod))
}

async fn open(api: &Api, peer: Peer, target: Target) -> Result<Duplex, Status> {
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

fn unavailable(why: String) -> Status {
    Status::new(503, "ServiceUnavailable", why)
}
