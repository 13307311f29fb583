//! Every example in `manifests/` runs. Those in its subdirectories have tests of their own.

use std::fs;

use skerry_tests::{Cluster, PATIENCE, Pod, checkout, ensure, eventually, http, run};

#[test]
fn every_example_becomes_ready_without_a_warning_and_can_be_deleted() {
    let cluster = Cluster::start();
    let agent = cluster.add_agent("solo");
    let directory = checkout().join("manifests");
    let pods = || cluster.list("pods -A").into_iter().map(Pod).collect::<Vec<_>>();

    let files = fs::read_dir(&directory).unwrap().map(|entry| entry.unwrap().path());
    for file in files.filter(|file| file.is_file() && file.extension().is_none_or(|it| it != "md"))
    {
        let count = pods().len();
        let mut apply =
            cluster.command(&format!("apply --wait --timeout {}s -f", PATIENCE.as_secs()));
        let output = run(apply.arg(&file), "");
        assert!(output.status.success() && !output.stderr.contains("Warning"), "{output}");
        let pods = pods();
        assert!(pods.len() > count, "{} has no pod", file.display());
        assert!(
            pods.iter()
                .all(|pod| (pod.is_ready() || pod.phase() == "Succeeded") && pod.restarts() == 0),
            "{pods:?}"
        );
    }

    // What their opening comments tell the reader to try.
    cluster.log_with("config", "station north-pier\ninterval = 60\n");
    cluster.log_with("sidecar --all-containers --prefix", "prepared by the init container");
    cluster.log_with("-l job-name=parts", "part 2 done");
    for (port, greeting) in [
        (30080, "Hello from Skerry"),
        (18080, "Hello through a host port"),
        (18081, "Hello from a daemon"),
        (18082, "Hello from a shop"),
        (18083, "Good morning"),
    ] {
        let answer =
            eventually(&format!("port {port} answers"), || http::get(agent.port(port), "/"));
        assert!(answer.starts_with(greeting), "{answer}");
    }

    run(cluster.command("delete -f").arg(&directory), "").success();
    eventually("no pod is left", || ensure(pods().is_empty(), pods()));
}
