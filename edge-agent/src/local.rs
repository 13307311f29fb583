//! Commands for a person at the device. They reach the agent by a socket in its data directory.
//!
//! A request is a version byte and one frame, and its answer is a run of frames. A frame is a
//! big-endian `u32` length and a postcard value.

mod client;
mod desk;
mod text;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::SocketAddr;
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
}

/// Every version keeps `Failed` first, so that any client can read why it is refused.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Reply {
    Failed(String),
    Output(Bytes),
    Done,
}

/// A socket's path holds about 100 bytes. A longer one goes through the open directory.
fn with_socket<T>(dir: &Path, work: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = dir.join(SOCKET);
    if SocketAddr::from_pathname(&path).is_ok() {
        return work(&path);
    }
    let dir = File::open(dir)?;
    work(Path::new(&format!("/proc/self/fd/{}/{SOCKET}", dir.as_raw_fd())))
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
