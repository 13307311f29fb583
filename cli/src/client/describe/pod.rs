//! Describing pods, and the pod templates of workloads.

use serde_json::Value;
use skerry_objects::table::pod_status;

use super::sheet::Sheet;
use super::{conditions, labels};
use crate::json::{self, entries, list, plain, text};

const PROBES: [(&str, &str); 3] =
    [("startupProbe", "Startup"), ("readinessProbe", "Readiness"), ("livenessProbe", "Liveness")];

pub(super) fn pod(sheet: &mut Sheet, pod: &Value) {
    let pod = &*skerry_objects::variables::resolved(pod);
    let status = &pod["status"];
    sheet.any("Egress", &pod["metadata"]["annotations"][skerry_objects::annotations::EGRESS]);
    sheet.put("Node", text(&pod["spec"]["nodeName"]));
    sheet.any("Nominated Node", &status["nominatedNodeName"]);
    sheet.any("Start Time", &status["startTime"]);
    let deleted = json::is_terminating(pod);
    sheet.put("Status", if deleted { pod_status(pod) } else { plain(&status["phase"]) });
    sheet.any("Reason", &status["reason"]);
    sheet.any("Message", &status["message"]);
    sheet.put("IP", text(&status["podIP"]));
    sheet.any("QoS Class", &status["qosClass"]);
    spec(sheet, &pod["spec"], status);
    conditions(sheet, pod);
}

pub(super) fn template(sheet: &mut Sheet, owner_spec: &Value) {
    let template = &owner_spec["template"];
    sheet.section("Pod Template", |sheet| {
        labels(sheet, &template["metadata"]);
        spec(sheet, &template["spec"], &Value::Null);
    });
}

fn spec(sheet: &mut Sheet, spec: &Value, status: &Value) {
    sheet.any("Priority", &spec["priority"]);
    sheet.any("Priority Class Name", &spec["priorityClassName"]);
    sheet.any("Restart Policy", &spec["restartPolicy"]);
    for (heading, field, statuses) in [
        ("Init Containers", "initContainers", "initContainerStatuses"),
        ("Containers", "containers", "containerStatuses"),
    ] {
        if list(&spec[field]).is_empty() {
            continue;
        }
        sheet.section(heading, |sheet| {
            for one in list(&spec[field]) {
                let status =
                    list(&status[statuses]).iter().find(|status| status["name"] == one["name"]);
                sheet.section(text(&one["name"]), |sheet| {
                    container(sheet, one, status.unwrap_or(&Value::Null))
                });
            }
        });
    }
    sheet.section("Volumes", |sheet| {
        for volume in list(&spec["volumes"]) {
            sheet.section(text(&volume["name"]), |sheet| variant(sheet, "Type", volume));
        }
    });
    sheet.lines("Node-Selectors", json::pairs(&spec["nodeSelector"]));
    sheet.any("Affinity", &spec["affinity"]);
    sheet.any("Topology Spread Constraints", &spec["topologySpreadConstraints"]);
    sheet.lines("Tolerations", list(&spec["tolerations"]).iter().map(taint));
}

/// A taint or a toleration: `key=value:Effect for 30s`.
pub(super) fn taint(taint: &Value) -> String {
    let parts = [
        ("", "key", ""),
        ("=", "value", ""),
        (":", "effect", ""),
        (" op=", "operator", ""),
        (" for ", "tolerationSeconds", "s"),
    ];
    let part = |(before, field, after)| {
        Some(format!("{before}{}{after}", plain(taint.get::<&str>(field)?)))
    };
    parts.into_iter().filter_map(part).collect()
}

/// A union such as `{"waiting": {...}}`: which it is, then its fields.
fn variant(sheet: &mut Sheet, key: &str, union: &Value) {
    if let Some((name, fields)) = entries(union).find(|(_, fields)| fields.is_object()) {
        sheet.tagged(key, name, fields);
    }
}

fn container(sheet: &mut Sheet, container: &Value, status: &Value) {
    sheet.any("Image", &container["image"]);
    if !text(&status["imageID"]).is_empty() {
        sheet.any("Image ID", &status["imageID"]);
    }
    sheet.lines(
        "Ports",
        list(&container["ports"]).iter().map(|port| {
            let host =
                port.get("hostPort").map(|host| format!(" (host port {host})")).unwrap_or_default();
            format!("{}/{}{host}", port["containerPort"], text(&port["protocol"]))
        }),
    );
    sheet.any("Command", &container["command"]);
    sheet.any("Args", &container["args"]);
    sheet.any("Restart Policy", &container["restartPolicy"]);
    variant(sheet, "State", &status["state"]);
    variant(sheet, "Last State", &status["lastState"]);
    if let Some(ready) = status["ready"].as_bool() {
        sheet.put("Ready", if ready { "True" } else { "False" });
    }
    sheet.any("Restart Count", &status["restartCount"]);
    for (field, heading) in [("limits", "Limits"), ("requests", "Requests")] {
        container["resources"]
            .get(field)
            .into_iter()
            .for_each(|amounts| sheet.map(heading, amounts));
    }
    for (field, heading) in PROBES {
        container.get(field).into_iter().for_each(|given| sheet.put(heading, probe(given)));
    }
    if let Some(hook) = container["lifecycle"].get("preStop") {
        sheet.put("Pre Stop", action(hook));
    }
    sheet.any("Environment From", &container["envFrom"]);
    sheet.section("Environment", |sheet| {
        list(&container["env"])
            .iter()
            .for_each(|entry| sheet.put(text(&entry["name"]), variable(entry)));
    });
    sheet.lines(
        "Mounts",
        list(&container["volumeMounts"]).iter().map(|mount| {
            let mode = if mount["readOnly"] == true { "ro" } else { "rw" };
            let part = mount.get("subPath").map(|path| format!(",path={path}")).unwrap_or_default();
            format!("{} from {} ({mode}{part})", text(&mount["mountPath"]), text(&mount["name"]))
        }),
    );
}

fn variable(entry: &Value) -> String {
    let Some((source, from)) = entries(&entry["valueFrom"]).next() else {
        return plain(&entry["value"]);
    };
    let key = |holder| {
        format!("<set to the key '{}' in {holder} '{}'>", text(&from["key"]), text(&from["name"]))
    };
    match source.as_str() {
        "secretKeyRef" => key("secret"),
        "configMapKeyRef" => key("config map"),
        _ => format!("({}{})", text(&from["fieldPath"]), text(&from["resource"])),
    }
}

fn probe(probe: &Value) -> String {
    let [delay, timeout, period, success, failure] = [
        "initialDelaySeconds",
        "timeoutSeconds",
        "periodSeconds",
        "successThreshold",
        "failureThreshold",
    ]
    .map(|field| json::number(&probe[field]));
    let action = action(probe);
    format!(
        "{action} delay={delay}s timeout={timeout}s period={period}s #success={success} #failure={failure}"
    )
}

fn action(handler: &Value) -> String {
    if let Some(get) = handler.get("httpGet") {
        format!(
            "http-get http://{}:{}{}",
            text(&get["host"]),
            plain(&get["port"]),
            text(&get["path"])
        )
    } else if let Some(socket) = handler.get("tcpSocket") {
        format!("tcp-socket {}:{}", text(&socket["host"]), plain(&socket["port"]))
    } else if let Some(sleep) = handler.get("sleep") {
        format!("sleep {}s", sleep["seconds"])
    } else {
        format!(
            "exec [{}]",
            list(&handler["exec"]["command"]).iter().map(text).collect::<Vec<_>>().join(" ")
        )
    }
}
