//! Measures the figures in `docs/performance.md` on the real binaries. Run `cargo xtask bench`.

#![allow(
    clippy::expect_used,
    clippy::unwrap_used,
    reason = "like the harness, a benchmark fails by panicking"
)]

mod fairness;
mod footprint;
mod meter;
mod network;
mod outages;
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
}

impl Figure {
    fn new(what: impl Into<String>, value: f64, unit: &'static str) -> Self {
        Self { what: what.into(), value, unit, target: None }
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

const BENCHMARKS: [(&str, Benchmark); 12] = [
    ("footprint", footprint::idle_and_full),
    ("replacement", updates::replacement),
    ("delta", updates::delta),
    ("throttle", fairness::throttle),
    ("latency", fairness::latency),
    ("sockets", network::pod_to_pod),
    ("node-port", network::node_port),
    ("boot", outages::boot),
    ("failover", outages::failover),
    ("crowd", outages::crowd),
    ("reconnect", thrift::reconnect),
    ("idle", thrift::idle),
];

fn main() -> ExitCode {
    let chosen: Vec<String> = std::env::args().skip(1).collect();
    if let Some(unknown) =
        chosen.iter().find(|name| BENCHMARKS.iter().all(|(known, _)| known != name))
    {
        eprintln!(
            "there is no benchmark {unknown:?}; choose from {:?}",
            BENCHMARKS.map(|(name, _)| name)
        );
        return ExitCode::FAILURE;
    }
    let mut missed = false;
    for (_, benchmark) in BENCHMARKS
        .iter()
        .filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|it| it == name))
    {
        for Figure { what, value, unit, target } in benchmark() {
            let verdict = target.map_or(String::new(), |(low, high)| {
                let met = (low..=high).contains(&value);
                missed |= !met;
                let range = match (low.is_finite(), high.is_finite()) {
                    (true, true) => format!("{low} to {high}"),
                    (true, false) => format!("at least {low}"),
                    (false, _) => format!("at most {high}"),
                };
                format!("{} {range}", if met { "meets" } else { "MISSES" })
            });
            println!("{what:<64} {value:>10.2} {unit:<6} {verdict}");
        }
    }
    if missed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
