//! `skerry dev cut` and `restore`, which reach a running dev cluster by a socket in its directory.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use skerry_io::files::with_socket_path;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use crate::output::say;

const SOCKET: &str = "dev.sock";
const MAX_BYTES: u64 = 4096;
const ASK_WITHIN: Duration = Duration::from_secs(2);
const ANSWER_WITHIN: Duration = Duration::from_secs(30);

#[derive(clap::Subcommand, Serialize, Deserialize)]
pub(super) enum Order {
    /// Cut a node of the running dev cluster off from the controller. Its pods and its LAN go on
    Cut {
        node: String,
        /// Switch the node off instead
        #[arg(long)]
        power: bool,
    },
    /// Give a node its link and its power back
    Restore { node: String },
}

pub(super) type Answer = Result<String, String>;

pub(super) fn send(dir: &Path, order: &Order) -> Result<()> {
    let mut stream =
        with_socket_path(dir, SOCKET, |path| std::os::unix::net::UnixStream::connect(path))
            .with_context(|| format!("no `skerry dev` is running on {}", dir.display()))?;
    stream.set_read_timeout(Some(ANSWER_WITHIN))?;
    stream.write_all(&serde_json::to_vec(order)?)?;
    stream.shutdown(Shutdown::Write)?;
    let answer: Answer =
        serde_json::from_reader(stream.take(MAX_BYTES)).context("`skerry dev` did not answer")?;
    answer.map(say).map_err(anyhow::Error::msg)
}

pub(super) struct Switchboard(UnixListener);

impl Switchboard {
    /// For the holder of the directory's lock, so a socket that is there is a dead one.
    pub(super) fn open(dir: &Path) -> Result<Self> {
        let _ = std::fs::remove_file(dir.join(SOCKET));
        let listener = with_socket_path(dir, SOCKET, |path| UnixListener::bind(path));
        listener.map(Self).with_context(|| format!("cannot make a socket in {}", dir.display()))
    }

    pub(super) async fn next(&self) -> Result<(Order, UnixStream)> {
        loop {
            let ((mut stream, _), mut bytes) = (self.0.accept().await?, Vec::new());
            let _ =
                timeout(ASK_WITHIN, (&mut stream).take(MAX_BYTES).read_to_end(&mut bytes)).await;
            if let Ok(order) = serde_json::from_slice(&bytes) {
                return Ok((order, stream));
            }
        }
    }
}

pub(super) async fn reply(mut stream: UnixStream, answer: &Answer) {
    // The one who asked may have left.
    let _ = stream.write_all(&serde_json::to_vec(answer).unwrap_or_default()).await;
}
