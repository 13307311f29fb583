//! One controller with its embedded broker, and a herd in sites of ten with ten pods a node.

use std::time::{Duration, Instant};

use serde_json::Value;
use skerry_protocol::api::{Method, Request};
use skerry_tests::manifest::{container, daemon_set, deployment, pod_spec, service};
use skerry_tests::{Cluster, Herd, ensure, within};

use crate::Figure;
use crate::api::{Api, DEPLOYMENTS};
use crate::meter::{cpu_percent, millis, percentile, resident_kib, rest, until};

const SITE: usize = 10;
const PODS_A_NODE: usize = 10;
const DAEMON_SETS: [&str; 2] = ["gateway", "monitor"];
const REPLICAS: usize = 100;
const BATCH: usize = 100;
const CHANGES: usize = 300;
const LONG: Duration = Duration::from_secs(900);

struct Fleet {
    herd: Herd,
    cluster: Cluster,
    nodes: usize,
}

struct Outcome {
    mebibytes: f64,
    change_millis: f64,
    figures: Vec<Figure>,
}

fn spec() -> Value {
    let mut main = container("hello:v1", &[]);
    main["resources"] = serde_json::json!({ "requests": { "cpu": "50m", "memory": "16Mi" } });
    pod_spec(main)
}

impl Fleet {
    fn start(nodes: usize) -> Self {
        let cluster = Cluster::start();
        cluster.push_prebuilt("hello");
        let mut herd = Herd::join(&cluster, nodes);
        herd.furnish(SITE);
        herd.connect();
        let fleet = Self { herd, cluster, nodes };
        eprintln!(
            "{nodes} nodes have joined, and are online {:.0} s later",
            millis(|| fleet.converge(0)) / 1000.0
        );
        let api = Api::connect(&fleet.cluster);
        api.apply(&DAEMON_SETS.map(|name| daemon_set(name, spec())));
        api.apply(&[service(DAEMON_SETS[0], 80)]);
        let count = nodes * (PODS_A_NODE - DAEMON_SETS.len()) / REPLICAS;
        let all = Vec::from_iter(
            (0..count).map(|number| deployment(&format!("app-{number}"), REPLICAS, spec())),
        );
        fleet.converge(nodes * DAEMON_SETS.len());
        // In batches that end within a request's time.
        for (number, some) in all.chunks(BATCH).enumerate() {
            api.apply(some);
            let due = nodes * DAEMON_SETS.len() + (number * BATCH + some.len()) * REPLICAS;
            until(|| fleet.herd.tally.starts_and_stops().0 >= due);
        }
        fleet.converge(nodes * PODS_A_NODE);
        fleet
    }

    /// Until every device has been answered, and both they and the API have that many pods ready.
    fn converge(&self, pods: usize) {
        let tally = &self.herd.tally;
        within(LONG, "the fleet has converged", || {
            let (started, stopped) = tally.starts_and_stops();
            ensure(
                tally.settled() == self.nodes && started - stopped == pods,
                (tally.settled(), started, stopped),
            )?;
            let api = Api::try_connect(&self.cluster).ok_or("no session")?;
            let all = [
                api.list(DEPLOYMENTS),
                api.list(&DEPLOYMENTS.replace("deployments", "daemonsets")),
            ]
            .concat();
            let ready = all.iter().filter_map(|it| {
                it["status"]["readyReplicas"].as_u64().or(it["status"]["numberReady"].as_u64())
            });
            let ready = ready.sum::<u64>() as usize;
            ensure(ready == pods, ready)
        });
    }

    /// From sending a Deployment of one replica until a device has verified the assignment with its pod.
    fn changes(&self) -> Vec<f64> {
        let (api, tally) = (Api::connect(&self.cluster), &self.herd.tally);
        let change = |number| {
            rest(0.03);
            let (name, start) = (format!("probe-{number}"), Instant::now());
            api.apply(&[deployment(&name, 1, spec())]);
            until(|| tally.last_start() > Some(start));
            let taken = (tally.last_start().unwrap() - start).as_secs_f64() * 1000.0;
            api.delete(DEPLOYMENTS, &name);
            taken
        };
        (0..CHANGES).map(change).collect()
    }

