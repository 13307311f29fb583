//! The kinds that only hold data: ConfigMap, Secret and Image.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value};

use crate::image::{ImageRef, digest_rule};
use crate::names;
use crate::problem::{Field, Report};

/// Kubernetes' limit on the values of one ConfigMap or Secret.
const MAX_DATA_BYTES: usize = 1024 * 1024;

fn decoded(entry: &Field) -> Vec<u8> {
    STANDARD.decode(entry.text()).unwrap_or_default()
}

/// Checks the keys of a map, and sums the sizes of its values.
fn entries(map: &Field, size: fn(&Field) -> usize, report: &mut Report) -> usize {
    map.entries()
        .inspect(|(key, entry)| report.check_key(entry, key, names::data_key))
        .map(|(_, entry)| size(&entry))
        .sum()
}

fn check_size(data: &Field, bytes: usize, report: &mut Report) {
    if bytes > MAX_DATA_BYTES {
        report.error(
            &data.path,
            format!("Too long: {bytes} bytes in all, and may not be more than {MAX_DATA_BYTES}"),
        );
    }
}

pub(super) fn check_config_map(map: &Field, report: &mut Report) {
    let (data, binary) = (map.get("data"), map.get("binaryData"));
    let bytes = entries(&data, |entry| entry.text().len(), report)
        + entries(&binary, |entry| decoded(entry).len(), report);
    check_size(&data, bytes, report);
    for (_, entry) in binary.entries().filter(|(key, _)| data.value.get(key).is_some()) {
        report.error(&entry.path, "Duplicate value: this key is also in data");
    }
}

pub(super) fn check_secret(secret: &Field, report: &mut Report) {
    let (data, kind) = (secret.get("data"), secret.get("type"));
    let bytes = entries(&data, |entry| decoded(entry).len(), report);
    check_size(&data, bytes, report);
    let (required, is_json): (&[&str], _) = match kind.text() {
        "kubernetes.io/dockerconfigjson" => (&[".dockerconfigjson"], true),
        "kubernetes.io/dockercfg" => (&[".dockercfg"], true),
        "kubernetes.io/tls" => (&["tls.crt", "tls.key"], false),
        "kubernetes.io/ssh-auth" => (&["ssh-privatekey"], false),
        "kubernetes.io/basic-auth" if !data.entry("username").is_set() => (&["password"], false),
        _ => return,
    };
    for entry in required.iter().map(|key| data.entry(key)) {
        if !entry.is_set() {
            report.missing(&entry, format_args!("a Secret of type {} needs this key", kind.text()));
        } else if is_json && serde_json::from_slice::<Map<String, Value>>(&decoded(&entry)).is_err()
        {
            report.error(&entry.path, "Invalid value: must be a JSON object");
        }
    }
}

pub(super) fn check_image(image: &Field, report: &mut Report) {
    report.check(&image.get("metadata").get("name"), |name| {
        match ImageRef::from_object_name(name) {
            Ok(image) if image.object_name() == name => Ok(()),
            Ok(_) => Err("must be NAME:TAG, with '+' in place of '/'"),
            Err(error) => Err(error.why),
        }
    });
    let spec = image.get("spec");
    report.demand(&spec.get("digest"), digest_rule);
    report.require(&spec.get("size"));
    report.at_least(&spec.get("size"), 0);
}
