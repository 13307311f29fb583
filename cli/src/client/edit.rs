//! Commands that patch objects: `skerry patch`, `skerry scale`, and the loop that others share.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use skerry_objects::patch::{self, PatchType};
use skerry_objects::{Kind, manifest};

use super::flags::{DryRun, DryRunFlag};
use super::targets::{BareType, Selection, Targets};
use crate::api::{Api, Query};
use crate::config::Options;
use crate::files::read_up_to;
use crate::json;
use crate::output::say;

/// What to do to one object.
pub(super) struct Edit {
    pub patch: Option<(PatchType, Value)>,
    /// Printed after the object's name.
    pub verb: String,
}

impl Edit {
    pub(super) fn merge(patch: Value, verb: &str) -> Self {
        Self { patch: Some((PatchType::Merge, patch)), verb: verb.to_owned() }
    }

    pub(super) fn nothing(verb: impl Into<String>) -> Self {
        Self { patch: None, verb: verb.into() }
    }

    /// Returns the object as it then is.
    async fn send(&self, api: &Api, kind: Kind, object: &Value, dry_run: DryRun) -> Result<Value> {
        let Some((how, patch)) = &self.patch else { return Ok(object.clone()) };
        match dry_run.guard(Query::of(kind, object).patch(*how, patch)) {
            Some(request) => api.call(request).await,
            None => Ok(patch::apply(kind, *how, object, patch)?),
        }
    }
}

/// Edits each selected object as `decide` says, going on past those that fail.
pub(super) async fn each(
    mut selection: Selection,
    dry_run: DryRun,
    decide: impl AsyncFn(&Api, &Value) -> Result<Edit>,
) -> Result<()> {
    for (kind, object) in selection.fetch(false).await {
        let outcome = async {
            let edit = decide(&selection.api, &object).await?;
            let unchanged = edit.send(&selection.api, kind, &object, dry_run).await? == object;
            let remark = if unchanged && edit.verb == PATCHED { " (no change)" } else { "" };
            say(format_args!(
                "{} {}{remark}{}",
                json::title(kind, &object),
                edit.verb,
                dry_run.suffix()
            ));
            Ok(())
        };
        let outcome = outcome.await;
        selection.failures.check(outcome);
    }
    selection.failures.finish()
}

const PATCHED: &str = "patched";

#[derive(clap::Args)]
pub(crate) struct PatchArgs {
    #[command(flatten)]
    targets: Targets,
    /// The patch, as JSON or YAML
    #[arg(short, long, required_unless_present = "patch_file", allow_hyphen_values = true)]
    patch: Option<String>,
    /// A file that holds the patch
    #[arg(long, value_name = "FILE", conflicts_with = "patch")]
    patch_file: Option<PathBuf>,
    /// strategic, merge or json
    #[arg(long = "type", value_name = "TYPE", value_parser = patch_type, default_value = "strategic")]
    how: PatchType,
    #[command(flatten)]
    dry_run: DryRunFlag,
}

fn patch_type(name: &str) -> Result<PatchType> {
    match name {
        "strategic" => Ok(PatchType::Strategic),
        "merge" => Ok(PatchType::Merge),
        "json" => Ok(PatchType::Json),
        _ => bail!("the types are strategic, merge and json"),
    }
}

pub(super) async fn patch(args: PatchArgs, options: &Options) -> Result<()> {
    let bytes = match &args.patch_file {
        Some(path) => read_up_to(path, manifest::MAX_BYTES as u64)
            .with_context(|| format!("cannot read {}", path.display()))?,
        None => args.patch.unwrap_or_default().into_bytes(),
    };
    let patch = manifest::parse_value(&bytes).context("cannot read the patch")?;
    let selection = args.targets.open(options, BareType::Refused).await?;
    each(selection, args.dry_run.mode, async |_, _| {
        Ok(Edit { patch: Some((args.how, patch.clone())), verb: PATCHED.to_owned() })
    })
    .await
}

#[derive(clap::Args)]
pub(crate) struct ScaleArgs {
    #[command(flatten)]
    targets: Targets,
    /// The number of pods
    #[arg(long, value_name = "COUNT", allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(i32).range(0..))]
    replicas: i32,
    /// Only if this is the number now
    #[arg(long, value_name = "COUNT")]
    current_replicas: Option<u32>,
    /// Every object of the type in the namespace
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    dry_run: DryRunFlag,
}

pub(super) async fn scale(args: ScaleArgs, options: &Options) -> Result<()> {
    let selection = args.targets.open(options, BareType::NeedsAll(args.all)).await?;
    selection.only(&[Kind::Deployment, Kind::ReplicaSet, Kind::StatefulSet], "scale")?;
    each(selection, args.dry_run.mode, async |_, object| {
        let Some(expected) = args.current_replicas else {
            return Ok(Edit::merge(json!({ "spec": { "replicas": args.replicas } }), "scaled"));
        };
        let current = &object["spec"]["replicas"];
        ensure!(*current == expected, "Expected replicas to be {expected}, was {current}");
        let operations = json!([
            { "op": "test", "path": "/spec/replicas", "value": expected },
            { "op": "replace", "path": "/spec/replicas", "value": args.replicas },
        ]);
        Ok(Edit { patch: Some((PatchType::Json, operations)), verb: "scaled".to_owned() })
    })
    .await
}
