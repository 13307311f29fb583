//! Describing nodes.

use jiff::Timestamp;
use serde_json::Value;
use skerry_objects::annotations::LAST_STOP;
use skerry_objects::quantity::Quantity;

use super::pod::taint;
use super::sheet::Sheet;
use super::{age, conditions};
use crate::client::top::{TOTALS, totals};
use crate::json::{self, list, text};
use crate::output::{cells, size};

const RELAYED: &str = "skerry.dev/bytes-relayed";
const FIGURES: [(&str, &str); 4] =
    [("cpu", "requests"), ("cpu", "limits"), ("memory", "requests"), ("memory", "limits")];

pub(super) fn node(sheet: &mut Sheet, node: &Value, pods: &[Value], now: Timestamp) {
    let status = &node["status"];
    sheet.lines("Taints", list(&node["spec"]["taints"]).iter().map(taint));
    sheet.put("Unschedulable", node["spec"]["unschedulable"] == true);
    sheet.any("PodCIDR", &node["spec"]["podCIDR"]);
    conditions(sheet, node);
    sheet.section("Addresses", |sheet| {
        list(&status["addresses"])
            .iter()
            .for_each(|entry| sheet.any(text(&entry["type"]), &entry["address"]));
    });
    sheet.map("Capacity", &status["capacity"]);
    sheet.map("Allocatable", &status["allocatable"]);
    let mut info = status["nodeInfo"].as_object().cloned().unwrap_or_default();
    info.retain(|_, value| value != "");
    sheet.any("System Info", &info.into());
    agent(sheet, &node["metadata"]["annotations"]);

    let live = || {
        pods.iter().filter(|pod| !matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed"))
    };
    let share = |resource: &str, used: i64| {
        let room = amount(resource, &status["allocatable"]);
        let percent = used.saturating_mul(100).checked_div(room).unwrap_or_default();
        match (used, resource) {
            (0, _) => "0 (0%)".to_owned(),
            (_, "cpu") => format!("{used}m ({percent}%)"),
            _ => format!("{}Mi ({percent}%)", used.unsigned_abs().div_ceil(1 << 20)),
        }
    };
    let rows = live().map(|pod| {
        let [a, b, c, d] =
            FIGURES.map(|(resource, bound)| share(resource, total(pod, resource, bound)));
        let age = age(&pod["metadata"]["creationTimestamp"], now);
        cells([json::namespace(pod).unwrap_or_default(), json::name(pod), &a, &b, &c, &d, &age])
    });
    let heading = [
        "Namespace",
        "Name",
        "CPU Requests",
        "CPU Limits",
        "Memory Requests",
        "Memory Limits",
        "Age",
    ];
    sheet.table("Non-terminated Pods", &heading, rows);
    let rows = ["cpu", "memory"].map(|resource| {
        let sum =
            |bound| live().map(|pod| total(pod, resource, bound)).fold(0, i64::saturating_add);
        cells([resource, &share(resource, sum("requests")), &share(resource, sum("limits"))])
    });
    sheet.table("Allocated resources", &["Resource", "Requests", "Limits"], rows.into_iter());
}

/// An annotation that is put in words here, and so left out of the list.
pub(super) fn explains(annotation: &str) -> bool {
    [LAST_STOP, RELAYED].contains(&annotation) || TOTALS.contains(&annotation)
}

fn agent(sheet: &mut Sheet, annotations: &Value) {
    sheet.section("Agent", |sheet| {
        sheet.any("Last Stop", &annotations[LAST_STOP]);
        if TOTALS.iter().any(|name| annotations[name].is_string()) {
            sheet.section("Since It Started (as of its last status)", |sheet| {
                let labels = ["Sent", "Received", "Written To Disk"];
                labels.iter().zip(totals(annotations)).for_each(|(label, it)| sheet.put(label, it));
                let relayed = text(&annotations[RELAYED]).parse().ok().filter(|count| *count > 0);
                relayed.into_iter().for_each(|count| sheet.put("Relayed For Pods", size(count)));
            });
        }
    });
}

/// In millicores or bytes.
fn amount(resource: &str, amounts: &Value) -> i64 {
    let unit = if resource == "cpu" { Quantity::milli } else { Quantity::value };
    text(&amounts[resource]).parse().map_or(0, unit)
}

/// The most that the pod holds at one time: init containers run alone, beside earlier sidecars.
fn total(pod: &Value, resource: &str, bound: &str) -> i64 {
    let of = |container: &Value| amount(resource, &container["resources"][bound]);
    let (mut running, mut peak) = (0_i64, 0);
    for init in list(&pod["spec"]["initContainers"]) {
        let with_it = running.saturating_add(of(init));
        peak = peak.max(with_it);
        if init["restartPolicy"] == "Always" {
            running = with_it;
        }
    }
    list(&pod["spec"]["containers"]).iter().map(of).fold(running, i64::saturating_add).max(peak)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn puts_the_figures_of_the_agent_in_words() {
        let (mut sheet, [sent, received, _]) = (Sheet::default(), TOTALS);
        let annotations =
            serde_json::json!({ LAST_STOP: "Killed", sent: "999", received: "2540000" });
        agent(&mut sheet, &annotations);
        let words = sheet.render().split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(words.starts_with("Agent: Last Stop: Killed Since"), "{words}");
        assert!(
            words.ends_with("Sent: 999 B Received: 2.5 MB Written To Disk: <unknown>"),
            "{words}"
        );
    }
}
