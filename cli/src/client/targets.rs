//! The objects that a command line names: `TYPE NAME...`, `TYPE/NAME...`, selectors or files.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde_json::Value;
use skerry_objects::image::ImageRef;
use skerry_objects::{Catalog, Kind, Problem};

use crate::api::{Api, Query, check_segment};
use crate::bundle::Bundle;
use crate::config::Options;
use crate::json;
use crate::output::{Failures, note};

/// What the type `all` stands for.
const ALL: [Kind; 9] = [
    Kind::Pod,
    Kind::Service,
    Kind::DaemonSet,
    Kind::Deployment,
    Kind::ReplicaSet,
    Kind::StatefulSet,
    Kind::HorizontalPodAutoscaler,
    Kind::CronJob,
    Kind::Job,
];

#[derive(Default, clap::Args)]
pub(crate) struct Targets {
    /// TYPE[,TYPE...] [NAME...], or TYPE/NAME...
    #[arg(value_name = "TYPE [NAME]")]
    pub words: Vec<String>,
    /// Only objects with these labels, as in app=web,tier!=cache
    #[arg(short = 'l', long)]
    pub selector: Option<String>,
    /// Only objects with these fields, as in spec.nodeName=pi-1
    #[arg(long, value_name = "SELECTOR")]
    pub field_selector: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// The objects in these manifests; - is standard input
    #[arg(short, long, value_name = "FILE|DIR", num_args = 1..)]
    pub filename: Vec<PathBuf>,
    /// Read the subdirectories of a directory too
    #[arg(short = 'R', long)]
    pub recursive: bool,
}

/// What a type means when no name or selector comes with it.
#[derive(Clone, Copy)]
pub(super) enum BareType {
    Everything,
    /// For commands that change objects. It holds whether `--all` was given.
    NeedsAll(bool),
    Refused,
}

/// A connection, and what to ask it for.
pub(super) struct Selection {
    pub api: Api,
    /// Holds the custom kinds too, if a query is about one.
    pub catalog: Catalog,
    pub queries: Vec<Query>,
    pub failures: Failures,
}

impl Targets {
    /// Checks the command line before it connects, so that a slip is reported at once.
    pub(super) async fn open(&self, options: &Options, bare: BareType) -> Result<Selection> {
        let built_in = Catalog::default();
        let known = match self.filename.is_empty() {
            true => self.of_words(bare, &built_in).map(|queries| (queries, built_in)),
            false => self.of_files(options).await,
        };
        let (api, (mut queries, catalog)) = match known {
            // A type that is not built in.
            Err(error) if error.is::<Problem>() => {
                let api = Api::connect(options).await?;
                let catalog = api.catalog().await?;
                (api, (self.of_words(bare, &catalog)?, catalog))
            }
            Err(error) => return Err(error),
            Ok(known) => (Api::connect(options).await?, known),
        };
        for query in &mut queries {
            if query.kind.namespaced() && (query.name.is_some() || !self.all_namespaces) {
                query.namespace.get_or_insert_with(|| api.namespace.clone());
            }
        }
        Ok(Selection { api, catalog, queries, failures: Failures::default() })
    }

    fn selectors(&self) -> (String, String) {
        let given = |text: &Option<String>| text.as_deref().unwrap_or_default().trim().to_owned();
        (given(&self.selector), given(&self.field_selector))
    }

    fn of_words(&self, bare: BareType, catalog: &Catalog) -> Result<Vec<Query>> {
        let Some((first, names)) = self.words.split_first() else {
            bail!("name the type of resource, as in `pods` or `deploy/web`, or a manifest with -f");
        };
        let mut queries = Vec::new();
        if first.contains('/') {
            for word in &self.words {
                let Some((kind, name)) = word.split_once('/') else {
                    bail!(
                        "write every resource as TYPE/NAME, or none of them: {word:?} has no type"
                    );
                };
                queries.push(named(catalog.alias(kind)?.kind, name)?);
            }
        } else {
            for kind in kinds(first, catalog)? {
                queries.extend(names.is_empty().then(|| Query::all(kind, None)));
                queries.extend(
                    names.iter().map(|name| named(kind, name)).collect::<Result<Vec<_>>>()?,
                );
            }
        }
        let (labels, fields) = self.selectors();
        let selects = !labels.is_empty() || !fields.is_empty();
        if queries.iter().any(|query| query.name.is_some()) {
            ensure!(!selects, "name cannot be provided when a selector is specified");
            ensure!(
                !matches!(bare, BareType::NeedsAll(true)),
                "name cannot be provided with --all"
            );
            let across = self.all_namespaces && queries.iter().any(|query| query.kind.namespaced());
            ensure!(!across, "a resource cannot be retrieved by name across all namespaces");
            return Ok(queries);
        }
        let unnamed = "resource(s) were provided, but no name was specified";
        match bare {
            BareType::NeedsAll(false) if !selects => bail!("{unnamed}; give a name, -l or --all"),
            BareType::Refused if !selects => bail!("{unnamed}; give a name or -l"),
            _ => {}
        }
        let select = |query| Query { labels: labels.clone(), fields: fields.clone(), ..query };
        Ok(queries.into_iter().map(select).collect())
    }

