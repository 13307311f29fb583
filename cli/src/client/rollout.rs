//! `skerry rollout`.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use skerry_objects::TEMPLATE_HASH;
use skerry_objects::patch::PatchType;
use skerry_objects::{Kind, manifest};

use super::edit::{Edit, each};
use super::flags::{Deadline, DryRun, DryRunFlag, duration};
use super::targets::{BareType, Selection, Targets};
use super::wait;
use crate::api::{Api, Query};
use crate::config::Options;
use crate::json::{self, text};
use crate::output::{Columns, cells, print, say};
use crate::readiness::{Progress, progress};

const REVISION: &str = "deployment.kubernetes.io/revision";
const CHANGE_CAUSE: &str = "kubernetes.io/change-cause";
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Wait until the rollout has finished
    Status {
        #[command(flatten)]
        targets: Targets,
        /// With false, print the state and end
        #[arg(short, long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
        #[arg(action = clap::ArgAction::Set, default_value_t = true, default_missing_value = "true")]
        watch: bool,
        /// How long to wait; 0 is until the Deployment's progress deadline
        #[arg(long, value_parser = duration, default_value = "0")]
        timeout: Duration,
    },
    /// List the revisions that can be returned to
    History {
        #[command(flatten)]
        targets: Targets,
        /// Print the pod template of this revision
        #[arg(long, value_name = "N")]
        revision: Option<u64>,
    },
    /// Return to an earlier revision
    Undo {
        #[command(flatten)]
        targets: Targets,
        /// The revision [default: the one before this]
        #[arg(long, value_name = "N")]
        to_revision: Option<u64>,
        #[command(flatten)]
        dry_run: DryRunFlag,
    },
    /// Replace every pod, as a rollout does
    Restart(Targets),
    /// Stop changes to the template from being rolled out
    Pause(Targets),
    /// End a pause
    Resume(Targets),
}

pub(super) async fn run(command: Command, options: &Options) -> Result<()> {
    let open = async |targets: Targets, bare| -> Result<Selection> {
        let selection = targets.open(options, bare).await?;
        selection.only(&[Kind::Deployment], "rollout")?;
        Ok(selection)
    };
    let edit = async |targets, decide: fn(&Value) -> Result<Edit>| {
        let selection = open(targets, BareType::Everything).await?;
        each(selection, DryRun::None, async |_, deployment| decide(deployment)).await
    };
    match command {
        Command::Status { targets, watch, timeout } => {
            status(open(targets, BareType::Everything).await?, watch, timeout).await
        }
        Command::History { targets, revision } => {
            history(open(targets, BareType::Everything).await?, revision).await
        }
        Command::Undo { targets, to_revision, dry_run } => {
            each(open(targets, BareType::Refused).await?, dry_run.mode, async |api, deployment| {
                undo(deployment, &revisions(api, deployment).await?, to_revision)
            })
            .await
        }
        Command::Restart(targets) => edit(targets, restart).await,
        Command::Pause(targets) => edit(targets, |deployment| set_paused(deployment, true)).await,
        Command::Resume(targets) => edit(targets, |deployment| set_paused(deployment, false)).await,
    }
}

async fn status(mut selection: Selection, watch: bool, timeout: Duration) -> Result<()> {
    let deadline = Deadline::after(timeout);
    for (kind, deployment) in selection.fetch(false).await {
        let outcome = match progress(kind, &deployment) {
            _ if watch => {
                wait::until_ready(&selection.api, &Query::of(kind, &deployment), deadline).await
            }
            Progress::Failed(message) => Err(anyhow::Error::msg(message)),
            Progress::Done(message) | Progress::Waiting(message) => {
                say(message);
                Ok(())
            }
        };
        selection.failures.check(outcome);
    }
    selection.failures.finish()
}

async fn history(mut selection: Selection, wanted: Option<u64>) -> Result<()> {
    for (kind, deployment) in selection.fetch(false).await {
        let (title, sets) =
            (json::title(kind, &deployment), revisions(&selection.api, &deployment).await?);
        if let Some(wanted) = wanted.filter(|wanted| *wanted > 0) {
            let template = manifest::to_yaml(&find(&sets, wanted)?["spec"]["template"]);
            print(format!("# {title} with revision {wanted}\n{template}"))?;
            continue;
        }
        let rows = sets.iter().map(|set| {
            let cause = set["metadata"]["annotations"][CHANGE_CAUSE].as_str().unwrap_or("<none>");
            cells([&revision(set).to_string(), cause])
        });
        let rows: Vec<_> = [cells(["REVISION", "CHANGE-CAUSE"])].into_iter().chain(rows).collect();
        print(format!("{title}\n{}\n", Columns::default().render(&rows)))?;
    }
    selection.failures.finish()
}

