//! Names, labels, annotations and owners.

use super::own_annotations;
use crate::finalizers::{CUSTOM_OBJECTS, FOREGROUND, ORPHAN};
use crate::problem::{Field, Report};
use crate::{Kind, names};

/// Kubernetes' limit on the annotations of one object, keys and values together.
pub(crate) const MAX_ANNOTATION_BYTES: usize = 256 * 1024;

pub(super) fn check_object(kind: Kind, metadata: &Field, report: &mut Report) {
    report.demand(&metadata.get("name"), kind.name_rule());
    report.check(&metadata.get("namespace"), names::dns_label);
    check_tags(kind, metadata, report);

    let finalizers = metadata.get("finalizers");
    for finalizer in finalizers.items() {
        report.check(&finalizer, names::label_key);
        let name = finalizer.text();
        if !name.contains('/')
            && !["kubernetes", ORPHAN, FOREGROUND].contains(&name)
            && name != CUSTOM_OBJECTS
        {
            const ADVICE: &str = "give it a domain, as in example.com/cleanup";
            match kind {
                Kind::Custom(_) | Kind::CustomResourceDefinition => {
                    report.warn(&finalizer.path, ADVICE)
                }
                _ => report.invalid(&finalizer, ADVICE),
            }
        }
    }
    if [ORPHAN, FOREGROUND].iter().all(|name| finalizers.items().any(|it| it.text() == *name)) {
        report.invalid(&finalizers, "finalizer orphan and foregroundDeletion cannot be both set");
    }

    let mut controllers = 0;
    for owner in metadata.get("ownerReferences").items() {
        for field in ["apiVersion", "kind", "name", "uid"] {
            report.require(&owner.get(field));
        }
        controllers += usize::from(owner.value["controller"] == true);
        if controllers > 1 {
            report.invalid(
                &metadata.get("ownerReferences"),
                "only one reference can have controller set to true",
            );
        }
    }
}

/// Labels and annotations, of an object of this kind or of a template for one.
pub(super) fn check_tags(kind: Kind, metadata: &Field, report: &mut Report) {
    check_labels(&metadata.get("labels"), report);
    let annotations = metadata.get("annotations");
    let mut bytes = 0;
    for (key, annotation) in annotations.entries() {
        bytes += key.len() + annotation.text().len();
        report.check_key(&annotation, key, names::annotation_key);
        if kind != Kind::Node {
            own_annotations::check(kind, key, &annotation, report);
        }
    }
    if bytes > MAX_ANNOTATION_BYTES {
        report.error(
            &annotations.path,
            format!("Too long: may not be more than {MAX_ANNOTATION_BYTES} bytes"),
        );
    }
}

pub(super) fn check_labels(labels: &Field, report: &mut Report) {
    for (key, label) in labels.entries() {
        report.check_key(&label, key, names::label_key);
        report.check(&label, names::label_value);
    }
}

pub(super) fn check_selector(selector: &Field, report: &mut Report) {
    check_labels(&selector.get("matchLabels"), report);
    for expression in selector.get("matchExpressions").items() {
        report.demand(&expression.get("key"), names::label_key);
        report.choose(&expression.get("operator"), &["In", "NotIn", "Exists", "DoesNotExist"]);
        check_expression(&expression, report);
        expression.get("values").items().for_each(|value| report.check(&value, names::label_value));
    }
}

/// It has values if, and only if, its operator takes them.
pub(super) fn check_expression(expression: &Field, report: &mut Report) {
    let values = expression.get("values");
    match expression.get("operator").text() {
        "In" | "NotIn" if !values.is_set() => {
            report.missing(&values, "the operators In and NotIn need values")
        }
        "Exists" | "DoesNotExist" if values.is_set() => {
            report.forbidden(&values, "this operator takes no values")
        }
        _ => {}
    }
}
