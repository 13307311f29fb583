//! Describing workloads, Services, ConfigMaps and Secrets.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use skerry_objects::Kind;
use skerry_objects::selector::LabelSelector;

use super::sheet::Sheet;
use super::{conditions, pod};
use crate::json::{self, entries, list, number, plain, text};

/// Addresses shown for one port of a Service.
const MAX_ENDPOINTS: usize = 5;

pub(super) fn deployment(sheet: &mut Sheet, deployment: &Value, sets: &[Value]) {
    let spec = &deployment["spec"];
    sheet.put("Selector", LabelSelector::from_value(&spec["selector"]));
    let [updated, total, available, unavailable] =
        ["updatedReplicas", "replicas", "availableReplicas", "unavailableReplicas"]
            .map(|field| number(&deployment["status"][field]));
    let counts = format!(
        "{updated} updated | {total} total | {available} available | {unavailable} unavailable"
    );
    sheet.put("Replicas", format!("{} desired | {counts}", spec["replicas"]));
    sheet.any("Paused", &spec["paused"]);
    sheet.any("StrategyType", &spec["strategy"]["type"]);
    sheet.put("MinReadySeconds", number(&spec["minReadySeconds"]));
    if let Some(rolling) = spec["strategy"].get("rollingUpdate") {
        let (down, up) = (plain(&rolling["maxUnavailable"]), plain(&rolling["maxSurge"]));
        sheet.put("RollingUpdateStrategy", format!("{down} max unavailable, {up} max surge"));
    }
    pod::template(sheet, deployment);
    conditions(sheet, deployment);
    let line = |set: &Value| {
        let (made, wanted) = (number(&set["status"]["replicas"]), number(&set["spec"]["replicas"]));
        format!("{} ({made}/{wanted} replicas created)", json::name(set))
    };
    let (old, new) = sets.split_at(sets.len().saturating_sub(1));
    sheet.lines("OldReplicaSets", old.iter().map(line));
    sheet.lines("NewReplicaSet", new.iter().map(line));
}

pub(super) fn replica_set(sheet: &mut Sheet, set: &Value, pods: &[Value]) {
    sheet.put("Selector", LabelSelector::from_value(&set["spec"]["selector"]));
    let (current, desired) = (number(&set["status"]["replicas"]), number(&set["spec"]["replicas"]));
    sheet.put("Replicas", format!("{current} current / {desired} desired"));
    let counts = ["Running", "Pending", "Succeeded", "Failed", "Unknown"].map(|phase| {
        let pods = pods
            .iter()
            .filter(|pod| json::is_owned_by(pod, set) && pod["status"]["phase"] == phase);
        format!("{} {phase}", pods.count())
    });
    sheet.put("Pods Status", counts.join(" / "));
    pod::template(sheet, set);
    conditions(sheet, set);
}

pub(super) fn service(sheet: &mut Sheet, service: &Value, slices: &[Value]) {
    let spec = &service["spec"];
    sheet.put("Selector", json::pairs(&spec["selector"]).join(","));
    sheet.any("Type", &spec["type"]);
    sheet.any("IP", &spec["clusterIP"]);
    sheet.any("External Name", &spec["externalName"]);
    if spec["type"] == "LoadBalancer" {
        let addresses = list(&service["status"]["loadBalancer"]["ingress"]).iter();
        sheet.lines("LoadBalancer Ingress", addresses.map(|address| plain(&address["ip"])));
    }
    for port in list(&spec["ports"]) {
        let (name, protocol) =
            (port["name"].as_str().unwrap_or("<unset>"), text(&port["protocol"]));
        sheet.put("Port", format!("{name}  {}/{protocol}", port["port"]));
        sheet.put("TargetPort", format!("{}/{protocol}", plain(&port["targetPort"])));
        if let Some(node_port) = port.get("nodePort") {
            sheet.put("NodePort", format!("{name}  {node_port}/{protocol}"));
        }
        let all: Vec<_> = slices.iter().flat_map(|slice| endpoints(slice, port)).collect();
        let (shown, rest) = all.split_at(all.len().min(MAX_ENDPOINTS));
        let more =
            if rest.is_empty() { String::new() } else { format!(" + {} more...", rest.len()) };
        sheet.put("Endpoints", shown.join(",") + &more);
    }
    sheet.any("Session Affinity", &spec["sessionAffinity"]);
    sheet.any("External Traffic Policy", &spec["externalTrafficPolicy"]);
    sheet.any("Internal Traffic Policy", &spec["internalTrafficPolicy"]);
}

/// The ready ones, for one port of the Service.
fn endpoints<'a>(slice: &'a Value, port: &Value) -> impl Iterator<Item = String> + use<'a> {
    let own = list(&slice["ports"]).iter().find(|own| text(&own["name"]) == text(&port["name"]));
    let ready = list(&slice["endpoints"]).iter().filter(|it| it["conditions"]["ready"] != false);
    ready.filter_map(move |it| Some(format!("{}:{}", text(&it["addresses"][0]), own?["port"])))
}

pub(super) fn data(sheet: &mut Sheet, kind: Kind, object: &Value) {
    let sizes = |sheet: &mut Sheet, field: &str| {
        for (key, value) in entries(&object[field]) {
            let size = STANDARD.decode(text(value)).map_or(0, |bytes| bytes.len());
            sheet.put(key, format!("{size} bytes"));
        }
    };
    sheet.any("Type", &object["type"]);
    sheet.any("Immutable", &object["immutable"]);
    if kind == Kind::Secret {
        sheet.section("Data", |sheet| sizes(sheet, "data"));
    } else {
        sheet.map("Data", &object["data"]);
        sheet.section("BinaryData", |sheet| sizes(sheet, "binaryData"));
    }
}
