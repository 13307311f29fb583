//! `skerry top`.

use std::cmp::Reverse;
use std::ops::Add;

use anyhow::{Result, bail};
use serde_json::Value;
use skerry_objects::Kind;
use skerry_objects::quantity::Quantity;
use skerry_protocol::api::{Method, Request};

use super::targets::{named, nothing_in};
use crate::api::{Api, Query};
use crate::config::Options;
use crate::json::{self, list, text};
use crate::output::{Columns, cells, note, print, size};

const METRICS: &str = "/apis/metrics.k8s.io/v1beta1";
/// What an agent counts from its start, by their names on a Node and in its metrics.
pub(super) const TOTALS: [&str; 3] =
    ["skerry.dev/bytes-sent", "skerry.dev/bytes-received", "skerry.dev/bytes-written"];
const UNKNOWN: &str = "<unknown>";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// What pods use
    #[command(aliases = ["pod", "po"])]
    Pods {
        #[command(flatten)]
        args: Args,
        /// Look in every namespace
        #[arg(short = 'A', long)]
        all_namespaces: bool,
        /// A row for each container
        #[arg(long)]
        containers: bool,
    },
    /// What nodes use
    #[command(aliases = ["node", "no"])]
    Nodes {
        #[command(flatten)]
        args: Args,
        /// Add the bytes that each agent has sent, received and written since it started
        #[arg(short, long, value_parser = ["wide"], value_name = "FORMAT")]
        output: Option<String>,
    },
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only this one
    name: Option<String>,
    /// Only those with these labels
    #[arg(short = 'l', long, conflicts_with = "name")]
    selector: Option<String>,
    /// Put the greatest first
    #[arg(long, value_enum, value_name = "RESOURCE")]
    sort_by: Option<Resource>,
    /// Leave out the table's headings
    #[arg(long)]
    no_headers: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Resource {
    Cpu,
    Memory,
}

#[derive(Clone, Copy, Default)]
struct Usage {
    millicores: i64,
    bytes: i64,
}

impl Usage {
    fn of(amounts: &Value) -> Self {
        let amount = |name: &str| text(&amounts[name]).parse::<Quantity>();
        Self {
            millicores: amount("cpu").map_or(0, Quantity::milli),
            bytes: amount("memory").map_or(0, Quantity::value),
        }
    }

    fn cpu(self) -> String {
        format!("{}m", self.millicores)
    }

    /// Rounded up, since many a pod takes less than one MiB.
    fn memory(self) -> String {
        format!("{}Mi", self.bytes.unsigned_abs().div_ceil(1 << 20))
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let millicores = self.millicores.saturating_add(other.millicores);
        Self { millicores, bytes: self.bytes.saturating_add(other.bytes) }
    }
}

type Row = (Usage, Vec<String>);

pub(super) async fn run(command: Command, options: &Options) -> Result<()> {
    let api = Api::connect(options).await?;
    match command {
        Command::Nodes { args, output } => {
            let (nodes, metrics) = args.fetch(&api, Kind::Node, None).await?;
            let rows = nodes.iter().map(|node| {
                let metric = metrics.iter().find(|metric| json::name(metric) == json::name(node));
                let (used, mut row) = node_row(node, metric);
                if output.is_some() {
                    row.extend(totals(metric.map_or(&Value::Null, |metric| &metric["usage"])));
                }
                (used, row)
            });
            let mut heading = cells(["NAME", "CPU(cores)", "CPU(%)", "MEMORY(bytes)", "MEMORY(%)"]);
            if output.is_some() {
                heading.extend(cells(["SENT", "RECEIVED", "WRITTEN"]));
            }
            args.show(heading, rows.collect(), None)
        }
        Command::Pods { args, all_namespaces, containers } => {
            let namespace = Some(api.namespace.as_str()).filter(|_| !all_namespaces);
            let (pods, metrics) = args.fetch(&api, Kind::Pod, namespace).await?;
            if metrics.is_empty() && !pods.is_empty() {
                bail!(
                    "metrics are not available: the pods are not running, or their nodes are offline"
                );
            }
            let names = if containers { &["POD", "NAME"][..] } else { &["NAME"] };
            let heading = [&["NAMESPACE"], names, &["CPU(cores)", "MEMORY(bytes)"]].concat();
            let skipped = usize::from(!all_namespaces);
            let rows = metrics.iter().flat_map(|pod| pod_rows(pod, containers));
            let rows = rows.map(|(usage, mut row)| (usage, row.split_off(skipped)));
            let heading = heading.into_iter().skip(skipped).map(str::to_owned).collect();
            args.show(heading, rows.collect(), namespace)
        }
    }
}

