//! `skerry port-forward`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;
use skerry_objects::{Kind, Status, printable};
use skerry_protocol::api::{Method, Request};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc};

use super::pick::{one_pod, pod_or_owner};
use crate::api::{Api, Query};
use crate::config::Options;
use crate::json::{self, list, plain};
use crate::output::{note, print};

/// Open at once. Later ones wait in the listener's backlog.
const MAX_CONNECTIONS: usize = 64;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A pod, or deploy/NAME, rs/NAME or svc/NAME for one of its pods
    #[arg(value_name = "POD")]
    target: String,
    /// As in 8080, 8080:80 or 8080:http; with :80 any free port is taken
    #[arg(value_name = "[LOCAL:]REMOTE", required = true)]
    ports: Vec<String>,
    /// Where to listen: localhost, or addresses separated by commas
    #[arg(long, value_delimiter = ',', default_value = "localhost")]
    address: Vec<String>,
}

pub(super) async fn run(args: Args, options: &Options) -> Result<()> {
    let api = Api::connect(options).await?;
    let object = pod_or_owner(&api, &args.target).await?;
    let pod = one_pod(&api, &object).await?;
    ensure!(
        pod["status"]["phase"] == "Running",
        "unable to forward port because pod is not running. Current status={}",
        plain(&pod["status"]["phase"])
    );
    let ports = args.ports.iter().map(|text| ports(text, &object, &pod));
    let path = Query::of(Kind::Pod, &pod).path() + "/portforward";
    let (room, (fatal, mut failed)) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), mpsc::channel(1));
    for (local, remote) in ports.collect::<Result<Vec<_>>>()? {
        for listener in listen(&args.address, local).await? {
            print(format!("Forwarding from {} -> {remote}\n", listener.local_addr()?))?;
            let request = Request::new(Method::Post, &path).with_param("port", remote);
            let forwarder = Forwarder { api: api.clone(), request, fatal: fatal.clone() };
            tokio::spawn(forwarder.serve(listener, room.clone()));
        }
    }
    failed.recv().await.map_or(Ok(()), Err)
}

/// The local port, and the pod's.
fn ports(text: &str, object: &Value, pod: &Value) -> Result<(u16, u16)> {
    let (local, remote) = text.split_once(':').map_or((None, text), |(l, r)| (Some(l), r));
    let number = |port: &Value| u16::try_from(port.as_u64()?).ok();
    let is_tcp = |port: &&Value| port["protocol"] != "UDP";
    let of_pod = |port: &str| {
        let containers =
            list(&pod["spec"]["initContainers"]).iter().chain(list(&pod["spec"]["containers"]));
        let mut ports = containers.flat_map(|container| list(&container["ports"])).filter(is_tcp);
        let named = || number(&ports.find(|it| it["name"] == port)?["containerPort"]);
        let found = port.parse().ok().filter(|number| *number != 0).or_else(named);
        found.with_context(|| format!("pod {} has no TCP port {port:?}", json::name(pod)))
    };
    let (shown, remote) = if object["kind"] == Kind::Service.name() {
        let mut ports = list(&object["spec"]["ports"]).iter().filter(is_tcp);
        let port = ports.find(|port| port["name"] == remote || plain(&port["port"]) == remote);
        let port = port.with_context(|| {
            format!("Service {} has no TCP port {remote:?}", json::name(object))
        })?;
        (number(&port["port"]), of_pod(&plain(&port["targetPort"]))?)
    } else {
        (None, of_pod(remote)?)
    };
    let local = match local {
        None => shown.unwrap_or(remote),
        Some("") => 0,
        Some(local) => local.parse().map_err(|_| anyhow!("{local:?} is not a port number"))?,
    };
    Ok((local, remote))
}

async fn listen(addresses: &[String], mut port: u16) -> Result<Vec<TcpListener>> {
    let mut listeners = Vec::new();
    for text in addresses {
        let (first, optional) = match (text.as_str(), text.parse::<IpAddr>()) {
            ("localhost", _) => (Ipv4Addr::LOCALHOST.into(), Some(Ipv6Addr::LOCALHOST)),
            (_, Ok(address)) => (address, None),
            _ => bail!("--address takes localhost or an IP address, and {text:?} is neither"),
        };
        let address = SocketAddr::new(first, port);
        let listener = TcpListener::bind(address).await;
        let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
        port = listener.local_addr()?.port();
        listeners.push(listener);
        if let Some(address) = optional {
            listeners.extend(TcpListener::bind((address, port)).await);
        }
    }
    Ok(listeners)
}

#[derive(Clone)]
struct Forwarder {
    api: Api,
    request: Request,
    /// For what no later connection would get past.
    fatal: mpsc::Sender<anyhow::Error>,
}

impl Forwarder {
    async fn serve(self, listener: TcpListener, room: Arc<Semaphore>) {
        while let Ok(permit) = room.clone().acquire_owned().await {
            let socket = match listener.accept().await {
                Ok((socket, _)) => socket,
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => continue,
                Err(error) => return drop(self.fatal.try_send(error.into())),
            };
            let forwarder = self.clone();
            tokio::spawn(async move {
                let Err(error) = forwarder.forward(socket).await else { return };
                drop(permit);
                match error.downcast_ref::<Status>().map(|status| status.code) {
                    Some(403 | 404) => drop(forwarder.fatal.try_send(error)),
                    _ => note(format_args!("error forwarding: {}", printable(&error.to_string()))),
                }
            });
        }
    }

    async fn forward(&self, mut socket: TcpStream) -> Result<()> {
        // A reader of this may have left, and forwarding goes on.
        let _ = print(format!("Handling connection for {}\n", socket.local_addr()?.port()));
        socket.set_nodelay(true)?;
        let carry =
            async { Ok(self.api.tunnel(self.request.clone()).await?.splice(&mut socket).await?) };
        // A reset, so that the client does not take a cut answer for a whole one.
        carry.await.inspect_err(|_: &anyhow::Error| drop(socket.set_zero_linger()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn ports_read_as_in_kubectl() {
        let container = json!({ "ports": [{ "name": "http", "containerPort": 8080 }] });
        let pod = json!({ "kind": "Pod", "spec": { "containers": [container] } });
        let port = json!({ "name": "web", "port": 80, "targetPort": "http" });
        let service = json!({ "kind": "Service", "spec": { "ports": [port] } });
        for (text, object, expected) in [
            ("9", &pod, Some((9, 9))),
            ("1:http", &pod, Some((1, 8080))),
            (":9", &pod, Some((0, 9))),
            ("80", &service, Some((80, 8080))),
            ("1:web", &service, Some((1, 8080))),
            ("8080", &service, None),
            ("1:0", &pod, None),
            ("1:70000", &pod, None),
            ("x:9", &pod, None),
        ] {
            assert_eq!(ports(text, object, &pod).ok(), expected, "{text}");
        }
    }
}
