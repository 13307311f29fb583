//! `skerry audit`.

use std::time::Duration;

use anyhow::{Result, anyhow};
use serde_json::Value;
use skerry_protocol::api::{Method, Request};

use super::duration;
use crate::api::{Api, SKERRY_API};
use crate::config::Options;
use crate::json::{number, text};
use crate::output::{Columns, cells, note, print};

/// Lines, when nothing else says how many.
const USUAL_TAIL: i64 = 100;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only what is newer than this, as in 30m or 24h
    #[arg(long, value_parser = duration, value_name = "DURATION")]
    since: Option<Duration>,
    /// Only what this user asked for, or was asked for in their name
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Only the last lines; -1 is all [default: 100, or all with --since]
    #[arg(long, value_name = "LINES", allow_negative_numbers = true)]
    tail: Option<i64>,
    /// Print the log's own lines, one JSON object each
    #[arg(short, long, value_name = "FORMAT", value_parser = ["json"])]
    output: Option<String>,
}

pub(super) async fn run(args: Args, options: &Options) -> Result<()> {
    let tail = args.tail.or(args.since.is_none().then_some(USUAL_TAIL)).filter(|tail| *tail >= 0);
    let mut request = Request::new(Method::Get, format!("{SKERRY_API}/audit"));
    for (name, value) in [
        ("sinceSeconds", args.since.map(|since| since.as_secs().max(1).to_string())),
        ("tailLines", tail.map(|tail| tail.to_string())),
        ("user", args.user),
        ("namespace", options.explicit_namespace().map(str::to_owned)),
    ] {
        request.query.extend(value.map(|value| (name.to_owned(), value)));
    }
    let api = Api::connect(options).await?;
    let (mut pieces, mut lines) = (api.stream(request).await?, Vec::new());
    while let Some(piece) = pieces.recv().await {
        let piece = piece.map_err(|why| anyhow!(why))?;
        match args.output {
            Some(_) => print(piece)?,
            None => lines.extend_from_slice(&piece),
        }
    }
    if args.output.is_some() {
        return Ok(());
    }
    let mut rows =
        vec![cells(["TIME", "USER", "VERB", "RESOURCE", "NAMESPACE", "NAME", "OUTCOME"])];
    for entry in serde_json::Deserializer::from_slice(&lines).into_iter() {
        rows.push(row(&entry?));
    }
    if rows.len() == 1 {
        note("No writes found.");
        return Ok(());
    }
    print(Columns::default().render(&rows))
}

fn row(entry: &Value) -> Vec<String> {
    let field = |name| Some(text(&entry[name])).filter(|text| !text.is_empty());
    let seconds = text(&entry["time"]).split('.').next().unwrap_or_default();
    let user = field("user").unwrap_or("<unknown>");
    let user = field("asUser").map_or(user.to_owned(), |other| format!("{user} as {other}"));
    let code = number(&entry["code"]);
    let outcome = [
        Some(if code < 400 { "ok".to_owned() } else { format!("refused ({code})") }),
        (entry["dryRun"] == true).then(|| "dry run".to_owned()),
        field("detail").map(str::to_owned),
        entry.get("omitted").map(|count| format!("{count} lines before it are missing")),
    ];
    let outcome = Vec::from_iter(outcome.into_iter().flatten()).join(", ");
    let [verb, resource, namespace, name] =
        ["verb", "resource", "namespace", "name"].map(|name| field(name).unwrap_or("-"));
    cells([&format!("{seconds}Z"), &user, verb, resource, namespace, name, &outcome])
}