impl Args {
    /// The objects, and the figures of those that have any.
    async fn fetch(
        &self,
        api: &Api,
        kind: Kind,
        namespace: Option<&str>,
    ) -> Result<(Vec<Value>, Vec<Value>)> {
        let labels = self.selector.clone().unwrap_or_default();
        let scope =
            namespace.map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
        let request = Request::new(Method::Get, format!("{METRICS}{scope}/{}", kind.plural()))
            .with_param("labelSelector", &labels);
        let query = Query { labels, ..Query::all(kind, namespace) };
        let objects = match &self.name {
            Some(name) => vec![api.get(&Query { name: named(kind, name)?.name, ..query }).await?],
            None if kind == Kind::Pod => api.first_page(&query).await?,
            None => api.list(&query).await?,
        };
        let mut metrics = list(&api.call(request).await?["items"]).to_vec();
        metrics.retain(|metric| self.name.as_deref().is_none_or(|name| json::name(metric) == name));
        metrics.sort_by(|a, b| {
            (json::namespace(a), json::name(a)).cmp(&(json::namespace(b), json::name(b)))
        });
        Ok((objects, metrics))
    }

    fn show(
        &self,
        heading: Vec<String>,
        mut rows: Vec<Row>,
        namespace: Option<&str>,
    ) -> Result<()> {
        if rows.is_empty() {
            note(nothing_in(namespace));
            return Ok(());
        }
        rows.sort_by_key(|(usage, _)| match self.sort_by {
            Some(Resource::Cpu) => Reverse(usage.millicores),
            Some(Resource::Memory) => Reverse(usage.bytes),
            None => Reverse(0),
        });
        let heading = (!self.no_headers).then_some(heading);
        let rows: Vec<_> =
            heading.into_iter().chain(rows.into_iter().map(|(_, row)| row)).collect();
        print(Columns::default().render(&rows))
    }
}

/// The [`TOTALS`] in a map, for people to read.
pub(super) fn totals(figures: &Value) -> [String; 3] {
    TOTALS.map(|name| text(&figures[name]).parse().map_or_else(|_| UNKNOWN.to_owned(), size))
}

fn node_row(node: &Value, metric: Option<&Value>) -> Row {
    let Some(metric) = metric else {
        return (Usage::default(), cells([json::name(node), UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN]));
    };
    let (used, room) = (Usage::of(&metric["usage"]), Usage::of(&node["status"]["allocatable"]));
    let percent = |used: i64, room| {
        let share = used.saturating_mul(100).checked_div(room);
        share.map_or_else(|| UNKNOWN.to_owned(), |share| format!("{share}%"))
    };
    let (cpu, memory) =
        (percent(used.millicores, room.millicores), percent(used.bytes, room.bytes));
    (used, cells([json::name(node), &used.cpu(), &cpu, &used.memory(), &memory]))
}

/// Each row starts with the namespace.
fn pod_rows(pod: &Value, each_container: bool) -> Vec<Row> {
    let (namespace, name) = (json::namespace(pod).unwrap_or_default(), json::name(pod));
    let containers =
        list(&pod["containers"]).iter().map(|c| (text(&c["name"]), Usage::of(&c["usage"])));
    if each_container {
        let row = |(container, used): (&str, Usage)| {
            (used, cells([namespace, name, container, &used.cpu(), &used.memory()]))
        };
        return containers.map(row).collect();
    }
    let used = containers.fold(Usage::default(), |sum, (_, used)| sum + used);
    vec![(used, cells([namespace, name, &used.cpu(), &used.memory()]))]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn sums_containers_and_relates_nodes_to_their_room() {
        let usage = json!({ "cpu": "250000000n", "memory": "300Ki" });
        let pod = json!({
            "metadata": { "namespace": "n", "name": "p" },
            "containers": [{ "name": "a", "usage": usage }, { "name": "b", "usage": usage }],
        });
        assert_eq!(pod_rows(&pod, false)[0].1, ["n", "p", "500m", "1Mi"]);
        assert_eq!(pod_rows(&pod, true)[1].1, ["n", "p", "b", "250m", "1Mi"]);
        let room = json!({ "cpu": "2", "memory": "600Ki" });
        let node = json!({ "metadata": { "name": "pi" }, "status": { "allocatable": room } });
        assert_eq!(
            node_row(&node, Some(&json!({ "usage": usage }))).1,
            ["pi", "250m", "12%", "1Mi", "50%"]
        );
        assert_eq!(node_row(&node, None).1[1], "<unknown>");
    }
}
