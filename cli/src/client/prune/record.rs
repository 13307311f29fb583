//! The ConfigMap that lists what a set's last `apply --prune` applied.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skerry_objects::Kind;
use skerry_protocol::Digest;
use skerry_protocol::api::{Method, Request};

use crate::api::{Api, JSON, Query};
use crate::files::STDIN;
use crate::json::text;

const PREFIX: &str = "skerry-set-";
/// On a record, with its set's name.
const LABEL: &str = "skerry.dev/record-of";
const FORMAT: &str = "1";
/// Of a directory's name in a set's, which must fit a label's value.
const MAX_STEM_CHARS: usize = 40;

/// Its resource as in `deployment.apps`, its namespace, its name and its uid.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Member(pub String, pub Option<String>, pub String, pub String);

pub(super) struct Record {
    pub set: String,
    pub members: BTreeSet<Member>,
    /// Whether they were read with `-R`.
    pub recursive: bool,
    stored: Option<Value>,
}

/// Two directories never share a set by chance, since it is named for the whole path.
pub(super) fn set_of(paths: &[PathBuf]) -> Result<String> {
    // A list, as from `*.yaml`, changes when a file is removed.
    let whole = match paths {
        [path] if path != Path::new(STDIN) && !path.starts_with("/dev") => path.canonicalize()?,
        _ => bail!("--prune takes one file or directory, or else --set NAME to know these again"),
    };
    let stem = whole.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    let stem: String =
        stem.chars().filter(char::is_ascii_alphanumeric).take(MAX_STEM_CHARS).collect();
    let digest = Digest::of(whole.as_os_str().as_encoded_bytes()).hex();
    Ok(format!("{stem}-{}", &digest[..10]).trim_start_matches('-').to_owned())
}

impl Record {
    fn query(api: &Api, set: &str) -> Query {
        Query::named(Kind::ConfigMap, Some(&api.namespace), &format!("{PREFIX}{set}"))
    }

    pub(super) async fn load(api: &Api, set: String) -> Result<Self> {
        let stored = api.find(&Self::query(api, &set)).await?;
        Self::read(set, stored)
    }

    /// Of the other sets in the same namespace.
    pub(super) async fn others(&self, api: &Api) -> Result<Vec<Self>> {
        let labels = format!("{LABEL},{LABEL}!={}", self.set);
        let all = api
            .list(&Query { labels, ..Query::all(Kind::ConfigMap, Some(&api.namespace)) })
            .await?;
        let read =
            |it: Value| Self::read(text(&it["metadata"]["labels"][LABEL]).to_owned(), Some(it));
        all.into_iter().map(read).collect()
    }

    fn read(set: String, stored: Option<Value>) -> Result<Self> {
        let data = stored.as_ref().map_or(&Value::Null, |stored| &stored["data"]);
        let unusable = || {
            format!(
                "the ConfigMap {PREFIX}{set} is damaged or from a later release; delete it to start the set afresh"
            )
        };
        ensure!(stored.is_none() || data["version"] == FORMAT, unusable());
        let members = text(&data["objects"]).lines().map(serde_json::from_str);
        let members = members.collect::<Result<_, _>>().with_context(unusable)?;
        Ok(Self { members, recursive: data["recursive"] == "true", set, stored })
    }

    pub(super) fn is_new(&self) -> bool {
        self.stored.is_none()
    }

    /// Fails if another run has written it since it was read, and writes nothing if it is the same.
    pub(super) async fn save(&mut self, api: &Api) -> Result<()> {
        let objects: String = self.members.iter().map(|it| format!("{}\n", json!(it))).collect();
        let data = json!({ "version": FORMAT, "recursive": self.recursive.to_string(), "objects": objects });
        let query = Self::query(api, &self.set);
        let (request, mut object) = match &self.stored {
            Some(stored) if stored["data"] == data => return Ok(()),
            Some(stored) => (Request::new(Method::Put, query.path()), stored.clone()),
            None => {
                let path = Kind::ConfigMap.path(Some(&api.namespace), None);
                (Request::new(Method::Post, path), json!({ "metadata": { "name": query.name } }))
            }
        };
        object["data"] = data;
        object["metadata"]["labels"][LABEL] = json!(self.set);
        self.stored = Some(api.call(request.with_body(JSON, object.to_string())).await?);
        Ok(())
    }
}
