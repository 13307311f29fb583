//! The objects of a command's manifests, each with the place it came from.

mod images;
mod sources;

use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, bail};
use serde_json::Value;
use skerry_objects::manifest::{self, Document};
use skerry_objects::{Catalog, Kind, Problem, Resource, decode};

use crate::api::{Api, Applied, Mode};
use crate::config::Options;
use crate::files::{STDIN, read_up_to};
use crate::json;
use crate::output::{Exit, note};

/// All files together. It keeps the one call that carries them within a message's limit.
const MAX_TOTAL_BYTES: usize = 2 * manifest::MAX_BYTES;
/// Errors shown. A directory of the wrong files would otherwise scroll the first ones away.
const MAX_SHOWN: usize = 100;

pub(crate) struct Item {
    pub kind: Kind,
    file: PathBuf,
    document: Document,
}

impl Item {
    pub(crate) fn value(&self) -> &Value {
        &self.document.value
    }

    pub(crate) fn locate(&self, problem: &Problem) -> String {
        locate(&self.file, &self.document, problem)
    }
}

fn locate(file: &Path, document: &Document, problem: &Problem) -> String {
    format!("{}:{}: {problem}", label(file), document.line_of(&problem.field))
}

fn label(file: &Path) -> String {
    if file == Path::new(STDIN) { "<stdin>".to_owned() } else { file.display().to_string() }
}

/// Gathers errors as it goes, so that one run reports them all.
#[derive(Default)]
pub(crate) struct Bundle {
    pub items: Vec<Item>,
    /// Holds the custom kinds too, if the manifests have any.
    pub catalog: Catalog,
    /// Files with nothing in them, not even a comment.
    pub blank: Vec<PathBuf>,
    errors: Vec<String>,
}

/// A file's documents, or why it has none.
type Parsed = Result<Vec<Document>, String>;

fn parse(file: &Path, bytes: &[u8]) -> Parsed {
    manifest::parse(bytes).map_err(|error| {
        let line = error.line.map(|line| format!(":{line}")).unwrap_or_default();
        format!("{}{line}: {}", label(file), error.message)
    })
}

/// Only a group with a dot can be a definition's, so a slip in a built-in kind needs no cluster.
fn may_be_custom(object: &Value) -> bool {
    let group = json::text(&object["apiVersion"]).split_once('/').map_or("", |(group, _)| group);
    group.contains('.') && Kind::ALL.iter().all(|kind| kind.group() != group)
}

/// The manifests' own definitions, over the cluster's if those are needed.
async fn catalog_for(objects: &[&Value], options: &Options) -> Result<Catalog> {
    let with_own = |mut catalog: Catalog| {
        let is_definition = |it: &&&Value| Kind::of(it) == Ok(Kind::CustomResourceDefinition);
        objects.iter().filter(is_definition).for_each(|definition| catalog.add(definition));
        catalog
    };
    let own = with_own(Catalog::default());
    let Some(other) = objects.iter().find(|it| may_be_custom(it) && own.of(it).is_err()) else {
        return Ok(own);
    };
    let api = Api::connect(options).await.with_context(|| {
        format!("the kind {} is not built in, so the cluster must define it", other["kind"])
    })?;
    Ok(with_own(api.catalog().await?))
}

impl Bundle {
    pub(crate) async fn read(
        paths: &[PathBuf],
        recursive: bool,
        options: &Options,
    ) -> Result<Self> {
        let (mut bundle, mut files, mut total, mut count) = (Self::default(), Vec::new(), 0, 0);
        for file in sources::expand(paths, recursive)? {
            let read = read_up_to(&file, manifest::MAX_BYTES as u64);
            total += read.as_ref().map_or(0, Vec::len);
            let parsed =
                read.map_err(|error| format!("{}: {error}", label(&file))).and_then(|bytes| {
                    let documents = parse(&file, &bytes)?;
                    count += documents.len();
                    if documents.is_empty() && !bytes.contains(&b'#') {
                        bundle.blank.push(file.clone());
                    }
                    Ok(documents)
                });
            files.push((file, parsed));
            if total > MAX_TOTAL_BYTES || count > manifest::MAX_DOCUMENTS {
                bail!(
                    "the manifests are over the limit of {} MiB and {} objects for one command; \
                     give it fewer at a time",
                    MAX_TOTAL_BYTES >> 20,
                    manifest::MAX_DOCUMENTS
                );
            }
        }
        let documents = files.iter().flat_map(|(_, parsed)| parsed.iter().flatten());
        bundle.catalog =
            catalog_for(&Vec::from_iter(documents.map(|it| &it.value)), options).await?;
        files.into_iter().for_each(|(file, parsed)| bundle.take(&file, parsed));
        if bundle.items.is_empty() && bundle.errors.is_empty() {
            let names: Vec<_> = paths.iter().map(|path| label(path)).collect();
            bail!("no objects found in {}", names.join(", "));
        }
        Ok(bundle)
    }

