//! `skerry rollout`.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use skerry_objects::annotations::{APPROVED, CHANGE_CAUSE, REVISION};
use skerry_objects::patch::PatchType;
use skerry_objects::{Kind, REVISION_HASH, TEMPLATE_HASH, manifest, waves};

use super::edit::{Edit, each};
use super::flags::{Deadline, DryRun, DryRunFlag, duration};
use super::targets::{BareType, Selection, Targets};
use super::wait;
use crate::api::{Api, Query};
use crate::config::Options;
use crate::json::{self, text};
use crate::output::{Columns, cells, print, say};
use crate::readiness::{Progress, progress, updates_on_delete};

const PATCH: &str = "$patch";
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
        /// How long to wait; 0 is for ever, or until a Deployment's progress deadline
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
    /// Let the wave that waits for approval go ahead
    Approve(Targets),
    /// Replace every pod, as a rollout does
    Restart(Targets),
    /// Stop changes to a Deployment's template from being rolled out
    Pause(Targets),
    /// End a pause
    Resume(Targets),
}

pub(super) async fn run(command: Command, options: &Options) -> Result<()> {
    let kinds: &[Kind] = match command {
        Command::Pause(_) | Command::Resume(_) => &[Kind::Deployment],
        _ => &[Kind::Deployment, Kind::DaemonSet, Kind::StatefulSet],
    };
    let open = async |targets: Targets, bare| -> Result<Selection> {
        let selection = targets.open(options, bare).await?;
        selection.only(kinds, if kinds.len() == 1 { "a pause" } else { "rollout" })?;
        Ok(selection)
    };
    let edit = async |targets, decide: fn(&Value) -> Result<Edit>| {
        let selection = open(targets, BareType::Everything).await?;
        each(selection, DryRun::None, async |_, workload| decide(workload)).await
    };
    match command {
        Command::Status { targets, watch, timeout } => {
            status(open(targets, BareType::Everything).await?, watch, timeout).await
        }
        Command::History { targets, revision } => {
            history(open(targets, BareType::Everything).await?, revision).await
        }
        Command::Undo { targets, to_revision, dry_run } => {
            each(open(targets, BareType::Refused).await?, dry_run.mode, async |api, workload| {
                undo(workload, &revisions(api, Kind::of(workload)?, workload).await?, to_revision)
            })
            .await
        }
        Command::Approve(targets) => {
            each(open(targets, BareType::Refused).await?, DryRun::None, async |_, it| approve(it))
                .await
        }
        Command::Restart(targets) => edit(targets, restart).await,
        Command::Pause(targets) => edit(targets, |deployment| set_paused(deployment, true)).await,
        Command::Resume(targets) => edit(targets, |deployment| set_paused(deployment, false)).await,
    }
}

async fn status(mut selection: Selection, watch: bool, timeout: Duration) -> Result<()> {
    let deadline = Deadline::after(timeout);
    for (kind, workload) in selection.fetch(false).await {
        let outcome = match progress(kind, &workload) {
            _ if updates_on_delete(&workload) => {
                Err(anyhow!("rollout status is only available for RollingUpdate strategy type"))
            }
            _ if watch => {
                wait::until_ready(&selection.api, &Query::of(kind, &workload), deadline).await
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
    for (kind, workload) in selection.fetch(false).await {
        let (title, sets) =
            (json::title(kind, &workload), revisions(&selection.api, kind, &workload).await?);
        if let Some(wanted) = wanted.filter(|wanted| *wanted > 0) {
            let template = manifest::to_yaml(&template(find(&sets, wanted)?));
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

/// A Deployment's ReplicaSets or another workload's ControllerRevisions, oldest revision first.
pub(super) async fn revisions(api: &Api, kind: Kind, workload: &Value) -> Result<Vec<Value>> {
    let holder = if kind == Kind::Deployment { Kind::ReplicaSet } else { Kind::ControllerRevision };
    let mut sets = api.list(&Query::selected_by(holder, workload)).await?;
    sets.retain(|set| json::is_owned_by(set, workload));
    sets.sort_by_key(revision);
    Ok(sets)
}

fn revision(set: &Value) -> u64 {
    let annotated = || text(&set["metadata"]["annotations"][REVISION]).parse().ok();
    set["revision"].as_u64().or_else(annotated).unwrap_or_default()
}

/// The pod template of a revision, as its workload had it.
fn template(set: &Value) -> Value {
    let mut template = set.get("data").unwrap_or(set)["spec"]["template"].clone();
    let (holder, added) =
        if set.get("data").is_some() { ("", PATCH) } else { ("/metadata/labels", TEMPLATE_HASH) };
    if let Some(Value::Object(fields)) = template.pointer_mut(holder) {
        fields.remove(added);
    }
    template
}

fn find(sets: &[Value], wanted: u64) -> Result<&Value> {
    let found = sets.iter().find(|set| revision(set) == wanted);
    found.with_context(|| format!("unable to find specified revision {wanted} in history"))
}

fn undo(workload: &Value, sets: &[Value], wanted: Option<u64>) -> Result<Edit> {
    ensure_running(workload, "roll back")?;
    let stable = waves::undone_to(workload).and_then(|stable| {
        let is_stable = |set: &&Value| {
            set["metadata"]["labels"][REVISION_HASH] == stable
                || waves::version(&template(set)) == stable
        };
        sets.iter().find(is_stable)
    });
    let set = match (wanted.filter(|wanted| *wanted > 0), sets) {
        (Some(wanted), _) => find(sets, wanted)?,
        (None, _) if let Some(stable) = stable => stable,
        (None, [.., previous, _]) => previous,
        (None, _) => {
            let kind = text(&workload["kind"]).to_lowercase();
            bail!("no rollout history found for {kind} {:?}", json::name(workload))
        }
    };
    let mut template = template(set);
    if template == workload["spec"]["template"] {
        let why = format!("current template already matches revision {}", revision(set));
        return Ok(Edit::nothing(format!("skipped rollback ({why})")));
    }
    ensure!(template.is_object(), "revision {} holds no pod template", revision(set));
    template[PATCH] = "replace".into();
    // The cause goes with its revision, or the history would blame the wrong change.
    let annotations = json!({ CHANGE_CAUSE: set["metadata"]["annotations"][CHANGE_CAUSE] });
    let patch =
        json!({ "metadata": { "annotations": annotations }, "spec": { "template": template } });
    Ok(Edit { patch: Some((PatchType::Strategic, patch)), verb: "rolled back".to_owned() })
}

fn approve(workload: &Value) -> Result<Edit> {
    let subject = format!("{} {:?}", text(&workload["kind"]).to_lowercase(), json::name(workload));
    let word = waves::approval(workload)
        .with_context(|| format!("{subject} has no wave that waits for approval"))?;
    Ok(Edit::merge(json!({ "metadata": { "annotations": { APPROVED: word } } }), "approved"))
}

fn restart(workload: &Value) -> Result<Edit> {
    ensure_running(workload, "restart")?;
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
        json!({ "metadata": { "labels": labels }, "spec": { "containers": [{ "name": "m", "image": image }] } })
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
