//! `skerry get`.

use std::io::IsTerminal;
use std::str::FromStr;

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde_json::{Value, json};
use skerry_objects::jsonpath::Template;
use skerry_objects::{Kind, Resource, manifest, printable_json, printable_lines};

use super::targets::{BareType, Selection, Targets};
use crate::api::Change;
use crate::config::Options;
use crate::json::{self, text};
use crate::output::{Columns, print};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    targets: Targets,
    /// wide, json, yaml, name or jsonpath=TEMPLATE
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// Go on, and print each change
    #[arg(short, long)]
    watch: bool,
    /// Leave out the table's headings
    #[arg(long)]
    no_headers: bool,
    /// Add a column of labels
    #[arg(long)]
    show_labels: bool,
    /// Keep metadata.managedFields in JSON and YAML
    #[arg(long)]
    show_managed_fields: bool,
    /// Succeed when a named object does not exist
    #[arg(long)]
    ignore_not_found: bool,
    /// Order by a field, as in .metadata.creationTimestamp
    #[arg(long, value_name = "PATH", value_parser = sort_key)]
    sort_by: Option<Template>,
}

#[derive(Clone)]
enum Format {
    Wide,
    Json,
    Yaml,
    Name,
    JsonPath(Template),
}

impl FromStr for Format {
    type Err = anyhow::Error;

    fn from_str(format: &str) -> Result<Self> {
        Ok(match (format.to_lowercase().as_str(), format.strip_prefix("jsonpath=")) {
            (_, Some(template)) => Self::JsonPath(template.parse()?),
            ("wide", _) => Self::Wide,
            ("json", _) => Self::Json,
            ("yaml", _) => Self::Yaml,
            ("name", _) => Self::Name,
            _ => bail!("the formats are wide, json, yaml, name and jsonpath=TEMPLATE"),
        })
    }
}

fn sort_key(path: &str) -> Result<Template> {
    Ok(format!("{{{}}}", path.trim_matches(['{', '}'])).parse()?)
}

pub(super) async fn run(args: Args, options: &Options) -> Result<()> {
    let mut selection = args.targets.open(options, BareType::Everything).await?;
    if args.watch {
        return watch(&args, &selection).await;
    }
    let mut found = selection.fetch(args.ignore_not_found).await;
    found.iter_mut().for_each(|(_, object)| args.trim(object));
    let kinds: Vec<_> = selection.queries.iter().map(|query| query.kind).collect();
    found.sort_by_cached_key(|(kind, object)| {
        (kinds.iter().position(|first| first == kind), args.order(*kind, object))
    });
    let single = matches!(&selection.queries[..], [query] if query.name.is_some());
    match &args.output {
        None | Some(Format::Wide) => {
            let mixed = kinds.iter().any(|kind| Some(kind) != kinds.first());
            let tables = found.chunk_by(|a, b| a.0 == b.0).map(|group| {
                let resource = selection.catalog.resource(group[0].0);
                let heading = args.heading(&resource);
                let rows = group.iter().map(|(_, object)| args.row(&resource, object, mixed));
                Columns::default().render(&heading.into_iter().chain(rows).collect::<Vec<_>>())
            });
            print(tables.collect::<Vec<_>>().join(if args.no_headers { "" } else { "\n" }))?;
        }
        Some(format) if single || matches!(format, Format::Name) => {
            found.iter().try_for_each(|(kind, object)| print(format.object(*kind, object)?))?;
        }
        Some(_) if found.is_empty() && args.ignore_not_found => {}
        Some(format) => {
            let items: Vec<_> = found.into_iter().map(|(_, object)| object).collect();
            let list = json!({
                "apiVersion": "v1", "kind": "List", "items": items, "metadata": { "resourceVersion": "" },
            });
            print(format.document(&list)?)?;
        }
    }
    selection.failures.finish()
}

