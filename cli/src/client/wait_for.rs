//! `skerry wait`.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::Value;
use skerry_objects::Kind;
use skerry_objects::jsonpath::Template;

use super::flags::{Deadline, duration};
use super::targets::{BareType, Targets};
use crate::api::{Api, Change, Query};
use crate::config::Options;
use crate::json::{self, list, number, text};
use crate::output::say;
use crate::readiness::{Progress, progress};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    targets: Targets,
    /// condition=NAME[=STATUS], jsonpath={PATH}[=VALUE] or delete
    #[arg(long = "for", value_name = "WHAT")]
    goal: Goal,
    /// Every object of the type in the namespace
    #[arg(long)]
    all: bool,
    /// How long to wait for all of them; 0 looks once
    #[arg(long, value_parser = duration, default_value = "30s")]
    timeout: Duration,
}

#[derive(Clone)]
enum Goal {
    Condition {
        name: String,
        status: String,
    },
    /// With no value, anything will do.
    Field(Template, Option<String>),
    Gone,
}

impl FromStr for Goal {
    type Err = anyhow::Error;

    fn from_str(goal: &str) -> Result<Self> {
        Ok(match goal.split_once('=') {
            None if goal.eq_ignore_ascii_case("delete") => Self::Gone,
            Some(("condition", rest)) if !rest.is_empty() => {
                let (name, status) = rest.split_once('=').unwrap_or((rest, "True"));
                Self::Condition { name: name.into(), status: status.into() }
            }
            Some(("jsonpath", rest)) if rest.starts_with('{') => match rest.split_once("}=") {
                Some((path, value)) => {
                    Self::Field(format!("{path}}}").parse()?, Some(value.into()))
                }
                None => Self::Field(rest.parse()?, None),
            },
            _ => bail!("write condition=Ready, jsonpath='{{.status.phase}}'=Running or delete"),
        })
    }
}

impl Goal {
    fn is_met(&self, object: &Value) -> bool {
        match self {
            Self::Condition { name, status } => {
                let generation = number(&object["metadata"]["generation"]);
                list(&object["status"]["conditions"]).iter().any(|condition| {
                    let observed = (condition["observedGeneration"].as_i64())
                        .or(object["status"]["observedGeneration"].as_i64());
                    text(&condition["type"]).eq_ignore_ascii_case(name)
                        && text(&condition["status"]).eq_ignore_ascii_case(status)
                        && observed.is_none_or(|observed| observed >= generation)
                })
            }
            Self::Field(path, Some(value)) => path.render(object) == *value,
            Self::Field(path, None) => !path.render(object).is_empty(),
            Self::Gone => false,
        }
    }
}

pub(super) async fn run(args: Args, options: &Options) -> Result<()> {
    let mut selection = args.targets.open(options, BareType::NeedsAll(args.all)).await?;
    let for_deletion = matches!(args.goal, Goal::Gone);
    let deadline = Deadline::after(args.timeout.max(Duration::from_nanos(1)));
    let objects = selection.fetch(for_deletion).await;
    let none = objects.is_empty() && !for_deletion && !selection.failures.any();
    ensure!(!none, "no matching resources found");
    for (kind, object) in objects {
        let outcome = until(&selection.api, kind, &object, &args.goal, deadline).await;
        if selection.failures.check(outcome).is_some() {
            say(format_args!("{} condition met", json::title(kind, &object)));
        }
    }
    selection.failures.finish()
}

async fn until(
    api: &Api,
    kind: Kind,
    first: &Value,
    goal: &Goal,
    deadline: Deadline,
) -> Result<()> {
    let title = json::title(kind, first);
    let (mut watch, mut seen) = (api.watch(Query::of(kind, first)), false);
    loop {
        let change = tokio::select! {
            biased;
            () = deadline.passed(), if seen => bail!("timed out waiting for the condition on {title}"),
            change = watch.next() => change?,
        };
        let latest = match change {
            Change::Put(object) => Some(object),
            Change::Listed(mut objects) => objects.pop(),
            Change::Deleted(_) => None,
        };
        match latest.filter(|object| json::uid(object) == json::uid(first)) {
            Some(object) if goal.is_met(&object) => return Ok(()),
            None if matches!(goal, Goal::Gone) => return Ok(()),
            None => bail!("{title} has been deleted"),
            // A Job that has failed stays as it is.
            Some(job) if kind == Kind::Job && matches!(goal, Goal::Condition { .. }) => {
                if let Progress::Failed(why) = progress(kind, &job) {
                    bail!(why);
                }
            }
            Some(_) => {}
        }
        seen = true;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_goal_is_met_only_by_a_status_that_is_up_to_date() {
        let mut object = json!({
            "metadata": { "generation": 1 },
            "status": { "observedGeneration": 1, "conditions": [{ "type": "Ready", "status": "False" }] },
        });
        let met = |goal: &str, object: &Value| goal.parse::<Goal>().unwrap().is_met(object);
        for (goal, want) in [
            ("condition=ready", false),
            ("condition=ready=false", true),
            ("jsonpath={.status.conditions[?(@.type=='Ready')].status}=False", true),
            ("jsonpath={.status.observedGeneration}=2", false),
            ("jsonpath={.status.observedGeneration}", true),
            ("jsonpath={.status.phase}", false),
        ] {
            assert_eq!(met(goal, &object), want, "{goal}");
        }
        object["metadata"]["generation"] = 2.into();
        assert!(!met("condition=ready=false", &object));
        assert!(
            ["ready", "condition=", "jsonpath=.a"].iter().all(|it| it.parse::<Goal>().is_err())
        );
    }
}
