//! The real core on a real store, in virtual time, with devices that do as they are told.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use skerry_objects::{Kind, manifest};
use skerry_protocol::api::{Method, Request};
use skerry_protocol::assignment::Assignment;
use skerry_protocol::keys::PublicKey;
use skerry_protocol::site::Site;
use skerry_protocol::status::{
    Cause, ContainerState, ContainerStatus, HELD, Moment, NodeStatus, Phase, PodStatus, STAGED,
};
use skerry_protocol::{
    ConnectionId, Digest, Down, Hello, Identity, Millicores, PodUid, Resources, Up, capability,
};

use super::{Core, Input, Setup};
use crate::api::{APPLY_PATH, Content, Reply, Route, list, mutate};
use crate::authority::Authority;
use crate::directory::{self, Credential};
use crate::gateway::Peer;
use crate::json::{Json, to_bytes};
use crate::output::Output;
use crate::store::{Disk, Key, Store};
use crate::time::Now;

pub(super) struct Bench {
    pub core: Core,
    pub devices: BTreeMap<String, Device>,
    /// Every output that was not for a device that listens.
    pub spilled: Vec<Output>,
    /// Turns that wrote to the store.
    pub commits: usize,
    authority: Arc<Authority>,
    connections: u64,
    dir: tempfile::TempDir,
}

pub(super) struct Device {
    pub peer: Peer,
    pub run: u64,
    pub deaf: bool,
    /// It never finishes staging a gated pod.
    pub slow: bool,
    /// Pods with another spec than this never become ready.
    pub works_only: Option<Digest>,
    /// How pods have ended, which it reports as long as it is assigned them.
    pub ended: BTreeMap<PodUid, Phase>,
    pub assignment: Option<Assignment>,
    pub site: Option<Site>,
    pub assignments_received: usize,
    pub is_held: bool,
    /// Pods with this spec end again and again.
    pub crashing: Option<Digest>,
    /// Its standbys run.
    pub on_duty: bool,
    seconds: u64,
    sequence: u64,
}

pub(super) fn digest(image: &str) -> Digest {
    Digest::of(image.as_bytes())
}

fn load(dir: &tempfile::TempDir, authority: &Arc<Authority>, seed: u64) -> Core {
    let store = Store::new(Disk::open(&dir.path().join("store")).unwrap());
    let stored_images = vec![digest("v1"), digest("v2")];
    let mut core = Core::load(
        store,
        Setup {
            authority: authority.clone(),
            capabilities: vec![],
            replace_after: crate::REPLACE_AFTER,
            relay: true,
            stored_images,
            seed,
        },
        Now::default(),
    );
    core.receive(Input::RollCalled);
    core
}

impl Bench {
    /// With the images `app:v1` and `app:v2`.
    pub(super) fn with_nodes(names: &[&str]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let authority = Arc::new(Authority::open(&dir.path().join("keys"), true).unwrap());
        let core = load(&dir, &authority, 1);
        let mut bench = Self {
            core,
            devices: BTreeMap::new(),
            spilled: vec![],
            commits: 0,
            authority,
            connections: 0,
            dir,
        };
        bench.tag("app:v1", "v1");
        bench.tag("app:v2", "v2");
        for name in names {
            bench.connect(name);
        }
        bench
    }

    pub(super) fn restart(self) -> Self {
        drop(self.core);
        let mut bench =
            Self { core: load(&self.dir, &self.authority, self.connections + 2), ..self };
        bench.run();
        bench
    }

    pub(super) fn tag(&mut self, name: &str, content: &str) {
        let spec = json!({ "digest": digest(content).to_string(), "size": 8 });
        self.apply(&json!({ "apiVersion": "skerry.dev/v1", "kind": "Image", "metadata": { "name": name }, "spec": spec }).to_string());
    }

    pub(super) fn peer(&mut self, name: &str) -> Peer {
        self.connections += 1;
        let identity = Identity::Node(name.parse().unwrap());
        Peer {
            identity,
            connection: ConnectionId(self.connections),
            session: 1,
            key: PublicKey([0; 32]),
            generation: 1,
        }
    }

