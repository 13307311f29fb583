//! A Service's Endpoints and EndpointSlices. Those made from its pods are only for people and tools
//! to read: nodes are told from the pods themselves.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use skerry_objects::{Kind, Status};
use skerry_protocol::Digest;
use skerry_protocol::pod::Transport;

use super::Placed;
use crate::json::{Json, Labels};
use crate::state::remove::{Propagation, delete_object};
use crate::state::{NAME_ALPHABET, State};
use crate::store::Key;
use crate::view::{Entry, FROM_PODS, MANAGED_BY, SERVICE_NAME, ServiceView, View};

/// The manager of the slices that repeat an Endpoints object which a person wrote.
const MIRRORED: &str = "endpointslicemirroring-controller.k8s.io";
const SKIP_MIRROR: &str = "endpointslice.kubernetes.io/skip-mirror";
const ENDPOINTS_MANAGER: (&str, &str) =
    ("endpoints.kubernetes.io/managed-by", "endpoint-controller");
const HEADLESS: &str = "service.kubernetes.io/headless";
const OVER_CAPACITY: &str = "endpoints.kubernetes.io/over-capacity";
/// As in Kubernetes.
const MAX_IN_SLICE: usize = 100;
const MAX_IN_ENDPOINTS: usize = 1000;

/// Endpoints, in the form of a slice, that have the same ports.
struct Group {
    ports: Vec<Value>,
    endpoints: Vec<Value>,
}

pub(super) fn reconcile(state: &mut State, key: &Key) -> Result<(), Status> {
    let (view, endpoints_key) = (&state.view, key.sibling(Kind::Endpoints, &key.name));
    let mut wanted = BTreeMap::new();
    match view.objects.get(key).zip(view.service(key)) {
        Some((entry, _)) if entry.meta.deleting || view.is_closing(&key.namespace) => return Ok(()),
        Some((entry, service)) if !service.selector.is_empty() => {
            let (groups, mut labels) = (from_pods(view, key, service), entry.meta.labels.clone());
            if service.wire.cluster_ip().is_none() {
                labels.insert(HEADLESS.into(), String::new());
            }
            wanted.extend(slices((key, entry), &labels, FROM_PODS, &groups));
            labels.insert(ENDPOINTS_MANAGER.0.into(), ENDPOINTS_MANAGER.1.into());
            let mut endpoints = endpoints(&groups);
            endpoints["metadata"]["labels"] = json!(labels);
            endpoints["metadata"]["ownerReferences"] = owned_by(key, entry);
            wanted.insert(endpoints_key, endpoints);
        }
        Some(_) => {
            let written = view.objects.get(&endpoints_key).zip(state.store.get(&endpoints_key)?);
            if let Some((entry, object)) = written.filter(|(entry, _)| {
                entry.meta.labels.get(SKIP_MIRROR).is_none_or(|skip| skip != "true")
            }) {
                let groups = from_endpoints(&object);
                wanted.extend(slices(
                    (&endpoints_key, entry),
                    &entry.meta.labels,
                    MIRRORED,
                    &groups,
                ));
            }
        }
        None => {}
    }
    let is_ours = |slice: &&Key| {
        let manager = view.objects.get(slice).and_then(|entry| entry.meta.labels.get(MANAGED_BY));
        manager.is_some_and(|manager| manager == FROM_PODS || manager == MIRRORED)
    };
    let stale = view.slices.get(key).filter(is_ours).filter(|slice| !wanted.contains_key(slice));
    for slice in stale.cloned().collect::<Vec<_>>() {
        delete_object(state, &slice, None, Propagation::Background)?;
    }
    wanted.into_iter().try_for_each(|(key, object)| write(state, &key, object))
}

/// Leaves alone what others have added to the metadata.
fn write(state: &mut State, key: &Key, mut wanted: Value) -> Result<(), Status> {
    if !state.view.objects.contains_key(key) {
        return state.insert(key, &mut wanted);
    }
    state.edit(key, |object| {
        object.annotate(OVER_CAPACITY, wanted.annotation(OVER_CAPACITY).map(str::to_owned));
        for field in ["labels", "ownerReferences"] {
            object["metadata"].set(field, wanted["metadata"][field].take());
        }
        for field in ["subsets", "ports", "endpoints"] {
            match wanted.get_mut(field) {
                Some(value) => object[field] = value.take(),
                None => object.set(field, Value::Null),
            }
        }
    })
}

