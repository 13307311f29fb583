//! Reads the requests of the differential test. `requests/README` gives their form.

use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;
use skerry_objects::patch::{self, PatchType};
use skerry_objects::{Kind, manifest};
use skerry_tests::checkout;

pub(super) struct Case {
    /// Its file and line.
    pub place: String,
    pub verb: String,
    pub path: String,
    pub body: String,
    /// The name of a listed difference, and where in the answer it shows.
    pub differs: Option<(String, Vec<String>)>,
}

impl Case {
    pub(super) fn method_and_type(&self) -> (&str, &str) {
        match self.verb.as_str() {
            "MERGE" => ("PATCH", PatchType::Merge.content_type()),
            "STRATEGIC" => ("PATCH", PatchType::Strategic.content_type()),
            "JSONPATCH" => ("PATCH", PatchType::Json.content_type()),
            "APPLY" => ("PATCH", "application/apply-patch+yaml"),
            "AWAIT" => ("GET", "application/json"),
            method => (method, "application/json"),
        }
    }
}

pub(super) fn cases() -> Vec<Case> {
    let directory = checkout().join("tests/tests/e2e/api/requests");
    let mut files: Vec<_> = fs::read_dir(directory).unwrap().map(|it| it.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "txt"));
    files.sort();
    let (mut names, mut cases) = (BTreeMap::new(), Vec::new());
    for file in files {
        for (index, line) in fs::read_to_string(&file).unwrap().lines().enumerate() {
            let place = format!("{}:{}", file.file_name().unwrap().display(), index + 1);
            let (line, differs) = line.split_once(" ~ ").unwrap_or((line, ""));
            let mut words = line.trim_end().splitn(3, ' ');
            let [verb, path, body] = [(); 3].map(|()| words.next().unwrap_or_default());
            if verb.is_empty() || verb == "#" {
                continue;
            }
            let body = expand(body, &names).unwrap_or_else(|why| panic!("{place}: {why}"));
            if verb == "LET" {
                names.insert(path.to_owned(), body);
                continue;
            }
            let (start, rest) = path.split_at(path.find(['/', '?']).unwrap_or(path.len()));
            let path = names.get(start).map_or(start, String::as_str).to_owned() + rest;
            let mut differs = differs.split_whitespace().map(str::to_owned);
            let differs = differs.next().map(|name| (name, differs.collect()));
            cases.push(Case { place, verb: verb.into(), path, body, differs });
        }
    }
    cases
}

fn expand(body: &str, names: &BTreeMap<String, String>) -> Result<String, String> {
    let yaml = |text: &str| manifest::parse_value(text.as_bytes()).map_err(|it| it.to_string());
    let (first, rest) = body.split_once(' ').unwrap_or((body, "{}"));
    Ok(match names.get(first) {
        _ if body.is_empty() || body.starts_with('/') => body.into(),
        _ if first == "RAW" => rest.into(),
        Some(base) => {
            let (base, changes): (Value, Value) = (yaml(base)?, yaml(rest)?);
            let how = if changes.is_array() { PatchType::Json } else { PatchType::Merge };
            patch::apply(Kind::Pod, how, &base, &changes).map_err(|it| it.to_string())?.to_string()
        }
        None => yaml(body)?.to_string(),
    })
}
