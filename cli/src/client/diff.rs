//! `skerry diff`.

use anyhow::Result;
use serde_json::Value;
use similar::TextDiff;
use skerry_objects::annotations::LAST_APPLIED;
use skerry_objects::{Kind, manifest, printable};

use super::apply::Manifests;
use crate::api::{Api, Applied, Mode};
use crate::bundle::{self, Item};
use crate::config::Options;
use crate::json;
use crate::output::{Exit, complain, note, print};

/// Objects that are compared in one call, by the size of their manifests and by their number. Each
/// comes back twice, and the answer must fit a message.
const BATCH_BYTES: usize = 256 << 10;
const BATCH_OBJECTS: usize = 100;
/// Other objects of the same manifests can be refused without these.
const FOUNDATIONS: [Kind; 4] =
    [Kind::Namespace, Kind::CustomResourceDefinition, Kind::Role, Kind::ClusterRole];
/// Past it, a diff is still right but may not be the shortest.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(2);

pub(super) async fn run(manifests: Manifests, options: &Options) -> Result<()> {
    match differences(&manifests, options).await {
        Ok(text) if text.is_empty() => Ok(()),
        Ok(text) => {
            let lines = text.lines().map(|line| format!("{}\n", printable(line)));
            // The exit code tells of the differences, whether or not they could be printed.
            let _ = print(lines.collect::<String>()).inspect_err(complain);
            Err(Exit::Reported.into())
        }
        Err(error) => {
            complain(&error);
            Err(Exit::Trouble.into())
        }
    }
}

async fn differences(manifests: &Manifests, options: &Options) -> Result<String> {
    let (mut bundle, _) = manifests.read(options).await?;
    bundle.check_fields();
    bundle.verdict()?;
    let api = Api::connect(options).await?;
    let pruning = manifests.plan_pruning(&api, &bundle).await?;
    let mut changed = Vec::new();
    for (item, result) in bundle.items.iter().zip(bundle.send(&api, true).await?) {
        result.warnings.iter().for_each(|it| note(format_args!("Warning: {}", item.locate(it))));
        changed.extend((result.action != "unchanged").then_some(item));
    }
    let (foundations, others): (Vec<&Item>, Vec<&Item>) =
        changed.iter().partition(|item| FOUNDATIONS.contains(&item.kind));
    let (mut text, mut rest, mut shown) = (String::new(), &others[..], 0);
    while shown < changed.len() {
        let (batch, later) = rest.split_at(batch_length(rest));
        let items = [&foundations, batch].concat();
        let results = bundle::send(&api, &items, Mode::Compare).await?;
        let seen = shown.min(foundations.len());
        for (item, Applied { live, object, .. }) in items.iter().zip(results).skip(seen) {
            text += &unified(item.kind, live, object);
        }
        (rest, shown) = (later, shown + items.len() - seen);
    }
    for (kind, live) in pruning.into_iter().flat_map(|pruning| pruning.doomed) {
        text += &unified(kind, live, Value::Null);
    }
    Ok(text)
}

fn batch_length(items: &[&Item]) -> usize {
    let mut bytes = 0;
    let fitting = items.iter().take(BATCH_OBJECTS).take_while(|item| {
        let before = bytes;
        bytes += item.value().to_string().len();
        before < BATCH_BYTES
    });
    fitting.count()
}

/// Null stands for an object that does not exist.
fn unified(kind: Kind, mut live: Value, mut merged: Value) -> String {
    let either = if merged.is_null() { &live } else { &merged };
    let path = [json::namespace(either), Some(&json::title(kind, either))];
    let path = Vec::from_iter(path.into_iter().flatten()).join("/");
    if kind == Kind::Secret {
        mask(&mut live, &mut merged);
    }
    let [live, merged] = [live, merged].map(comparable);
    let diff = TextDiff::configure().timeout(PATIENCE).diff_lines(&live, &merged);
    diff.unified_diff().header(&format!("live/{path}"), &format!("merged/{path}")).to_string()
}

/// Without what the controller keeps for itself. The last manifest would also show a Secret's values.
fn comparable(mut object: Value) -> String {
    let mut drop_from = |pointer, fields: &[&str]| {
        let holder = object.pointer_mut(pointer).and_then(Value::as_object_mut);
        holder.map(|holder| {
            holder.retain(|name, _| !fields.contains(&&**name));
            holder.is_empty()
        })
    };
    if drop_from("/metadata/annotations", &[LAST_APPLIED]) == Some(true) {
        drop_from("/metadata", &["annotations"]);
    }
    drop_from(
        "/metadata",
        &["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"],
    );
    if object.is_null() { String::new() } else { manifest::to_yaml(&object) }
}

/// Shows which values change, as kubectl does, and none of them.
fn mask(live: &mut Value, merged: &mut Value) {
    let (before, after) = (live["data"].clone(), merged["data"].clone());
    for (secret, other, changed) in [(live, after, "*** (before)"), (merged, before, "*** (after)")]
    {
        for (key, value) in
            secret.get_mut("data").and_then(Value::as_object_mut).into_iter().flatten()
        {
            *value =
                if other.get(key).is_some_and(|other| other != value) { changed } else { "***" }
                    .into();
        }
    }
}