fn from_pods(view: &View, key: &Key, service: &ServiceView) -> Vec<Group> {
    let mut groups: BTreeMap<Vec<Option<u16>>, Vec<Value>> = BTreeMap::new();
    for it in Placed::behind(view, key) {
        let numbers: Vec<_> =
            service.ports.iter().map(|port| it.pod.port(port.transport, &port.target)).collect();
        if !numbers.is_empty() && numbers.iter().all(Option::is_none) {
            continue;
        }
        let mut endpoint = json!({
            "addresses": [it.ip],
            "conditions": {
                "ready": it.is_ready(service),
                "serving": it.is_serving(),
                "terminating": it.pod.deletion.is_some(),
            },
            "nodeName": it.node.as_str(),
            "targetRef": {
                "kind": "Pod", "namespace": *it.key.namespace, "name": *it.key.name,
                "uid": it.pod.uid.to_string(),
            },
        });
        endpoint.set("hostname", it.hostname(service).into());
        let zone = view.node(it.node).map(|node| node.zone());
        endpoint.set("zone", zone.filter(|zone| !zone.is_empty()).into());
        groups.entry(numbers).or_default().push(endpoint);
    }
    if groups.is_empty() {
        // An empty slice tells a reader that the Service has been seen to.
        groups.insert(Vec::new(), Vec::new());
    }
    let group = |(numbers, endpoints): (Vec<Option<u16>>, _)| {
        let ports = service.ports.iter().zip(numbers).filter_map(|(port, number)| {
            let protocol = if port.transport == Transport::Udp { "UDP" } else { "TCP" };
            Some(json!({ "name": port.name, "port": number?, "protocol": protocol }))
        });
        Group { ports: ports.collect(), endpoints }
    };
    groups.into_iter().map(group).collect()
}

/// The fields that an address of an Endpoints object and an endpoint of a slice share.
fn carry_over(from: &Value, mut to: Value) -> Value {
    for field in ["hostname", "nodeName", "targetRef"] {
        to.set(field, from[field].clone());
    }
    to
}

fn from_endpoints(object: &Value) -> Vec<Group> {
    let group = |subset: &Value| {
        let listed = |field: &str, ready: bool| {
            subset[field].items().iter().map(move |address| {
                carry_over(
                    address,
                    json!({ "addresses": [address["ip"]], "conditions": { "ready": ready } }),
                )
            })
        };
        let all = listed("addresses", true).chain(listed("notReadyAddresses", false));
        let mut ports = subset["ports"].items().to_vec();
        ports.iter_mut().for_each(|port| port["name"] = port["name"].text().into());
        Group { ports, endpoints: all.take(MAX_IN_ENDPOINTS).collect() }
    };
    object["subsets"].items().iter().map(group).collect()
}

fn endpoints(groups: &[Group]) -> Value {
    let (mut object, mut room) = (json!({ "metadata": {} }), MAX_IN_ENDPOINTS);
    let mut subsets = Vec::new();
    for group in groups {
        let mut subset = json!({});
        for (field, ready) in [("addresses", true), ("notReadyAddresses", false)] {
            let mut listed = group.endpoints.iter().filter(|it| {
                it["conditions"]["ready"] == ready
                    && (ready || it["conditions"]["terminating"] != true)
            });
            let taken = listed.by_ref().take(room);
            let addresses: Vec<_> =
                taken.map(|it| carry_over(it, json!({ "ip": it["addresses"][0] }))).collect();
            room -= addresses.len();
            subset.set(field, addresses.into());
            if listed.next().is_some() {
                object.annotate(OVER_CAPACITY, Some("truncated".into()));
            }
        }
        if subset != json!({}) {
            let mut ports = group.ports.clone();
            ports
                .iter_mut()
                .filter(|port| port["name"] == "")
                .for_each(|port| port.set("name", Value::Null));
            subset.set("ports", ports.into());
            subsets.push(subset);
        }
    }
    object.set("subsets", subsets.into());
    object
}

fn owned_by(key: &Key, entry: &Entry) -> Value {
    json!([{
        "apiVersion": key.kind.api_version(), "kind": key.kind.name(), "name": *key.name,
        "uid": *entry.meta.uid, "controller": true, "blockOwnerDeletion": true,
    }])
}

/// A large group is split by a hash of each address, so that one change rewrites one slice.
fn slices(
    (key, owner): (&Key, &Entry),
    labels: &Labels,
    manager: &str,
    groups: &[Group],
) -> BTreeMap<Key, Value> {
    let mut labels = labels.clone();
    labels
        .extend([(SERVICE_NAME.into(), key.name.to_string()), (MANAGED_BY.into(), manager.into())]);
    let mut slices = BTreeMap::new();
    for (index, group) in groups.iter().enumerate() {
        let count = match group.endpoints.len() {
            0..=MAX_IN_SLICE => 1,
            many => many.div_ceil(MAX_IN_SLICE / 2).next_power_of_two(),
        };
        let mut parts = vec![Vec::new(); count];
        for endpoint in &group.endpoints {
            let Digest([high, low, ..]) = Digest::of(endpoint["addresses"][0].text().as_bytes());
            parts[usize::from(u16::from_be_bytes([high, low])) % count].push(endpoint);
        }
        for (part, endpoints) in parts.into_iter().enumerate() {
            let Digest(hash) = Digest::of(format!("{} {index} {part}", owner.meta.uid).as_bytes());
            let letter =
                |byte: &u8| char::from(NAME_ALPHABET[usize::from(*byte) % NAME_ALPHABET.len()]);
            // Ten letters, since nothing looks for a clash among thousands of slices.
            let suffix: String = hash.iter().take(10).map(letter).collect();
            let slice = json!({
                "metadata": { "labels": labels, "ownerReferences": owned_by(key, owner) },
                "addressType": "IPv4",
                "ports": group.ports,
                "endpoints": endpoints,
            });
            slices
                .insert(key.sibling(Kind::EndpointSlice, &format!("{}-{suffix}", key.name)), slice);
        }
    }
    slices
}
