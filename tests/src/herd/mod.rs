//! The fleet simulator: many devices in one process, with real keys, TLS connections and sessions, the
//! agent's own rules for when to connect and report, and no sandbox.

mod device;

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use skerry_io::{Client, ClientCertificate, Credentials, Event, Login};
use skerry_protocol::enrol::{Join, JoinToken};
use skerry_protocol::keys::{SecretKey, TlsKey};
use skerry_protocol::status::Cause;
use skerry_protocol::{Down, Hello, Identity, Millicores, NodeName, Resources, Up, capability};
use tokio::runtime::Runtime;
use tokio::sync::watch;

use self::device::Device;
pub use self::device::Tally;
use crate::{Cluster, PATIENCE};

const KEEP_ALIVE: Duration = Duration::from_secs(25);
const JOINING_AT_ONCE: usize = 32;

pub struct Herd {
    /// What each says when it connects.
    pub hello: Hello,
    devices: Vec<Credentials>,
    pub tally: Arc<Tally>,
    site_size: Option<usize>,
    /// Whether their links are up. `None` before the first time.
    links: Option<watch::Sender<bool>>,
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
            tokio::time::timeout(5 * PATIENCE, joins.buffered(JOINING_AT_ONCE).collect()).await
        });
        Self {
            hello: hello(),
            devices: devices.expect("the herd joins"),
            tally: Arc::default(),
            site_size: None,
            links: None,
            runtime,
        }
    }

    /// For a test that plays one of them itself: its keys, and its hello.
    pub fn device(&self, number: usize) -> (Credentials, Up) {
        (self.devices[number].clone(), Up::Hello(self.hello.clone().into()))
    }

    /// Before they connect: they take pods, and stand in sites of that many.
    pub fn furnish(&mut self, site_size: usize) {
        let resources =
            Resources { cpu: Millicores(4000), memory_bytes: 1 << 30, pods: 110, containers: 110 };
        let capabilities =
            [capability::PODS, capability::VOLUMES, capability::CHARTER, capability::EDGE];
        (self.hello.capacity, self.hello.allocatable) = (resources, resources);
        (self.hello.capabilities, self.site_size) =
            (capabilities.map(String::from).into(), Some(site_size));
    }

    /// All dial in the same instant, which is worse than agents, with their jitter, ever do.
    pub fn connect(&mut self) {
        let start = || {
            let (links, link) = watch::channel(true);
            for (number, credentials) in self.devices.iter().cloned().enumerate() {
                let mut hello = self.hello.clone();
                if let Some(size) = self.site_size {
                    hello.labels.push((
                        "topology.kubernetes.io/zone".into(),
                        format!("site-{}", number / size),
                    ));
                    // Nothing dials these.
                    (hello.host_address, hello.peer_port) =
                        (Some([127, 0, 1, (number % size) as u8].into()), Some(7473));
                }
                self.runtime
                    .spawn(Device::new(credentials, hello, self.tally.clone()).run(link.clone()));
            }
            links
        };
        self.links.get_or_insert_with(start).send_replace(true);
    }

    /// They keep their pods.
    pub fn disconnect(&mut self) {
        self.links.as_ref().map(|links| links.send_replace(false));
        crate::eventually("the herd is offline", || {
            crate::ensure(self.tally.settled() == 0, self.tally.settled())
        });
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
