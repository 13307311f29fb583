//! `skerry bundle`.

use std::io::{self, BufReader, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use skerry_protocol::NodeName;
use skerry_protocol::api::{Method, Request};
use skerry_protocol::bundle::{Direction, Reader, Subject};

use super::download::{Download, ensure_replaceable};
use crate::api::{Api, JSON, SKERRY_API};
use crate::config::Options;
use crate::files::read_up_to;
use crate::json::{number, text};
use crate::output::{Failures, count, note, say, shell_word, size};
use crate::signal::stop_signal;

/// Far more than the status of a full node takes.
const MAX_STATUS_BYTES: u64 = 1 << 20;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Write what nodes are to run, with its images, into a file for `skerry-agent import`
    Export {
        file: PathBuf,
        #[arg(value_name = "NODE", required_unless_present = "selector")]
        nodes: Vec<NodeName>,
        /// The nodes with these labels, such as topology.kubernetes.io/zone=ship-7
        #[arg(short = 'l', long)]
        selector: Option<String>,
    },
    /// Take in the statuses that `skerry-agent export` has written
    Import {
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
    },
}

pub(super) async fn run(command: Command, options: &Options) -> Result<()> {
    let api = Api::connect(options).await?;
    match command {
        Command::Export { file, nodes, selector } => {
            ensure_replaceable(&file, "")?;
            let choice = json!({ "nodes": nodes, "selector": selector }).to_string();
            let request = Request::new(Method::Post, format!("{SKERRY_API}/bundles"));
            let download = Download::of(api.stream(request.with_body(JSON, choice)).await?);
            let (stop, path) = (stop_signal()?, file.clone());
            let saved = tokio::select! {
                saved = tokio::task::spawn_blocking(move || save(download, &path)) => saved?,
                () = stop => bail!("the export was interrupted"),
            };
            let content =
                saved.with_context(|| format!("no bundle was written to {}", file.display()))?;
            say(format_args!("Wrote {content} to {}", file.display()));
            note(format_args!(
                "On each device, run: skerry-agent import {}",
                shell_word(file.display())
            ));
            Ok(())
        }
        Command::Import { files } => {
            let mut failures = Failures::default();
            for file in files {
                failures.check(
                    import(&api, &file)
                        .await
                        .with_context(|| format!("{} is refused", file.display())),
                );
            }
            failures.finish()
        }
    }
}

/// It is read back before it gets its name, since nobody can ask for another where it is going.
fn save(mut download: Download, path: &Path) -> Result<String> {
    let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::with_prefix_in(".skerry-bundle-", dir)?;
    let bytes = io::copy(&mut download, &mut file)?;
    file.rewind()?;
    let (mut reader, mut nodes, mut images) =
        (Reader::new(BufReader::new(&file), Direction::ToDevices)?, 0, 0);
    while let Some(subject) = reader.next_part()? {
        *(if matches!(subject, Subject::Node(_)) { &mut nodes } else { &mut images }) += 1;
    }
    skerry_io::files::persist(file, path)?;
    Ok(format!(
        "the pods of {} and {} ({})",
        count(nodes, "node"),
        count(images, "image"),
        size(bytes)
    ))
}

async fn import(api: &Api, file: &Path) -> Result<()> {
    let status = read_up_to(file, MAX_STATUS_BYTES)?;
    Reader::new(&status[..], Direction::ToController)?;
    ensure!(
        status.len() as u64 <= MAX_STATUS_BYTES,
        "it is larger than {}",
        size(MAX_STATUS_BYTES)
    );
    let request = Request::new(Method::Post, format!("{SKERRY_API}/bundles/status"));
    let taken = api.call(request.with_body("application/octet-stream", status)).await?;
    let (ready, pods) = (number(&taken["ready"]), count(number(&taken["pods"]), "pod"));
    say(format_args!("node/{} has reported: {ready} of {pods} ready", text(&taken["node"])));
    Ok(())
}
