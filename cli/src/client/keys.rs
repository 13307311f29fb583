//! `skerry keys`.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use skerry_controller::Kubeconfig;
use skerry_io::files::write_private;
use skerry_io::{Client, Credentials, Event};
use skerry_protocol::api::{Method, Request};
use skerry_protocol::rotation::ClusterKeys;
use skerry_protocol::{Down, Up};

use crate::api::{Api, SKERRY_API};
use crate::config::Options;
use crate::json::{list, text};
use crate::output::{Columns, cells, note, print, say};

const ANSWER_WITHIN: Duration = Duration::from_secs(20);

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show the generations of the cluster's keys, and the nodes and tokens that are behind
    Status {
        /// Print JSON in place of tables
        #[arg(short, long, value_name = "FORMAT", value_parser = ["json"])]
        output: Option<String>,
    },
    /// Make new keys for the cluster. The old ones hold too, until they are retired
    Rotate {
        /// Also if that drops the only keys that some node knows
        #[arg(long)]
        force: bool,
    },
    /// Stop serving anyone under the older keys
    Retire {
        /// Also if that ends tokens or locks out old agents, or if no backup has the newest keys
        #[arg(long)]
        force: bool,
    },
    /// Put the cluster's newest keys into the config
    Refresh,
}

pub(super) async fn run(command: Command, options: &Options) -> Result<()> {
    let call = async |request| Api::connect(options).await?.call(request).await;
    match command {
        Command::Status { output } => {
            let status = call(Request::new(Method::Get, format!("{SKERRY_API}/keys"))).await?;
            print(output.map_or_else(|| tables(&status), |_| format!("{status:#}\n")))
        }
        Command::Rotate { force } => {
            let generation =
                &call(change("rotate").with_param("force", force)).await?["generation"];
            say(format_args!("generation {generation} of the cluster's keys created"));
            note(
                "Next: `skerry backup`, `skerry keys refresh` for each config, and `skerry keys retire`.\n\
                 If a backup or cluster.keys was copied, also `skerry user revoke admin`.",
            );
            Ok(())
        }
        Command::Retire { force } => {
            let credentials = options.load()?.1.credentials;
            let is_current = pins_newest(&credentials, &fetch(&credentials).await?);
            ensure!(is_current, "this config pins the old keys; run `skerry keys refresh` first");
            let before = call(change("retire").with_param("force", force)).await?;
            say("the older keys are retired");
            for node in list(&before["nodes"]).iter().filter(|it| it["state"] == "CannotRotate") {
                note(format_args!(
                    "Node {} is locked out until its agent is upgraded.",
                    text(&node["name"])
                ));
            }
            for id in list(&before["tokens"]) {
                note(format_args!("Token {} no longer works.", text(id)));
            }
            Ok(())
        }
        Command::Refresh => {
            let keys = fetch(&options.load()?.1.credentials).await?;
            let (path, config) =
                options.read(|own, context| Kubeconfig::with_keys(own, context, &keys))?;
            // A link is followed, and not replaced.
            let written = path.canonicalize().and_then(|it| write_private(&it, config.as_bytes()));
            written.with_context(|| format!("cannot write {}", path.display()))?;
            say(format_args!("{} pins the cluster's newest keys", path.display()));
            Ok(())
        }
    }
}

pub(super) fn change(what: &str) -> Request {
    Request::new(Method::Post, format!("{SKERRY_API}/keys/{what}"))
}

fn pins_newest(credentials: &Credentials, keys: &[ClusterKeys]) -> bool {
    keys.first().is_some_and(|newest| newest.session_key == credentials.cluster.session_key)
}

/// It needs no role, and works under keys that are retired.
async fn fetch(credentials: &Credentials) -> Result<Vec<ClusterKeys>> {
    let ask = async {
        let mut client = Client::connect(credentials, ANSWER_WITHIN, ANSWER_WITHIN).await?;
        loop {
            match client.next().await? {
                Event::Established => {
                    client.sender().send(&Up::AskKeys { held: ClusterKeys::digest(&[]) })?
                }
                Event::Message(Down::Keys(keys)) => return Ok(keys),
                Event::Rejected(why) => bail!(why),
                Event::Message(_) | Event::ControllerGone => {}
            }
        }
    };
    let answer = tokio::time::timeout(ANSWER_WITHIN, ask).await.context("no answer came in time");
    answer.and_then(|keys| keys).context("cannot ask the controller for its keys")
}

fn tables(status: &Value) -> String {
    let table =
        |head, rows: Vec<Vec<String>>| Columns::default().render(&[vec![head], rows].concat());
    let generations = list(&status["generations"]).iter().enumerate().map(|(age, it)| {
        let state = match (age, it["retired"] == true) {
            (0, _) => "Newest",
            (_, false) => "Accepted",
            (_, true) => "Retired",
        };
        cells([&it["number"].to_string(), state, it["created"].as_str().unwrap_or("<unknown>")])
    });
    let mut all = table(cells(["GENERATION", "STATE", "CREATED"]), generations.collect());
    let nodes =
        Vec::from_iter(list(&status["nodes"]).iter().map(|it| {
            cells([text(&it["name"]), &it["generation"].to_string(), text(&it["state"])])
        }));
    let tokens = Vec::from_iter(list(&status["tokens"]).iter().map(|id| cells([text(id)])));
    for (head, rows) in
        [(cells(["NODE", "GENERATION", "STATE"]), nodes), (cells(["TOKEN ON OLDER KEYS"]), tokens)]
    {
        if !rows.is_empty() {
            all = all + "\n" + &table(head, rows);
        }
    }
    all
}