    fn moves(&self) -> usize {
        let (started, stopped) = self.herd.tally.starts_and_stops();
        started + stopped
    }
}

fn measure(nodes: usize) -> Outcome {
    let (start, pods) = (Instant::now(), nodes * PODS_A_NODE);
    let step = |what: &str| eprintln!("{nodes} nodes, {:.0?}: {what}", start.elapsed());
    let mut fleet = Fleet::start(nodes);
    step("all pods run");
    rest(10.0);
    // One round of keep-alives.
    let idle = cpu_percent(&fleet.cluster.controller, Duration::from_secs(25));
    let mebibytes = resident_kib(&fleet.cluster.controller) / 1024.0;
    step(&format!("{mebibytes:.0} MiB and {idle:.1}% at rest"));
    let changes = fleet.changes();
    fleet.converge(pods);

    step(&format!("a change takes {:.1} ms; all reconnect", percentile(&changes, 50)));
    let moves = fleet.moves();
    fleet.herd.disconnect();
    let storm = millis(|| {
        fleet.herd.connect();
        fleet.converge(pods);
    });
    let peak = fleet.cluster.controller.figure("status", "VmHWM") as f64 / 1024.0;

    step("the controller restarts");
    fleet.cluster.controller.kill();
    let restart = millis(|| {
        fleet.cluster.controller.restart();
        let read = || Request::new(Method::Get, format!("{DEPLOYMENTS}/app-0"));
        until(|| Api::try_connect(&fleet.cluster).is_some_and(|api| api.try_call(read()).is_ok()));
    });
    let back = restart + millis(|| fleet.converge(pods));
    let figure =
        |what: &str, value, unit| Figure::new(format!("{nodes} nodes: {what}"), value, unit);
    let moves = fleet.moves() - moves;
    step("the dashboard opens");
    let [drawn, searched, watched] =
        crate::dashboard::measure(&fleet.cluster, &mut fleet.herd, nodes);
    let figures = vec![
        figure("controller and broker at rest, resident", mebibytes, "MiB").at_most(1536.0),
        figure("the most so far, after all have reconnected", peak, "MiB").at_most(1536.0),
        figure("idle, of one core", idle, "%").at_most(5.0),
        figure("apply until assigned, median", percentile(&changes, 50), "ms"),
        figure("apply until assigned, p99", percentile(&changes, 99), "ms").at_most(100.0),
        figure("all reconnect at once, until converged", storm / 1000.0, "s").at_most(90.0),
        figure("SIGKILL and restart, until it serves", restart / 1000.0, "s").at_most(10.0),
        figure("and until all have converged again", back / 1000.0, "s"),
        figure("pods started or stopped by those two", moves as f64, "").at_most(0.0),
        figure("the dashboard, from its link until all are drawn", drawn, "ms"),
        figure("a search by label", searched, "ms"),
        figure("the controller while it is open, of one core", watched, "%"),
    ];
    Outcome { mebibytes, change_millis: percentile(&changes, 50), figures }
}

/// `$SKERRY_BENCH_NODES` has it measure that one size.
pub(crate) fn small_and_large() -> Vec<Figure> {
    if let Ok(nodes) = std::env::var("SKERRY_BENCH_NODES") {
        return measure(nodes.parse().unwrap()).figures;
    }
    let [large, small] = [10_000, 1000].map(measure);
    let growth = [
        Figure::new("Ten times the fleet: memory", large.mebibytes / small.mebibytes, "times")
            .at_most(10.0),
        // Trees are a level deeper, and less of them is in a cache.
        Figure::new(
            "Ten times the fleet: one change",
            large.change_millis / small.change_millis,
            "times",
        )
        .at_most(1.5),
    ];
    small.figures.into_iter().chain(large.figures).chain(growth).collect()
}
