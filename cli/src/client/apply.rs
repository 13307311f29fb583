//! `skerry apply`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use skerry_objects::{Kind, admit};

use super::flags::{Deadline, DryRun, DryRunFlag, duration};
use super::prune::{self, Pruning};
use super::wait;
use crate::api::{Api, Query};
use crate::bundle::Bundle;
use crate::config::Options;
use crate::output::{Failures, note, say};
use crate::wasm::Wasm;
use crate::{json, readiness};

/// What `apply` and `diff` are both given.
#[derive(clap::Args)]
pub(crate) struct Manifests {
    /// A manifest, a directory of them, or - for standard input; may be repeated
    #[arg(short, long, value_name = "FILE|DIR", required = true, num_args = 1..)]
    filename: Vec<PathBuf>,
    /// Read the subdirectories of a directory too
    #[arg(short = 'R', long)]
    recursive: bool,
    #[command(flatten)]
    prune: prune::Flags,
}

impl Manifests {
    /// With the Wasm files that they name.
    pub(super) async fn read(&self, options: &Options) -> Result<(Bundle, Vec<Wasm>)> {
        let mut bundle = Bundle::read(&self.filename, self.recursive, options).await?;
        let images = bundle.take_images(Wasm::read);
        bundle.check_namespace(options.explicit_namespace());
        Ok((bundle, images))
    }

    /// `None` without `--prune`.
    pub(super) async fn plan_pruning(&self, api: &Api, bundle: &Bundle) -> Result<Option<Pruning>> {
        self.prune.plan(api, bundle, &self.filename, self.recursive).await
    }
}

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    manifests: Manifests,
    #[command(flatten)]
    dry_run: DryRunFlag,
    /// Wait until the pods are ready
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(action = clap::ArgAction::Set, default_value_t = false, default_missing_value = "true")]
    wait: bool,
    /// How long --wait waits; 0 is for ever
    #[arg(long, value_parser = duration, default_value = "5m")]
    timeout: Duration,
}

pub(super) async fn run(args: Args, options: &Options) -> Result<()> {
    let (mut bundle, images) = args.manifests.read(options).await?;
    let dry_run = args.dry_run.mode;
    if dry_run == DryRun::Client {
        ensure!(!args.manifests.prune.prune, "--prune needs the cluster; use --dry-run=server");
        return check_here(bundle, options).await;
    }
    bundle.check_fields();
    bundle.verdict()?;

    let api = Api::connect(options).await?;
    let pruning = args.manifests.plan_pruning(&api, &bundle).await?;
    if dry_run == DryRun::None && !images.is_empty() {
        // A refused manifest should cost no upload.
        bundle.send(&api, true).await?;
        for image in images {
            api.upload(&image, true).await?;
        }
    }
    let results = bundle.send(&api, dry_run == DryRun::Server).await?;
    for (item, result) in bundle.items.iter().zip(&results) {
        for warning in &result.warnings {
            note(format_args!("Warning: {}", item.locate(warning)));
        }
        say(format_args!(
            "{}/{} {}{}",
            result.resource,
            result.name,
            result.action,
            dry_run.suffix()
        ));
    }

    let mut failures = Failures::default();
    if let Some(pruning) = pruning {
        failures.check(pruning.carry_out(&api, &bundle, &results, dry_run).await);
    }
    if args.wait && dry_run == DryRun::None {
        let deadline = Deadline::after(args.timeout);
        let kinds = bundle.items.iter().map(|item| item.kind);
        for (kind, result) in kinds.zip(&results).filter(|(kind, _)| readiness::has_pods(*kind)) {
            let query = Query::named(kind, result.namespace.as_deref(), &result.name);
            failures.check(wait::until_ready(&api, &query, deadline).await);
        }
    }
    failures.finish()
}

/// Checks each object as if it were new. A cluster, if there is one, only says which exist.
async fn check_here(mut bundle: Bundle, options: &Options) -> Result<()> {
    let mut warnings = Vec::new();
    bundle.check(|item| match admit(item.kind, item.value().clone(), None) {
        Ok(admitted) => {
            warnings.extend(admitted.warnings.iter().map(|warning| item.locate(warning)));
            Vec::new()
        }
        Err(problems) => problems,
    });
    bundle.verdict()?;
    warnings.iter().for_each(|warning| note(format_args!("Warning: {warning}")));
    let api = Api::connect(options).await.ok();
    if api.is_none() {
        note("Warning: no cluster can be reached, so every object is taken to be new");
    }
    for item in &bundle.items {
        let exists = match &api {
            Some(api) => exists(api, item.kind, item.value()).await?,
            None => false,
        };
        let action = if exists { "configured" } else { "created" };
        let title = json::title(item.kind, item.value());
        say(format_args!("{title} {action}{}", DryRun::Client.suffix()));
    }
    Ok(())
}

async fn exists(api: &Api, kind: Kind, object: &serde_json::Value) -> Result<bool> {
    let namespace = json::namespace(object).unwrap_or(&api.namespace);
    Ok(api.find(&Query::named(kind, Some(namespace), json::name(object))).await?.is_some())
}
