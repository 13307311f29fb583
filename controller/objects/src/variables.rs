//! `$(node.name)` and `$(node.labels.KEY)`, by which one template gives each device its own settings.
//!
//! A pod keeps its text as it was written. What the variables stand for on its node is beside it, in
//! the annotation [`NODE_VALUES`].

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::Value;
use skerry_protocol::Grant;

use crate::annotations::{EGRESS, NODE_VALUES, PUBLISH, SUBSCRIBE};
use crate::json::{list, text};
use crate::names;

const START: &str = "$(node.";
const NAME: &str = "node.name";
const LABEL: &str = "node.labels.";

/// By the variable's name, as in `node.labels.shop`.
pub type Values = BTreeMap<String, String>;

/// A text of a pod in which variables count.
struct Place<'a> {
    pointer: String,
    text: &'a str,
    /// It names a ConfigMap or Secret that the pod can do without.
    is_optional: bool,
    /// The container's earlier variables. Kubernetes expands these, so they come first.
    shadows: &'a [Value],
}

impl Place<'_> {
    fn substitute(&self, mut value_of: impl FnMut(&str) -> Option<String>) -> String {
        let is_shadowed = |name: &str| self.shadows.iter().any(|it| it["name"] == name);
        substitute(self.text, |name, _| if is_shadowed(name) { None } else { value_of(name) })
    }
}

/// `value_of` is also given the text so far. What it has no value for stays, and so does `$$(`.
fn substitute(mut text: &str, mut value_of: impl FnMut(&str, &str) -> Option<String>) -> String {
    let mut out = String::new();
    while let Some((before, after)) = text.split_once('$') {
        out.push_str(before);
        let reference = after.strip_prefix('(').and_then(|inner| inner.split_once(')'));
        let reference = reference.filter(|(name, _)| *name == NAME || name.starts_with(LABEL));
        let skipped = usize::from(after.starts_with('$'));
        let (piece, rest) = reference
            .and_then(|(name, rest)| Some((value_of(name, &out)?, rest)))
            .unwrap_or_else(|| ("$".repeat(1 + skipped), &after[skipped..]));
        out.push_str(&piece);
        text = rest;
    }
    out + text
}

fn places(pod: &Value) -> Vec<Place<'_>> {
    let mut places = Vec::new();
    let mut add = |holder, field: &str, shadows, at: &dyn Fn() -> String| {
        let holder: &Value = holder;
        if let Some(text) = holder[field].as_str().filter(|text| text.contains(START)) {
            let pointer = format!("{}/{}", at(), field.replace('/', "~1"));
            places.push(Place { pointer, text, is_optional: holder["optional"] == true, shadows });
        }
    };
    for grants in [EGRESS, PUBLISH, SUBSCRIBE] {
        add(&pod["metadata"]["annotations"], grants, &[], &|| "/metadata/annotations".into());
    }
    for group in ["initContainers", "containers"] {
        for (index, container) in list(&pod["spec"][group]).iter().enumerate() {
            let env = list(&container["env"]);
            for (at, variable) in env.iter().enumerate() {
                let path = || format!("/spec/{group}/{index}/env/{at}");
                add(variable, "value", &env[..at], &path);
                for kind in ["configMapKeyRef", "secretKeyRef"] {
                    let path = || format!("{}/valueFrom/{kind}", path());
                    add(&variable["valueFrom"][kind], "name", &[], &path);
                }
            }
            for (at, from) in list(&container["envFrom"]).iter().enumerate() {
                for kind in ["configMapRef", "secretRef"] {
                    let path = || format!("/spec/{group}/{index}/envFrom/{at}/{kind}");
                    add(&from[kind], "name", &[], &path);
                }
            }
        }
    }
    for (index, volume) in list(&pod["spec"]["volumes"]).iter().enumerate() {
        for (kind, field) in [("configMap", "name"), ("secret", "secretName")] {
            add(&volume[kind], field, &[], &|| format!("/spec/volumes/{index}/{kind}"));
            for (at, source) in list(&volume["projected"]["sources"]).iter().enumerate() {
                let path = || format!("/spec/volumes/{index}/projected/sources/{at}/{kind}");
                add(&source[kind], "name", &[], &path);
            }
        }
    }
    places
}

/// The variables that a pod uses, each with whether it cannot run without.
pub fn used(pod: &Value) -> BTreeMap<String, bool> {
    let mut used = BTreeMap::new();
    for place in places(pod) {
        place.substitute(|name| {
            *used.entry(name.to_owned()).or_default() |= !place.is_optional;
            None
        });
    }
    used
}

/// The label that a variable stands for.
pub fn label_of(variable: &str) -> Option<&str> {
    variable.strip_prefix(LABEL)
}

/// What the pod's variables are on a node. One for a label that the node lacks is left out.
pub fn values_on(pod: &Value, node: &str, labels: &BTreeMap<String, String>) -> Values {
    let value =
        |name: &str| label_of(name).map_or(Some(node.into()), |key| labels.get(key).cloned());
    used(pod).into_keys().filter_map(|name| Some((name.clone(), value(&name)?))).collect()
}

/// The pod as its node runs it. A variable without a value stays, and so names nothing that exists.
pub fn resolved(pod: &Value) -> Cow<'_, Value> {
    let noted = text(&pod["metadata"]["annotations"][NODE_VALUES]);
    let Ok(values) = serde_json::from_str::<Values>(noted) else { return Cow::Borrowed(pod) };
    let mut copy = pod.clone();
    for place in places(pod) {
        if let Some(slot) = copy.pointer_mut(&place.pointer) {
            *slot = place.substitute(|name| values.get(name).cloned()).into();
        }
    }
    Cow::Owned(copy)
}