async fn watch(args: &Args, selection: &Selection) -> Result<()> {
    let [query] = &selection.queries[..] else {
        bail!("you may only watch a single resource or type of resource at a time");
    };
    if query.name.is_some() && !args.ignore_not_found {
        selection.api.get(query).await?;
    }
    let mut watch = selection.api.watch(query.clone());
    let resource = selection.catalog.resource(query.kind);
    let (mut columns, mut heading, mut separator) =
        (Columns::default(), args.heading(&resource), "");
    loop {
        let mut objects = match watch.next().await? {
            Change::Listed(objects) => objects,
            Change::Put(object) | Change::Deleted(object) => vec![object],
        };
        objects.iter_mut().for_each(|object| args.trim(object));
        objects.sort_by_cached_key(|object| args.order(query.kind, object));
        match &args.output {
            _ if objects.is_empty() => {}
            None | Some(Format::Wide) => {
                let rows = objects.iter().map(|object| args.row(&resource, object, false));
                print(columns.render(&heading.take().into_iter().chain(rows).collect::<Vec<_>>()))?;
            }
            Some(format) => {
                for object in &objects {
                    print(format!("{separator}{}", format.object(query.kind, object)?))?;
                    separator = if matches!(format, Format::Yaml) { "---\n" } else { "" };
                }
            }
        }
    }
}

impl Format {
    fn object(&self, kind: Kind, object: &Value) -> Result<String> {
        match self {
            Self::Name | Self::Wide => Ok(json::title(kind, object) + "\n"),
            _ => self.document(object),
        }
    }

    fn document(&self, object: &Value) -> Result<String> {
        Ok(match self {
            Self::Json => {
                let indent = serde_json::ser::PrettyFormatter::with_indent(b"    ");
                let mut writer = serde_json::Serializer::with_formatter(Vec::new(), indent);
                serde::Serialize::serialize(object, &mut writer)?;
                printable_json(str::from_utf8(&writer.into_inner())?).into_owned() + "\n"
            }
            Self::JsonPath(template) if std::io::stdout().is_terminal() => {
                printable_lines(&template.render(object)).into_owned()
            }
            Self::JsonPath(template) => template.render(object),
            _ => manifest::to_yaml(object),
        })
    }
}

impl Args {
    fn wide(&self) -> bool {
        matches!(self.output, Some(Format::Wide))
    }

    /// Numbers sort by their size. Events sort by time unless something else is asked for.
    fn order(&self, kind: Kind, object: &Value) -> (Option<i64>, String) {
        let key = match &self.sort_by {
            Some(path) => path.render(object),
            None if kind == Kind::Event => text(&object["lastTimestamp"]).to_owned(),
            None => String::new(),
        };
        (key.parse().ok(), key)
    }

    fn trim(&self, object: &mut Value) {
        let is_whole = matches!(self.output, Some(Format::Json | Format::Yaml));
        if let Some(metadata) =
            object["metadata"].as_object_mut().filter(|_| is_whole && !self.show_managed_fields)
        {
            metadata.remove("managedFields");
        }
    }

    fn heading(&self, resource: &Resource) -> Option<Vec<String>> {
        let shown = resource.columns().into_iter().filter(|column| self.wide() || !column.wide);
        let own = shown.map(|column| column.name.to_uppercase()).collect();
        (!self.no_headers).then(|| self.surround(resource.kind, "NAMESPACE", own, "LABELS"))
    }

    fn row(&self, resource: &Resource, object: &Value, mixed: bool) -> Vec<String> {
        let (kind, cells) = (resource.kind, resource.cells(object, Timestamp::now()));
        let shown = cells.iter().zip(resource.columns()).filter(|(_, it)| self.wide() || !it.wide);
        let mut own: Vec<String> = shown.map(|(cell, _)| json::plain(cell)).collect();
        if let Some(name) = own.first_mut().filter(|name| mixed && *name == json::name(object)) {
            *name = json::title(kind, object);
        }
        let labels = json::pairs(&object["metadata"]["labels"]).join(",");
        let labels = if labels.is_empty() { "<none>" } else { &labels };
        self.surround(kind, json::namespace(object).unwrap_or_default(), own, labels)
    }

    fn surround(&self, kind: Kind, namespace: &str, own: Vec<String>, labels: &str) -> Vec<String> {
        let before =
            (self.targets.all_namespaces && kind.namespaced()).then(|| namespace.to_owned());
        before.into_iter().chain(own).chain(self.show_labels.then(|| labels.to_owned())).collect()
    }
}
