//! Short ways to write pods that run the toolbox, and to wait for what becomes of them.

use std::net::SocketAddr;

use serde_json::{Value, json};
use skerry_tests::manifest::{container, pod, pod_spec};
use skerry_tests::{Cluster, Pod, ensure, eventually, http};

use super::web;

/// `base`, with the fields of `more`.
pub(crate) fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

/// A toolbox container that runs `script`, with more fields.
pub(crate) fn toolbox(script: &str, more: Value) -> Value {
    with(container("toolbox:v1", &script.split_whitespace().collect::<Vec<_>>()), more)
}

/// A [`web::server`] on a host port, with more fields.
pub(crate) fn server(host_port: u16, more: Value) -> Value {
    with(web::on_host_port(host_port)["containers"][0].take(), more)
}

/// Applies a pod of one container, with more fields in its spec.
#[track_caller]
pub(crate) fn launch(cluster: &Cluster, name: &str, container: Value, more: Value) {
    cluster.apply(pod(name, with(pod_spec(container), more)));
}

/// The part of a pod's spec that lets it run only once.
pub(crate) fn once() -> Value {
    json!({ "restartPolicy": "Never" })
}

pub(crate) fn mount(volume: &str, path: &str) -> Value {
    json!({ "name": volume, "mountPath": path })
}

pub(crate) fn secret(name: &str, data: Value) -> Value {
    json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": name }, "stringData": data })
}

/// Has a server run a script.
pub(crate) fn ask(server: SocketAddr, script: &str) -> Result<String, String> {
    http::get(server, &format!("/{}", script.replace(' ', "+")))
}

/// Waits until a script gives this output.
#[track_caller]
pub(crate) fn answers(server: SocketAddr, script: &str, expected: &str) {
    eventually(&format!("`{script}` gives {expected:?}"), || {
        ask(server, script).and_then(|output| ensure(output == expected, output))
    });
}

/// Demands that a script fails in the guest, and not on the way there.
#[track_caller]
pub(crate) fn refuses(server: SocketAddr, script: &str) {
    let outcome = ask(server, script);
    assert!(
        outcome.as_ref().is_err_and(|why| why.contains("status: 500")),
        "{script}: {outcome:?}"
    );
}

#[track_caller]
pub(crate) fn in_phase(cluster: &Cluster, app: &str, phase: &str) -> Pod {
    cluster.pod_that(app, &format!("is {phase}"), |pod| pod.phase() == phase)
}

/// The reason and the exit code in a container's `state` or `lastState`.
#[track_caller]
pub(crate) fn ending(state: &Value) -> (&str, i64) {
    let end = &state["terminated"];
    end["reason"].as_str().zip(end["exitCode"].as_i64()).unwrap_or_else(|| panic!("{state}"))
}

/// Waits until the container `main` waits for this reason, with `text` in its message.
#[track_caller]
pub(crate) fn waits(cluster: &Cluster, app: &str, reason: &str, text: &str) -> Pod {
    cluster.pod_that(app, &format!("waits with {reason}: {text}"), |pod| {
        let waiting = &pod.container("main")["state"]["waiting"];
        waiting["reason"] == reason && waiting["message"].as_str().unwrap_or("").contains(text)
    })
}

/// Waits for a warning about a pod, with this reason and with `text` in its message.
#[track_caller]
pub(crate) fn warned(cluster: &Cluster, pod: &str, reason: &str, text: &str) {
    eventually(&format!("{pod} has the warning {reason}: {text}"), || {
        let events = cluster.list(&format!("events --field-selector involvedObject.name={pod}"));
        let fits = |event: &Value| {
            let message = event["message"].as_str().unwrap();
            event["type"] == "Warning" && event["reason"] == reason && message.contains(text)
        };
        ensure(events.iter().any(fits), format_args!("{}", json!(events)))
    });
}

/// Waits until a pod is gone.
#[track_caller]
pub(crate) fn gone(cluster: &Cluster, app: &str) {
    eventually(&format!("{app} is gone"), || {
        let pods = cluster.pods(app);
        ensure(pods.is_empty(), pods)
    });
}
