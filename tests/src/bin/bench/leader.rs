//! The loss of the leading controller, on PostgreSQL and Mosquitto.

use std::sync::Arc;

use skerry_tests::manifest::{config_map, container, deployment, pod_spec};
use skerry_tests::{Cluster, Mosquitto, Postgres, Scratch};

use crate::Figure;
use crate::api::Api;
use crate::meter::{millis, percentile, rest, until};

const ROUNDS: usize = 5;
const PODS: usize = 20;

pub(crate) fn killed() -> Vec<Figure> {
    let scratch = Arc::<Scratch>::default();
    let (postgres, address) =
        (Postgres::start(&scratch, &[]).unwrap(), (scratch.new_address(), 11883).into());
    let _broker =
        Mosquitto::start(&scratch, address, &[Mosquitto::OPEN, Mosquitto::ROOMY].join("\n"))
            .unwrap();
    let arguments = ["--broker", &format!("mqtt://{address}"), "--store", &postgres.url()];
    let mut cluster = Cluster::start_with(scratch, &arguments);
    let mut standby = cluster.spawn_controller("second", &arguments);
    let _agents = ["north", "south"].map(|name| cluster.add_agent(name));
    cluster.push_prebuilt("hello");
    cluster.apply(deployment("web", PODS, pod_spec(container("hello:v1", &[]))));
    let runs = |cluster: &Cluster| {
        Vec::from_iter(
            cluster
                .ready_pods("web", PODS)
                .iter()
                .map(|pod| (pod.name().to_owned(), pod.container("main").clone())),
        )
    };
    let (before, mut acknowledged) = (runs(&cluster), 0);
    let mut write = |api: &Api| {
        let is_written = api
            .try_apply(&[config_map(&format!("note-{acknowledged}"), serde_json::json!({}))])
            .is_ok();
        acknowledged += usize::from(is_written);
        is_written
    };
    let round = |_| {
        standby.wait_for_log("standing by");
        rest(fastrand::f64());
        let api = Api::connect(&cluster);
        (0..100).for_each(|_| assert!(write(&api)));
        cluster.controller.kill();
        let taken = millis(|| until(|| Api::try_connect(&cluster).is_some_and(|api| write(&api))));
        std::mem::swap(&mut cluster.controller, &mut standby);
        standby.restart();
        taken / 1000.0
    };
    let samples = Vec::from_iter((0..ROUNDS).map(round));
    let restarted =
        before.iter().zip(runs(&cluster)).filter(|(before, after)| *before != after).count();
    vec![
        Figure::new(
            format!("Leader killed, until a write succeeds: slowest of {ROUNDS}"),
            percentile(&samples, 100),
            "s",
        )
        .at_most(10.0),
        Figure::new(
            "Acknowledged writes that are lost",
            (acknowledged - cluster.names("configmaps").len()) as f64,
            "",
        )
        .at_most(0.0),
        Figure::new("Pods that restarted", restarted as f64, "").at_most(0.0),
    ]
}
