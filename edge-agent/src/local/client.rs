//! The commands' end of the socket.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use tokio::io::AsyncWriteExt;

use super::text::{Tamer, printable};
use super::{LocalCommand, MAX_REPLY_BYTES, Reply, Request, VERSION, receive, send, with_socket};

/// The agent answers from memory, so one that takes longer is stopped or stuck.
const ANSWER_WITHIN: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum LocalError {
    #[error("no agent is running on {0:?}; check --data-dir, or start one with `skerry-agent run`")]
    NoAgent(PathBuf),
    #[error("only its own user and root may ask the agent on {0:?}; try sudo")]
    Forbidden(PathBuf),
    #[error("the agent did not answer in {} s", ANSWER_WITHIN.as_secs())]
    Silent,
    #[error("the agent stopped, or closed the connection, before it had answered")]
    Cut,
    #[error("{}", printable(.0))]
    Refused(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Carries out a command, and prints the answer.
pub async fn ask(command: LocalCommand) -> Result<(), LocalError> {
    let (place, request) = match command {
        LocalCommand::Status(place) => (place, Request::Status),
        LocalCommand::Pods(place) => (place, Request::Pods),
        LocalCommand::Logs { place, logs } => (place, Request::Logs(logs)),
        LocalCommand::Restart { place, pod } => (place, Request::Restart(pod)),
    };
    let stdout = io::stdout();
    let tamer = stdout.is_terminal().then(Tamer::default);
    match exchange(place.data_dir, &request, tamer, stdout).await {
        // The reader, such as `head`, has had enough.
        Err(LocalError::Io(error)) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

pub(super) async fn exchange(
    dir: PathBuf,
    request: &Request,
    mut tamer: Option<Tamer>,
    mut out: impl Write,
) -> Result<(), LocalError> {
    let stream =
        with_socket(&dir, |path| UnixStream::connect(path)).map_err(|error| {
            match error.kind() {
                ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::ConnectionRefused => {
                    LocalError::NoAgent(dir.clone())
                }
                ErrorKind::PermissionDenied => LocalError::Forbidden(dir.clone()),
                _ => error.into(),
            }
        })?;
    stream.set_nonblocking(true)?;
    let mut stream = tokio::net::UnixStream::from_std(stream)?;
    // An agent that refuses may hang up before it has read all, and its answer says why.
    if stream.write_u8(VERSION).await.is_ok() {
        let _ = send(&mut stream, request).await;
    }
    let follows = matches!(request, Request::Logs(logs) if logs.follow);
    loop {
        let reply = tokio::select! {
            reply = receive(&mut stream, MAX_REPLY_BYTES) => reply.map_err(|_| LocalError::Cut)?,
            () = tokio::time::sleep(ANSWER_WITHIN), if !follows => return Err(LocalError::Silent),
        };
        match (reply, &mut tamer) {
            (Reply::Output(bytes), Some(tamer)) => out.write_all(tamer.push(&bytes).as_bytes())?,
            (Reply::Output(bytes), None) => out.write_all(&bytes)?,
            (Reply::Failed(why), _) => return Err(LocalError::Refused(why)),
            (Reply::Done, _) => return Ok(()),
        }
        out.flush()?;
    }
}
