//! The web service that `skerry dev --demo` deploys.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use serde_json::{Value, json};
use skerry_objects::patch::PatchType;
use skerry_objects::{Kind, NODE_PORTS};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::nodes::Node;
use crate::api::{Api, Query};
use crate::bundle::Bundle;
use crate::client::troubles;
use crate::json::{self, list, number, text};
use crate::output::{Columns, cells, note, say};
use crate::readiness::{Progress, progress};
use crate::wasm::Wasm;

const MANIFEST: &[u8] = include_bytes!("../../../../manifests/demo.yaml");
const PROGRAM: &[u8] = include_bytes!("../../../../workloads/prebuilt/hello.wasm");
/// Of both the Deployment and the Service.
const NAME: &str = "hello";
const NODE_PORT: &str = "/spec/ports/0/nodePort";
const NEXT: &[&str] = &[
    "get pods -o wide",
    "logs deploy/hello",
    "scale deploy/hello --replicas=6",
    "rollout restart deploy/hello",
    "describe deploy/hello",
];

/// Allows for compiling the program on a small or busy machine.
const ANSWER_WITHIN: Duration = Duration::from_secs(60);
const ASK_EVERY: Duration = Duration::from_millis(100);
const ASK_FOR: Duration = Duration::from_secs(2);

pub(super) struct Demo {
    claim: Option<Claim>,
}

/// A free node port. The UDP socket keeps another `skerry dev` from choosing it before it is open.
struct Claim {
    port: u16,
    _marker: UdpSocket,
}

fn query(api: &Api, kind: Kind) -> Query {
    Query::named(kind, Some(&api.namespace), NAME)
}

/// The demo's object of this kind, with the program it needs.
fn object(kind: Kind) -> Result<(Value, Vec<Wasm>)> {
    let mut bundle = Bundle::default();
    bundle.add(Path::new("demo.yaml"), MANIFEST);
    bundle.items.retain(|item| item.kind == kind);
    let images = bundle.take_images(|path| Wasm::new(path, Bytes::from_static(PROGRAM)));
    bundle.verdict()?;
    Ok((bundle.items.first().context("the demo's manifest is incomplete")?.value().clone(), images))
}

async fn create(api: &Api, object: &Value) -> Result<()> {
    let outcome = api.apply(&[object], false).await?;
    let refusal = outcome.err().into_iter().flatten().next();
    refusal.map_or(Ok(()), |refusal| Err(refusal.problem).context("cannot deploy the demo"))
}

fn node_port(service: &Value) -> Option<u16> {
    service.pointer(NODE_PORT)?.as_u64()?.try_into().ok()
}

impl Demo {
    /// Makes sure of the Service, on a node port that is free on this machine.
    pub(super) async fn prepare(api: &Api, nodes: &[Node]) -> Result<Self> {
        let services = api.list(&Query::all(Kind::Service, None)).await?;
        let is_demo =
            |service: &Value| Query::of(Kind::Service, service) == query(api, Kind::Service);
        let (stored, others): (Vec<_>, Vec<_>) = services.into_iter().partition(is_demo);
        let (mut fresh, _) = object(Kind::Service)?;
        let Some(wanted) = node_port(stored.first().unwrap_or(&fresh)) else {
            return Ok(Self { claim: None });
        };
        let ports = others.iter().flat_map(|service| list(&service["spec"]["ports"]));
        let taken: BTreeSet<_> = ports.map(|port| number(&port["nodePort"])).collect();
        let candidates = (wanted..=*NODE_PORTS.end()).chain(*NODE_PORTS.start()..wanted);
        let mut candidates = candidates.filter(|port| !taken.contains(&i64::from(*port)));
        let claim =
            candidates.find_map(|port| claim(port, nodes)).context("no node port is free")?;
        if stored.is_empty() {
            fresh.pointer_mut(NODE_PORT).into_iter().for_each(|port| *port = claim.port.into());
            create(api, &fresh).await?;
        } else if claim.port != wanted {
            note(format_args!(
                "Port {wanted} is in use, so the demo moves to port {}.",
                claim.port
            ));
            let patch = json!([{ "op": "replace", "path": NODE_PORT, "value": claim.port }]);
            api.patch(&query(api, Kind::Service), PatchType::Json, &patch).await?;
        }
        Ok(Self { claim: Some(claim) })
    }

