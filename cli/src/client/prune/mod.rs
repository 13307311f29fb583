//! `--prune`: deletes what an earlier run applied and the manifests no longer hold.
//!
//! An object goes only if the set's record has its uid and the object has the set's label. So a
//! namesake, a copy, or an object that another set has taken over is left alone, and so is one that
//! somebody adds to the record.

mod record;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use skerry_objects::patch::PatchType;
use skerry_objects::{Catalog, Kind};
use skerry_protocol::api::{Method, Request};

use self::record::{Member, Record};
use super::flags::DryRun;
use crate::api::{Api, Applied, JSON, Query, unless_missing};
use crate::bundle::Bundle;
use crate::json;
use crate::output::{Failures, count, note, say};

const LABEL: &str = "skerry.dev/set";
/// This many may go from a small set, though they be most of it.
const FEW: usize = 5;
/// Deleting one of these deletes objects, or data, that the set never applied.
const KEPT: [Kind; 5] = [
    Kind::Namespace,
    Kind::CustomResourceDefinition,
    Kind::Node,
    Kind::PersistentVolume,
    Kind::PersistentVolumeClaim,
];

#[derive(clap::Args)]
pub(super) struct Flags {
    /// Delete what an earlier --prune of this path applied, if it no longer holds it
    #[arg(long)]
    pub prune: bool,
    /// Know the manifests by this name, wherever they are [default: one made from the path]
    #[arg(long, value_name = "NAME", requires = "prune", value_parser = set_name)]
    set: Option<String>,
    /// Delete up to this many objects [default: half of the set, or 5 if that is more, and never all]
    #[arg(long, value_name = "COUNT", requires = "prune")]
    max_prune: Option<usize>,
}

fn set_name(name: &str) -> Result<String, &'static str> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let fits = (1..=63).contains(&name.len()) && name.trim_matches('-') == name;
    (fits && name.chars().all(is_plain))
        .then(|| name.to_owned())
        .ok_or("write up to 63 lowercase letters, digits and inner '-'")
}

pub(super) struct Pruning {
    record: Record,
    pub doomed: Vec<(Kind, Value)>,
    kept: Vec<String>,
    /// Those that another set holds too, with its name.
    shared: Vec<(Kind, Member, String)>,
}

/// How many of a set's objects may go unasked. More is likelier a wrong or broken directory.
fn usual_limit(members: usize) -> usize {
    (members / 2).max(FEW).min(members.saturating_sub(1))
}

impl Flags {
    /// Finds what would go, and refuses before anything is applied if that looks like a mistake.
    pub(super) async fn plan(
        &self,
        api: &Api,
        bundle: &Bundle,
        paths: &[PathBuf],
        recursive: bool,
    ) -> Result<Option<Pruning>> {
        if !self.prune {
            return Ok(None);
        }
        if let Some(file) = bundle.blank.first() {
            bail!(
                "{} is empty, as when a program fails to write it; remove it to prune its objects",
                file.display()
            );
        }
        let set = self.set.clone().map_or_else(|| record::set_of(paths), Ok)?;
        let mut plan = Pruning {
            record: Record::load(api, set).await?,
            doomed: Vec::new(),
            kept: Vec::new(),
            shared: Vec::new(),
        };
        plan.find_leavers(api, bundle).await?;
        let (set, members, leaving) =
            (&plan.record.set, plan.record.members.len(), plan.doomed.len());
        let forgot = plan.record.recursive && !recursive;
        let limit = self.max_prune.unwrap_or(if forgot { 0 } else { usual_limit(members) });
        ensure!(
            leaving <= limit,
            "this would prune {leaving} of the {} in the set {set}{}, so nothing was changed\n\
             If that is meant, pass --max-prune {leaving}. With it, `skerry diff` shows which.",
            count(members, "object"),
            if forgot { ", which was last applied with -R" } else { "" },
        );
        plan.record.recursive = recursive;
        Ok(Some(plan))
    }
}

