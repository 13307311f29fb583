//! Mosquitto's clients, aimed at a test's own broker.

use std::net::SocketAddr;
use std::process::Command;

use serde_json::Value;
use skerry_tests::{Cluster, PATIENCE, program, run};

pub(crate) const APPLY: &str = "skerry/default/apply/admin";
pub(crate) const RESULT: &str = "skerry/default/result/admin";

/// One of the clients, speaking MQTT 5 at QoS 1.
pub(crate) fn client(name: &str, broker: SocketAddr) -> Option<Command> {
    let mut command = program(name)?;
    // The clients read default options from the user's settings.
    command.env_remove("HOME").env_remove("XDG_CONFIG_HOME");
    command.args([
        "-V",
        "5",
        "-q",
        "1",
        "-h",
        &broker.ip().to_string(),
        "-p",
        &broker.port().to_string(),
    ]);
    Some(command)
}

/// A client that trusts the embedded broker, and has no certificate of its own.
pub(crate) fn stranger(name: &str, cluster: &Cluster) -> Option<Command> {
    let mut command = client(name, cluster.broker)?;
    command.arg("--cafile").arg(cluster.data_dir.join("ca.crt"));
    Some(command)
}

/// A client of the embedded broker, with the administrator's certificate.
pub(crate) fn admin(name: &str, cluster: &Cluster) -> Option<Command> {
    let mut command = stranger(name, cluster)?;
    present_admin_of(cluster, &mut command);
    Some(command)
}

pub(crate) fn present_admin_of(cluster: &Cluster, command: &mut Command) {
    command.arg("--cert").arg(cluster.data_dir.join("admin.crt"));
    command.arg("--key").arg(cluster.data_dir.join("admin.key"));
}

/// Has `mosquitto_rr` publish a manifest, and returns the result from `response_topic`.
#[track_caller]
pub(crate) fn apply(mut mosquitto_rr: Command, response_topic: &str, manifest: &str) -> Value {
    mosquitto_rr.args(["-t", APPLY, "-e", response_topic, "-m", manifest]);
    run(mosquitto_rr.args(["-W", &PATIENCE.as_secs().to_string()]), "").json()
}
