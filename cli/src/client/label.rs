//! `skerry label` and `skerry annotate`.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::edit::{Edit, each};
use super::flags::DryRunFlag;
use super::targets::{BareType, Targets};
use crate::config::Options;

#[derive(Clone, Copy)]
pub(super) enum Map {
    Labels,
    Annotations,
}

#[derive(clap::Args)]
#[command(mut_arg("words", |words| words.help("TYPE NAME or TYPE/NAME, then KEY=VALUE or KEY- for each change")))]
pub(crate) struct Args {
    #[command(flatten)]
    targets: Targets,
    /// Let a key that has a value take another
    #[arg(long)]
    overwrite: bool,
    /// Every object of the type in the namespace
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    dry_run: DryRunFlag,
}

/// A key without a value is to be removed.
type Changes = BTreeMap<String, Option<String>>;

pub(super) async fn run(map: Map, mut args: Args, options: &Options) -> Result<()> {
    let changes = take_changes(&mut args.targets.words)?;
    let selection = args.targets.open(options, BareType::NeedsAll(args.all)).await?;
    each(selection, args.dry_run.mode, async |_, object| {
        decide(map, object, &changes, args.overwrite)
    })
    .await
}

/// Leaves the words that name objects.
fn take_changes(words: &mut Vec<String>) -> Result<Changes> {
    let Some(first) = words.iter().position(|word| word.contains('=') || word.ends_with('-'))
    else {
        bail!("at least one change is required: KEY=VALUE sets a key, and KEY- removes it");
    };
    let mut changes = Changes::new();
    for word in words.split_off(first) {
        let (key, value) = match (word.split_once('='), word.strip_suffix('-')) {
            (Some((key, value)), _) => (key, Some(value.to_owned())),
            (None, Some(key)) => (key, None),
            (None, None) => bail!("all resources must be specified before the changes: {word}"),
        };
        ensure!(!key.is_empty(), "{word:?} has no key");
        ensure!(changes.insert(key.to_owned(), value).is_none(), "the key {key:?} is given twice");
    }
    Ok(changes)
}

fn decide(map: Map, object: &Value, changes: &Changes, overwrite: bool) -> Result<Edit> {
    let (field, [set, removed, neither]) = match map {
        Map::Labels => ("labels", ["labeled", "unlabeled", "not labeled"]),
        Map::Annotations => ("annotations", ["annotated"; 3]),
    };
    let current = |key: &str| object["metadata"][field][key].as_str();
    let real: BTreeMap<_, _> =
        changes.iter().filter(|(key, value)| current(key) != value.as_deref()).collect();
    for (key, value) in &real {
        if let (Some(old), Some(_), false) = (current(key), value, overwrite) {
            bail!("'{key}' already has a value ({old}), and --overwrite is false");
        }
    }
    let verb = if real.values().any(|value| value.is_some()) { set } else { removed };
    let patch = json!({ "metadata": { field: real } });
    Ok(if real.is_empty() { Edit::nothing(neither) } else { Edit::merge(patch, verb) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn label(line: &str, overwrite: bool) -> Result<(String, Option<Value>)> {
        let mut words = line.split(' ').map(str::to_owned).collect();
        let changes = take_changes(&mut words)?;
        assert_eq!(words, ["node", "a"]);
        let node = json!({ "metadata": { "labels": { "zone": "north" } } });
        let edit = decide(Map::Labels, &node, &changes, overwrite)?;
        Ok((edit.verb, edit.patch.map(|(_, patch)| patch["metadata"]["labels"].clone())))
    }

    #[test]
    fn sends_only_what_changes() {
        for (line, verb, patch) in [
            ("node a zone=north x=a=b-", "labeled", Some(json!({ "x": "a=b-" }))),
            ("node a zone- absent-", "unlabeled", Some(json!({ "zone": null }))),
            ("node a zone=north", "not labeled", None),
        ] {
            assert_eq!(label(line, false).unwrap(), (verb.to_owned(), patch));
        }
    }

    #[test]
    fn refuses_what_is_unclear() {
        assert!(label("node a zone=south", true).is_ok());
        for line in ["node a zone=south", "node a", "node a x=1 b", "node a x=1 x-", "node a =1"] {
            assert!(label(line, false).is_err(), "{line}");
        }
    }
}