/// The Deployment's ReplicaSets, oldest revision first.
pub(super) async fn revisions(api: &Api, deployment: &Value) -> Result<Vec<Value>> {
    let mut sets = api.list(&Query::selected_by(Kind::ReplicaSet, deployment)).await?;
    sets.retain(|set| json::is_owned_by(set, deployment));
    sets.sort_by_key(revision);
    Ok(sets)
}

fn revision(set: &Value) -> u64 {
    text(&set["metadata"]["annotations"][REVISION]).parse().unwrap_or_default()
}

fn find(sets: &[Value], wanted: u64) -> Result<&Value> {
    let found = sets.iter().find(|set| revision(set) == wanted);
    found.with_context(|| format!("unable to find specified revision {wanted} in history"))
}

fn undo(deployment: &Value, sets: &[Value], wanted: Option<u64>) -> Result<Edit> {
    ensure_running(deployment, "roll back")?;
    let set = match (wanted.filter(|wanted| *wanted > 0), sets) {
        (Some(wanted), _) => find(sets, wanted)?,
        (None, [.., previous, _]) => previous,
        (None, _) => bail!("no rollout history found for deployment {:?}", json::name(deployment)),
    };
    let mut template = set["spec"]["template"].clone();
    if let Some(Value::Object(labels)) = template.pointer_mut("/metadata/labels") {
        labels.remove(TEMPLATE_HASH);
    }
    if template == deployment["spec"]["template"] {
        let why = format!("current template already matches revision {}", revision(set));
        return Ok(Edit::nothing(format!("skipped rollback ({why})")));
    }
    let mut operations =
        vec![json!({ "op": "replace", "path": "/spec/template", "value": template })];
    // The cause goes with its revision, or the history would blame the wrong change.
    let path = format!("/metadata/annotations/{}", CHANGE_CAUSE.replace('/', "~1"));
    match (set.pointer(&path), deployment.pointer(&path)) {
        (Some(cause), _) => operations.push(json!({ "op": "add", "path": path, "value": cause })),
        (None, Some(_)) => operations.push(json!({ "op": "remove", "path": path })),
        (None, None) => {}
    }
    Ok(Edit { patch: Some((PatchType::Json, operations.into())), verb: "rolled back".to_owned() })
}

fn restart(deployment: &Value) -> Result<Edit> {
    ensure_running(deployment, "restart")?;
    // With milliseconds, two restarts in one second are still two changes.
    let annotations = json!({ RESTARTED_AT: format!("{:.3}", Timestamp::now()) });
    let patch = json!({ "spec": { "template": { "metadata": { "annotations": annotations } } } });
    Ok(Edit::merge(patch, "restarted"))
}

fn is_paused(deployment: &Value) -> bool {
    deployment["spec"]["paused"] == true
}

fn ensure_running(deployment: &Value, verb: &str) -> Result<()> {
    let name = json::name(deployment);
    let advice = format!("run `skerry rollout resume deploy/{name}` first");
    ensure!(!is_paused(deployment), "cannot {verb} the paused deployment {name:?}; {advice}");
    Ok(())
}

fn set_paused(deployment: &Value, paused: bool) -> Result<Edit> {
    let (verb, state) = if paused { ("paused", "already") } else { ("resumed", "not") };
    let name = json::name(deployment);
    ensure!(is_paused(deployment) != paused, "deployments.apps {name:?} is {state} paused");
    Ok(Edit::merge(json!({ "spec": { "paused": paused } }), verb))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn template(image: &str, labels: Value) -> Value {
        json!({ "metadata": { "labels": labels }, "spec": { "containers": [{ "image": image }] } })
    }

    #[test]
    fn undo_restores_a_template_and_its_cause() {
        let set = |revision: &str, image: &str| {
            json!({
                "metadata": { "annotations": { REVISION: revision } },
                "spec": { "template": template(image, json!({ "app": "a", TEMPLATE_HASH: "h" })) },
            })
        };
        let sets = [set("1", "a:1"), set("3", "a:2"), set("10", "a:3")];
        let deployment = json!({
            "metadata": { "annotations": { CHANGE_CAUSE: "the third" } },
            "spec": { "template": template("a:3", json!({ "app": "a" })) },
        });
        let (how, patch) = undo(&deployment, &sets, None).unwrap().patch.unwrap();
        let after =
            skerry_objects::patch::apply(Kind::Deployment, how, &deployment, &patch).unwrap();
        assert_eq!(after["spec"]["template"], template("a:2", json!({ "app": "a" })));
        assert_eq!(after["metadata"]["annotations"], json!({}));

        assert!(undo(&deployment, &sets, Some(10)).unwrap().patch.is_none());
        assert!(undo(&deployment, &sets, Some(2)).is_err());
        assert!(undo(&deployment, &sets[2..], None).is_err());
    }
}
