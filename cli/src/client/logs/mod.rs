//! `skerry logs`.

mod lines;

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;
use skerry_objects::Kind;
use skerry_protocol::api::{Method, Request};
use tokio::task::JoinSet;

pub(super) use self::lines::Lines;
use super::flags::duration;
use super::pick::{one_pod, pod_or_owner};
use super::targets::nothing_in;
use crate::api::{Api, Query};
use crate::config::Options;
use crate::json::{self, list, text};
use crate::output::{Exit, Failures, note, print};

const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";
/// Lines of each pod when a selector picks them, as in kubectl.
const TAIL_OF_MANY: i64 = 10;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A pod, or deploy/NAME, rs/NAME or svc/NAME for one of its pods
    #[arg(value_name = "POD", required_unless_present = "selector")]
    target: Option<String>,
    /// The same as --container
    #[arg(value_name = "CONTAINER", conflicts_with_all = ["container", "all_containers"])]
    named_container: Option<String>,
    /// The container [default: the first]
    #[arg(short, long, conflicts_with = "all_containers")]
    container: Option<String>,
    /// Every container of the pod
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(action = clap::ArgAction::Set, default_value_t = false, default_missing_value = "true")]
    all_containers: bool,
    /// Every pod with these labels
    #[arg(short = 'l', long, conflicts_with = "target", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    selector: Option<String>,
    /// Go on printing as more is written
    #[arg(short, long)]
    follow: bool,
    /// What the container wrote before it last restarted
    #[arg(short, long)]
    previous: bool,
    /// Only the last lines; -1 is all [default: all, or 10 with -l]
    #[arg(long, value_name = "LINES", allow_negative_numbers = true)]
    tail: Option<i64>,
    /// Only lines newer than this, as in 30s or 2h
    #[arg(long, value_parser = duration, value_name = "DURATION")]
    since: Option<Duration>,
    /// Start each line with its time
    #[arg(long)]
    timestamps: bool,
    /// Start each line with its pod and container
    #[arg(long)]
    prefix: bool,
    /// The most logs to follow at once. Each one costs its device traffic
    #[arg(long, value_name = "N", default_value_t = 20)]
    max_log_requests: usize,
}

pub(super) async fn run(args: Args, options: &Options) -> Result<()> {
    let api = Api::connect(options).await?;
    let mut sources = Vec::new();
    for pod in args.pods(&api).await? {
        for container in args.containers(&pod) {
            let name = json::name(&pod);
            let prefix = args.prefix.then(|| format!("[pod/{name}/{container}] "));
            sources.push((args.request(&pod, container), prefix.unwrap_or_default()));
        }
    }
    let (count, limit) = (sources.len(), args.max_log_requests);
    ensure!(
        !args.follow || count <= limit,
        "you are attempting to follow {count} log streams, but the limit is {limit}; raise it with \
         --max-log-requests"
    );
    let terminal = std::io::stdout().is_terminal();
    let (mut sources, mut running, mut failures) =
        (sources.into_iter(), JoinSet::new(), Failures::default());
    loop {
        for (request, prefix) in sources.by_ref().take(if args.follow { count } else { 1 }) {
            // One log into a pipe goes through byte for byte.
            let lines =
                (terminal || count > 1 || args.prefix).then(|| Lines::new(prefix, terminal));
            running.spawn(copy(api.clone(), request, lines));
        }
        match running.join_next().await.transpose()? {
            None => return failures.finish(),
            Some(Err(error)) if error.is::<Exit>() => return Err(error),
            Some(outcome) => failures.check(outcome),
        };
    }
}

async fn copy(api: Api, request: Request, mut lines: Option<Lines>) -> Result<()> {
    let mut stream = api.stream(request).await?;
    let end = loop {
        match (stream.recv().await, &mut lines) {
            (Some(Ok(bytes)), Some(lines)) => print(lines.push(&bytes))?,
            (Some(Ok(bytes)), None) => print(bytes)?,
            (Some(Err(why)), _) => break Err(anyhow!(why)),
            (None, _) => break Ok(()),
        }
    };
    print(lines.map(Lines::finish).unwrap_or_default())?;
    end
}

impl Args {
    async fn pods(&self, api: &Api) -> Result<Vec<Value>> {
        let namespace = Some(api.namespace.clone());
        let Some(target) = &self.target else {
            let labels = self.selector.clone().unwrap_or_default();
            let pods =
                api.list(&Query { labels, ..Query::all(Kind::Pod, namespace.as_deref()) }).await?;
            if pods.is_empty() {
                note(nothing_in(namespace.as_deref()));
            }
            return Ok(pods);
        };
        Ok(vec![one_pod(api, &pod_or_owner(api, target).await?).await?])
    }

    fn containers<'a>(&'a self, pod: &'a Value) -> Vec<&'a str> {
        if let Some(name) = self.container.as_ref().or(self.named_container.as_ref()) {
            return vec![name];
        }
        let names = |field: &str| {
            list(&pod["spec"][field]).iter().map(|container| text(&container["name"]))
        };
        let all: Vec<_> = names("initContainers").chain(names("containers")).collect();
        if self.all_containers {
            return all;
        }
        let preferred = text(&pod["metadata"]["annotations"][DEFAULT_CONTAINER]);
        if all.contains(&preferred) {
            return vec![preferred];
        }
        let first = names("containers").next().unwrap_or_default();
        if all.len() > 1 {
            note(format_args!("Defaulted container {first:?} out of: {}", all.join(", ")));
        }
        vec![first]
    }

    fn request(&self, pod: &Value, container: &str) -> Request {
        let mut request = Request::new(Method::Get, Query::of(Kind::Pod, pod).path() + "/log")
            .with_param("container", container)
            .with_param("follow", self.follow)
            .with_param("previous", self.previous)
            .with_param("timestamps", self.timestamps);
        let tail = self.tail.or(self.selector.as_ref().map(|_| TAIL_OF_MANY));
        if let Some(lines) = tail.filter(|lines| *lines >= 0) {
            request = request.with_param("tailLines", lines);
        }
        if let Some(since) = self.since.filter(|since| !since.is_zero()) {
            request = request.with_param("sinceSeconds", since.as_millis().div_ceil(1000));
        }
        request
    }
}