    async fn of_files(&self, options: &Options) -> Result<(Vec<Query>, Catalog)> {
        let alone = self.words.is_empty() && self.selectors() == Default::default();
        ensure!(alone, "-f cannot be combined with types, names or selectors");
        let mut bundle = Bundle::read(&self.filename, self.recursive, options).await?;
        bundle.check_namespace(options.explicit_namespace());
        bundle.check(|item| {
            let name = ("name", Some(json::name(item.value())));
            let fields = [name, ("namespace", json::namespace(item.value()))];
            let problems = fields.into_iter().filter_map(|(field, value)| {
                let error = check_segment(field, value?).err()?;
                Some(Problem::new(format!("metadata.{field}"), error.to_string()))
            });
            problems.collect()
        });
        bundle.verdict()?;
        let queries = bundle.items.iter().map(|item| Query::of(item.kind, item.value())).collect();
        Ok((queries, bundle.catalog))
    }
}

fn kinds(types: &str, catalog: &Catalog) -> Result<Vec<Kind>> {
    let mut kinds = Vec::new();
    for alias in types.split(',') {
        for kind in if alias == "all" { ALL.to_vec() } else { vec![catalog.alias(alias)?.kind] } {
            if !kinds.contains(&kind) {
                kinds.push(kind);
            }
        }
    }
    Ok(kinds)
}

pub(super) fn named(kind: Kind, name: &str) -> Result<Query> {
    let name = match kind {
        Kind::Image => ImageRef::from_object_name(name)?.object_name(),
        _ => name.to_owned(),
    };
    check_segment("resource name", &name)?;
    Ok(Query::named(kind, None, &name))
}

impl Selection {
    /// Reports each query that fails, and goes on to the next.
    pub(super) async fn fetch(&mut self, ignore_missing: bool) -> Vec<(Kind, Value)> {
        let mut found = Vec::new();
        for query in &self.queries {
            let objects = match query.name {
                None => self.api.list(query).await,
                Some(_) if ignore_missing => self.api.find(query).await.map(Vec::from_iter),
                Some(_) => self.api.get(query).await.map(|object| vec![object]),
            };
            let objects = self.failures.check(objects).unwrap_or_default();
            found.extend(objects.into_iter().map(|object| (query.kind, object)));
        }
        if found.is_empty() && !ignore_missing && !self.failures.any() {
            note(nothing_in(self.queries.iter().find_map(|query| query.namespace.as_deref())));
        }
        found
    }

    pub(super) fn only(&self, kinds: &[Kind], verb: &str) -> Result<()> {
        match self.queries.iter().find(|query| !kinds.contains(&query.kind)) {
            None => Ok(()),
            Some(query) => {
                let kinds: Vec<_> = kinds.iter().map(|kind| kind.plural()).collect();
                bail!("{verb} works on {}, not on {}", kinds.join(", "), query.kind.plural())
            }
        }
    }
}

pub(super) fn nothing_in(namespace: Option<&str>) -> String {
    let place = namespace.map(|namespace| format!(" in {namespace} namespace."));
    format!("No resources found{}", place.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(line: &str, selector: &str, bare: BareType) -> Result<String, String> {
        let words = line.split(' ').map(str::to_owned).collect();
        let targets = Targets { words, selector: Some(selector.into()), ..Targets::default() };
        let queries =
            targets.of_words(bare, &Catalog::default()).map_err(|error| error.to_string())?;
        let short = |query: &Query| {
            let path = query.path();
            path[path.find(query.kind.plural()).unwrap()..].to_owned()
        };
        Ok(queries.iter().map(short).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn reads_every_form() {
        for (line, want) in [
            ("po a b", "pods/a pods/b"),
            ("deploy/a svc/b", "deployments/a services/b"),
            ("deploy,svc a", "deployments/a services/a"),
            (
                "all,po,cm",
                "pods services daemonsets deployments replicasets statefulsets horizontalpodautoscalers \
                 cronjobs jobs configmaps",
            ),
            ("image team/app", "images/team+app:latest"),
        ] {
            assert_eq!(paths(line, "", BareType::Everything).as_deref(), Ok(want));
        }
    }

    #[test]
    fn an_empty_word_never_means_everything() {
        for (line, selector, want) in [
            ("pods", " ", "no name was specified"),
            ("pods ", "", "may not be empty"),
            ("pod/", "", "may not be empty"),
            ("pods ../secrets", "", "invalid resource name"),
            ("pod/a b", "", "has no type"),
            ("pods a", "app=web", "when a selector"),
        ] {
            let error = paths(line, selector, BareType::NeedsAll(false)).unwrap_err();
            assert!(error.contains(want), "{line}: {error}");
        }
    }
}
