//! `metrics.k8s.io`. Devices are asked when someone wants to know, and send nothing otherwise.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use serde_json::{Value, json};
use skerry_objects::selector::LabelSelector;
use skerry_objects::{Kind, Status};
use skerry_protocol::PodUid;
use skerry_protocol::api::Request;
use skerry_protocol::query::{Load, Query, Usage};
use tokio::time::{Instant, timeout_at};

use super::route::Scope;
use super::{Api, Reply};
use crate::core::Core;
use crate::gateway::Peer;
use crate::store::Key;

/// A device that has not answered by then is left out.
const PATIENCE: Duration = Duration::from_secs(10);
const AT_ONCE: usize = 512;

/// A connected node, and which of its pods were asked about.
struct Subject {
    node: String,
    peer: Peer,
    pods: BTreeMap<PodUid, Key>,
}

pub(super) async fn list(api: &Api, scope: Scope, request: &Request) -> Result<Reply, Status> {
    let kind = scope.kind;
    let labels = LabelSelector::parse(request.param("labelSelector").unwrap_or_default())
        .map_err(|error| Status::bad_request(error.to_string()))?;
    let (subjects, now) = api
        .engine
        .read(move |core, _| Ok((subjects(core, &scope, &labels), core.state.now.stamp())))
        .await?;
    let deadline = Instant::now() + PATIENCE;
    let answers = futures::stream::iter(subjects).map(|subject| async move {
        let usage: Usage =
            timeout_at(deadline, api.ask(subject.peer.clone(), Query::Usage)).await.ok()??;
        Some((subject, usage))
    });
    let answers: Vec<_> = answers.buffered(AT_ONCE).collect().await;

    let amounts = |load: &Load| json!({ "cpu": format!("{}m", load.cpu.0), "memory": format!("{}Ki", load.memory_bytes / 1024) });
    let mut items = Vec::new();
    for (subject, usage) in answers.into_iter().flatten() {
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
    Ok(Reply::json(
        200,
        &json!({ "apiVersion": "metrics.k8s.io/v1beta1", "kind": format!("{kind}MetricsList"), "metadata": {}, "items": items }),
    ))
}

fn subjects(core: &Core, scope: &Scope, labels: &LabelSelector) -> Vec<Subject> {
    let view = &core.state.view;
    let selected = |key: &Key| {
        scope.holds(key)
            && view.objects.get(key).is_some_and(|entry| labels.matches(&entry.meta.labels))
    };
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
