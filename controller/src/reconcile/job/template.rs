//! The labels that tie a Job to its pods, and what each pod is told of its index.

use serde_json::{Value, json};

use crate::json::Json;
use crate::pins::Pins;
use crate::reconcile::pods;
use crate::view::JOB_TRACKING;

pub(super) const INDEX: &str = "batch.kubernetes.io/job-completion-index";
const UID: &str = "batch.kubernetes.io/controller-uid";
const INDEX_VARIABLE: &str = "JOB_COMPLETION_INDEX";
/// With an index and a random end, a name still fits a DNS label.
const MAX_NAME_PREFIX: usize = 46;

/// Gives a new Job, which has its uid, a selector that matches no other's pods.
pub(crate) fn generate_selector(job: &mut Value) {
    if job["spec"]["manualSelector"].is_true() {
        return;
    }
    let (name, uid) = (job["metadata"]["name"].clone(), job["metadata"]["uid"].clone());
    let mut labels = job["spec"]["template"]["metadata"]["labels"].clone();
    let inherited = labels == job["metadata"]["labels"];
    for (label, value) in [
        (UID, &uid),
        ("controller-uid", &uid),
        ("batch.kubernetes.io/job-name", &name),
        ("job-name", &name),
    ] {
        labels.set(label, value.clone());
    }
    if inherited {
        job["metadata"].set("labels", labels.clone());
    }
    job["spec"]["template"]["metadata"].set("labels", labels);
    job["spec"]["selector"]["matchLabels"].set(UID, uid);
}

pub(super) fn pod(job: &Value, index: Option<u32>) -> Value {
    let mut pod = pods::from_template(job, &job["spec"]["template"], &Pins::of(job));
    let finalizers = pod["metadata"]["finalizers"]
        .items()
        .iter()
        .cloned()
        .chain([JOB_TRACKING.into()])
        .collect();
    pod["metadata"].set("finalizers", finalizers);
    let Some(index) = index else { return pod };

    let name = job["metadata"]["name"].text();
    let short = name[..name.floor_char_boundary(MAX_NAME_PREFIX)].trim_end_matches('.');
    pod["metadata"].set("generateName", format!("{short}-{index}-").into());
    pod["metadata"]["labels"].set(INDEX, index.to_string().into());
    pod.annotate(INDEX, Some(index.to_string()));
    pod["spec"].set("hostname", format!("{name}-{index}").into());
    // By reference, so that all of the Job's pods share one document on the wire.
    let source = json!({ "fieldRef": { "fieldPath": format!("metadata.labels['{INDEX}']") } });
    for list in ["initContainers", "containers"] {
        for container in
            pod["spec"].get_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
        {
            let mut env = container["env"].items().to_vec();
            if env.iter().all(|variable| variable["name"] != INDEX_VARIABLE) {
                env.push(json!({ "name": INDEX_VARIABLE, "valueFrom": source }));
            }
            container.set("env", env.into());
        }
    }
    pod
}
