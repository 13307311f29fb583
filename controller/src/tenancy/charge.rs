//! What one object counts for in a quota.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use skerry_objects::Kind;
use skerry_objects::quantity::Quantity;

use crate::json::{Json, containers};
use crate::view::WRITTEN_OFF;

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Charge {
    /// By the names that a quota's `hard` uses.
    pub amounts: BTreeMap<String, Quantity>,
    /// Only a pod has them.
    pub(super) traits: Option<Traits>,
}

/// What a quota's scopes ask about a pod.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Traits {
    pub best_effort: bool,
    pub priority_class: Option<String>,
    pub looks_across_namespaces: bool,
}

impl Charge {
    /// Whether objects of this kind count for more than being there.
    pub(crate) fn varies(kind: Kind) -> bool {
        matches!(kind, Kind::Pod | Kind::Service | Kind::PersistentVolumeClaim)
    }

    pub(crate) fn of(kind: Kind, object: &Value) -> Self {
        let (mut charge, spec) = (Self::default(), &object["spec"]);
        charge.add(format!("count/{}", kind.in_group(kind.plural())), 1);
        match kind {
            Kind::Pod => charge.pod(object),
            Kind::Service => charge.service(spec),
            Kind::PersistentVolumeClaim => charge.claim(spec),
            Kind::ConfigMap | Kind::Secret | Kind::ResourceQuota => charge.add(kind.plural(), 1),
            _ => {}
        }
        charge
    }

    fn add(&mut self, name: impl Into<String>, amount: impl Into<Quantity>) {
        self.amounts.insert(name.into(), amount.into());
    }

    fn pod(&mut self, pod: &Value) {
        let spec = &pod["spec"];
        let [requests, limits] = ["requests", "limits"].map(|list| pod_totals(spec, list));
        let asks = |(name, amount): (&&str, &Quantity)| {
            matches!(*name, "cpu" | "memory") && *amount > Quantity::ZERO
        };
        self.traits = Some(Traits {
            best_effort: !requests.iter().chain(&limits).any(asks),
            priority_class: spec["priorityClassName"].as_str().map(str::to_owned),
            looks_across_namespaces: looks_across_namespaces(&spec["affinity"]),
        });
        if !holds_resources(pod) {
            return;
        }
        self.add("pods", 1);
        for (name, amount) in requests {
            self.add(name, amount);
            self.add(format!("requests.{name}"), amount);
        }
        limits.into_iter().for_each(|(name, amount)| self.add(format!("limits.{name}"), amount));
    }

    fn service(&mut self, spec: &Value) {
        self.add("services", 1);
        let ports = spec["ports"].items().iter().filter(|port| !port["nodePort"].is_null());
        self.add("services.nodeports", u32::try_from(ports.count()).unwrap_or(u32::MAX));
        self.add("services.loadbalancers", u32::from(spec["type"] == "LoadBalancer"));
    }

    fn claim(&mut self, spec: &Value) {
        let size = spec["resources"]["requests"]["storage"].quantity().unwrap_or(Quantity::ZERO);
        let class = spec["storageClassName"].text();
        for (name, amount) in [("persistentvolumeclaims", 1.into()), ("requests.storage", size)] {
            self.add(name, amount);
            if !class.is_empty() {
                self.add(format!("{class}.storageclass.storage.k8s.io/{name}"), amount);
            }
        }
    }
}

/// A device can stay away for weeks. A pod on it that is deleted or written off must not keep its
/// replacement out for that long.
fn holds_resources(pod: &Value) -> bool {
    let status = &pod["status"];
    match status["phase"].text() {
        "Succeeded" | "Failed" => false,
        "Unknown" | "Pending" => {
            pod["metadata"]["deletionTimestamp"].is_null()
                && status.condition(WRITTEN_OFF)["status"] != "True"
        }
        _ => true,
    }
}

fn looks_across_namespaces(affinity: &Value) -> bool {
    ["podAffinity", "podAntiAffinity"].iter().any(|kind| {
        let [required, preferred] = ["required", "preferred"].map(|how| {
            affinity[kind][format!("{how}DuringSchedulingIgnoredDuringExecution")].items()
        });
        let mut terms = required.iter().chain(preferred.iter().map(|it| &it["podAffinityTerm"]));
        terms.any(|term| !term["namespaces"].is_null() || !term["namespaceSelector"].is_null())
    })
}

/// The pod's `requests` or `limits` at its busiest moment, for each resource that a container names.
pub(super) fn pod_totals<'a>(spec: &'a Value, list: &str) -> BTreeMap<&'a str, Quantity> {
    let named = containers(spec).filter_map(|container| container["resources"][list].as_object());
    let names: BTreeSet<_> = named.flat_map(|amounts| amounts.keys()).collect();
    let total = |name: &str| {
        let of = |it: &Value| it["resources"][list][name].quantity().unwrap_or(Quantity::ZERO);
        let (mut lasting, mut most) = (Quantity::ZERO, Quantity::ZERO);
        for init in spec["initContainers"].items() {
            most = most.max(lasting + of(init));
            if init["restartPolicy"] == "Always" {
                lasting = lasting + of(init);
            }
        }
        most.max(spec["containers"].items().iter().fold(lasting, |sum, main| sum + of(main)))
    };
    names.into_iter().map(|name| (name.as_str(), total(name))).collect()
}
