//! `skerry delete`.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::Value;
use skerry_objects::Kind;
use skerry_objects::finalizers::FOREGROUND;
use skerry_protocol::api::{Method, Request};
use tokio::time::{Instant, sleep_until};

use super::flags::{Deadline, DryRun, DryRunFlag, duration};
use super::targets::{BareType, Targets};
use super::wait::STALL;
use crate::api::{Api, Change, Query, unless_missing};
use crate::config::Options;
use crate::json::{self, list, text};
use crate::output::{note, say};

/// A silent node takes a while to count as offline, so a long wait looks again this often.
const LOOK_AGAIN: Duration = Duration::from_secs(15);
/// Nodes looked up for each note.
const MAX_NODES: usize = 10;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    targets: Targets,
    /// Every object of the type in the namespace
    #[arg(long)]
    all: bool,
    /// Wait until the objects are gone
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(action = clap::ArgAction::Set, default_value_t = true, default_missing_value = "true")]
    wait: bool,
    /// How long to wait; 0 is for ever
    #[arg(long, value_parser = duration, default_value = "0")]
    timeout: Duration,
    /// The time that a pod has to stop [default: its own]
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true)]
    grace_period: Option<i64>,
    /// The same as --grace-period=1
    #[arg(long, conflicts_with = "grace_period")]
    now: bool,
    /// Forget a pod at once, though its device may still run it
    #[arg(long)]
    force: bool,
    /// What becomes of the objects that these own
    #[arg(long, value_enum, num_args = 0..=1, require_equals = true)]
    #[arg(default_value_t, default_missing_value = "background")]
    cascade: Cascade,
    /// Succeed when a named object does not exist
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(action = clap::ArgAction::Set, default_value_t = false, default_missing_value = "true")]
    ignore_not_found: bool,
    #[command(flatten)]
    dry_run: DryRunFlag,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
enum Cascade {
    /// They are deleted afterwards
    #[default]
    #[value(alias = "true")]
    Background,
    /// They are deleted first
    Foreground,
    /// They stay
    #[value(alias = "false")]
    Orphan,
}

/// A period of zero skips the device's confirmation, which only `--force` may do.
fn grace_period(asked: Option<i64>, force: bool) -> Result<Option<i64>> {
    let asked = asked.filter(|seconds| *seconds >= 0);
    ensure!(
        !force || asked <= Some(0),
        "--force and a --grace-period above 0 contradict each other"
    );
    Ok(if force { Some(0) } else { asked.map(|seconds| seconds.max(1)) })
}

pub(super) async fn run(args: Args, options: &Options) -> Result<()> {
    let grace = grace_period(args.grace_period.or(args.now.then_some(1)), args.force)?;
    let mut selection = args.targets.open(options, BareType::NeedsAll(args.all)).await?;
    if args.force {
        note(
            "Warning: --force does not wait for the device, which runs a pod until it hears of this.",
        );
    }
    let dry_run = args.dry_run.mode;
    let mut lingering = BTreeMap::<_, Vec<Value>>::new();
    for (kind, object) in selection.fetch(args.ignore_not_found).await {
        let query = Query::of(kind, &object);
        let request = Request::new(Method::Delete, query.path())
            .with_param("propagationPolicy", format_args!("{:?}", args.cascade))
            .with_param(
                "gracePeriodSeconds",
                grace.map(|seconds| seconds.to_string()).unwrap_or_default(),
            );
        if let Some(request) = dry_run.guard(request) {
            // It was there a moment ago. If it has gone since, it went with its owner.
            let deleted = unless_missing(selection.api.call(request).await);
            let Some(deleted) = selection.failures.check(deleted) else { continue };
            if let Some(object) = deleted.filter(json::is_terminating) {
                lingering.entry((kind, query.namespace)).or_default().push(object);
            }
        }
        let verb = if args.force { "force deleted" } else { "deleted" };
        say(format_args!(
            "{} {:?} {verb}{}",
            kind.qualified(),
            json::name(&object),
            dry_run.suffix()
        ));
    }
    if args.wait && dry_run == DryRun::None {
        let deadline = Deadline::after(args.timeout);
        for ((kind, namespace), objects) in lingering {
            let query = match &objects[..] {
                [object] => Query::of(kind, object),
                _ => Query::all(kind, namespace.as_deref()),
            };
            selection.failures.check(until_gone(&selection.api, query, objects, deadline).await);
        }
    }
    selection.failures.finish()
}

async fn until_gone(
    api: &Api,
    query: Query,
    mut left: Vec<Value>,
    deadline: Deadline,
) -> Result<()> {
    let kind = query.kind;
    let mut watch = api.watch(query);
    let (mut look_at, mut listed, mut noted) = (Instant::now() + STALL, false, false);
    while let Some(first) = left.first() {
        tokio::select! {
            change = watch.next() => match change? {
                Change::Listed(objects) => {
                    let present: HashSet<_> = objects.iter().map(json::uid).collect();
                    left.retain(|object| present.contains(json::uid(object)));
                    listed = true;
                }
                Change::Deleted(gone) => left.retain(|object| json::uid(object) != json::uid(&gone)),
                Change::Put(_) => {}
            },
            () = sleep_until(look_at), if !noted => {
                let obstacle = obstacle(api, kind, first).await;
                obstacle.iter().for_each(|why| note(format_args!("{why}\nThe deletion goes on if you stop waiting.")));
                (noted, look_at) = (obstacle.is_some(), Instant::now() + LOOK_AGAIN);
            }
            () = deadline.passed(), if listed => {
                let why = if noted { None } else { obstacle(api, kind, first).await };
                let why = why.map(|why| format!("\n{why}")).unwrap_or_default();
                bail!("timed out waiting for {} to go; it is still Terminating{why}", json::title(kind, first));
            }
        }
    }
    Ok(())
}

/// What keeps a deleted object from going, if it is more than a grace period.
async fn obstacle(api: &Api, kind: Kind, object: &Value) -> Option<String> {
    let title = json::title(kind, object);
    if let Some(finalizer) = list(&object["metadata"]["finalizers"]).first() {
        return Some(match text(finalizer) {
            FOREGROUND => format!("{title} stays until the objects that it owns have gone."),
            "kubernetes.io/pvc-protection" => format!("{title} stays while a pod uses it."),
            "kubernetes.io/pv-protection" => format!("{title} stays while a claim is bound to it."),
            _ => format!("{title} stays until its finalizer {finalizer} is removed."),
        });
    }
    let pods = match kind {
        Kind::Pod => vec![object.clone()],
        Kind::Namespace => {
            api.first_page(&Query::all(Kind::Pod, Some(json::name(object)))).await.ok()?
        }
        _ => return None,
    };
    let nodes: BTreeSet<_> = pods.iter().map(|pod| text(&pod["spec"]["nodeName"])).collect();
    for name in nodes.into_iter().filter(|name| !name.is_empty()).take(MAX_NODES) {
        if !json::is_ready(&api.get(&Query::named(Kind::Node, None, name)).await.ok()?) {
            return Some(format!(
                "{title} stays Terminating until the node {name}, which is offline, has seen the \
                 deletion. `skerry delete pod NAME --force` forgets a pod at once."
            ));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_force_skips_the_confirmation() {
        for (asked, force, want) in [
            (None, false, None),
            (Some(-1), false, None),
            (Some(0), false, Some(1)),
            (Some(9), false, Some(9)),
            (None, true, Some(0)),
            (Some(0), true, Some(0)),
        ] {
            assert_eq!(grace_period(asked, force).unwrap(), want, "{asked:?} {force}");
        }
        assert!(grace_period(Some(9), true).is_err());
    }
}
