//! Memory and CPU at rest.

use std::thread::sleep;
use std::time::Duration;

use skerry_tests::Cluster;
use skerry_tests::manifest::{container, deployment, pod_spec};

use crate::Figure;
use crate::meter::{cpu_percent, family_kib, resident_kib};
use crate::peers::kubernetes::ControlPlane;
use crate::peers::nomad::Nomad;

const PODS: usize = 110;
const TASKS: usize = 20;
/// Long enough for idle helper threads to end.
const REST: Duration = Duration::from_secs(15);

pub(crate) fn idle_and_full() -> Vec<Figure> {
    let (nomad, kubernetes) = (Nomad::start(), ControlPlane::start(1));
    sleep(REST);
    let [client, server] = [&nomad.client, &nomad.server].map(resident_kib);
    let control_plane: f64 = kubernetes.processes.iter().map(resident_kib).sum();
    let idle = family_kib(nomad.client.id());
    nomad.run("sleepers", TASKS);
    sleep(REST);
    let task = (family_kib(nomad.client.id()) - idle) / TASKS as f64;
    nomad.stop("sleepers");
    drop((nomad, kubernetes));

    let cluster = Cluster::start();
    let agent = cluster.add_agent("node");
    sleep(REST);
    let (idle_agent, idle_controller) =
        (resident_kib(&agent.process), resident_kib(&cluster.controller));

    let own = [&agent.process, &cluster.controller]
        .map(|it| it.figure("smaps_rollup", "Anonymous") as f64 / 1024.0);

    cluster.push_prebuilt("hello");
    cluster.apply(deployment("web", PODS, pod_spec(container("hello:v1", &[]))));
    cluster.skerry("rollout status deploy/web").success();
    sleep(REST);
    let full_agent = resident_kib(&agent.process);
    vec![
        Figure::new("Idle agent, resident", idle_agent / 1024.0, "MiB")
            .against("Nomad client", client / 1024.0)
            .at_most(16.0),
        Figure::new("Of that, not pages of a program's file", own[0], "MiB"),
        Figure::new(
            "Idle controller with its broker and one node, resident",
            idle_controller / 1024.0,
            "MiB",
        )
        .against("Nomad server", server / 1024.0)
        .against("Kubernetes", control_plane / 1024.0)
        .at_most(30.0),
        Figure::new("Of that, not pages of a program's file", own[1], "MiB"),
        Figure::new(
            format!("Each of {PODS} idle pods adds to the agent"),
            (full_agent - idle_agent) / PODS as f64,
            "KiB",
        )
        .against("Nomad, a task", task)
        .at_most(120.0),
        Figure::new(
            format!("The controller with those {PODS} pods, resident"),
            resident_kib(&cluster.controller) / 1024.0,
            "MiB",
        ),
        Figure::new(
            format!("The agent with {PODS} idle pods, of one core"),
            cpu_percent(&agent.process, 4 * REST),
            "%",
        )
        .at_most(1.0),
    ]
}
