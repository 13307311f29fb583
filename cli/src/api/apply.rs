//! The call that applies many objects at once, or none of them.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use skerry_objects::Problem;
use skerry_protocol::api::{Method, Request};

use super::{Api, JSON, SKERRY_API, accepted};

/// What became of one document.
#[derive(Deserialize)]
pub(crate) struct Applied {
    /// `deployment.apps`.
    pub resource: String,
    pub namespace: Option<String>,
    pub name: String,
    pub action: String,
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

impl Api {
    /// The results are in the order of the documents.
    pub(crate) async fn apply(
        &self,
        documents: &[&Value],
        dry_run: bool,
    ) -> Result<Result<Vec<Applied>, Vec<Refusal>>> {
        let request = Request::new(Method::Post, format!("{SKERRY_API}/apply"))
            .with_param("namespace", &self.namespace)
            .with_param("dryRun", if dry_run { "All" } else { "" })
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
