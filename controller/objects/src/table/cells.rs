//! The cells that take more than reading one field.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::Value;

use super::{NONE, UNKNOWN, age};
use crate::json::{list, text};
use crate::selector::{LabelSelector, labels_of, string_map};

pub(super) fn or(text: String, absent: &str) -> String {
    if text.is_empty() { absent.into() } else { text }
}

pub(crate) fn since(time: &Value, now: Timestamp) -> String {
    text(time)
        .parse::<Timestamp>()
        .map_or_else(|_| UNKNOWN.into(), |then| age(now.as_second() - then.as_second()))
}

pub(super) fn condition<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    list(&object["status"]["conditions"]).iter().find(|condition| condition["type"] == name)
}

fn first_at<'a>(object: &'a Value, pointers: &[&str]) -> &'a Value {
    pointers
        .iter()
        .filter_map(|pointer| object.pointer(pointer))
        .find(|value| !value.is_null())
        .unwrap_or(&Value::Null)
}

pub(super) fn containers(workload: &Value, field: &str) -> String {
    let maker = workload["spec"].get("jobTemplate").unwrap_or(workload);
    let containers = list(&maker["spec"]["template"]["spec"]["containers"]);
    containers.iter().map(|container| text(&container[field])).collect::<Vec<_>>().join(",")
}

pub(super) fn workload_selector(workload: &Value) -> String {
    or(LabelSelector::from_value(&workload["spec"]["selector"]).to_string(), NONE)
}

pub(super) fn ready_replicas(workload: &Value) -> String {
    let count = |value: &Value| value.as_i64().unwrap_or(0);
    let status = &workload["status"];
    let wanted = match workload["metadata"]["annotations"][crate::annotations::PER_SITE] == "true" {
        true => count(&status["availableReplicas"]) + count(&status["unavailableReplicas"]),
        false => count(&workload["spec"]["replicas"]),
    };
    format!("{}/{wanted}", count(&status["readyReplicas"]))
}

pub(super) fn node_status(node: &Value) -> String {
    let state = match (condition(node, "Approved"), condition(node, "Ready")) {
        (Some(approved), _) if approved["status"] == "False" => text(&approved["reason"]),
        (_, Some(ready)) if ready["status"] == "True" => "Ready",
        (_, Some(_)) => "NotReady",
        (_, None) => "Unknown",
    };
    if node["spec"]["unschedulable"] == true {
        format!("{state},SchedulingDisabled")
    } else {
        state.into()
    }
}

pub(super) fn node_roles(node: &Value) -> String {
    let labels = labels_of(node);
    let by_key = labels.keys().filter_map(|key| key.strip_prefix("node-role.kubernetes.io/"));
    let roles: BTreeSet<_> =
        by_key.chain(labels.get("kubernetes.io/role").map(String::as_str)).collect();
    or(Vec::from_iter(roles).join(","), NONE)
}

pub(super) fn node_address(node: &Value, kind: &str) -> String {
    let address = list(&node["status"]["addresses"]).iter().find(|address| address["type"] == kind);
    address.map_or(NONE, |address| text(&address["address"])).into()
}

pub(super) fn key_count(object: &Value) -> String {
    ["data", "binaryData"]
        .iter()
        .filter_map(|field| object[field].as_object())
        .map(|map| map.len())
        .sum::<usize>()
        .to_string()
}

pub(super) fn service_ports(service: &Value) -> String {
    let ports = list(&service["spec"]["ports"]).iter().map(|port| {
        let node_port =
            port["nodePort"].as_i64().map(|number| format!(":{number}")).unwrap_or_default();
        format!("{}{node_port}/{}", port["port"], text(&port["protocol"]))
    });
    or(ports.collect::<Vec<_>>().join(","), NONE)
}

pub(super) fn labels(map: &Value) -> String {
    or(LabelSelector::from_map(&string_map(map)).to_string(), NONE)
}

pub(super) fn first_seen(event: &Value, now: Timestamp) -> String {
    since(first_at(event, &["/firstTimestamp", "/eventTime"]), now)
}

pub(super) fn last_seen(event: &Value, now: Timestamp) -> String {
    since(
        first_at(
            event,
            &["/series/lastObservedTime", "/lastTimestamp", "/firstTimestamp", "/eventTime"],
        ),
        now,
    )
}

pub(super) fn event_count(event: &Value) -> String {
    first_at(event, &["/series/count", "/count"]).as_i64().unwrap_or(1).to_string()
}

pub(super) fn event_object(event: &Value) -> String {
    let object = &event["involvedObject"];
    format!("{}/{}", text(&object["kind"]).to_lowercase(), text(&object["name"]))
}

pub(super) fn event_source(event: &Value) -> String {
    let component = text(first_at(event, &["/source/component", "/reportingComponent"]));
    match text(first_at(event, &["/source/host", "/reportingInstance"])) {
        "" => component.into(),
        host => format!("{component}, {host}"),
    }
}

pub(super) fn image_id(image: &Value) -> String {
    text(&image["spec"]["digest"]).trim_start_matches("sha256:").chars().take(12).collect()
}

pub(super) fn image_size(image: &Value) -> String {
    match image["spec"]["size"].as_f64().unwrap_or(0.0) {
        bytes @ ..1024.0 => format!("{bytes}B"),
        bytes @ ..1_048_576.0 => format!("{:.0}KiB", bytes / 1024.0),
        bytes => format!("{:.1}MiB", bytes / 1_048_576.0),
    }
}

pub(super) fn length(items: &Value) -> String {
    list(items).len().to_string()
}

pub(super) fn bound_role(binding: &Value) -> String {
    format!("{}/{}", text(&binding["roleRef"]["kind"]), text(&binding["roleRef"]["name"]))
}

pub(super) fn subjects(binding: &Value, kind: &str) -> String {
    let subjects = list(&binding["subjects"]).iter().filter(|subject| subject["kind"] == kind);
    let names = subjects.map(|subject| match kind {
        "ServiceAccount" => format!("{}/{}", text(&subject["namespace"]), text(&subject["name"])),
        _ => text(&subject["name"]).to_owned(),
    });
    names.collect::<Vec<_>>().join(", ")
}

pub(super) fn groups(user: &Value) -> String {
    or(list(&user["spec"]["groups"]).iter().map(text).collect::<Vec<_>>().join(","), NONE)
}