/// Of a [`resolved`] pod, given as it was written: the names that no ConfigMap or Secret can have.
pub fn impossible_names<'a>(written: &Value, resolved: &'a Value) -> Vec<&'a str> {
    let named =
        places(written).into_iter().filter(|it| it.pointer.to_lowercase().ends_with("name"));
    let names = named.filter_map(|it| resolved.pointer(&it.pointer)?.as_str());
    names.filter(|name| !name.contains(START) && names::dns_subdomain(name).is_err()).collect()
}

/// Each entry by itself, so that a label which spoils one costs the pod no other.
pub fn grants(annotation: &str) -> impl Iterator<Item = Result<Vec<Grant>, String>> {
    let entries = annotation.split([',', '\n']);
    entries.map(|entry| Grant::parse_list(entry).map_err(|error| error.to_string()))
}

/// The text with a likely value for each variable, for validation. `word` stands for all but a number
/// after a colon or a slash.
pub(crate) fn with_samples(text: &str, word: &str) -> Result<String, &'static str> {
    let mut fault = None;
    let sample = substitute(text, |name, before| {
        fault = fault.or(label_of(name).and_then(|key| names::label_key(key).err()));
        Some(if before.ends_with([':', '/']) { "1" } else { word }.to_owned())
    });
    match fault {
        None if sample.contains("$(") => {
            Err("the variables here are $(node.name) and $(node.labels.KEY)")
        }
        None => Ok(sample),
        Some(_) => Err("the KEY of $(node.labels.KEY) must be a label's"),
    }
}

/// The rule for the name of a ConfigMap or Secret that a pod reads.
pub(crate) fn source_name(text: &str) -> Result<(), &'static str> {
    names::dns_subdomain(&with_samples(text, "x")?)
}

pub(crate) fn check_grants(annotation: &str) -> Result<(), String> {
    let parse = |text: &str| Grant::parse_list(text).map(drop).map_err(|error| error.to_string());
    let mut entries = Vec::new();
    for entry in annotation.split([',', '\n']) {
        // A variable may be a host, an address, or a part of either.
        let [name, part, address] = ["x", "1", "192.0.2.0"].map(|it| with_samples(entry, it));
        let other = [part?, address?].into_iter().find(|sample| parse(sample).is_ok());
        entries.push(other.unwrap_or(name?));
    }
    parse(&entries.join(","))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{pod, with};

    fn on_node(mut pod: Value) -> Value {
        let labels = [("shop", "12"), ("a.example/b", "x")].map(|(k, v)| (k.into(), v.into()));
        let values = json!(values_on(&pod, "pi", &labels.into()));
        pod["metadata"]["annotations"][NODE_VALUES] = values.to_string().into();
        resolved(&pod).into_owned()
    }

    #[test]
    fn a_variable_is_replaced_and_all_else_is_left_to_the_device() {
        for (written, expected) in [
            ("$(node.name)-$(node.labels.shop)", "pi-12"),
            ("$(node.labels.a.example/b)$", "x$"),
            ("$$(node.name) $$$(node.name)", "$$(node.name) $$pi"),
            ("$(OTHER) $(node.nmae) $(node.name", "$(OTHER) $(node.nmae) $(node.name"),
            ("é$é$(node.labels.none)", "é$é$(node.labels.none)"),
        ] {
            let pod = on_node(pod(&format!("env: [{{name: A, value: '{written}'}}]"), ""));
            assert_eq!(pod["spec"]["containers"][0]["env"][0]["value"], expected);
        }
        let own = pod("env: [{name: node.name, value: a}, {name: B, value: $(node.name)}]", "");
        assert_eq!(used(&own), BTreeMap::new());
    }

    #[test]
    fn every_reference_to_data_counts_and_only_an_optional_one_can_do_without() {
        let written = with(
            pod(
                "envFrom: [{secretRef: {name: s-$(node.labels.a), optional: true}}, \
                 {configMapRef: {name: c-$(node.name)}}], \
                 env: [{name: A, valueFrom: {secretKeyRef: {name: $(node.name), key: k}}}]",
                "volumes: [{name: a, secret: {secretName: $(node.name)}}, {name: b, projected: \
                 {sources: [{configMap: {name: $(node.name)}}]}}]",
            ),
            "metadata: {annotations: {skerry.dev/egress: '10.$(node.labels.shop).0.5:502'}}",
        );
        let needs = [("node.labels.a", false), ("node.labels.shop", true), ("node.name", true)];
        assert_eq!(used(&written), needs.map(|(name, is)| (name.to_owned(), is)).into());
        crate::testing::stored(written.clone());
        assert_eq!(Vec::from_iter(used(&on_node(written)).into_keys()), ["node.labels.a"]);
    }

    #[test]
    fn names_and_grants_are_checked_around_their_variables() {
        for good in [
            "$(node.name).example:443",
            "$(node.labels.a):$(node.labels.b)",
            "$(node.labels.a)/24:1",
        ] {
            assert_eq!(check_grants(good), Ok(()), "{good}");
        }
        for (bad, why) in [("$(node.name)", "no port"), ("$(node.label.a):1", "the variables")] {
            assert!(check_grants(bad).unwrap_err().contains(why), "{bad}");
        }
        for bad in ["A-$(node.name)", "$(node.labels.a b)", "$(HOME)", "$(node.name)-"] {
            assert!(source_name(bad).is_err(), "{bad}");
        }
    }
}
