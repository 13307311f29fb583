//! `skerry node replace`.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;
use skerry_io::BrokerUrl;
use skerry_protocol::NodeName;

use super::{request, warn_of_exposure};
use crate::api::{Api, JSON};
use crate::client::flags::{duration, whole_seconds};
use crate::json::{list, text};
use crate::output::{note, print};

#[derive(clap::Args)]
pub(crate) struct Args {
    name: NodeName,
    /// The spare's serial number. It can then also join with a token made with --registered
    #[arg(long, value_name = "NUMBER")]
    serial: Option<String>,
    /// How long the spare can join with the token; 0 for ever
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "720h")]
    ttl: Duration,
    /// Where the spare reaches the broker, if not where this config does
    #[arg(long, value_name = "URL")]
    broker: Option<String>,
    /// Also if the old device is connected
    #[arg(long)]
    force: bool,
}

pub(super) async fn run(api: &Api, Args { name, serial, ttl, broker, force }: Args) -> Result<()> {
    let broker: Option<BrokerUrl> = broker.as_deref().map(str::parse).transpose()?;
    let body = json!({
        "serial": serial,
        "force": force,
        "ttlSeconds": whole_seconds(ttl),
        "broker": broker.as_ref().map(BrokerUrl::expose),
    });
    let answer = api.call(request(&name, "replace").with_body(JSON, body.to_string())).await?;
    let token = answer["spareToken"].as_str().context("the controller's answer holds no token")?;
    note(format_args!("node/{name}: the old device is revoked"));
    for volume in list(&answer["volumes"]) {
        let claim =
            volume["claim"].as_str().map(|it| format!(" of the claim {it}")).unwrap_or_default();
        note(format_args!("Lost: the data in the volume {}{claim}", text(&volume["name"])));
    }
    for path in list(&answer["hostPaths"]) {
        note(format_args!("Lost: what pods kept in the host path {}", text(path)));
    }
    for pod in list(&answer["deletedPods"]) {
        note(format_args!("Deleted, since it must not run twice: {}", text(pod)));
    }
    warn_of_exposure(&answer);
    note("Give the spare this token, as in `skerry-agent run --join TOKEN`:");
    print(format!("{token}\n"))
}
