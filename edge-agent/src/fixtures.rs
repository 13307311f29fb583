//! Small pods for tests.

use std::sync::Arc;

use skerry_protocol::assignment::AssignedPod;
use skerry_protocol::pod::{Amounts, Container, Image, PodSpec, RestartPolicy, Role, Source};
use skerry_protocol::{Digest, PodUid, encode};

use crate::ledger::Pod;
use crate::pod::NodeFacts;

pub(crate) fn uid(number: u8) -> PodUid {
    PodUid([number; 16])
}

pub(crate) fn image(name: &str, version: u8) -> Image {
    Image { name: name.into(), digest: Digest::of(format!("{name}{version}").as_bytes()) }
}

pub(crate) fn container(role: Role, version: u8) -> Container {
    Container {
        name: "app".into(),
        role,
        image: image("app", version),
        command: Vec::new(),
        args: Vec::new(),
        env_from: Vec::new(),
        env: Vec::new(),
        ports: Vec::new(),
        requests: Amounts::default(),
        limits: Amounts::default(),
        mounts: Vec::new(),
        startup: None,
        readiness: None,
        liveness: None,
        post_start: None,
        pre_stop: None,
    }
}

pub(crate) fn spec(version: u8) -> PodSpec {
    PodSpec {
        edge: Default::default(),
        containers: vec![container(Role::Main, version)],
        volumes: Vec::new(),
        restart: RestartPolicy::Always,
        grace_seconds: 30,
        priority: 0,
        egress: Vec::new(),
        lease_seconds: None,
    }
}

pub(crate) fn record(number: u8, spec: &PodSpec) -> AssignedPod {
    AssignedPod {
        uid: uid(number),
        namespace: "default".into(),
        name: format!("pod-{number}"),
        ip: [240, 0, 0, number].into(),
        spec: Digest::of(&encode(spec)),
        sources: Vec::new(),
        replaces: None,
        finished: false,
        gated: false,
    }
}

pub(crate) fn pod(spec: PodSpec, sources: &[(Source, &[(&str, &str)])]) -> Pod {
    let data = |pairs: &[(&str, &str)]| {
        Arc::new(
            pairs.iter().map(|(key, text)| (key.to_string(), text.to_string().into())).collect(),
        )
    };
    let sources = sources.iter().map(|(source, pairs)| (source.clone(), data(pairs))).collect();
    Pod { record: record(1, &spec), spec: Arc::new(spec), sources }
}

pub(crate) fn facts() -> NodeFacts {
    let allocatable = skerry_protocol::Resources {
        cpu: skerry_protocol::Millicores(1500),
        memory_bytes: 1 << 30,
        pods: 110,
        containers: 110,
    };
    NodeFacts {
        name: "node".parse().unwrap(),
        host_address: Some([127, 0, 0, 1].into()),
        allocatable,
    }
}

/// What a power cut or a bad card may leave of a file: nothing, a part, zeros or a flipped bit.
pub(crate) fn wrecks(good: &[u8]) -> impl Iterator<Item = Option<Vec<u8>>> {
    let places = (0..good.len()).step_by(good.len().div_ceil(12)).chain([good.len() - 1]);
    let damaged = places.flat_map(|at| {
        let (head, mut flipped) = (&good[..at], good.to_vec());
        flipped[at] ^= 4;
        [head.to_vec(), [head, &vec![0; good.len() - at]].concat(), flipped]
    });
    damaged.filter(move |bad| bad != good).map(Some).chain([None])
}

pub(crate) fn wreck(path: &std::path::Path, state: Option<&[u8]>) {
    match state {
        Some(bytes) => std::fs::write(path, bytes).unwrap(),
        None => crate::data_dir::remove(path),
    }
}
