//! The commands' end of the socket.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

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
    #[error("cannot {0} {1:?}: {2}")]
    File(&'static str, PathBuf, io::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Carries out a command, and prints the answer.
pub async fn ask(command: LocalCommand) -> Result<(), LocalError> {
    let mut upload = None;
    let (place, request) = match command {
        LocalCommand::Status(place) => (place, Request::Status),
        LocalCommand::Pods(place) => (place, Request::Pods),
        LocalCommand::Logs { place, logs } => (place, Request::Logs(logs)),
        LocalCommand::Restart { place, pod } => (place, Request::Restart(pod)),
        LocalCommand::Hold(place) => (place, Request::Hold),
        LocalCommand::Release { place, now } => (place, Request::Release { opens_window: now }),
        LocalCommand::Import { place, file } => {
            upload = Some(file);
            (place, Request::Import)
        }
        LocalCommand::Export { place, file } => return export(place.data_dir, file).await,
    };
    let stdout = io::stdout();
    let tamer = stdout.is_terminal().then(Tamer::default);
    match exchange(place.data_dir, (&request, upload), tamer, stdout).await {
        // The reader, such as `head`, has had enough.
        Err(LocalError::Io(error)) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

/// The file is sealed, so any user may carry it off. It is synced, since its stick is pulled next.
async fn export(dir: PathBuf, path: PathBuf) -> Result<(), LocalError> {
    let mut status = Vec::new();
    exchange(dir, (&Request::Export, None), None, &mut status).await?;
    let write = |mut file: File| match file.write_all(&status).and_then(|()| file.sync_all()) {
        // A pipe cannot be synced.
        Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
        outcome => outcome,
    };
    File::create(&path).and_then(write).map_err(|error| LocalError::File("write", path, error))?;
    eprintln!(
        "Wrote the status. Where the controller is in reach, run `skerry bundle import` on it."
    );
    Ok(())
}

/// The agent is confined to its own files, so this end reads it.
async fn send_file(path: PathBuf, to: &mut tokio::net::UnixStream) -> Result<(), LocalError> {
    let failed = |error| LocalError::File("read", path.clone(), error);
    let (mut file, mut piece) =
        (tokio::fs::File::open(&path).await.map_err(failed)?, vec![0; 1 << 16]);
    loop {
        let count = file.read(&mut piece).await.map_err(failed)?;
        let sent = tokio::time::timeout(ANSWER_WITHIN, to.write_all(&piece[..count])).await;
        if sent.map_err(|_| LocalError::Silent)?.is_err() || count == 0 {
            // An agent that has refused it has hung up, and its answer says why.
            let _ = to.shutdown().await;
            return Ok(());
        }
    }
}

pub(super) async fn exchange(
    dir: PathBuf,
    (request, upload): (&Request, Option<PathBuf>),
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
    if let Some(path) = upload {
        send_file(path, &mut stream).await?;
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
