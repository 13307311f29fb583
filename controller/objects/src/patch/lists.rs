//! Which lists merge item by item, how their items pair up, and the order they end in.

use std::collections::{HashMap, VecDeque};

use serde_json::Value;

use crate::schema::Shape;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum MergeBy {
    Key(&'static str),
    /// A set of strings.
    Value,
}

/// Kubernetes' patch strategy for a field of a struct. Other lists are replaced whole.
pub(super) fn merge_by(owner: &Shape, field: &str) -> Option<MergeBy> {
    merge_in(owner.name(), field)
}

/// A field's `x-kubernetes-patch-strategy` and merge key, by the name of the type that has it.
pub fn strategy(owner: &str, field: &str) -> Option<(&'static str, Option<&'static str>)> {
    match (owner, field, merge_in(owner, field)) {
        ("DeploymentSpec", "strategy", _) => Some(("retainKeys", None)),
        (..) if is_replaced(owner, field) => Some(("replace", None)),
        ("PodSpec", "volumes", _) => Some(("merge,retainKeys", Some("name"))),
        (.., Some(MergeBy::Key(key))) => Some(("merge", Some(key))),
        (.., Some(MergeBy::Value)) => Some(("merge", None)),
        (.., None) => None,
    }
}

/// A struct that a strategic merge patch replaces whole.
pub(super) fn is_replaced(owner: &str, field: &str) -> bool {
    (owner, field) == ("PodDisruptionBudgetSpec", "selector")
}

fn merge_in(owner: &str, field: &str) -> Option<MergeBy> {
    Some(MergeBy::Key(match (owner, field) {
        ("ObjectMeta", "finalizers") | ("NodeSpec", "podCIDRs") => return Some(MergeBy::Value),
        ("ObjectMeta", "ownerReferences") => "uid",
        ("PodSpec", "containers" | "initContainers" | "ephemeralContainers" | "volumes") => "name",
        ("PodSpec", "imagePullSecrets" | "resourceClaims" | "schedulingGates")
        | ("Container", "env") => "name",
        ("PodSpec", "hostAliases") | ("PodStatus", "podIPs" | "hostIPs") => "ip",
        ("PodSpec", "topologySpreadConstraints") => "topologyKey",
        ("Container", "ports") => "containerPort",
        ("Container", "volumeMounts") => "mountPath",
        ("Container", "volumeDevices") => "devicePath",
        ("ServiceSpec", "ports") => "port",
        ("ServiceAccount", "secrets") => "name",
        ("ValidatingAdmissionPolicySpec", "matchConditions" | "variables") => "name",
        ("NodeStatus", "addresses") => "type",
        (owner, "conditions") if owner.ends_with("Status") => "type",
        _ => return None,
    }))
}

/// The shape of a field; `Any` for the entry of a map, and for a field that decoding will refuse.
pub(super) fn field_shape<'a>(owner: &'a Shape, field: &str) -> &'a Shape {
    owner.field(field).unwrap_or(&Shape::Any)
}

impl MergeBy {
    pub(super) fn key(self, item: &Value) -> &Value {
        match self {
            Self::Key(key) => &item[key],
            Self::Value => item,
        }
    }

    /// For each of `items`, the index of its counterpart in `others`; none is used twice.
    ///
    /// One port number can be in a list twice, for TCP and for UDP, so items that also agree on
    /// the protocol pair up first.
    pub(super) fn pair(self, items: &[Value], others: &[Value]) -> Vec<Option<usize>> {
        let mut pairs = vec![None; items.len()];
        let mut taken = vec![false; others.len()];
        for by_protocol in [true, false] {
            let identity = |item: &Value| {
                let protocol = item["protocol"].as_str().filter(|_| by_protocol).unwrap_or("TCP");
                format!("{}/{protocol}", self.key(item))
            };
            let mut free = HashMap::<_, VecDeque<_>>::new();
            for (index, other) in others.iter().enumerate().filter(|(index, _)| !taken[*index]) {
                free.entry(identity(other)).or_default().push_back(index);
            }
            for (item, pair) in items.iter().zip(&mut pairs).filter(|(_, pair)| pair.is_none()) {
                *pair = free.get_mut(&identity(item)).and_then(VecDeque::pop_front);
                pair.iter().for_each(|&index| taken[index] = true);
            }
        }
        pairs
    }
}

/// An item, with its index in the stored list if it was there.
pub(super) type Placed = (Option<usize>, Value);

/// Keeps the order of both lists. An item of `rest` goes before a `named` one that it was before.
pub(super) fn interleave(named: Vec<Placed>, rest: Vec<Placed>) -> Vec<Value> {
    let mut rest = rest.into_iter().peekable();
    let mut merged = Vec::new();
    for (place, item) in named {
        while let Some((_, earlier)) = rest.next_if(|(other, _)| other.is_some() && *other < place)
        {
            merged.push(earlier);
        }
        merged.push(item);
    }
    merged.extend(rest.map(|(_, item)| item));
    merged
}
