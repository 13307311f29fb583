//! Measures the figures in `docs/performance.md` on the real binaries. Run `cargo xtask bench`.

#![allow(
    clippy::expect_used,
    clippy::unwrap_used,
    reason = "like the harness, a benchmark fails by panicking"
)]

mod api;
mod compute;
mod dashboard;
mod fairness;
mod fleet;
mod footprint;
mod leader;
mod meter;
mod network;
mod outages;
mod peers;
mod plot;
mod soak;
mod starts;
#[path = "../../../../edge-agent/sandbox/tests/guests/stock.rs"]
mod stock;
mod thrift;
mod updates;

use std::process::ExitCode;

/// One measurement, and the range that it must fall in.
pub(crate) struct Figure {
    what: String,
    value: f64,
    unit: &'static str,
    target: Option<(f64, f64)>,
    /// What others have measured in the same run.
    peers: Vec<(&'static str, f64)>,
}

impl Figure {
    fn new(what: impl Into<String>, value: f64, unit: &'static str) -> Self {
        Self { what: what.into(), value, unit, target: None, peers: Vec::new() }
    }

    fn against(mut self, peer: &'static str, value: f64) -> Self {
        self.peers.push((peer, value));
        self
    }

    fn is_met(&self) -> bool {
        self.target.is_none_or(|(low, high)| (low..=high).contains(&self.value))
    }

    fn print(&self) {
        let Self { what, value, unit, .. } = self;
        let verdict = self.target.map_or(String::new(), |(low, high)| {
            let range = match (low.is_finite(), high.is_finite()) {
                (true, true) => format!("{low} to {high}"),
                (true, false) => format!("at least {low}"),
                (false, _) => format!("at most {}", (high * 10.0).round() / 10.0),
            };
            format!("{} {range}", if self.is_met() { "meets" } else { "MISSES" })
        });
        println!("{what:<64} {value:>10.2} {unit:<6} {verdict}");
        for (peer, theirs) in &self.peers {
            println!("  {peer:<62} {theirs:>10.2} {unit:<6} {:.2} times Skerry's", theirs / value);
        }
    }

    fn at_most(self, limit: f64) -> Self {
        self.between(f64::NEG_INFINITY, limit)
    }

    fn at_least(self, limit: f64) -> Self {
        self.between(limit, f64::INFINITY)
    }

    fn between(self, low: f64, high: f64) -> Self {
        Self { target: Some((low, high)), ..self }
    }
}

type Benchmark = fn() -> Vec<Figure>;

const BENCHMARKS: [(&str, Benchmark); 17] = [
    ("footprint", footprint::idle_and_full),
    ("start", starts::one),
    ("thousand", starts::thousand),
    ("compute", compute::primes),
    ("fleet", fleet::small_and_large),
    ("leader", leader::killed),
    ("replacement", updates::replacement),
    ("delta", updates::delta),
    ("throttle", fairness::throttle),
    ("latency", fairness::latency),
    ("sockets", network::pod_to_pod),
    ("node-port", network::node_port),
    ("boot", outages::boot),
    ("failover", outages::failover),
    ("reconnect", thrift::reconnect),
    ("idle", thrift::idle),
    ("soak", soak::rollouts),
];

fn main() -> ExitCode {
    let (plots, chosen): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|it| it.ends_with(".svg"));
    if let Some(unknown) =
        chosen.iter().find(|name| BENCHMARKS.iter().all(|(known, _)| known != name))
    {
        eprintln!(
            "there is no benchmark {unknown:?}; choose from {:?}",
            BENCHMARKS.map(|(name, _)| name)
        );
        return ExitCode::FAILURE;
    }
    let Some(_apart) = skerry_tests::netns::loopback_only() else {
        eprintln!("the benchmarks run in a network namespace of their own, which takes root");
        return ExitCode::FAILURE;
    };
    let is_chosen = |name: &str| chosen.is_empty() || chosen.iter().any(|it| it == name);
    let benchmarks = BENCHMARKS.iter().filter(|(name, _)| is_chosen(name));
    let figures =
        Vec::from_iter(benchmarks.flat_map(|(_, benchmark)| benchmark()).inspect(Figure::print));
    plots.iter().for_each(|file| std::fs::write(file, plot::svg(&figures)).unwrap());
    if figures.iter().all(Figure::is_met) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