impl Pruning {
    async fn find_leavers(&mut self, api: &Api, bundle: &Bundle) -> Result<()> {
        let wanted = BTreeSet::from_iter(bundle.items.iter().map(|item| {
            let namespace = json::namespace(item.value()).unwrap_or(&api.namespace);
            (
                item.kind.qualified(),
                item.kind.namespaced().then_some(namespace),
                json::name(item.value()),
            )
        }));
        let is_wanted = |Member(resource, namespace, name, _): &&Member| {
            wanted.contains(&(resource.clone(), namespace.as_deref(), name))
        };
        let leavers = Vec::from_iter(self.record.members.iter().filter(|it| !is_wanted(it)));
        let catalog = match leavers.iter().all(|member| Kind::from_alias(&member.0).is_ok()) {
            true => Catalog::default(),
            false => api.catalog().await?,
        };
        let others = if leavers.is_empty() { Vec::new() } else { self.record.others(api).await? };
        for member @ Member(resource, namespace, name, uid) in leavers {
            // A kind that is no longer defined took its objects with it.
            let Ok(kind) = catalog.alias(resource).map(|resource| resource.kind) else { continue };
            let live = api.find(&Query::named(kind, namespace.as_deref(), name)).await?;
            match live.filter(|live| json::uid(live) == uid && !json::is_terminating(live)) {
                Some(live) if KEPT.contains(&kind) => self.kept.push(json::title(kind, &live)),
                Some(live) if live["metadata"]["labels"][LABEL] == *self.record.set => {
                    match others.iter().find(|other| other.members.contains(member)) {
                        Some(other) => self.shared.push((kind, member.clone(), other.set.clone())),
                        None => self.doomed.push((kind, live)),
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// After the manifests have been applied. A run that is cut short is finished by the next.
    pub(super) async fn carry_out(
        mut self,
        api: &Api,
        bundle: &Bundle,
        results: &[Applied],
        dry_run: DryRun,
    ) -> Result<()> {
        let applied = bundle.items.iter().zip(results).map(|(item, it)| {
            (
                item.kind,
                Member(it.resource.clone(), it.namespace.clone(), it.name.clone(), it.uid.clone()),
            )
        });
        let applied = Vec::from_iter(applied);
        if dry_run == DryRun::None {
            self.enrol(api, &applied).await?;
        }
        let mut failures = Failures::default();
        for (kind, object) in &self.doomed {
            let options = json!({ "preconditions": { "uid": json::uid(object) } });
            let request = Request::new(Method::Delete, Query::of(*kind, object).path());
            let Some(request) = dry_run.guard(request.with_body(JSON, options.to_string())) else {
                continue;
            };
            if failures.check(unless_missing(api.call(request).await)).is_some() {
                say(format_args!("{} pruned{}", json::title(*kind, object), dry_run.suffix()));
            }
        }
        for (kind, member, set) in &self.shared {
            note(format_args!(
                "{}/{} is not pruned, since the set {set} holds it too",
                member.0, member.2
            ));
            if dry_run == DryRun::None {
                failures.check(label(api, *kind, member, set).await);
            }
        }
        for title in &self.kept {
            note(format_args!(
                "Warning: {title} is not pruned, since other objects or data would go with it; use `skerry delete`"
            ));
        }
        if dry_run == DryRun::None && !failures.any() {
            self.record.members = applied.into_iter().map(|(_, member)| member).collect();
            self.record.save(api).await?;
        }
        failures.finish()
    }

    async fn enrol(&mut self, api: &Api, applied: &[(Kind, Member)]) -> Result<()> {
        for (kind, member) in applied {
            if self.record.members.insert(member.clone()) && !KEPT.contains(kind) {
                label(api, *kind, member, &self.record.set).await?;
            }
        }
        if self.record.is_new() {
            note(format_args!(
                "The set {} starts here. Later runs prune what leaves it.",
                self.record.set
            ));
        }
        self.record.save(api).await
    }
}

/// The label is no part of the manifest, so a plain `apply` neither removes it nor differs by it.
async fn label(api: &Api, kind: Kind, member: &Member, set: &str) -> Result<()> {
    let Member(_, namespace, name, uid) = member;
    let patch = json!({ "metadata": { "uid": uid, "labels": { LABEL: set } } });
    let query = Query::named(kind, namespace.as_deref(), name);
    unless_missing(api.patch(&query, PatchType::Merge, &patch).await).map(drop)
}

#[cfg(test)]
mod tests {
    #[test]
    fn never_all_and_never_most_of_a_large_set() {
        assert_eq!([0, 1, 3, 6, 10, 100].map(super::usual_limit), [0, 0, 2, 5, 5, 50]);
    }
}
