//! Describing Services, ConfigMaps, Secrets, claims, quotas and limits.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use skerry_objects::Kind;

use super::sheet::Sheet;
use crate::json::{self, entries, list, plain, text};
use crate::output::cells;

/// Addresses shown for one port of a Service.
const MAX_ENDPOINTS: usize = 5;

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

pub(super) fn claim(sheet: &mut Sheet, claim: &Value, pods: &[Value]) {
    let (spec, status) = (&claim["spec"], &claim["status"]);
    sheet.put("StorageClass", text(&spec["storageClassName"]));
    sheet.put(
        "Status",
        if json::is_terminating(claim) { "Terminating" } else { text(&status["phase"]) },
    );
    sheet.put("Volume", text(&spec["volumeName"]));
    sheet.any("Requested", &spec["resources"]["requests"]["storage"]);
    sheet.put("Capacity", text(&status["capacity"]["storage"]));
    sheet.put("Access Modes", skerry_objects::table::access_modes(spec));
    let mounts = |volume: &Value| volume["persistentVolumeClaim"]["claimName"] == json::name(claim);
    let users = pods.iter().filter(|pod| list(&pod["spec"]["volumes"]).iter().any(mounts));
    sheet.lines("Used By", users.map(|pod| json::name(pod).to_owned()));
    super::conditions(sheet, claim);
}

pub(super) fn quota(sheet: &mut Sheet, quota: &Value) {
    sheet.any("Scopes", &quota["spec"]["scopes"]);
    sheet.any("Scope Selector", &quota["spec"]["scopeSelector"]["matchExpressions"]);
    let rows = entries(&quota["spec"]["hard"]).map(|(name, most)| {
        cells([name.as_str(), text(&quota["status"]["used"][name]), text(most)])
    });
    sheet.table("Resources", &["Resource", "Used", "Hard"], rows);
}

pub(super) fn limit_range(sheet: &mut Sheet, range: &Value) {
    const LISTS: [&str; 5] = ["min", "max", "defaultRequest", "default", "maxLimitRequestRatio"];
    let rows = list(&range["spec"]["limits"]).iter().flat_map(|item| {
        let named = LISTS.iter().flat_map(|list| entries(&item[list]));
        let resources: BTreeSet<_> = named.map(|(name, _)| name.as_str()).collect();
        resources.into_iter().map(move |resource| {
            let amounts = LISTS.map(|list| item[list][resource].as_str().unwrap_or("-"));
            [cells([text(&item["type"]), resource]), cells(amounts)].concat()
        })
    });
    let heading = [
        "Type",
        "Resource",
        "Min",
        "Max",
        "Default Request",
        "Default Limit",
        "Max Limit/Request Ratio",
    ];
    sheet.table("Limits", &heading, rows);
}
