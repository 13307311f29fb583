//! The pod network against the same guest on wasmtime-wasi's own sockets over loopback.

use std::net::SocketAddr;
use std::thread::JoinHandle;

use skerry_tests::manifest::{container, node_port_service, pod, pod_spec};
use skerry_tests::{Cluster, eventually, http, prebuilt_guest, program, run};
use tokio::sync::oneshot;
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;

use crate::Figure;
use crate::meter::{percentile, until};
use crate::stock::Stock;

const PORT: u16 = 30080;
/// The two sides take turns, so that other work on the machine falls on both.
const ROUNDS: usize = 5;
const SECONDS: u32 = 3;

/// A guest on stock sockets. It has a thread that polls its own sockets, which is their best case:
/// `wasmtime run` has another thread do that.
struct StockGuest {
    stdout: MemoryOutputPipe,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl StockGuest {
    fn start(stock: &Stock, line: String) -> Self {
        let (stock, stdout) = (stock.clone(), MemoryOutputPipe::new(4096));
        let (output, (stop, stopped)) = (stdout.clone(), oneshot::channel());
        let thread = std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(async {
                tokio::select! {
                    () = stock.run(&line, output) => {}
                    _ = stopped => {}
                }
            });
        });
        Self { stdout, running: Some((stop, thread)) }
    }

    fn server(stock: &Stock, line: String) -> Self {
        let server = Self::start(stock, line);
        until(|| server.stdout.contents().starts_with(b"listening"));
        server
    }

    fn output(mut self) -> String {
        let (_stop, thread) = self.running.take().unwrap();
        thread.join().unwrap();
        String::from_utf8_lossy(&self.stdout.contents()).into_owned()
    }
}

fn compile() -> Stock {
    Stock::compile(&std::fs::read(prebuilt_guest("sockets")).unwrap())
}

/// Returns the pod's address.
fn serve(cluster: &Cluster, command: &str) -> String {
    cluster.apply(pod(command, pod_spec(container("sockets:v1", &[command, "0.0.0.0:80"]))));
    cluster.log_with(command, "listening");
    cluster.ready_pods(command, 1)[0].ip().to_owned()
}

fn number_after(label: &str, output: &str) -> f64 {
    let rest = output.split_once(label).map(|(_, rest)| rest.split_whitespace().next());
    rest.flatten().and_then(|number| number.parse().ok()).expect(output)
}

fn compare(
    what: &str,
    unit: &'static str,
    least_percent: f64,
    round: impl FnMut(usize) -> (f64, f64),
) -> [Figure; 3] {
    let (stock, ours): (Vec<_>, Vec<_>) = (0..ROUNDS).map(round).unzip();
    let (stock, ours) = (percentile(&stock, 50), percentile(&ours, 50));
    [
        Figure::new(format!("{what}, stock sockets"), stock, unit),
        Figure::new(format!("{what}, Skerry"), ours, unit),
        Figure::new(format!("{what}, Skerry of stock"), ours / stock * 100.0, "%")
            .at_least(least_percent),
    ]
}

pub(crate) fn pod_to_pod() -> Vec<Figure> {
    let (cluster, stock) = (Cluster::start(), compile());
    let _agent = cluster.add_agent("node");
    cluster.push_prebuilt("sockets");
    let measure = |(what, unit, scale, server, client): (_, _, f64, &str, &str)| {
        let (ip, address) = (serve(&cluster, server), cluster.scratch.new_address());
        let _server = StockGuest::server(&stock, format!("{server} {address}:{PORT}"));
        compare(what, unit, 100.0, |round| {
            let line = format!("{client} {address}:{PORT} {SECONDS}");
            let on_stock = StockGuest::start(&stock, line).output();

            let name = format!("{client}-{round}");
            let arguments = [client, &format!("{ip}:80"), &SECONDS.to_string()];
            let mut spec = pod_spec(container("sockets:v1", &arguments));
            spec["restartPolicy"] = "Never".into();
            cluster.apply(pod(&name, spec));
            // Asking for the log starts a process, which would take a core from the pods.
            std::thread::sleep(std::time::Duration::from_secs(SECONDS.into()));
            let on_ours = cluster.log_with(&name, "rate");
            (number_after("rate", &on_stock) / scale, number_after("rate", &on_ours) / scale)
        })
    };
    let throughput = ("Pod to pod, one stream", "MB/s", 1e6, "sink", "pour");
    let round_trips = ("Pod to pod, round trips of 64 bytes", "/s", 1.0, "echo", "ping");
    [throughput, round_trips].into_iter().flat_map(measure).collect()
}

fn wrk(address: SocketAddr, connection: &str) -> f64 {
    let mut command = program("wrk").expect("this benchmark needs wrk");
    command.args(["--threads=1", "--connections=32", &format!("--duration={SECONDS}s")]);
    command.args(["--header", &format!("Connection: {connection}"), &format!("http://{address}/")]);
    let output = run(&mut command, "").success();
    assert!(!output.contains("Socket errors") && !output.contains("Non-2xx"), "{output}");
    number_after("Requests/sec:", &output)
}

pub(crate) fn node_port() -> Vec<Figure> {
    let cluster = Cluster::start();
    let agent = cluster.add_agent("node");
    cluster.push_prebuilt("sockets");
    serve(&cluster, "http");
    cluster.apply(node_port_service("http", 80, PORT));
    eventually("the pod answers", || http::get(agent.port(PORT), "/"));
    let address = SocketAddr::from((cluster.scratch.new_address(), PORT));
    let _server = StockGuest::server(&compile(), format!("http {address}"));

    let measure = |(what, connection)| {
        compare(what, "/s", 70.0, |_| (wrk(address, connection), wrk(agent.port(PORT), connection)))
    };
    let kept = ("wrk through a node port", "keep-alive");
    let fresh = ("The same, a connection for each request", "close");
    [kept, fresh].into_iter().flat_map(measure).collect()
}
