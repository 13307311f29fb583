//! The annotations that start with `skerry.dev/`. One that is misspelt or misplaced is an error.

use jiff::Timestamp;
use serde_json::Value;

use crate::annotations::*;
use crate::problem::{Field, Report};
use crate::text::{did_you_mean, near_miss};
use crate::waves::Share;
use crate::{Kind, disconnection, edge, references, variables, waves, window};

const PREFIX: &str = "skerry.dev/";
/// More would keep a site's nodes busy with watching each other.
const MAX_STANDBYS: u8 = 8;

/// What the controller writes on a Node.
const FACTS_OF_A_NODE: [&str; 12] = [
    "agent-labels",
    "bytes-received",
    "bytes-relayed",
    "bytes-sent",
    "bytes-written",
    "capabilities",
    "certificate",
    "ingress-address",
    "keep-alive-seconds",
    "last-stop",
    "link-history",
    "peer-port",
];

/// A Deployment's ReplicaSets repeat its annotations.
const DEPLOYMENT: &[Kind] = &[Kind::Deployment, Kind::ReplicaSet];
const IN_WAVES: &[Kind] = &[Kind::Deployment, Kind::DaemonSet, Kind::ReplicaSet];
const VERSIONED: &[Kind] =
    &[Kind::Deployment, Kind::DaemonSet, Kind::StatefulSet, Kind::ReplicaSet];

type Check = fn(&Field, &mut Report);

/// Each that a manifest can set, with the kinds that it belongs on.
const RULES: [(&str, &[Kind], Check); 17] = [
    (EGRESS, &[Kind::Pod], |it, report| parses(it, variables::check_grants, report)),
    (STOP_AFTER_DISCONNECT, &[Kind::Pod], |it, report| {
        parses(it, disconnection::lease_seconds, report)
    }),
    (ROLLBACK_AFTER, &[Kind::Pod], |it, report| parses(it, disconnection::rollback, report)),
    (PUBLISH, &[Kind::Pod], |it, report| parses(it, edge::check_filters, report)),
    (SUBSCRIBE, &[Kind::Pod], |it, report| parses(it, edge::check_filters, report)),
    (OUTBOX, &[Kind::Pod], |it, report| parses(it, edge::outbox, report)),
    (SCOPE, &[Kind::Service], |it, report| report.one_of(it, &["site"])),
    (PER_SITE, DEPLOYMENT, is_boolean),
    (STANDBYS, DEPLOYMENT, |it, report| parses(it, standbys, report)),
    (WAVES, IN_WAVES, |it, report| parses(it, waves::parse, report)),
    (WAVE_SOAK, IN_WAVES, |it, report| parses(it, waves::soak, report)),
    (WAVE_MAX_FAILURES, IN_WAVES, |it, report| parses(it, Share::parse, report)),
    (APPROVED, IN_WAVES, |_, _| {}),
    (ROLL_CONFIG, VERSIONED, is_boolean),
    (MAINTENANCE_WINDOW, &[Kind::Node], |it, report| {
        parses(it, |text| window::parse(text, Timestamp::UNIX_EPOCH), report)
    }),
    (RELAY, &[Kind::Node], is_boolean),
    (SERIAL_NUMBER, &[Kind::Node], |_, _| {}),
];

fn parses<T, E: std::fmt::Display>(
    annotation: &Field,
    parse: impl Fn(&str) -> Result<T, E>,
    report: &mut Report,
) {
    if let Err(why) = parse(annotation.text()) {
        report.invalid(annotation, why);
    }
}

fn is_boolean(annotation: &Field, report: &mut Report) {
    report.one_of(annotation, &["true", "false"]);
}

fn standbys(text: &str) -> Result<u8, String> {
    let count = text.parse().ok().filter(|count| *count <= MAX_STANDBYS);
    count.ok_or_else(|| format!("must be a number from 0 to {MAX_STANDBYS}"))
}

