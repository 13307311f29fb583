//! `skerry backup`.

use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use skerry_controller::backup;
use skerry_protocol::api::{Method, Request};

use super::download::{Download, ensure_replaceable};
use crate::api::{Api, SKERRY_API};
use crate::config::Options;
use crate::output::{count, note, say, size};
use crate::signal::stop_signal;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to write it; - is standard output
    file: PathBuf,
}

pub(super) async fn run(Args { file }: Args, options: &Options) -> Result<()> {
    let piped = file == Path::new("-");
    if piped {
        ensure!(!io::stdout().is_terminal(), "a backup is not text; name a file, or use a pipe");
    } else {
        ensure_replaceable(&file, ", or - for standard output")?;
    }
    let api = Api::connect(options).await?;
    let pieces = api.stream(Request::new(Method::Get, format!("{SKERRY_API}/backup"))).await?;
    let (stop, path) = (stop_signal()?, file.clone());
    // On a thread of its own, so that a slow disk or pipe does not starve the session.
    let written = tokio::task::spawn_blocking(move || {
        let download = Download::of(pieces);
        if piped { backup::verify(Echo(download)) } else { backup::save(download, &path) }
    });
    let summary = tokio::select! {
        written = written => written?,
        () = stop => bail!("the backup was interrupted"),
    };
    let summary = summary.with_context(|| match piped {
        true => "the backup failed, and what was written of it is of no use".to_owned(),
        false => format!("no backup was written to {}", file.display()),
    })?;
    let done = format!(
        "Backed up the keys, {} and {} ({})",
        count(summary.objects, "object"),
        count(summary.images, "image"),
        size(summary.bytes)
    );
    if piped {
        note(done);
    } else {
        say(format_args!("{done} to {}", file.display()));
    }
    note("Whoever reads the backup has every Secret and full control of the cluster.");
    Ok(())
}

/// Copies what is read to standard output.
struct Echo(Download);

impl Read for Echo {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (count, mut stdout) = (self.0.read(buffer)?, io::stdout().lock());
        stdout.write_all(&buffer[..count]).and_then(|()| stdout.flush()).map(|()| count)
    }
}
