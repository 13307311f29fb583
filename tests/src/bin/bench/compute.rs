//! A guest that only computes, against the same in bare wasmtime with epoch checks.

use skerry_tests::manifest::{container, pod, pod_spec};
use skerry_tests::{Cluster, prebuilt_guest};
use wasmtime::{Config, Engine, Linker, Module, Store};
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;
use wasmtime_wasi::{WasiCtx, p1};

use crate::Figure;
use crate::api::{Api, PODS};
use crate::meter::percentile;

const GUEST: &str = "toolbox-p1";
const WORK: [&str; 2] = ["primes", "3000000"];
const ROUNDS: usize = 9;

fn guests_own_millis(output: &str) -> f64 {
    output.split_whitespace().last().unwrap().parse::<f64>().unwrap() / 1000.0
}

/// The epoch never comes.
fn bare(module: &Module) -> f64 {
    let (mut linker, output) = (Linker::new(module.engine()), MemoryOutputPipe::new(4096));
    p1::add_to_linker_sync(&mut linker, |wasi| wasi).unwrap();
    let wasi = WasiCtx::builder().arg(GUEST).args(&WORK).stdout(output.clone()).build_p1();
    let mut store = Store::new(module.engine(), wasi);
    store.set_epoch_deadline(1);
    let instance = linker.instantiate(&mut store, module).unwrap();
    instance.get_typed_func::<(), ()>(&mut store, "_start").unwrap().call(&mut store, ()).unwrap();
    guests_own_millis(&String::from_utf8_lossy(&output.contents()))
}

pub(crate) fn primes() -> Vec<Figure> {
    let cluster = Cluster::start();
    let (_agent, api) = (cluster.add_agent("node"), Api::connect(&cluster));
    cluster.push_prebuilt(GUEST);
    let engine = Engine::new(Config::new().epoch_interruption(true)).unwrap();
    let module = Module::new(&engine, std::fs::read(prebuilt_guest(GUEST)).unwrap()).unwrap();
    let (mut pods, mut spec) =
        (api.watch(PODS), pod_spec(container(&format!("{GUEST}:v1"), &WORK)));
    spec["restartPolicy"] = "Never".into();
    let round = |number| {
        let (theirs, name) = (bare(&module), format!("worker-{number}"));
        api.apply(&[pod(&name, spec.clone())]);
        pods.until(|event| {
            event["object"]["metadata"]["name"] == name
                && event["object"]["status"]["phase"] == "Succeeded"
        });
        (theirs, guests_own_millis(&cluster.log_with(&name, "primes")))
    };
    let (theirs, ours): (Vec<_>, Vec<_>) = (0..ROUNDS).map(round).unzip();
    let (theirs, ours) = (percentile(&theirs, 50), percentile(&ours, 50));
    let figure = Figure::new("A CPU-bound guest, median", ours, "ms");
    vec![figure.against("Bare wasmtime", theirs).at_most(theirs * 1.05)]
}
