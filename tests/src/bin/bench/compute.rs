//! A guest that only computes, against the same in bare wasmtime.

use skerry_tests::manifest::{container, pod, pod_spec};
use skerry_tests::{Cluster, ensure, eventually, http, prebuilt_guest};
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;

use crate::Figure;
use crate::meter::percentile;
use crate::stock::Stock;

const WORK: &str = "primes 3000000";
const ROUNDS: usize = 9;

fn guests_own_millis(output: &str) -> f64 {
    output.split_whitespace().last().unwrap().parse::<f64>().unwrap() / 1000.0
}

pub(crate) fn primes() -> Vec<Figure> {
    let cluster = Cluster::start();
    let agent = cluster.add_agent("node");
    cluster.push_prebuilt("toolbox");
    let mut server = container("toolbox:v1", &["serve", "80"]);
    server["ports"] = serde_json::json!([{ "containerPort": 80, "hostPort": 8080 }]);
    cluster.apply(pod("worker", pod_spec(server)));
    eventually("the pod answers", || ensure(http::get(agent.port(8080), "/").is_ok(), "no"));
    let bare = Stock::compile(&std::fs::read(prebuilt_guest("toolbox")).unwrap(), true);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let round = |_| {
        let output = MemoryOutputPipe::new(4096);
        runtime.block_on(bare.run(WORK, output.clone()));
        let ours = http::get(agent.port(8080), &format!("/{}", WORK.replace(' ', "+"))).unwrap();
        (guests_own_millis(&String::from_utf8_lossy(&output.contents())), guests_own_millis(&ours))
    };
    let (theirs, ours): (Vec<_>, Vec<_>) = (0..ROUNDS).map(round).unzip();
    let (theirs, ours) = (percentile(&theirs, 50), percentile(&ours, 50));
    vec![
        Figure::new("A CPU-bound guest, median", ours, "ms")
            .against("Bare wasmtime", theirs)
            .at_most(theirs * 1.05),
    ]
}
