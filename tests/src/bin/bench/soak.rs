//! Half an hour of rollouts, one after the other.

use std::path::Path;
use std::time::{Duration, Instant};

use skerry_tests::manifest::{config_map, container, deployment, pod_spec, service};
use skerry_tests::{Cluster, Process};

use crate::Figure;
use crate::api::{Api, DEPLOYMENTS};
use crate::meter::{percentile, resident_kib};

const PERIOD: Duration = Duration::from_secs(30 * 60);
const REPLICAS: usize = 20;
const MEASURES: [(&str, &str); 3] =
    [("resident", "MiB"), ("open files", ""), ("data directory", "MiB")];

/// The audit log fills up to its own limit.
fn bytes_under(path: &Path) -> u64 {
    match std::fs::read_dir(path) {
        _ if path.ends_with("audit") => 0,
        Ok(entries) => entries.flatten().map(|entry| bytes_under(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |it| it.len()),
    }
}

fn sample(process: &Process, data_dir: &Path) -> [f64; 3] {
    let files = std::fs::read_dir(format!("/proc/{}/fd", process.id())).unwrap().count();
    [
        resident_kib(process) / 1024.0,
        files as f64,
        bytes_under(data_dir) as f64 / f64::from(1 << 20),
    ]
}

pub(crate) fn rollouts() -> Vec<Figure> {
    let cluster = Cluster::start();
    let agents = ["north", "south"].map(|name| cluster.add_agent(name));
    cluster.push_prebuilt("hello");
    let (api, start, mut samples) = (Api::connect(&cluster), Instant::now(), Vec::new());
    let mut watch = api.watch(DEPLOYMENTS);
    api.apply(&[service("web", 80)]);
    while start.elapsed() < PERIOD {
        let version = samples.len() + 1;
        let mut main = container("hello:v1", &[]);
        main["env"] = serde_json::json!([{ "name": "GREETING", "value": version.to_string() }]);
        main["envFrom"] = serde_json::json!([{ "configMapRef": { "name": "settings" } }]);
        let settings =
            config_map("settings", serde_json::json!({ "VERSION": version.to_string() }));
        api.apply(&[settings, deployment("web", REPLICAS, pod_spec(main))]);
        watch.until(|event| {
            let status = &event["object"]["status"];
            status["observedGeneration"] == version
                && ["replicas", "updatedReplicas", "readyReplicas"]
                    .iter()
                    .all(|it| status[it] == REPLICAS)
        });
        let both = [
            sample(&cluster.controller, &cluster.data_dir),
            sample(&agents[0].process, &agents[0].data_dir),
        ];
        samples.push((start.elapsed(), both));
    }
    let mut figures = vec![Figure::new(
        format!("Rollouts of {REPLICAS} pods in 30 minutes"),
        samples.len() as f64,
        "",
    )];
    for (side, who) in ["Controller", "Agent"].into_iter().enumerate() {
        for (at, (what, unit)) in MEASURES.into_iter().enumerate() {
            // The first third fills what is bounded, such as the events.
            let [middle, last] = [1, 2].map(|third| {
                let within = samples.iter().filter(|(time, _)| {
                    (PERIOD * third / 3..PERIOD * (third + 1) / 3).contains(time)
                });
                percentile(&Vec::from_iter(within.map(|(_, both)| both[side][at])), 50)
            });
            figures.push(Figure::new(
                format!("{who}, {what}: median of minutes 10 to 20"),
                middle,
                unit,
            ));
            figures
                .push(Figure::new("  and of minutes 20 to 30", last, unit).at_most(middle * 1.05));
        }
    }
    figures
}
