//! `skerry token`.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;
use skerry_io::BrokerUrl;
use skerry_protocol::api::{Method, Request};

use super::duration;
use crate::api::{Api, JSON, SKERRY_API};
use crate::config::Options;
use crate::output::print;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print one line that holds all a device needs, for `skerry-agent run --join`
    Create {
        /// Where devices reach the broker, if not where this config does
        #[arg(long, value_name = "URL")]
        broker: Option<String>,
        /// How long devices can join with it; 0 for ever, as for cards that wait on a shelf [default: 24h]
        #[arg(long, value_name = "DURATION", value_parser = duration)]
        ttl: Option<Duration>,
    },
}

pub(super) async fn run(Command::Create { broker, ttl }: Command, options: &Options) -> Result<()> {
    // Parsed here because clap would repeat a bad URL, password and all.
    let broker: Option<BrokerUrl> = broker.as_deref().map(str::parse).transpose()?;
    let api = Api::connect(options).await?;
    print(issue(&api, broker.as_ref(), ttl).await? + "\n")
}

pub(crate) async fn create_token(api: &Api, broker: Option<&BrokerUrl>) -> Result<String> {
    issue(api, broker, None).await
}

async fn issue(api: &Api, broker: Option<&BrokerUrl>, ttl: Option<Duration>) -> Result<String> {
    let seconds = ttl.map(|ttl| ttl.as_secs().saturating_add((ttl.subsec_nanos() > 0).into()));
    let body = json!({ "broker": broker.map(BrokerUrl::expose), "ttlSeconds": seconds });
    let request = Request::new(Method::Post, format!("{SKERRY_API}/tokens"));
    let answer = api.call(request.with_body(JSON, body.to_string())).await?;
    Ok(answer["token"].as_str().context("the controller's answer holds no token")?.to_owned())
}
