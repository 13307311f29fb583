//! Follows the controller's commits, and holds its disk to them.

use std::fmt;

use serde_json::Value;
use skerry_controller::simulation::{Change, Objects, Reply};

use super::{Checked, Oracle, count, demand, holds, text};
use crate::env::Env;
use crate::users::CRON;

/// The annotation in which users number their writes.
pub(crate) const SERIAL: &str = "example.com/serial";

/// What a request's success tells its user, of the object in a row of the store.
#[derive(Debug, Clone)]
pub(crate) enum Promise {
    /// No more than that it was valid.
    Accepted,
    Holds(String, u64),
    /// Or Terminating.
    Gone(String),
}

impl Oracle {
    /// `replies` includes those that a crash then loses, since their writes are committed.
    pub(crate) fn committed(
        &mut self,
        env: &Env,
        changes: Vec<Change>,
        replies: Vec<(Promise, Reply)>,
    ) -> Checked {
        if changes.is_empty() && replies.is_empty() {
            return Ok(());
        }
        self.excuse_cut_off_versions();
        // Only an object's last state in a turn is ever seen outside it.
        let last: std::collections::BTreeMap<_, _> =
            changes.into_iter().map(|change| (change.row, change.after)).collect();
        let runs = last.iter().filter(|(row, after)| {
            row.starts_with(&format!("jobs/default/{CRON}-"))
                && after.is_some()
                && !self.rows.contains_key(*row)
        });
        demand!(NoStorm, runs.count() <= 1, "the CronJob starts several runs at once");
        for (row, after) in last {
            if !row.starts_with("events/") {
                let object = after.as_ref().map(|bytes| serde_json::from_slice(bytes).unwrap());
                env.trace("store", format_args!("{row} {}", brief(object.as_ref())));
                self.store(&row, object);
            }
            match after {
                Some(bytes) => self.rows.insert(row, bytes),
                None => self.rows.remove(&row),
            };
        }
        for (promise, Reply { code, body }) in replies {
            // Users do delete what is gone, create what is still there, and evict against a budget.
            let body = String::from_utf8_lossy(&body);
            demand!(
                Durability,
                matches!(code, ..300 | 404 | 409 | 429) || body.contains("exceeded quota"),
                "refused: {body}"
            );
            if let (Promise::Holds(row, _) | Promise::Gone(row), ..300) = (&promise, code) {
                self.promises.insert(row.clone(), promise);
            }
        }
        self.check_promises()?;
        self.follow_pods()?;
        self.follow_autonomy(env.now)?;
        self.follow_others()
    }

    fn store(&mut self, row: &str, object: Option<Value>) {
        let Some(object) = object else { return drop(self.objects.remove(row)) };
        let uid = |object: &Value| text(&object["metadata"]["uid"]).to_owned();
        let replicas = |object: &Value| count(&object["spec"]["replicas"]);
        if let Some(old) = self.objects.get(row).filter(|_| row.starts_with("deployments/")) {
            *self.shrinkage.entry(uid(old)).or_default() +=
                replicas(old).saturating_sub(replicas(&object));
        }
        self.objects.insert(row.to_owned(), object);
    }

    fn check_promises(&self) -> Checked {
        for (row, promise) in &self.promises {
            let metadata = self.objects.get(row).map(|object| &object["metadata"]);
            let is_kept = match promise {
                Promise::Accepted => true,
                Promise::Holds(_, serial) => metadata
                    .is_some_and(|it| text(&it["annotations"][SERIAL]).parse() == Ok(*serial)),
                Promise::Gone(_) => metadata.is_none_or(|it| !it["deletionTimestamp"].is_null()),
            };
            demand!(Durability, is_kept, "the store does not bear out {promise:?}");
        }
        Ok(())
    }

    /// `found` is what a controller has read from the disk as it started.
    pub(crate) fn reopened(&self, found: &Objects) -> Checked {
        for row in self.rows.keys().chain(found.keys()) {
            let is_same = self.rows.get(row) == found.get(row);
            demand!(Durability, is_same, "after a crash, {row} is not as it was acknowledged");
        }
        Ok(())
    }
}

fn brief(object: Option<&Value>) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        let Some(object) = object else { return f.write_str("is removed") };
        let (metadata, spec, status) = (&object["metadata"], &object["spec"], &object["status"]);
        let notes = &metadata["annotations"];
        let fields = [
            ("node", &spec["nodeName"]),
            ("image", &spec["containers"][0]["image"]),
            ("image", &spec["template"]["spec"]["containers"][0]["image"]),
            ("replicas", &spec["replicas"]),
            ("available", &status["availableReplicas"]),
            ("phase", &status["phase"]),
            ("reason", &status["reason"]),
            ("gated", &notes["skerry.dev/gated"]),
            ("replaces", &notes["skerry.dev/replaces"]),
            ("deleting", &metadata["deletionGracePeriodSeconds"]),
        ];
        write!(f, "{:.8}", text(&metadata["uid"]))?;
        for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
            write!(f, " {name}={value}")?;
        }
        let mut conditions =
            ["Ready", "DisruptionTarget"].into_iter().filter(|it| holds(object, it));
        conditions.try_for_each(|condition| write!(f, " {condition}"))
    })
}
