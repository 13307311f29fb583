//! Who may do what, what is let in, what Prometheus sees, and keeping a fleet in step with files.

mod access;
mod custom;
mod gitops;
mod monitoring;
mod policies;

use std::path::Path;

use skerry_tests::{Client, Cluster, Output, checkout, run};

use crate::clients::tool;

/// kubectl with the client's config. The arguments are split at spaces.
#[track_caller]
fn kubectl(cluster: &Cluster, client: &Client, arguments: &str) -> Output {
    let mut command = tool(cluster, "kubectl").unwrap();
    command.env("KUBECONFIG", client.config.as_ref().unwrap());
    run(command.args(arguments.split_whitespace()), "")
}

/// Writes to `file` what a Go template finds, in base64, in the object that kubectl would print.
#[track_caller]
fn extract(cluster: &Cluster, client: &Client, arguments: &str, template: &str, file: &str) {
    cluster.scratch.write("template", format!("{{{{{template} | base64decode}}}}"));
    let output = kubectl(cluster, client, &format!("{arguments} -o go-template-file=template"));
    cluster.scratch.write(file, output.success());
}

#[track_caller]
fn apply_example(cluster: &Cluster, file: impl AsRef<Path>) {
    let output = run(cluster.command("apply -f").arg(checkout().join("manifests").join(file)), "");
    assert!(output.status.success() && output.stderr.is_empty(), "{output}");
}
