//! `skerry dashboard`.

use std::env;
use std::io::IsTerminal;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use skerry_protocol::api::{Method, Request};

use crate::api::{Api, SKERRY_API, unless_missing};
use crate::config::Options;
use crate::json::text;
use crate::output::{note, say};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only print the link
    #[arg(long)]
    no_open: bool,
}

/// One that logs the caller in, once.
pub(crate) async fn link(api: &Api) -> Result<String> {
    let answer =
        unless_missing(api.call(Request::new(Method::Post, format!("{SKERRY_API}/logins"))).await)?;
    let url =
        text(&answer.context("this controller has no dashboard; upgrade it")?["url"]).to_owned();
    // It is handed to a program that would open a file as readily.
    let is_web = ["http://", "https://"].iter().any(|scheme| url.starts_with(scheme));
    ensure!(
        is_web && url.bytes().all(|it| it.is_ascii_graphic()),
        "the controller's link is no web address"
    );
    Ok(if api.namespace == "default" { url } else { format!("{url}&namespace={}", api.namespace) })
}

fn browser() -> Option<String> {
    let is_set = |name| env::var_os(name).is_some_and(|it| !it.is_empty());
    match env::var("BROWSER") {
        Ok(program) if !program.is_empty() => Some(program),
        _ if !std::io::stdout().is_terminal() => None,
        _ if cfg!(target_os = "macos") => Some("open".into()),
        _ => (is_set("DISPLAY") || is_set("WAYLAND_DISPLAY")).then(|| "xdg-open".into()),
    }
}

pub(super) async fn run(args: Args, options: &Options) -> Result<()> {
    let url = link(&Api::connect(options).await?).await?;
    say(&url);
    note("This link logs you in once, within 15 minutes.");
    if let Some(program) = browser().filter(|_| !args.no_open) {
        let mut open = Command::new(&program);
        open.arg(&url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        if let Err(error) = open.spawn() {
            note(format_args!("Open it yourself, since {program} did not start: {error}"));
        }
    }
    Ok(())
}
