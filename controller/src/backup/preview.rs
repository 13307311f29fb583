//! What the devices would do if they followed a restored store.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use serde::{Deserialize, Serialize};
use skerry_objects::Status;
use skerry_protocol::NodeName;
use skerry_protocol::query::{PodSummary, Query};
use tokio::time::{Instant, sleep, timeout_at};

use crate::api::Api;
use crate::view::{Stage, View};

/// For the connected nodes of one round to answer.
const PATIENCE: Duration = Duration::from_secs(10);
const BETWEEN_ROUNDS: Duration = Duration::from_millis(500);
const AT_ONCE: usize = 512;

#[derive(Debug, Serialize, Deserialize)]
pub struct NodePreview {
    pub node: String,
    /// `None` if the node has not answered.
    pub outlook: Option<Outlook>,
}

/// Pods, as `NAMESPACE/NAME`.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outlook {
    pub stop: Vec<String>,
    pub restart: Vec<String>,
    pub start: Vec<String>,
}

/// Asks each node as it connects, until all have answered or `wait` is over.
pub(crate) async fn preview(api: &Api, wait: Duration) -> Result<Vec<NodePreview>, Status> {
    let (started, mut outlooks) = (Instant::now(), BTreeMap::<NodeName, Outlook>::new());
    loop {
        let nodes: Vec<_> = api
            .engine
            .read(|core, _| {
                let names = core.state.view.nodes().map(|(name, _)| name);
                Ok(names.map(|name| (name.clone(), core.fleet.peer(name).cloned())).collect())
            })
            .await?;
        let unasked = nodes.iter().filter(|(name, _)| !outlooks.contains_key(name));
        let unasked: Vec<_> =
            unasked.filter_map(|(name, peer)| Some((name.clone(), peer.clone()?))).collect();
        let deadline = Instant::now() + PATIENCE;
        let answers = futures::stream::iter(unasked).map(|(name, peer)| async move {
            let running: Vec<_> =
                timeout_at(deadline, api.gateway.ask(peer, Query::Pods)).await.ok()??;
            let compared = api.engine.read(move |core, _| {
                let outlook = compare(&wanted(&core.state.view, &name), &running);
                Ok((name, outlook))
            });
            compared.await.ok()
        });
        let answers: Vec<_> = answers.buffer_unordered(AT_ONCE).collect().await;
        outlooks.extend(answers.into_iter().flatten());
        if started.elapsed() >= wait || nodes.iter().all(|(name, _)| outlooks.contains_key(name)) {
            let preview = |(name, _): (NodeName, _)| NodePreview {
                outlook: outlooks.remove(&name),
                node: name.to_string(),
            };
            return Ok(nodes.into_iter().map(preview).collect());
        }
        sleep(BETWEEN_ROUNDS).await;
    }
}

fn wanted(view: &View, node: &NodeName) -> Vec<PodSummary> {
    let pods = view.pods_of_node(node).filter_map(|(key, pod)| {
        Some(PodSummary {
            uid: pod.uid,
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
            spec: pod.template.as_ref()?.digest,
            active: pod.deletion.is_none() && pod.stage != Stage::Finished,
        })
    });
    pods.collect()
}

pub(super) fn compare(wanted: &[PodSummary], present: &[PodSummary]) -> Outlook {
    let title = |pod: &PodSummary| format!("{}/{}", pod.namespace, pod.name);
    let mut outlook = Outlook::default();
    for pod in present.iter().filter(|pod| pod.active) {
        match wanted.iter().find(|it| it.active && it.uid == pod.uid) {
            None => outlook.stop.push(title(pod)),
            Some(it) if it.spec != pod.spec => outlook.restart.push(title(pod)),
            Some(_) => {}
        }
    }
    let absent =
        wanted.iter().filter(|it| it.active && present.iter().all(|pod| pod.uid != it.uid));
    outlook.start = absent.map(title).collect();
    [&mut outlook.stop, &mut outlook.restart].into_iter().for_each(|pods| pods.sort());
    outlook
}
