//! `metrics.k8s.io`. Devices are asked when someone wants to know, and send nothing otherwise.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use serde_json::{Value, json};
use skerry_objects::selector::LabelSelector;
use skerry_objects::{Kind, Status};
use skerry_protocol::PodUid;
use skerry_protocol::api::{Method, Request};
use skerry_protocol::query::{Load, Query, Usage};
use tokio::time::{Instant, timeout_at};

use super::read::Selection;
use super::route::Scope;
use super::{Api, Reply, write};
use crate::core::Core;
use crate::gateway::{GatewayHandle, Peer};
use crate::json::to_bytes;
use crate::state::State;
use crate::store::Key;

pub(crate) const API_VERSION: &str = "metrics.k8s.io/v1beta1";
/// A device that has not answered by then is left out.
const PATIENCE: Duration = Duration::from_secs(10);
const AT_ONCE: usize = 512;

/// A connected node, and which of its pods were asked about.
struct Subject {
    node: String,
    peer: Peer,
    pods: BTreeMap<PodUid, Key>,
}

/// The usage of nodes or of pods, or of one of them.
pub(super) struct Wanted {
    scope: Scope,
    name: Option<String>,
}

impl Wanted {
    pub(super) fn parse(path: &str) -> Option<Self> {
        let rest = path.strip_prefix("/apis/")?.strip_prefix(API_VERSION)?.strip_prefix('/')?;
        let parts: Vec<_> = rest.trim_end_matches('/').split('/').collect();
        let (kind, namespace, name) = match parts[..] {
            ["nodes"] | ["nodes", _] => (Kind::Node, None, parts.get(1)),
            ["pods"] => (Kind::Pod, None, None),
            ["namespaces", namespace, "pods"] | ["namespaces", namespace, "pods", _] => {
                (Kind::Pod, Some(namespace.to_owned()), parts.get(3))
            }
            _ => return None,
        };
        Some(Self { scope: Scope { kind, namespace }, name: name.map(|&name| name.to_owned()) })
    }

    pub(super) async fn answer(self, api: &Api, request: &Request) -> Result<Reply, Status> {
        if request.method != Method::Get || request.flag("watch") {
            return Err(write::method_not_allowed());
        }
        let (kind, name) = (self.scope.kind, self.name.clone());
        let mut items = measure(api, self, request).await?;
        let Some(name) = name else {
            let kind = format!("{kind}MetricsList");
            let list =
                json!({ "apiVersion": API_VERSION, "kind": kind, "metadata": {}, "items": items });
            return Ok(Reply::json(200, &list));
        };
        let mut item = items.pop().ok_or_else(|| {
            let message = format!(
                "{} {name:?} has no metrics: it is unknown, not running or offline",
                kind.singular()
            );
            Status::new(404, "NotFound", message)
        })?;
        item["apiVersion"] = API_VERSION.into();
        item["kind"] = format!("{kind}Metrics").into();
        Ok(Reply::json(200, &item))
    }
}

/// Each node's answer, in order. `None` where it gave none in time.
pub(crate) async fn ask_all(gateway: &GatewayHandle, nodes: Vec<Peer>) -> Vec<Option<Usage>> {
    let deadline = Instant::now() + PATIENCE;
    let answers = futures::stream::iter(nodes).map(|peer| async move {
        timeout_at(deadline, gateway.ask(peer, Query::Usage)).await.ok()?
    });
    answers.buffered(AT_ONCE).collect().await
}

async fn measure(api: &Api, wanted: Wanted, request: &Request) -> Result<Vec<Value>, Status> {
    let kind = wanted.scope.kind;
    let selection = Selection::of(wanted.scope.clone(), request)?;
    // Fields are only in the stored object, which is not read unless they are asked about.
    let by_field = request.param("fieldSelector").is_some();
    let labels = LabelSelector::parse(request.param("labelSelector").unwrap_or_default())
        .map_err(|error| Status::bad_request(error.to_string()))?;
    let found = api.engine.read(move |core, _| {
        let State { view, store, .. } = &core.state;
        let selected = |key: &Key| {
            wanted.scope.holds(key)
                && wanted.name.as_deref().is_none_or(|name| name == &*key.name)
                && view.objects.get(key).is_some_and(|entry| labels.matches(&entry.meta.labels))
                && (!by_field
                    || store.require(key).is_ok_and(|it| selection.matches(&to_bytes(&it))))
        };
        Ok((subjects(core, selected), core.state.now.stamp()))
    });
    let (subjects, now) = found.await?;
    let answers = ask_all(&api.gateway, subjects.iter().map(|it| it.peer.clone()).collect()).await;

    let amounts = |load: &Load| json!({ "cpu": format!("{}m", load.cpu.0), "memory": format!("{}Ki", load.memory_bytes / 1024) });
    let mut items = Vec::new();
    for (subject, usage) in
        subjects.iter().zip(answers).filter_map(|(it, usage)| Some((it, usage?)))
    {
        let window = format!("{}s", f64::from(usage.window_ms) / 1000.0);
        if kind == Kind::Node {
            let mut used = amounts(&usage.node);
            for (name, bytes) in crate::fleet::totals(&usage.totals) {
                used[name] = bytes.to_string().into();
            }
            items.push(json!({ "metadata": { "name": subject.node }, "timestamp": now, "window": window, "usage": used }));
        }
        for (key, containers) in usage
            .pods
            .iter()
            .filter_map(|(uid, containers)| Some((subject.pods.get(uid)?, containers)))
        {
            let containers: Value = containers
                .iter()
                .map(|(name, load)| json!({ "name": name, "usage": amounts(load) }))
                .collect();
            let metadata = json!({ "name": *key.name, "namespace": *key.namespace });
            items.push(json!({ "metadata": metadata, "timestamp": now, "window": window, "containers": containers }));
        }
    }
    items.sort_by_cached_key(|item| {
        ["namespace", "name"].map(|field| item["metadata"][field].to_string())
    });
    Ok(items)
}

fn subjects(core: &Core, selected: impl Fn(&Key) -> bool) -> Vec<Subject> {
    let view = &core.state.view;
    let subjects =
        view.nodes().filter_map(|(name, _)| {
            let peer = core.fleet.peer(name)?.clone();
            let pods: BTreeMap<_, _> = view
                .pods_of_node(name)
                .filter(|(key, _)| selected(key))
                .map(|(key, pod)| (pod.uid, key.clone()))
                .collect();
            (!pods.is_empty() || selected(&Key::cluster(Kind::Node, name.as_str())))
                .then(|| Subject { node: name.to_string(), peer, pods })
        });
    subjects.collect()
}
