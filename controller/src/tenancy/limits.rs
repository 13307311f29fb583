//! The items of a namespace's LimitRanges, applied to a pod or a claim. The words are Kubernetes'.

use std::collections::BTreeMap;

use serde_json::Value;
use skerry_objects::Kind;
use skerry_objects::quantity::Quantity;

use super::charge::pod_totals;
use crate::json::{Json, containers};

const ANNOTATION: &str = "kubernetes.io/limit-ranger";

type Amounts<'a> = BTreeMap<&'a str, Quantity>;

fn amounts(list: &Value) -> Amounts<'_> {
    let entries = list.as_object().into_iter().flatten();
    entries.filter_map(|(name, amount)| Some((name.as_str(), amount.quantity()?))).collect()
}

/// Gives each container the defaults that it lacks, and says whether there were any.
pub(super) fn fill_in(items: &[&Value], pod: &mut Value) -> bool {
    let mut notes = Vec::new();
    for (field, role) in [("containers", "container"), ("initContainers", "init container")] {
        let all = pod["spec"].get_mut(field).and_then(Value::as_array_mut);
        for container in all.into_iter().flatten() {
            for (list, source, word) in
                [("requests", "defaultRequest", "request"), ("limits", "default", "limit")]
            {
                let mut given = Vec::new();
                for (name, amount) in items.iter().flat_map(|item| amounts(&item[source])) {
                    if container["resources"][list][name].is_null() {
                        container["resources"][list][name] = amount.to_string().into();
                        given.push(name);
                    }
                }
                if !given.is_empty() {
                    let name = container["name"].text();
                    notes.push(format!("{} {word} for {role} {name}", given.join(", ")));
                }
            }
        }
    }
    if !notes.is_empty() {
        pod.annotate(ANNOTATION, Some(format!("LimitRanger plugin set: {}", notes.join("; "))));
    }
    !notes.is_empty()
}

/// Each way in which the spec of a pod or a claim is out of bounds.
pub(super) fn breaches(items: &[&Value], kind: Kind, spec: &Value) -> Vec<String> {
    let mut found = Vec::new();
    for item in items {
        let subjects = match (kind, item["type"].text()) {
            (Kind::Pod, "Container") => containers(spec).map(Subject::of).collect(),
            (Kind::Pod, "Pod") => vec![Subject {
                requests: pod_totals(spec, "requests"),
                limits: Some(pod_totals(spec, "limits")),
            }],
            (Kind::PersistentVolumeClaim, "PersistentVolumeClaim") => {
                vec![Subject { limits: None, ..Subject::of(spec) }]
            }
            _ => Vec::new(),
        };
        for breach in subjects.iter().flat_map(|subject| subject.breaches(item)) {
            if !found.contains(&breach) {
                found.push(breach);
            }
        }
    }
    found
}

struct Subject<'a> {
    requests: Amounts<'a>,
    /// A claim is judged by its request alone.
    limits: Option<Amounts<'a>>,
}

impl<'a> Subject<'a> {
    fn of(holder: &'a Value) -> Self {
        let resources = &holder["resources"];
        Self {
            requests: amounts(&resources["requests"]),
            limits: Some(amounts(&resources["limits"])),
        }
    }

    fn breaches(&self, item: &Value) -> Vec<String> {
        let per = item["type"].text();
        let request = |name: &str| ("request", self.requests.get(name).copied());
        let limit = |name: &str| match &self.limits {
            Some(limits) => ("limit", limits.get(name).copied()),
            None => request(name),
        };
        let mut found = Vec::new();
        for (name, least) in amounts(&item["min"]) {
            let why = out_of_bounds(request(name), limit(name), |amount| amount < least);
            found.extend(why.map(|why| format!("minimum {name} usage per {per} is {least}{why}")));
        }
        for (name, most) in amounts(&item["max"]) {
            let why = out_of_bounds(limit(name), request(name), |amount| amount > most);
            found.extend(why.map(|why| format!("maximum {name} usage per {per} is {most}{why}")));
        }
        for (name, most) in amounts(&item["maxLimitRequestRatio"]) {
            found.extend(too_far_apart(request(name).1, limit(name).1, most).map(|why| {
                format!("{name} max limit to request ratio per {per} is {most}, but {why}")
            }));
        }
        found
    }
}

/// A request or a limit, by that word.
type Stated = (&'static str, Option<Quantity>);

fn out_of_bounds(
    needed: Stated,
    other: Stated,
    is_out: impl Fn(Quantity) -> bool,
) -> Option<String> {
    if needed.1.is_none() {
        return Some(format!(".  No {} is specified", needed.0));
    }
    [needed, other].into_iter().find_map(|(word, amount)| {
        amount.filter(|amount| is_out(*amount)).map(|amount| format!(", but {word} is {amount}"))
    })
}

fn too_far_apart(
    request: Option<Quantity>,
    limit: Option<Quantity>,
    most: Quantity,
) -> Option<String> {
    match [request, limit].map(|amount| amount.map_or(0, Quantity::milli)) {
        [0, _] => Some("no request is specified or request is 0".into()),
        [_, 0] => Some("no limit is specified or limit is 0".into()),
        [request, limit] => (i128::from(limit) * 1000
            > i128::from(request) * i128::from(most.milli()))
        .then(|| format!("provided ratio is {:.6}", limit as f64 / request as f64)),
    }
}
