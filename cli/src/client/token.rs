//! `skerry token`.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use skerry_io::BrokerUrl;
use skerry_protocol::api::{Method, Request};
use skerry_protocol::enrol::JoinToken;
use skerry_protocol::{Identity, NodeName, TokenId};

use super::flags::{duration, whole_seconds};
use crate::api::{Api, JSON, SKERRY_API};
use crate::config::Options;
use crate::json::{list, pairs, text};
use crate::output::{Columns, Failures, cells, note, print, say};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print one line that holds all a device needs, for `skerry-agent run --join`
    Create(Create),
    /// List the tokens, without their secrets
    List {
        /// Print JSON in place of a table
        #[arg(short, long, value_name = "FORMAT", value_parser = ["json"])]
        output: Option<String>,
    },
    /// Let no more devices join with a token. Those that have joined stay
    Revoke {
        /// An id from `skerry token list`, or the token itself
        #[arg(required = true, value_name = "ID")]
        tokens: Vec<String>,
    },
    /// Print the user and password with which a token's devices log in to an outside broker
    Login { token: String },
}

#[derive(clap::Args, Default)]
pub(crate) struct Create {
    /// Where devices reach the broker, if not where this config does
    #[arg(long, value_name = "URL")]
    broker: Option<String>,
    /// How long devices can join with it; 0 for ever, as for cards that wait on a shelf [default: 24h]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    ttl: Option<Duration>,
    /// How many devices can join with it [default: any number]
    #[arg(long, value_name = "COUNT")]
    uses: Option<NonZeroU32>,
    /// A label that its devices get. They can then choose only those of --allow-label; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    label: Vec<(String, String)>,
    /// A label that its devices may choose when they join; may be repeated [default: any, or with --label none]
    #[arg(long, value_name = "KEY")]
    allow_label: Vec<String>,
    /// The only name under which a device can join with it
    #[arg(long, value_name = "NAME")]
    node: Option<NodeName>,
    /// Have its devices wait for `skerry node approve`
    #[arg(long)]
    require_approval: bool,
    /// Only for devices that `skerry node import` has registered. They get their names and labels from there
    #[arg(long, conflicts_with = "node")]
    registered: bool,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

pub(super) async fn run(command: Command, options: &Options) -> Result<()> {
    match command {
        Command::Create(create) => {
            // Parsed here because clap would repeat a bad URL, password and all.
            let broker: Option<BrokerUrl> = create.broker.as_deref().map(str::parse).transpose()?;
            let api = Api::connect(options).await?;
            print(issue(&api, broker.as_ref(), create).await? + "\n")
        }
        Command::List { output } => {
            let tokens = Api::connect(options).await?.call(request(Method::Get, "")).await?;
            match output {
                Some(_) => print(format!("{tokens:#}\n")),
                None => table(list(&tokens["items"])),
            }
        }
        Command::Revoke { tokens } => {
            let ids = tokens.iter().map(|text| id_of(text)).collect::<Result<Vec<_>>>()?;
            let (api, mut failures) = (Api::connect(options).await?, Failures::default());
            for id in ids {
                let revoked = api.call(request(Method::Delete, &format!("/{id}"))).await;
                failures.check(revoked).inspect(|_| say(format_args!("token {id} revoked")));
            }
            failures.finish()
        }
        Command::Login { token } => {
            let JoinToken { id, secret, .. } = token.parse()?;
            print(format!("{} {}\n", Identity::Joiner(id), secret.broker_password()))
        }
    }
}

/// A token that is mistyped is not repeated in the error.
fn id_of(text: &str) -> Result<TokenId> {
    text.trim().parse().or_else(|_| Ok(text.parse::<JoinToken>()?.id))
}

fn request(method: Method, rest: &str) -> Request {
    Request::new(method, format!("{SKERRY_API}/tokens{rest}"))
}

pub(crate) async fn create_token(api: &Api, broker: Option<&BrokerUrl>) -> Result<String> {
    issue(api, broker, Create::default()).await
}

async fn issue(api: &Api, broker: Option<&BrokerUrl>, create: Create) -> Result<String> {
    let Create { ttl, uses, label, allow_label, node, require_approval, registered, .. } = create;
    let labels = BTreeMap::from_iter(label.iter().cloned());
    ensure!(labels.len() == label.len(), "--label gives one key twice");
    let allowed = (!allow_label.is_empty()).then_some(allow_label);
    let is_plain = uses.is_none()
        && labels.is_empty()
        && allowed.is_none()
        && node.is_none()
        && !require_approval
        && !registered;
    let seconds = ttl.map(whole_seconds);
    let body = json!({
        "broker": broker.map(BrokerUrl::expose),
        "ttlSeconds": seconds,
        "maxUses": uses,
        "labels": labels,
        "allowLabels": allowed,
        "node": node,
        "requireApproval": require_approval,
        "registered": registered,
    });
    let answer = api.call(request(Method::Post, "").with_body(JSON, body.to_string())).await?;
    // An earlier controller passes over the terms that it does not know.
    ensure!(
        is_plain || (answer["id"].is_string() && answer["registered"] == registered),
        "this controller cannot limit a token; upgrade it"
    );
    Ok(answer["token"].as_str().context("the controller's answer holds no token")?.to_owned())
}

fn table(tokens: &[Value]) -> Result<()> {
    if tokens.is_empty() {
        note("No tokens found");
        return Ok(());
    }
    let joined =
        |words: Vec<String>| if words.is_empty() { "<none>".into() } else { words.join(",") };
    let rows = tokens.iter().map(|token| {
        let most = token["maxUses"].as_u64().map(|most| format!("/{most}")).unwrap_or_default();
        let allowed = token["allowLabels"].as_array();
        let allowed = allowed.map(|keys| joined(keys.iter().map(|key| text(key).into()).collect()));
        cells([
            text(&token["id"]),
            text(&token["state"]),
            token["expires"].as_str().unwrap_or("<never>"),
            &format!("{}{most}", token["uses"]),
            token["node"].as_str().unwrap_or(if token["registered"] == true {
                "<registered>"
            } else {
                "<any>"
            }),
            if token["requireApproval"] == true { "required" } else { "no" },
            &joined(pairs(&token["labels"])),
            allowed.as_deref().unwrap_or("<any>"),
        ])
    });
    let head =
        cells(["ID", "STATE", "EXPIRES", "USES", "NODE", "APPROVAL", "LABELS", "MAY CHOOSE"]);
    print(Columns::default().render(&Vec::from_iter([head].into_iter().chain(rows))))
}