    /// Creates the Deployment unless it exists, and says where it answers. Returns what to try next.
    pub(super) async fn deploy(self, api: &Api, nodes: &[Node]) -> Result<&'static [&'static str]> {
        if api.find(&query(api, Kind::Deployment)).await?.is_none() {
            say("Deploying the demo...");
            let (deployment, images) = object(Kind::Deployment)?;
            for image in &images {
                api.upload(image, false).await?;
            }
            create(api, &deployment).await?;
        }
        let Some(claim) = self.claim else {
            say("The Service \"hello\" no longer has a node port, so the demo has no URL.\n");
            return Ok(NEXT);
        };
        let mut survey = Survey::default();
        let settled = timeout(ANSWER_WITHIN, async {
            loop {
                survey = Survey::take(api, nodes, claim.port).await?;
                if survey.settled {
                    return anyhow::Ok(());
                }
                sleep(ASK_EVERY).await;
            }
        });
        if settled.await.ok().transpose()?.is_none() {
            let reasons = troubles(api, Kind::Deployment, &survey.deployment).await;
            note(
                [vec!["Warning: not all of the demo answers.".to_owned()], reasons]
                    .concat()
                    .join("\n  "),
            );
        }
        if survey.deployment["spec"]["replicas"] == 0 {
            say("The demo is scaled to zero, so it has no URL until you scale it up.\n");
        } else if survey.rows.is_empty() {
            say("No pod of the demo is answering.\n");
        } else {
            let table = Columns::default().render(&survey.rows);
            say("The demo answers on each node that runs one of its pods:");
            table.lines().for_each(|line| say(format_args!("  {line}")));
            say("");
        }
        Ok(NEXT)
    }
}

fn claim(port: u16, nodes: &[Node]) -> Option<Claim> {
    let marker = UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
    let in_use = |node: &Node| {
        TcpListener::bind((node.address, port))
            .is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
    };
    (!nodes.iter().any(in_use)).then_some(Claim { port, _marker: marker })
}

#[derive(Default)]
struct Survey {
    deployment: Value,
    /// The URL and name of each node that answers.
    rows: Vec<Vec<String>>,
    /// Nothing more is to be expected.
    settled: bool,
}

impl Survey {
    /// Asks the ports themselves, because after a restart the stored status is that of the last run.
    async fn take(api: &Api, nodes: &[Node], port: u16) -> Result<Self> {
        let Some(deployment) = api.find(&query(api, Kind::Deployment)).await? else {
            return Ok(Self { settled: true, ..Self::default() });
        };
        let pods = api.list(&Query::selected_by(Kind::Pod, &deployment)).await?;
        let runs = |node: &&Node| {
            pods.iter().any(|pod| {
                text(&pod["spec"]["nodeName"]) == node.name && !json::is_terminating(pod)
            })
        };
        let mut hosts: Vec<_> = nodes.iter().filter(runs).collect();
        // Where the nodes share an address, only one of them has the port.
        hosts.dedup_by_key(|node| node.address);
        let mut rows = Vec::new();
        for node in &hosts {
            let address = SocketAddr::from((node.address, port));
            if let Ok(Ok(())) = timeout(ASK_FOR, ask(address)).await {
                let shared = nodes.iter().filter(|other| other.address == node.address).count() > 1;
                rows.push(cells([
                    &format!("http://{address}/"),
                    if shared { "" } else { &node.name },
                ]));
            }
        }
        // Pods on a node that was not started are not worth waiting for.
        let elsewhere = |pod: &Value| {
            pod["spec"]["nodeName"]
                .as_str()
                .is_some_and(|name| nodes.iter().all(|node| node.name != name))
        };
        let rolled_out = !matches!(progress(Kind::Deployment, &deployment), Progress::Waiting(_));
        let settled = rows.len() == hosts.len() && (rolled_out || pods.iter().any(elsewhere));
        Ok(Self { deployment, rows, settled })
    }
}

async fn ask(address: SocketAddr) -> std::io::Result<()> {
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(format!("GET / HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes()).await?;
    stream.read_u8().await?;
    // Reading to the end spares the pod's log a broken connection.
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.map(drop)
}

#[cfg(test)]
mod tests {
    use skerry_objects::admit;

    use super::*;

    #[test]
    fn the_embedded_manifest_is_valid_and_needs_no_file() {
        for (kind, programs) in [(Kind::Deployment, 1), (Kind::Service, 0)] {
            let (object, images) = object(kind).unwrap();
            assert_eq!((json::name(&object), images.len()), (NAME, programs));
            assert_eq!(node_port(&object).is_some(), kind == Kind::Service);
            assert_eq!(admit(kind, object, None).unwrap().warnings, []);
        }
    }

    #[test]
    fn a_port_that_is_open_or_claimed_is_not_free() {
        let nodes = [Node { name: "dev-1".into(), address: Ipv4Addr::LOCALHOST }];
        let open = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        assert!(claim(open.local_addr().unwrap().port(), &nodes).is_none());
        let held = NODE_PORTS.rev().find_map(|port| claim(port, &nodes)).unwrap();
        assert!(claim(held.port, &nodes).is_none());
    }
}
