//! The body of `/metrics`, in Prometheus' text format. It asks nothing of any device.

use std::collections::BTreeMap;
use std::fmt::Write;

use skerry_objects::Status;
use skerry_protocol::status::{Totals, Vitals};

use crate::api::Api;
use crate::fleet::Figures;

/// The end of its name, its help, and its value for a node that has one.
type Family = (&'static str, &'static str, fn(&Figures) -> Option<f64>);

#[rustfmt::skip]
const OF_NODES: [Family; 12] = [
    ("ready", "Whether the node is connected and Ready.",
        |node| Some(u8::from(node.ready).into())),
    ("last_seen_timestamp_seconds", "Now for a ready node, and otherwise when it was found missing.",
        |node| Some(node.last_seen?.as_second() as f64)),
    ("assignment_lag_seconds", "For how long the node has lacked the assignment that it should have.",
        |node| Some(node.lag.as_secs() as f64)),
    ("container_restarts", "Restarts of the containers of the pods that the node has now.",
        |node| Some(node.restarts as f64)),
    ("disk_free_bytes", "Free space where the agent keeps its data.",
        |node| Some(vitals(node)?.disk?.0 as f64)),
    ("disk_size_bytes", "The size of the file system where the agent keeps its data.",
        |node| Some(vitals(node)?.disk?.1 as f64)),
    ("temperature_celsius", "The board's temperature.",
        |node| Some(f64::from(vitals(node)?.millidegrees?) / 1000.0)),
    ("under_voltage", "Whether the board's supply has lately dipped.",
        |node| Some(u8::from(vitals(node)?.under_voltage?).into())),
    ("sent_bytes_total", "Sent to the broker since the agent started.",
        |node| Some(totals(node)?.sent as f64)),
    ("received_bytes_total", "Received from the broker since the agent started.",
        |node| Some(totals(node)?.received as f64)),
    ("relayed_bytes_total", "The part of sent and received that was pods' traffic.",
        |node| Some(totals(node)?.relayed as f64)),
    ("written_bytes_total", "Written to the disk since the agent started.",
        |node| Some(totals(node)?.written as f64)),
];

fn totals(node: &Figures) -> Option<Totals> {
    Some(node.reported?.0)
}

fn vitals(node: &Figures) -> Option<Vitals> {
    Some(node.reported?.1)
}

pub(crate) async fn render(api: &Api) -> Result<String, Status> {
    Ok(exposition(&api.engine.read(|core, _| Ok(core.fleet.figures(&core.state))).await?))
}

/// Names of nodes and values of labels hold nothing that the format would have to escape.
fn exposition(nodes: &[Figures]) -> String {
    let mut text = String::new();
    let version = format!(r#"version="{}""#, env!("CARGO_PKG_VERSION"));
    family(&mut text, "build_info", "The controller's release.", [(version, 1.0)]);

    let mut sites = BTreeMap::<&str, [f64; 2]>::new();
    for node in nodes.iter().filter(|node| !node.site.is_empty()) {
        let [all, ready] = sites.entry(&node.site).or_default();
        (*all, *ready) = (*all + 1.0, *ready + f64::from(u8::from(node.ready)));
    }
    let counts =
        [("site_nodes", "Nodes in the site."), ("site_ready_nodes", "Those that are Ready.")];
    for (at, (name, help)) in counts.into_iter().enumerate() {
        let samples = sites.iter().map(|(site, counts)| (format!(r#"site="{site}""#), counts[at]));
        family(&mut text, name, help, samples);
    }

    for (name, help, value) in OF_NODES {
        let samples = nodes.iter().filter_map(|it| {
            Some((format!(r#"node="{}",site="{}""#, it.node, it.site), value(it)?))
        });
        family(&mut text, &format!("node_{name}"), help, samples);
    }
    text
}

fn family(
    text: &mut String,
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = (String, f64)>,
) {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    // Writing to a string cannot fail.
    let _ = writeln!(text, "# HELP skerry_{name} {help}\n# TYPE skerry_{name} {kind}");
    for (labels, value) in samples {
        let _ = writeln!(text, "skerry_{name}{{{labels}}} {value}");
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn what_a_node_has_not_told_is_left_out_and_not_zero() {
        let silent = Figures {
            node: "b".parse().unwrap(),
            site: "north".into(),
            ready: false,
            last_seen: None,
            lag: Duration::from_secs(90),
            restarts: 0,
            reported: None,
        };
        let vitals = Vitals {
            disk: Some((1, 32_000_000_000)),
            millidegrees: Some(-4500),
            under_voltage: None,
        };
        let reported = Some((Totals { relayed: 7, ..Totals::default() }, vitals));
        let heard = Figures { node: "a".parse().unwrap(), ready: true, reported, ..silent.clone() };
        let text = exposition(&[heard, silent]);
        let samples = |name: &str| -> Vec<&str> {
            text.lines()
                .filter_map(|line| line.strip_prefix("skerry_")?.strip_prefix(name))
                .collect()
        };
        assert_eq!(samples("site_nodes"), [r#"{site="north"} 2"#]);
        assert_eq!(samples("site_ready_nodes"), [r#"{site="north"} 1"#]);
        assert_eq!(samples("node_disk_size_bytes"), [r#"{node="a",site="north"} 32000000000"#]);
        assert_eq!(samples("node_temperature_celsius"), [r#"{node="a",site="north"} -4.5"#]);
        assert_eq!(samples("node_relayed_bytes_total"), [r#"{node="a",site="north"} 7"#]);
        assert_eq!(samples("node_assignment_lag_seconds")[1], r#"{node="b",site="north"} 90"#);
        assert_eq!(samples("node_under_voltage"), [""; 0]);
    }
}
