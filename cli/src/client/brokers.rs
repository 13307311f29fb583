//! `skerry brokers`.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};
use skerry_io::BrokerUrl;
use skerry_objects::manifest;
use skerry_protocol::api::{Method, Request};

use crate::api::{Api, JSON, SKERRY_API};
use crate::config::Options;
use crate::files::read_up_to;
use crate::json::{list, text};
use crate::output::{Columns, cells, note, print, say};

const MAX_CA_BYTES: u64 = 1 << 20;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show the addresses, which devices have stored them, and which one each device uses
    Status {
        /// Print JSON in place of a table
        #[arg(short, long, value_name = "FORMAT", value_parser = ["json"])]
        output: Option<String>,
    },
    /// Tell the devices where to look for the controller. Each keeps its old address until a new one has worked
    Set {
        /// In the order in which they are tried
        #[arg(required = true, value_name = "URL")]
        urls: Vec<String>,
        /// They lead to an outside broker with a certificate from this CA [default: as the present broker]
        #[arg(long, value_name = "FILE", group = "trust")]
        ca: Option<PathBuf>,
        /// They lead to an outside broker with a certificate that the devices' systems trust
        #[arg(long, group = "trust")]
        system_ca: bool,
        /// They lead to the controller's own broker
        #[arg(long, group = "trust")]
        embedded: bool,
    },
    /// Tell the devices no addresses, so that each stays where it is
    Clear,
}

pub(super) async fn run(command: Command, options: &Options) -> Result<()> {
    let request = |method| Request::new(method, format!("{SKERRY_API}/brokers"));
    let body = match command {
        Command::Status { output } => {
            let status = Api::connect(options).await?.call(request(Method::Get)).await?;
            return print(output.map_or_else(|| table(&status), |_| format!("{status:#}\n")));
        }
        Command::Set { urls, ca, system_ca, embedded } => {
            // Parsed here because clap would repeat a bad URL, password and all.
            urls.iter().try_for_each(|url| url.parse::<BrokerUrl>().map(drop))?;
            let trust = match ca {
                Some(path) => {
                    let pem = read_up_to(&path, MAX_CA_BYTES).map_err(anyhow::Error::from);
                    let pem = pem.and_then(|it| {
                        manifest::to_text(&it).map_err(|_| anyhow!("it is not PEM"))
                    });
                    json!({ "ca": pem.with_context(|| format!("cannot use {}", path.display()))? })
                }
                None => json!(system_ca.then_some("system").or(embedded.then_some("embedded"))),
            };
            json!({ "urls": urls, "trust": trust })
        }
        Command::Clear => json!({ "urls": [] }),
    };
    Api::connect(options)
        .await?
        .call(request(Method::Put).with_body(JSON, body.to_string()))
        .await?;
    say("brokers configured");
    note("Keep the old address working until `skerry brokers status` shows that every node knows.");
    Ok(())
}

fn table(status: &Value) -> String {
    let urls = Vec::from_iter(list(&status["urls"]).iter().map(text));
    let rows = list(&status["nodes"]).iter().map(|node| {
        let knows = match node["knows"].as_bool() {
            Some(true) => "yes",
            Some(false) => "not yet",
            None => "no: its agent has not said",
        };
        let state = if node["ready"] == true { "Ready" } else { "NotReady" };
        cells([text(&node["name"]), state, knows, text(&node["via"])])
    });
    let rows = Vec::from_iter([cells(["NODE", "STATUS", "KNOWS", "VIA"])].into_iter().chain(rows));
    let urls = if urls.is_empty() { "<none>".to_owned() } else { urls.join(" ") };
    format!("Brokers: {urls}\n\n{}", Columns::default().render(&rows))
}
