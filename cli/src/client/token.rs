//! `skerry token`.

use anyhow::{Context, Result};
use serde_json::json;
use skerry_io::BrokerUrl;
use skerry_protocol::api::{Method, Request};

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
    },
}

pub(super) async fn run(Command::Create { broker }: Command, options: &Options) -> Result<()> {
    // Parsed here because clap would repeat a bad URL, password and all.
    let broker: Option<BrokerUrl> = broker.as_deref().map(str::parse).transpose()?;
    let api = Api::connect(options).await?;
    print(create_token(&api, broker.as_ref()).await? + "\n")
}

pub(crate) async fn create_token(api: &Api, broker: Option<&BrokerUrl>) -> Result<String> {
    let body = broker.map_or_else(|| json!({}), |broker| json!({ "broker": broker.expose() }));
    let request = Request::new(Method::Post, format!("{SKERRY_API}/tokens"));
    let answer = api.call(request.with_body(JSON, body.to_string())).await?;
    Ok(answer["token"].as_str().context("the controller's answer holds no token")?.to_owned())
}