    pub(super) fn hello(device: Option<&Device>, run: u64) -> Up {
        let resources =
            Resources { cpu: Millicores(1000), memory_bytes: 1 << 30, pods: 110, containers: 110 };
        Up::Hello(Box::new(Hello {
            run,
            agent_version: "v0".into(),
            capabilities: vec![capability::PODS.into(), capability::CHARTER.into()],
            architecture: "arm64".into(),
            operating_system: "linux".into(),
            os_image: String::new(),
            kernel: String::new(),
            runtime: String::new(),
            capacity: resources,
            allocatable: resources,
            labels: vec![],
            host_address: None,
            peer_port: None,
            ingress_address: None,
            keep_alive_seconds: 25,
            last_stop: Cause::new("FirstStart", ""),
            assignment: device.and_then(|device| device.assignment.as_ref()).map(Assignment::held),
            site: device.and_then(|device| device.site.as_ref()).map(Site::held),
        }))
    }

    /// A new connection. A known device keeps what it holds.
    pub(super) fn connect(&mut self, name: &str) {
        let peer = self.peer(name);
        let keys = Credential::Keys { session: peer.key, certificate: digest(name) };
        directory::register(&mut self.core.state, peer.identity.clone(), keys).unwrap();
        let blank = Device {
            peer: peer.clone(),
            run: 1,
            deaf: false,
            slow: false,
            works_only: None,
            ended: BTreeMap::new(),
            assignment: None,
            site: None,
            assignments_received: 0,
            is_held: false,
            crashing: None,
            on_duty: false,
            seconds: 0,
            sequence: 0,
        };
        let device = self.devices.entry(name.to_owned()).or_insert(blank);
        (device.peer, device.deaf) = (peer.clone(), false);
        self.core.receive(Input::Message(peer, Self::hello(Some(device), device.run)));
        self.run();
    }

    pub(super) fn device(&mut self, name: &str) -> &mut Device {
        self.devices.get_mut(name).unwrap()
    }

    /// Takes turns until nothing is left to do at this time.
    pub(super) fn run(&mut self) {
        for _ in 0..1000 {
            let turn = self.core.finish_turn().unwrap();
            self.commits += usize::from(!turn.changes.is_empty());
            let busy = !turn.outputs.is_empty()
                || self
                    .core
                    .state
                    .queue
                    .deadline()
                    .is_some_and(|at| at <= self.core.state.now.uptime);
            turn.outputs.into_iter().for_each(|output| self.deliver(output));
            if !busy {
                return;
            }
        }
        panic!("the core does not come to rest");
    }

