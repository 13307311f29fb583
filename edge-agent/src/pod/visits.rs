//! A user's ways into a running pod: to one of its ports, or to run a command.

use std::collections::VecDeque;
use std::io;
use std::net::Ipv4Addr;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{self, Poll, Waker};

use bytes::Bytes;
use skerry_io::{Duplex, write_record};
use skerry_podnet::NetError;
use skerry_protocol::tunnel::{Output, Verdict};
use skerry_protocol::{PodUid, encode};
use skerry_sandbox::{Config, Exit, Kind, Running, Stream};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::sync::Notify;

use super::{Context, Seat};
use skerry_io::lock;

/// The most input or output that moves at once. It fits a record.
const PIECE_BYTES: usize = 16 << 10;
/// Pieces of output that wait for the link. Past this the command waits too.
const MAX_PIECES: usize = 8;
/// Only a guest that writes without asking for room gets this far. It loses the rest.
const MAX_UNASKED_PIECES: usize = 4 * MAX_PIECES;

#[derive(Debug, thiserror::Error)]
pub(crate) enum VisitError {
    #[error("the pod is not running on its node")]
    NoPod,
    #[error("the pod has no container {0:?}")]
    NoContainer(String),
    #[error("the container {0:?} is not running")]
    NotRunning(String),
    #[error("the container {0:?} is a wasi:http handler, which has no command to exec")]
    NoCommand(String),
    #[error("cannot connect to port {0} of the pod: {1}")]
    Dial(u16, NetError),
    #[error(transparent)]
    Broken(#[from] io::Error),
}

fn seats(context: &Context, pod: PodUid) -> Result<Vec<Arc<Seat>>, VisitError> {
    lock(&context.roster).get(&pod).cloned().ok_or(VisitError::NoPod)
}

pub(crate) async fn port(
    context: &Context,
    pod: PodUid,
    port: u16,
    tunnel: &mut Duplex,
) -> Result<(), VisitError> {
    let net = seats(context, pod)?.iter().find_map(|it| Some(it.occupant()?.config.net.clone()));
    let net = net.ok_or(VisitError::NoPod)?;
    let stream = match net.connect((Ipv4Addr::LOCALHOST, port).into()).await {
        // A server may listen on the pod's address alone.
        Err(NetError::Refused) => net.connect((net.ip(), port).into()).await,
        outcome => outcome,
    };
    let mut stream = stream.map_err(|error| VisitError::Dial(port, error))?;
    tunnel.write_u8(Verdict::Open as u8).await?;
    Ok(tunnel.splice(&mut stream).await.inspect_err(|_| stream.reset())?)
}

pub(crate) async fn exec(
    context: &Context,
    pod: PodUid,
    container: &str,
    args: Vec<String>,
    tunnel: &mut Duplex,
) -> Result<(), VisitError> {
    let seat = seats(context, pod)?.into_iter().find(|seat| seat.logs.name == container);
    let seat = seat.ok_or_else(|| VisitError::NoContainer(container.into()))?;
    let (input, keyboard) = tokio::io::duplex(PIECE_BYTES);
    let terminal = Arc::new(Terminal { input: Some(input).into(), ..Terminal::default() });
    let running = {
        let host = seat.occupant().ok_or_else(|| VisitError::NotRunning(container.into()))?;
        if host.program.kind() == Kind::HttpHandler {
            return Err(VisitError::NoCommand(container.into()));
        }
        let config = Config { args, output: terminal.clone(), ..host.config.clone() };
        context.sandbox.exec(&host.running, &host.program, config)
    };
    tunnel.write_u8(Verdict::Open as u8).await?;
    let deserted = tunnel.deserted();
    let (from_user, to_user) = tokio::io::split(tunnel);
    tokio::select! {
        shown = terminal.show(&running, to_user) => Ok(shown?),
        Err(error) = type_in(from_user, keyboard) => Err(error.into()),
        () = deserted => Ok(()),
    }
}

/// Fails only when the user has gone. Input that the command does not take is dropped.
async fn type_in(mut user: impl AsyncRead + Unpin, mut keyboard: DuplexStream) -> io::Result<()> {
    let mut piece = vec![0; PIECE_BYTES];
    while let count @ 1.. = user.read(&mut piece).await? {
        let _ = keyboard.write_all(&piece[..count]).await;
    }
    Ok(())
}

/// The standard streams of a command.
#[derive(Default)]
struct Terminal {
    input: Mutex<Option<DuplexStream>>,
    screen: Mutex<Screen>,
    printed: Notify,
}

#[derive(Default)]
struct Screen {
    pieces: VecDeque<(Stream, Vec<u8>)>,
    guest: Option<Waker>,
}

impl Terminal {
    async fn show(&self, running: &Running, mut user: impl AsyncWrite + Unpin) -> io::Result<()> {
        let exit = loop {
            self.flush(&mut user).await?;
            tokio::select! {
                () = self.printed.notified() => {}
                exit = running.wait() => break exit,
            }
        };
        if !matches!(exit, Exit::Code(_)) {
            skerry_sandbox::Output::write(self, Stream::Stderr, format!("{exit}\n").as_bytes());
        }
        self.flush(&mut user).await?;
        write_record(&mut user, &encode(&Output::Exit(exit.code().into()))).await?;
        user.shutdown().await
    }

    async fn flush(&self, user: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        while let Some(output) = self.next_piece() {
            write_record(user, &encode(&output)).await?;
        }
        Ok(())
    }

    fn next_piece(&self) -> Option<Output> {
        let mut screen = lock(&self.screen);
        screen.guest.take().into_iter().for_each(Waker::wake);
        screen.pieces.pop_front().map(|(stream, bytes)| match stream {
            Stream::Stdout => Output::Stdout(Bytes::from(bytes)),
            Stream::Stderr => Output::Stderr(Bytes::from(bytes)),
        })
    }
}

impl skerry_sandbox::Output for Terminal {
    fn write(&self, stream: Stream, bytes: &[u8]) {
        let pieces = &mut lock(&self.screen).pieces;
        for bytes in bytes.chunks(PIECE_BYTES) {
            let is_full = pieces.len() >= MAX_UNASKED_PIECES;
            match pieces.back_mut() {
                _ if is_full => break,
                Some((of, last)) if *of == stream && last.len() + bytes.len() <= PIECE_BYTES => {
                    last.extend_from_slice(bytes);
                }
                _ => pieces.push_back((stream, bytes.to_vec())),
            }
        }
        self.printed.notify_one();
    }

    fn poll_room(&self, cx: &mut task::Context<'_>) -> Poll<()> {
        let mut screen = lock(&self.screen);
        if screen.pieces.len() < MAX_PIECES {
            return Poll::Ready(());
        }
        screen.guest = Some(cx.waker().clone());
        Poll::Pending
    }

    fn take_input(&self) -> Option<Pin<Box<dyn AsyncRead + Send + Sync>>> {
        Some(Box::pin(lock(&self.input).take()?))
    }
}