    pub(crate) fn add(&mut self, file: &Path, bytes: &[u8]) {
        self.take(file, parse(file, bytes));
    }

    fn take(&mut self, file: &Path, parsed: Parsed) {
        for document in parsed.map_err(|error| self.errors.push(error)).unwrap_or_default() {
            match self.catalog.of(&document.value) {
                Ok(Resource { kind, .. }) => {
                    self.items.push(Item { kind, file: file.to_owned(), document })
                }
                Err(problem) => self.errors.push(locate(file, &document, &problem)),
            }
        }
    }

    /// Notes what `check` finds wrong with each object.
    pub(crate) fn check(&mut self, mut check: impl FnMut(&Item) -> Vec<Problem>) {
        for item in &self.items {
            self.errors.extend(check(item).iter().map(|problem| item.locate(problem)));
        }
    }

    pub(crate) fn check_fields(&mut self) {
        self.check(|item| decode(item.kind, item.value().clone()).err().unwrap_or_default());
    }

    pub(crate) fn check_namespace(&mut self, explicit: Option<&str>) {
        self.check(|item| match (json::namespace(item.value()), explicit) {
            (Some(own), Some(explicit)) if own != explicit && item.kind.namespaced() => {
                let message = format!(
                    "the namespace from the provided object {own:?} does not match the namespace \
                     {explicit:?}; pass --namespace={own}, or leave it out"
                );
                vec![Problem::new("metadata.namespace", message)]
            }
            _ => Vec::new(),
        });
    }

    /// Prints the errors so far, and fails if there are any.
    pub(crate) fn verdict(&self) -> Result<()> {
        if self.errors.is_empty() { Ok(()) } else { Err(report(&self.errors)) }
    }

    /// Applies every object, or prints why none was.
    pub(crate) async fn send(&self, api: &Api, dry_run: bool) -> Result<Vec<Applied>> {
        send(api, &Vec::from_iter(&self.items), if dry_run { Mode::DryRun } else { Mode::Store })
            .await
    }
}

pub(crate) async fn send(api: &Api, items: &[&Item], mode: Mode) -> Result<Vec<Applied>> {
    let documents: Vec<_> = items.iter().map(|item| item.value()).collect();
    api.apply_in(&documents, mode).await?.map_err(|refusals| {
        let errors = refusals.iter().map(|refusal| {
            let item = refusal.document.and_then(|index| items.get(index));
            item.map_or_else(|| refusal.problem.to_string(), |item| item.locate(&refusal.problem))
        });
        report(&errors.collect::<Vec<_>>())
    })
}

fn report(errors: &[String]) -> Error {
    errors.iter().take(MAX_SHOWN).for_each(|error| note(format_args!("error: {error}")));
    if errors.len() > MAX_SHOWN {
        note(format_args!("and {} more errors", errors.len() - MAX_SHOWN));
    }
    Exit::Reported.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_every_error_with_its_file_and_line() {
        let mut bundle = Bundle::default();
        bundle.add(Path::new("a.yaml"), b"kind: Pdo\napiVersion: v1\n");
        let map =
            b"apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n  namespace: x\ndat: {}\n";
        bundle.add(Path::new(STDIN), map);
        bundle.check_fields();
        bundle.check_namespace(Some("x"));
        bundle.check_namespace(None);
        bundle.check_namespace(Some("y"));
        let starts = ["a.yaml:1: kind: ", "<stdin>:6: dat: ", "<stdin>:5: metadata.namespace: "];
        assert_eq!(bundle.errors.len(), starts.len(), "{:?}", bundle.errors);
        for (error, start) in bundle.errors.iter().zip(starts) {
            assert!(error.starts_with(start), "{error}");
        }
    }
}
