//! `skerry node`.

mod host;
mod import;
mod replace;
mod sheet;

use anyhow::Result;
use serde_json::Value;
use skerry_objects::Kind;
use skerry_protocol::NodeName;
use skerry_protocol::api::{Method, Request};

use crate::api::{Api, Query, SKERRY_API};
use crate::config::Options;
use crate::json::{list, name, text};
use crate::output::{Failures, note, say};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Let in devices that joined with a token made with --require-approval
    Approve(Names),
    /// Shut devices out at once, and for good
    Revoke(Names),
    /// Have devices replace their keys, now or when they next connect
    Rotate {
        #[arg(required_unless_present = "all", value_name = "NAME")]
        names: Vec<NodeName>,
        /// Every node that a device has joined as
        #[arg(long, conflicts_with = "names")]
        all: bool,
    },
    /// Register devices ahead of time, from a spreadsheet of serial numbers, names and labels
    Import(import::Args),
    /// Revoke a dead device, and print the token with which a spare takes over its name, labels and pods
    Replace(replace::Args),
    /// Print what a device's agent has logged
    Logs(host::Logs),
    /// Run `skerry-agent doctor` on a device
    Doctor { name: NodeName },
    /// Join standard input and output to a port of a device, as SSH's ProxyCommand needs
    Tunnel(host::Tunnel),
}

#[derive(clap::Args)]
pub(crate) struct Names {
    #[arg(required = true, value_name = "NAME")]
    names: Vec<NodeName>,
}

pub(super) async fn run(command: Command, options: &Options) -> Result<()> {
    let api = Api::connect(options);
    match command {
        Command::Approve(Names { names }) => each(&api.await?, names, "approve", "approved").await,
        Command::Revoke(Names { names }) => each(&api.await?, names, "revoke", "revoked").await,
        Command::Rotate { names, all } => {
            let api = api.await?;
            let names = if all { members(&api).await? } else { names };
            each(&api, names, "rotate", "is asked for new keys").await
        }
        Command::Import(args) => import::run(args, options).await,
        Command::Replace(args) => replace::run(&api.await?, args).await,
        Command::Logs(args) => host::logs(&api.await?, args).await,
        Command::Doctor { name } => host::show(&api.await?, request(&name, "doctor")).await,
        Command::Tunnel(args) => host::tunnel(&api.await?, args).await,
    }
}

fn request(name: &NodeName, verb: &str) -> Request {
    Request::new(Method::Post, format!("{SKERRY_API}/nodes/{name}/{verb}"))
}

async fn each(api: &Api, names: Vec<NodeName>, verb: &str, done: &str) -> Result<()> {
    let mut failures = Failures::default();
    for name in names {
        if let Some(answer) = failures.check(api.call(request(&name, verb)).await) {
            say(format_args!("node/{name} {done}"));
            warn_of_exposure(&answer);
        }
    }
    failures.finish()
}

async fn members(api: &Api) -> Result<Vec<NodeName>> {
    let nodes = api.list(&Query::all(Kind::Node, None)).await?;
    let has_keys = |node: &&Value| {
        !node["metadata"]["annotations"][skerry_objects::annotations::CERTIFICATE].is_null()
    };
    nodes.iter().filter(has_keys).map(|node| Ok(name(node).parse()?)).collect()
}

fn warn_of_exposure(answer: &Value) {
    let secrets = Vec::from_iter(list(&answer["secrets"]).iter().map(text));
    if !secrets.is_empty() {
        let secrets = secrets.join(", ");
        note(format_args!(
            "The device still holds these Secrets; if it is stolen, change them: {secrets}"
        ));
    }
    if let Some(id) = answer["token"].as_str() {
        note(format_args!(
            "Its token is still valid, and may be on its card: skerry token revoke {id}"
        ));
    }
}
