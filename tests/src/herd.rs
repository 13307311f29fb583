//! Many devices in one process: real keys, TLS connections and sessions, and no pods.

use std::time::Duration;

use futures::StreamExt;
use skerry_io::{Client, ClientCertificate, Credentials, Event, Login};
use skerry_protocol::enrol::{Join, JoinToken};
use skerry_protocol::keys::{SecretKey, TlsKey};
use skerry_protocol::status::{Cause, NodeStatus};
use skerry_protocol::{Backoff, Down, Hello, Identity, NodeName, Resources, Up};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use crate::{Cluster, PATIENCE};

const KEEP_ALIVE: Duration = Duration::from_secs(25);
const JOINING_AT_ONCE: usize = 32;

pub struct Herd {
    /// What each says when it connects.
    pub hello: Hello,
    devices: Vec<Credentials>,
    connections: JoinSet<()>,
    runtime: Runtime,
}

impl Herd {
    /// Registers `herd-0` and so on. They are not connected yet.
    pub fn join(cluster: &Cluster, count: usize) -> Self {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
        rustix::process::setrlimit(
            rustix::process::Resource::Nofile,
            rustix::process::Rlimit { current: limit.maximum, ..limit },
        )
        .unwrap();
        let token: JoinToken = cluster.token().parse().unwrap();
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let joins = futures::stream::iter(0..count)
            .map(|number| join(&token, format!("herd-{number}").parse().unwrap()));
        let devices = runtime.block_on(async {
            tokio::time::timeout(5 * PATIENCE, joins.buffer_unordered(JOINING_AT_ONCE).collect())
                .await
        });
        Self {
            hello: hello(),
            devices: devices.expect("the herd joins"),
            connections: JoinSet::new(),
            runtime,
        }
    }

    /// For a test that plays one of them itself: its keys, and its hello.
    pub fn device(&self, number: usize) -> (Credentials, Up) {
        (self.devices[number].clone(), Up::Hello(self.hello.clone().into()))
    }

    /// All dial in the same instant, which is worse than agents, with their jitter, ever do.
    pub fn connect(&mut self) {
        for device in self.devices.clone() {
            self.connections
                .spawn_on(stay_connected(device, self.hello.clone()), self.runtime.handle());
        }
    }

    pub fn disconnect(&mut self) {
        self.runtime.block_on(self.connections.shutdown());
    }
}

async fn join(token: &JoinToken, name: NodeName) -> Credentials {
    let credentials = Credentials::joiner(token, SecretKey::generate().unwrap());
    let tls = TlsKey::generate().unwrap();
    let request = Up::Join(Join {
        secret: token.secret.clone(),
        name: name.clone(),
        tls_public_key: tls.public().unwrap(),
    });
    let mut client = Client::connect(&credentials, KEEP_ALIVE, PATIENCE).await.unwrap();
    loop {
        match client.next().await.unwrap() {
            Event::Established => client.sender().send(&request).unwrap(),
            Event::Message(Down::Joined(joined)) => {
                let login =
                    Login::Certificate(ClientCertificate { der: joined.certificate, key: tls });
                return Credentials { identity: Identity::Node(name), login, ..credentials };
            }
            _ => {}
        }
    }
}

async fn stay_connected(device: Credentials, hello: Hello) {
    let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
    loop {
        converse(&device, &hello).await;
        tokio::time::sleep(backoff.jittered(fastrand::u64(..))).await;
    }
}

async fn converse(device: &Credentials, hello: &Hello) -> Option<()> {
    let mut client = Client::connect(device, KEEP_ALIVE, Duration::from_secs(20)).await.ok()?;
    let (mut status, key) = (NodeStatus::default(), device.cluster.signing_key);
    loop {
        match client.next().await.ok()? {
            Event::Established => client.sender().send(&Up::Hello(hello.clone().into())).ok()?,
            Event::Message(message) => {
                match message {
                    Down::Assignment(signed) => {
                        status.assignment = Some(signed.verify(&key).ok()?.version)
                    }
                    Down::Site(signed) => status.site = Some(signed.verify(&key).ok()?.version),
                    _ => continue,
                }
                status.sequence += 1;
                client.sender().send(&Up::Status(status.clone())).ok()?;
            }
            Event::Rejected(_) | Event::ControllerGone => {}
        }
    }
}

/// With no capabilities, so that no pod is sent its way.
fn hello() -> Hello {
    Hello {
        run: 1,
        agent_version: "herd".into(),
        capabilities: Vec::new(),
        architecture: "arm64".into(),
        operating_system: "linux".into(),
        os_image: String::new(),
        kernel: String::new(),
        runtime: String::new(),
        capacity: Resources::default(),
        allocatable: Resources::default(),
        labels: vec![("herd".into(), "true".into())],
        host_address: None,
        peer_port: None,
        ingress_address: None,
        assignment: None,
        site: None,
        keep_alive_seconds: 25,
        last_stop: Cause::new("FirstStart", ""),
    }
}
