//! `skerry upgrade`.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde_json::{Value, json};
use skerry_protocol::Digest;
use skerry_protocol::api::{Method, Request};
use skerry_protocol::parcel::MAX_IMAGE_BYTES;
use skerry_protocol::upkeep::architecture_of;

use super::flags::{duration, whole_seconds};
use crate::api::{Api, JSON, MAX_SIGNATURE_BYTES, SKERRY_API};
use crate::config::Options;
use crate::files::read_up_to;
use crate::json::{list, text};
use crate::output::{Columns, cells, count, note, print, say};
use crate::wasm::signature_beside;

const ASK_EVERY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// The program skerry-agent of a release, one for each architecture among the nodes
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The nodes, by label
    #[arg(short = 'l', long, required_unless_present = "all", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    selector: Option<String>,
    /// Every node
    #[arg(long, conflicts_with = "selector")]
    all: bool,
    /// How many devices upgrade at a time
    #[arg(long, value_name = "COUNT", default_value = "1")]
    batch: NonZeroU32,
    /// An agent that devices run now, so that they get only the difference; may be repeated. One that an
    /// earlier upgrade sent is known already
    #[arg(long, value_name = "FILE")]
    base: Vec<PathBuf>,
    /// How long a new agent has to run its pods and reconnect
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "5m")]
    within: Duration,
    /// How long it must then stay so
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "1m")]
    soak: Duration,
    /// Return once it has begun
    #[arg(long)]
    no_wait: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show how far the latest upgrade has come
    Status {
        /// Print JSON in place of a table
        #[arg(short, long, value_name = "FORMAT", value_parser = ["json"])]
        output: Option<String>,
    },
    /// Upgrade no more devices. Those that are trying the new agent see their trial out
    Stop,
}

fn request(method: Method, rest: &str) -> Request {
    Request::new(method, format!("{SKERRY_API}/upgrades{rest}"))
}

pub(super) async fn run(args: Args, options: &Options) -> Result<()> {
    match &args.command {
        None => start(args, options).await,
        Some(Command::Status { output }) => {
            let status = Api::connect(options).await?.call(request(Method::Get, "")).await?;
            print(output.as_ref().map_or_else(|| table(&status), |_| format!("{status:#}\n")))
        }
        Some(Command::Stop) => {
            Api::connect(options).await?.call(request(Method::Post, "/current/stop")).await?;
            say("upgrade stopped");
            Ok(())
        }
    }
}

/// With its architecture.
fn read(path: &Path) -> Result<(String, Bytes)> {
    let read = || {
        let bytes = read_up_to(path, MAX_IMAGE_BYTES)?;
        ensure!(bytes.len() as u64 <= MAX_IMAGE_BYTES, "it is over {} MiB", MAX_IMAGE_BYTES >> 20);
        Ok((format!("the agent for {}", architecture_of(&bytes)?), bytes.into()))
    };
    read().with_context(|| format!("cannot use {} as an agent", path.display()))
}

async fn start(args: Args, options: &Options) -> Result<()> {
    let programs =
        args.base.iter().chain(&args.files).map(|path| read(path)).collect::<Result<Vec<_>>>()?;
    let seconds = |time: Duration| u32::try_from(whole_seconds(time)).unwrap_or(u32::MAX);
    ensure!(!args.within.is_zero(), "--within must be above zero");
    let api = Api::connect(options).await?;
    let mut digests = Vec::new();
    for (name, bytes) in &programs {
        let digest = Digest::of(bytes);
        api.upload_agent(name, digest, bytes).await?;
        digests.push(digest);
    }
    let mut agents = Vec::new();
    for (path, digest) in args.files.iter().zip(&digests[args.base.len()..]) {
        let signature = signature_beside(path).map(|file| read_up_to(&file, MAX_SIGNATURE_BYTES));
        let signature = signature
            .transpose()
            .with_context(|| format!("cannot read the signature of {}", path.display()))?;
        agents.push(
            json!({ "digest": digest, "signature": signature.map(|it| STANDARD.encode(it)) }),
        );
    }
    let body = json!({
        "agents": agents,
        "selector": args.selector.unwrap_or_default(),
        "batch": args.batch,
        "withinSeconds": seconds(args.within),
        "soakSeconds": seconds(args.soak),
    });
    let begun = api.call(request(Method::Post, "").with_body(JSON, body.to_string())).await?;
    for name in list(&begun["skipped"]) {
        note(format_args!(
            "Warning: node {} is left out: its agent is too old, or has --no-upgrades",
            text(name)
        ));
    }
    say(format_args!("upgrading {}, {} at a time", count(&begun["nodes"], "node"), args.batch));
    if args.no_wait { Ok(()) } else { follow(&api, &begun["id"]).await }
}

/// Until it has ended, or only devices that are away are left.
async fn follow(api: &Api, id: &Value) -> Result<()> {
    note(
        "It goes on if this command is interrupted: `skerry upgrade status`, `skerry upgrade stop`.",
    );
    let mut shown = BTreeMap::new();
    loop {
        let status = api.call(request(Method::Get, "")).await?;
        ensure!(status["id"] == *id, "another upgrade has taken its place");
        let nodes = list(&status["nodes"]);
        for node in nodes.iter().filter(|it| !matches!(text(&it["state"]), "Queued" | "Untouched"))
        {
            let (name, state) = (text(&node["name"]), text(&node["state"]));
            if shown.insert(name.to_owned(), state.to_owned()).as_deref() != Some(state) {
                say(format_args!("node/{name} {state}"));
            }
        }
        let [done, away] =
            ["Done", "Offline"].map(|state| nodes.iter().filter(|it| it["state"] == state).count());
        match text(&status["state"]) {
            "Stopped" => bail!("the upgrade has stopped: {}", text(&status["message"])),
            "Finished" => say(format_args!("{} upgraded", count(done, "node"))),
            _ if done + away == nodes.len() && away > 0 => say(format_args!(
                "{} upgraded; {away} offline will follow when back",
                count(done, "node")
            )),
            _ => {
                tokio::time::sleep(ASK_EVERY).await;
                continue;
            }
        }
        return Ok(());
    }
}

fn table(status: &Value) -> String {
    let rows = list(&status["nodes"])
        .iter()
        .map(|it| cells(["name", "state", "message"].map(|field| text(&it[field]))));
    let rows = Vec::from_iter([cells(["NODE", "STATE", "MESSAGE"])].into_iter().chain(rows));
    let head = [text(&status["state"]), text(&status["message"])].join(": ");
    let head = skerry_objects::printable(head.trim_end_matches([':', ' ']));
    format!("{head}\n\n{}", Columns::default().render(&rows))
}
