//! The one pod that a command acts on, as `deploy/web` or `svc/web` names it.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use skerry_objects::Kind;

use super::targets::named;
use crate::api::{Api, Query};
use crate::json::{self, text};
use crate::output::note;

/// A bare name is a pod's.
pub(super) async fn pod_or_owner(api: &Api, target: &str) -> Result<Value> {
    let (kind, name) = target.split_once('/').unwrap_or(("pod", target));
    let kind = Kind::from_alias(kind)?;
    ensure!(
        kind != Kind::CronJob,
        "the pods of a CronJob belong to its Jobs; name one as job/NAME"
    );
    ensure!(
        matches!(kind, Kind::Pod | Kind::Service) || kind.pod_template().is_some(),
        "{} have no pods; name a pod, deploy/NAME or svc/NAME",
        kind.plural()
    );
    api.get(&Query { namespace: Some(api.namespace.clone()), ..named(kind, name)? }).await
}

/// The pod itself, or the owner's that is most likely to answer.
pub(super) async fn one_pod(api: &Api, object: &Value) -> Result<Value> {
    if object["kind"] == Kind::Pod.name() {
        return Ok(object.clone());
    }
    let target = format!("{}/{}", text(&object["kind"]).to_lowercase(), json::name(object));
    let query = Query::selected_by(Kind::Pod, object);
    ensure!(!query.labels.is_empty(), "{target} has no selector, and so no pods");
    let pods = api.list(&query).await?;
    let count = pods.len();
    let pod = pods.into_iter().max_by_key(|pod| {
        let created = text(&pod["metadata"]["creationTimestamp"]).to_owned();
        let is_running = pod["status"]["phase"] == "Running";
        (!json::is_terminating(pod), json::is_ready(pod), is_running, created)
    });
    let pod = pod.with_context(|| format!("{target} has no pods"))?;
    if count > 1 {
        note(format_args!("Found {count} pods, using pod/{}", json::name(&pod)));
    }
    Ok(pod)
}
