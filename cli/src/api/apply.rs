//! The call that applies many objects at once, or none of them.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use skerry_objects::Problem;
use skerry_protocol::api::{Method, Request};

use super::{Api, JSON, SKERRY_API, accepted};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Store,
    DryRun,
    /// A dry run whose results hold the objects.
    Compare,
    /// Sets the documents' fields, removes none, and leaves no record for a later apply.
    Overlay {
        dry_run: bool,
    },
}

/// What became of one document.
#[derive(Deserialize)]
pub(crate) struct Applied {
    /// `deployment.apps`.
    pub resource: String,
    pub namespace: Option<String>,
    pub name: String,
    pub uid: String,
    pub action: String,
    /// For [`Mode::Compare`]: the object as it is, if it exists, and as it would be.
    #[serde(default)]
    pub live: Value,
    #[serde(default)]
    pub object: Value,
    #[serde(default)]
    pub warnings: Vec<Problem>,
}

#[derive(Deserialize)]
pub(crate) struct Refusal {
    /// Its index in the call.
    pub document: Option<usize>,
    #[serde(flatten)]
    pub problem: Problem,
}

#[derive(Deserialize)]
struct Reply {
    applied: bool,
    #[serde(default)]
    results: Vec<Applied>,
    #[serde(default)]
    errors: Vec<Refusal>,
}

/// The results are in the order of the documents.
type Outcome = Result<Vec<Applied>, Vec<Refusal>>;

impl Api {
    pub(crate) async fn apply(&self, documents: &[&Value], dry_run: bool) -> Result<Outcome> {
        self.apply_in(documents, if dry_run { Mode::DryRun } else { Mode::Store }).await
    }

    pub(crate) async fn apply_in(&self, documents: &[&Value], mode: Mode) -> Result<Outcome> {
        let request = Request::new(Method::Post, format!("{SKERRY_API}/apply"))
            .with_param("namespace", &self.namespace)
            .with_param(
                "dryRun",
                if matches!(mode, Mode::Store | Mode::Overlay { dry_run: false }) {
                    ""
                } else {
                    "All"
                },
            )
            .with_param("overlay", matches!(mode, Mode::Overlay { .. }))
            .with_param("objects", mode == Mode::Compare)
            .with_body(JSON, json!({ "items": documents }).to_string());
        let answer = self.exchange(request).await?;
        match serde_json::from_slice(&answer.body) {
            Ok(Reply { applied: false, errors, .. }) if !errors.is_empty() => Ok(Err(errors)),
            reply => {
                accepted(answer)?;
                Ok(Ok(reply.context("the controller's answer cannot be read")?.results))
            }
        }
    }
}
