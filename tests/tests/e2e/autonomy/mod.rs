//! What a site does without its controller, and rollouts that cannot take a fleet down.

mod bundles;
mod gates;
mod lending;
mod standbys;
mod waves;

use serde_json::{Value, json};
use skerry_tests::Agent;
use skerry_tests::manifest::{daemon_set, pod_spec};

use crate::support::pods::{answers, server};

const PORT: u16 = 8080;

/// A daemon on [`PORT`] that tells its version. The version `bad` ends at once.
fn daemon(version: &str, notes: Value) -> Value {
    let mut container = server(PORT, json!({ "env": [{ "name": "VERSION", "value": version }] }));
    if version == "bad" {
        container["args"] = json!(["exit", "1"]);
    }
    let mut set = daemon_set("app", pod_spec(container));
    set["metadata"]["annotations"] = notes;
    set
}

#[track_caller]
fn runs(agent: &Agent, version: &str) {
    answers(agent.port(PORT), "env VERSION", &format!("{version}\n"));
}
