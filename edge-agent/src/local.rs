//! Commands for a person at the device. They reach the agent by a socket in its data directory.
//!
//! A request is a version byte and one frame, and its answer is a run of frames. A frame is a
//! big-endian `u32` length and a postcard value. A bundle follows its request as it is.

mod client;
mod desk;
mod text;
mod upload;

use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use skerry_protocol::{decode, encode};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub use client::{LocalError, ask};
pub(crate) use desk::{Desk, Joined};

const SOCKET: &str = "agent.sock";
const VERSION: u8 = 1;
/// A request holds a few names.
const MAX_REQUEST_BYTES: u32 = 4 << 10;
/// Room for the table of a few thousand pods.
const MAX_REPLY_BYTES: u32 = 4 << 20;

#[derive(Debug, Clone, clap::Subcommand)]
pub enum LocalCommand {
    /// Show the link, the assignment and the totals of the agent that runs here
    Status(Place),
    /// List the pods on this device
    Pods(Place),
    /// Print a container's log
    Logs {
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        logs: LogArgs,
    },
    /// Stop a pod gracefully, and start it again
    Restart {
        #[command(flatten)]
        place: Place,
        /// NAME or NAMESPACE/NAME
        pod: String,
    },
    /// Keep pods and the agent at their versions until `release`. New ones are still downloaded
    Hold(Place),
    /// Let updates happen again
    Release {
        #[command(flatten)]
        place: Place,
        /// Also open the maintenance window, for ten minutes
        #[arg(long)]
        now: bool,
    },
    /// Take the assignment and the images in a file from `skerry bundle export`
    Import {
        #[command(flatten)]
        place: Place,
        file: PathBuf,
    },
    /// Write this device's status to a file, for `skerry bundle import`
    Export {
        #[command(flatten)]
        place: Place,
        file: PathBuf,
    },
}

#[derive(Debug, Clone, clap::Args)]
pub struct Place {
    /// The agent's data directory
    #[arg(long, value_name = "DIR", default_value = crate::DATA_DIR)]
    data_dir: PathBuf,
}

#[derive(Debug, Clone, clap::Args, Serialize, Deserialize)]
pub struct LogArgs {
    /// NAME or NAMESPACE/NAME
    pod: String,
    /// The container [default: the first that is not an init container]
    #[arg(short, long, value_name = "NAME")]
    container: Option<String>,
    /// Go on until this instance of the container ends
    #[arg(short, long)]
    follow: bool,
    /// The log of the instance before this one
    #[arg(short, long)]
    previous: bool,
    /// Only so many lines from the end
    #[arg(long, value_name = "LINES")]
    tail: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
enum Request {
    Status,
    Pods,
    Logs(LogArgs),
    Restart(String),
    Hold,
    Release { opens_window: bool },
    Import,
    Export,
}

/// Every version keeps `Failed` first, so that any client can read why it is refused.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Reply {
    Failed(String),
    Output(Bytes),
    Done,
}

fn with_socket<T>(dir: &Path, work: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    skerry_io::files::with_socket_path(dir, SOCKET, work)
}

async fn send(to: &mut (impl AsyncWrite + Unpin), value: &impl Serialize) -> io::Result<()> {
    let bytes = encode(value);
    to.write_all(&[&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat()).await
}

async fn receive<T: DeserializeOwned>(
    from: &mut (impl AsyncRead + Unpin),
    limit: u32,
) -> io::Result<T> {
    let length = from.read_u32().await?;
    if length > limit {
        return Err(io::Error::other(format!("it is longer than {limit} bytes")));
    }
    let mut bytes = vec![0; length as usize];
    from.read_exact(&mut bytes).await?;
    decode(&bytes).map_err(io::Error::other)
}