    pub(super) fn wait(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.core.state.now.uptime += Duration::from_secs(1);
            self.core.state.now.wall += Duration::from_secs(1);
            self.devices.values_mut().for_each(|device| device.seconds += 1);
            self.run();
        }
    }

    fn deliver(&mut self, output: Output) {
        let (peer, message) = match &output {
            Output::Send(peer, message) => (peer, message),
            Output::Register(..) => return,
            _ => return self.spilled.push(output),
        };
        let Some(device) =
            self.devices.values_mut().find(|device| device.peer == *peer && !device.deaf)
        else {
            return self.spilled.push(output);
        };
        let key = self.authority.cluster.signing_key;
        match message {
            Down::Assignment(signed) => {
                let assignment = signed.verify(&key).unwrap();
                assert!(device.assignment.as_ref().is_none_or(|held| held.version < assignment.version || *held == assignment));
                device.assignment = Some(assignment);
                device.assignments_received += 1;
            }
            Down::Site(signed) => device.site = Some(signed.verify(&key).unwrap()),
            Down::Welcome { .. } | Down::Ping => {}
            _ => return,
        }
        self.core.receive(Input::Message(peer.clone(), Up::Status(device.status())));
    }

    pub(super) fn call(&mut self, request: Request) -> (u16, Value) {
        let reply = match (request.method, Route::parse(&request.path).unwrap()) {
            (Method::Get, Route::Collection(scope)) => {
                list(&self.core.state.store, scope, &request)
            }
            (_, route) => mutate(&mut self.core.state, route, &request),
        };
        self.run();
        let Reply { code, content: Content::Whole(body), .. } = reply.unwrap_or_else(Reply::from)
        else {
            panic!("a stream")
        };
        (code, serde_json::from_slice(&body).unwrap())
    }

    pub(super) fn apply_request(yaml: &str) -> Request {
        let items: Vec<Value> = manifest::parse(yaml.as_bytes())
            .unwrap()
            .into_iter()
            .map(|document| document.value)
            .collect();
        Request::new(Method::Post, APPLY_PATH).with_body("", to_bytes(&json!({ "items": items })))
    }

    /// The action on each document.
    pub(super) fn apply(&mut self, yaml: &str) -> Vec<String> {
        let (code, body) = self.call(Self::apply_request(yaml));
        assert_eq!(code, 200, "{body}");
        body["results"].items().iter().map(|result| result["action"].text().to_owned()).collect()
    }

    pub(super) fn list(&mut self, kind: Kind) -> Vec<Value> {
        self.call(Request::new(Method::Get, kind.path(None, None))).1["items"].items().to_vec()
    }

    pub(super) fn request(method: Method, kind: Kind, name: &str) -> Request {
        Request::new(method, kind.path(kind.namespaced().then_some("default"), Some(name)))
    }

    pub(super) fn patch(&mut self, kind: Kind, name: &str, patch: Value) {
        let (code, body) = self.call(
            Self::request(Method::Patch, kind, name)
                .with_body("application/merge-patch+json", to_bytes(&patch)),
        );
        assert_eq!(code, 200, "{body}");
    }

    pub(super) fn delete(&mut self, kind: Kind, name: &str) {
        assert_eq!(self.call(Self::request(Method::Delete, kind, name)).0, 200);
    }

    pub(super) fn get(&mut self, kind: Kind, name: &str) -> Value {
        self.core.state.store.require(&Key::new(kind, "default", name)).unwrap()
    }

    /// Has the device send its status, if it can.
    pub(super) fn report(&mut self, name: &str) {
        let device = self.device(name);
        if !device.deaf {
            let input = Input::Message(device.peer.clone(), Up::Status(device.status()));
            self.core.receive(input);
            self.run();
        }
    }

    /// The device's connection ends, and its will arrives.
    pub(super) fn unplug(&mut self, name: &str) {
        self.device(name).deaf = true;
        let peer = self.device(name).peer.clone();
        self.core.receive(Input::Closed(peer));
        self.run();
    }

    /// The messages of the events with this reason.
    pub(super) fn told(&mut self, reason: &str) -> Vec<String> {
        let events = self.list(Kind::Event).into_iter().filter(|event| event["reason"] == reason);
        events.map(|event| event["message"].text().to_owned()).collect()
    }

    /// How many pods each device has been told to run.
    pub(super) fn spread(&self) -> Vec<usize> {
        self.devices
            .values()
            .map(|device| device.assignment.as_ref().map_or(0, |assignment| assignment.pods.len()))
            .collect()
    }
}

impl Device {
    /// Every pod runs and is ready, unless another has replaced it.
    pub(super) fn status(&mut self) -> NodeStatus {
        let pods = self.assignment.iter().flat_map(|assignment| &assignment.pods);
        let pods = pods.clone().map(|pod| {
            let standbys = self.assignment.iter().flat_map(|it| &it.charter.standbys);
            let serves = self.on_duty && standbys.clone().any(|(uid, _)| *uid == pod.uid);
            let is_held = self.is_held && pod.replaces.is_some();
            let (gated, crashes) =
                ((pod.gated && !serves) || is_held, self.crashing == Some(pod.spec));
            let ready = self.works_only.is_none_or(|spec| spec == pod.spec)
                && !gated
                && !crashes
                && !self.ended.contains_key(&pod.uid)
                && !pods
                    .clone()
                    .any(|other| other.replaces == Some(pod.uid) && !other.gated && !self.is_held);
            let state = match crashes {
                true => ContainerState::Waiting(Cause::new("CrashLoopBackOff", "")),
                false => ContainerState::Running { since: Moment(0) },
            };
            let containers = vec![ContainerStatus {
                state,
                last: None,
                restarts: crashes.into(),
                started: true,
                ready,
                earlier_image: None,
            }];
            PodStatus {
                uid: pod.uid,
                phase: match self.ended.get(&pod.uid) {
                    Some(phase) => *phase,
                    None if gated => Phase::Pending,
                    None => Phase::Running,
                },
                initialized: true,
                ready,
                cause: (gated && !self.slow)
                    .then(|| Cause::new(if pod.gated { STAGED } else { HELD }, "")),
                containers,
            }
        });
        self.sequence += 1;
        NodeStatus {
            sequence: self.sequence,
            assignment: self.assignment.as_ref().map(|assignment| assignment.version),
            site: self.site.as_ref().map(|site| site.version),
            pods: pods.collect(),
            now: Moment(self.seconds * 1000),
            is_held: self.is_held,
            ..NodeStatus::default()
        }
    }
}