/// Of an object of this kind, or of a template for one.
pub(super) fn check(kind: Kind, key: &str, annotation: &Field, report: &mut Report) {
    let known = RULES.map(|(name, ..)| name);
    let Some(name) = key.strip_prefix(PREFIX) else {
        if key.starts_with("skerry") && near_miss(key, known).is_some() {
            report.warn(&annotation.path, format!("has no effect{}", did_you_mean(key, known)));
        }
        return;
    };
    match RULES.iter().find(|(known, ..)| *known == key) {
        Some((_, kinds, check)) if kinds.contains(&kind) => check(annotation, report),
        Some((_, kinds, _)) => report
            .forbidden(annotation, format_args!("this annotation belongs {}", home(kinds, kind))),
        None if OWNED.contains(&key) || key == IN_SITE => {}
        None => {
            let hint = match near_miss(name, known.map(|known| &known[PREFIX.len()..])) {
                Some(near) => format!("did you mean \"{PREFIX}{near}\"?"),
                None => {
                    let is_near = |kinds: &[Kind]| {
                        kinds.contains(&kind)
                            || (kinds == [Kind::Pod] && kind.pod_template().is_some())
                    };
                    let near =
                        Vec::from_iter(RULES.iter().filter(|it| is_near(it.1)).map(|it| it.0));
                    format!(
                        "a manifest can set {}",
                        if near.is_empty() { &known[..] } else { &near }.join(", ")
                    )
                }
            };
            report.error(&annotation.path, format!("Skerry has no such annotation; {hint}"));
        }
    }
}

fn home(kinds: &[Kind], found_on: Kind) -> String {
    match kinds {
        [Kind::Pod] => {
            let template =
                found_on.pod_template().unwrap_or("/spec/template")[1..].replace('/', ".");
            format!("on a pod: put it under {template}.metadata.annotations")
        }
        [only] => format!("on a {}", only.name()),
        _ => {
            let names = kinds.iter().filter(|it| **it != Kind::ReplicaSet).map(|it| it.name());
            format!("in a {}'s own metadata", Vec::from_iter(names).join("'s or a "))
        }
    }
}

/// What a Node has had all along stays, so that it can still be cordoned and labelled.
pub(super) fn check_node(node: &Field, old: Option<&Value>, report: &mut Report) {
    for (key, annotation) in node.get("metadata").get("annotations").entries() {
        let is_fact = key.strip_prefix(PREFIX).is_some_and(|name| FACTS_OF_A_NODE.contains(&name));
        if !is_fact
            && old.is_none_or(|old| old["metadata"]["annotations"][key] != *annotation.value)
        {
            check(Kind::Node, key, &annotation, report);
        }
    }
}

/// What the annotations of a workload ask of the rest of it.
pub(super) fn check_workload(kind: Kind, workload: &Field, report: &mut Report) {
    let (annotations, spec) = (workload.get("metadata").get("annotations"), workload.get("spec"));
    let (given, template) = (|name| annotations.entry(name), spec.get("template"));
    let pod = template.get("spec");
    if standbys(given(STANDBYS).text()).is_ok_and(|count| count > 0) {
        let lease = template.get("metadata").get("annotations").entry(STOP_AFTER_DISCONNECT);
        let claims = pod.get("volumes").items().map(|volume| volume.get("persistentVolumeClaim"));
        for single in [lease, pod.get("nodeName")].into_iter().chain(claims).filter(Field::is_set) {
            let why = format_args!(
                "a standby runs on another node, and beside its owner if the LAN is split, which {} rules out",
                single.path
            );
            report.forbidden(&given(STANDBYS), why);
        }
    }
    if kind == Kind::ReplicaSet {
        return;
    }
    let strategy = spec.get(if kind == Kind::Deployment { "strategy" } else { "updateStrategy" });
    if !given(WAVES).is_set() {
        for idle in [WAVE_SOAK, WAVE_MAX_FAILURES].map(given).iter().filter(|it| it.is_set()) {
            report.warn(&idle.path, format!("has no effect without {WAVES}"));
        }
    } else if strategy.value["type"] != "RollingUpdate" && given(PER_SITE).text() != "true" {
        let why = format_args!("waves need {}.type to be RollingUpdate", strategy.path);
        report.forbidden(&given(WAVES), why);
    }
    let varies = |(_, at): &(Kind, String)| {
        pod.value.pointer(at).and_then(Value::as_str).is_some_and(|name| name.contains("$("))
    };
    if given(ROLL_CONFIG).text() == "true" && references::of(pod.value).iter().any(varies) {
        let why = "the pods read a ConfigMap or Secret whose name depends on their node, which has no versions";
        report.forbidden(&given(ROLL_CONFIG), why);
    }
}
