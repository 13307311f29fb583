//! `skerry taint`.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use skerry_objects::Kind;

use super::edit::{Edit, each};
use super::flags::DryRunFlag;
use super::targets::{BareType, Targets};
use crate::config::Options;
use crate::json::{self, list};

const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

#[derive(clap::Args)]
#[command(mut_arg("words", |words| words.help("node NAME, then KEY[=VALUE]:EFFECT to add a taint, or KEY[:EFFECT]- to remove it")))]
pub(crate) struct Args {
    #[command(flatten)]
    targets: Targets,
    /// Let a taint that is there take another value
    #[arg(long)]
    overwrite: bool,
    /// Every node
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    dry_run: DryRunFlag,
}

struct Change {
    key: String,
    value: Option<String>,
    /// A removal without one matches any.
    effect: Option<String>,
    remove: bool,
}

pub(super) async fn run(mut args: Args, options: &Options) -> Result<()> {
    let changes = take_changes(&mut args.targets.words)?;
    let selection = args.targets.open(options, BareType::NeedsAll(args.all)).await?;
    selection.only(&[Kind::Node], "taint")?;
    each(selection, args.dry_run.mode, async |_, node| decide(node, &changes, args.overwrite)).await
}

/// Leaves the words that name nodes.
fn take_changes(words: &mut Vec<String>) -> Result<Vec<Change>> {
    let Some(first) =
        words.iter().position(|word| word.contains(['=', ':']) || word.ends_with('-'))
    else {
        bail!("at least one taint is required, as in dedicated=camera:NoSchedule");
    };
    words.split_off(first).iter().map(|word| parse(word)).collect()
}

fn parse(word: &str) -> Result<Change> {
    let split = |text: &str, at| match text.split_once(at) {
        Some((before, after)) => (before.to_owned(), Some(after.to_owned())),
        None => (text.to_owned(), None),
    };
    let removal = word.strip_suffix('-');
    let (pair, effect) = split(removal.unwrap_or(word), ':');
    let (key, value) = split(&pair, '=');
    ensure!(
        !key.is_empty() && (removal.is_some() || effect.is_some()),
        "{word:?} is not a taint; write KEY[=VALUE]:EFFECT, or KEY[:EFFECT]- to remove one"
    );
    if let Some(effect) = effect.as_deref().filter(|effect| !EFFECTS.contains(effect)) {
        bail!("invalid taint effect {effect:?}; the effects are {}", EFFECTS.join(", "));
    }
    Ok(Change { key, value, effect, remove: removal.is_some() })
}

fn decide(node: &Value, changes: &[Change], overwrite: bool) -> Result<Edit> {
    let (mut taints, mut verb) = (list(&node["spec"]["taints"]).to_vec(), "untainted");
    for Change { key, value, effect, remove } in changes {
        let before = taints.len();
        taints
            .retain(|it| it["key"] != *key || effect.as_ref().is_some_and(|e| it["effect"] != *e));
        let was_there = taints.len() < before;
        if *remove {
            ensure!(was_there, "taint {key:?} not found on node {}", json::name(node));
            continue;
        }
        ensure!(
            overwrite || !was_there,
            "node {} already has the taint {key}, and --overwrite is false",
            json::name(node)
        );
        let mut taint = json!({ "key": key, "effect": effect });
        if let Some(value) = value {
            taint["value"] = value.as_str().into();
        }
        taints.push(taint);
        verb = if was_there { "modified" } else { "tainted" };
    }
    let taints = Some(taints).filter(|taints| !taints.is_empty());
    Ok(Edit::merge(json!({ "spec": { "taints": taints } }), verb))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn taint(line: &str, overwrite: bool) -> Result<(String, Value)> {
        let mut words = format!("node a {line}").split(' ').map(str::to_owned).collect();
        let changes = take_changes(&mut words)?;
        assert_eq!(words, ["node", "a"]);
        let node = json!({ "spec": { "taints": [{ "key": "k", "effect": "NoExecute" }] } });
        let edit = decide(&node, &changes, overwrite)?;
        Ok((edit.verb, edit.patch.unwrap().1["spec"]["taints"].take()))
    }

    #[test]
    fn adds_replaces_and_removes_as_kubectl_does() {
        for line in ["k-", "k:NoExecute-", "k=any:NoExecute-"] {
            assert_eq!(taint(line, false).unwrap(), ("untainted".into(), Value::Null));
        }
        let replaced = json!([{ "key": "k", "value": "v", "effect": "NoExecute" }]);
        assert_eq!(taint("k=v:NoExecute", true).unwrap(), ("modified".into(), replaced));
        let (verb, taints) = taint("j:NoExecute k:NoSchedule k:PreferNoSchedule", false).unwrap();
        assert_eq!((verb.as_str(), list(&taints).len()), ("tainted", 4));
        assert!(taint("j:noschedule", false).unwrap_err().to_string().contains("NoSchedule, "));
        for line in ["k=v:NoExecute", "j=v", "j-", "k:NoSchedule-", ":NoExecute", "k- b", "b"] {
            assert!(taint(line, false).is_err(), "{line}");
        }
    }
}
