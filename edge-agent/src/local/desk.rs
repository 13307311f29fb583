//! The agent's end of the socket. It answers from memory, with or without a link.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use skerry_io::Piece;
use skerry_protocol::NodeName;
use skerry_protocol::pod::Role;
use skerry_protocol::query::{LogQuery, Query};
use skerry_protocol::status::Cause;
use tokio::io::AsyncReadExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::text::{self, Status};
use super::upload::Upload;
use super::{
    LogArgs, MAX_REQUEST_BYTES, Reply, Request, SOCKET, VERSION, receive, send, with_socket,
};
use crate::carried::Carrier;
use crate::clock::Clock;
use crate::data_dir::remove;
use crate::ledger::Pod;
use crate::link::Health;
use crate::node::{Asked, Wish};
use crate::queries::Queries;
use crate::task::Complaint;

/// Commands at once. More wait their turn.
const MAX_CALLERS: usize = 32;
const REQUEST_WITHIN: Duration = Duration::from_secs(5);
/// A full disk may have no room for the socket, and a busy agent no descriptor.
const RETRY_AFTER: Duration = Duration::from_secs(5);

pub(crate) struct Desk {
    pub(crate) clock: Clock,
    pub(crate) health: Arc<Health>,
    pub(crate) joined: OnceLock<Joined>,
}

/// What there is once the device has joined and read its cache.
pub(crate) struct Joined {
    pub(crate) name: NodeName,
    pub(crate) last_stop: Cause,
    pub(crate) is_metered: bool,
    pub(crate) queries: Queries,
    pub(crate) wishes: mpsc::Sender<Asked>,
    pub(crate) carrier: Arc<Carrier>,
}

/// The caller holds the data directory's lock, so a socket that is there is a dead agent's.
fn listen(dir: &Path) -> io::Result<UnixListener> {
    remove(&dir.join(SOCKET));
    let listener = with_socket(dir, |path| UnixListener::bind(path))?;
    std::fs::set_permissions(dir.join(SOCKET), Permissions::from_mode(0o600))?;
    Ok(listener)
}

impl Desk {
    pub(crate) async fn serve(self: Arc<Self>, dir: PathBuf) {
        let (mut callers, mut complaint) = (JoinSet::new(), Complaint::default());
        loop {
            let Err(error) = self.accept(&dir, &mut callers).await;
            complaint.raise(format!("cannot take local commands in {dir:?}: {error}"));
            sleep(RETRY_AFTER).await;
        }
    }

    async fn accept(
        self: &Arc<Self>,
        dir: &Path,
        callers: &mut JoinSet<io::Result<()>>,
    ) -> io::Result<std::convert::Infallible> {
        let listener = listen(dir)?;
        loop {
            tokio::select! {
                caller = listener.accept(), if callers.len() < MAX_CALLERS => {
                    callers.spawn(self.clone().attend(caller?.0));
                }
                Some(_) = callers.join_next() => {}
            }
        }
    }

    async fn attend(self: Arc<Self>, mut stream: UnixStream) -> io::Result<()> {
        let answer = match timeout(REQUEST_WITHIN, request(&mut stream)).await? {
            Ok(request) => {
                let upload = matches!(request, Request::Import).then(|| Upload::of(&stream));
                self.answer(request, upload.transpose()?).await
            }
            Err(error) => Err(format!("the agent refused the request: {error}")),
        };
        let mut pieces = answer.unwrap_or_else(|why| only(Err(why)));
        loop {
            let piece = tokio::select! {
                biased;
                piece = pieces.recv() => piece,
                // The caller has left a log that it followed.
                _ = stream.read_u8() => return Ok(()),
            };
            match piece {
                Some(Ok(bytes)) => send(&mut stream, &Reply::Output(bytes)).await?,
                Some(Err(why)) => return send(&mut stream, &Reply::Failed(why)).await,
                None => return send(&mut stream, &Reply::Done).await,
            }
        }
    }

    async fn answer(
        &self,
        request: Request,
        upload: Option<Upload>,
    ) -> Result<mpsc::Receiver<Piece>, String> {
        let joined = self
            .joined
            .get()
            .ok_or("the agent is still joining or starting; see `skerry-agent status`");
        let text = match request {
            Request::Status => self.status().to_string(),
            Request::Pods => text::pods(&joined?.queries.board.snapshot()),
            Request::Logs(logs) => return joined?.logs(logs),
            Request::Restart(name) => joined?.restart(&name).await?,
            Request::Hold => joined?.gate(Wish::Hold).await?,
            Request::Release { opens_window } => {
                joined?.gate(Wish::Release { opens_window }).await?
            }
            Request::Import => joined?.carrier.clone().import(upload.ok_or("no file")?).await?,
            Request::Export => return Ok(only(Ok(joined?.carrier.clone().export().await?.into()))),
        };
        Ok(only(Ok(text.into())))
    }

    fn status(&self) -> Status<'_> {
        let joined = self.joined.get().map(|it| (it, it.queries.board.snapshot()));
        Status {
            now: self.clock.now(),
            link: self.health.report(),
            totals: self.health.totals(),
            joined,
        }
    }
}

fn only(piece: Piece) -> mpsc::Receiver<Piece> {
    let (sender, receiver) = mpsc::channel(1);
    // There is room for one.
    let _ = sender.try_send(piece);
    receiver
}

async fn request(stream: &mut UnixStream) -> io::Result<Request> {
    // The socket has its mode only a moment after it is made.
    if ![0, rustix::process::geteuid().as_raw()].contains(&stream.peer_cred()?.uid()) {
        return Err(io::Error::other("it comes from another user"));
    }
    if stream.read_u8().await? != VERSION {
        return Err(io::Error::other(
            "it comes from another release; restart the agent if it was upgraded",
        ));
    }
    receive(stream, MAX_REQUEST_BYTES).await
}

impl Joined {
    fn find(&self, name: &str) -> Result<Arc<Pod>, String> {
        text::find(&self.queries.board.snapshot(), name)
    }

    fn logs(&self, logs: LogArgs) -> Result<mpsc::Receiver<Piece>, String> {
        let LogArgs { pod, container, follow, previous, tail } = logs;
        let pod = self.find(&pod)?;
        let main = pod.spec.containers.iter().find(|container| container.role == Role::Main);
        Ok(self.queries.answer(Query::Logs(LogQuery {
            pod: pod.record.uid,
            container: container.or(main.map(|main| main.name.clone())).unwrap_or_default(),
            follow,
            previous,
            tail_lines: tail,
            since_seconds: None,
            timestamps_from: None,
        })))
    }

    async fn ask(&self, wish: Wish) -> bool {
        let (answer, is_granted) = oneshot::channel();
        // If the node has gone, so has the answer.
        let _ = self.wishes.send((wish, answer)).await;
        is_granted.await.unwrap_or(false)
    }

    async fn restart(&self, name: &str) -> Result<String, String> {
        let pod = self.find(name)?;
        match self.ask(Wish::Restart(pod.record.uid)).await {
            true => Ok(format!("pod {} is restarting\n", pod.title())),
            false => {
                Err(format!("the pod {} is not running; `skerry-agent pods` says why", pod.title()))
            }
        }
    }

    async fn gate(&self, wish: Wish) -> Result<String, String> {
        if !self.ask(wish).await {
            return Err(
                "it holds only until the agent restarts, since the disk takes no writes".into()
            );
        }
        Ok(match self.queries.board.snapshot().closed {
            Some(closed) => format!("From now on, {closed}.\n"),
            None => "Updates may happen now.\n".into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;
    use crate::local::client::exchange;
    use crate::local::{LocalError, MAX_REPLY_BYTES};
    use crate::task::Task;

    async fn serve(dir: &Path) -> Task {
        let clock = Clock::start();
        let desk = Desk { clock, health: Arc::new(Health::new(clock)), joined: OnceLock::new() };
        desk.health.down("refused \x1b[2J", None);
        let task = Task::spawn(Arc::new(desk).serve(dir.to_owned()));
        tokio::task::yield_now().await;
        task
    }

    async fn ask(dir: &Path, request: Request) -> Result<String, LocalError> {
        let mut out = Vec::new();
        exchange(dir.to_owned(), (&request, None), None, &mut out).await?;
        Ok(String::from_utf8(out).unwrap())
    }

    #[tokio::test]
    async fn it_answers_its_owner_however_long_the_path() {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path().join("long".repeat(50));
        assert!(matches!(ask(&dir, Request::Status).await, Err(LocalError::NoAgent(_))));
        std::fs::create_dir(&dir).unwrap();
        // What a killed agent leaves.
        drop(listen(&dir).unwrap());
        assert!(matches!(ask(&dir, Request::Status).await, Err(LocalError::NoAgent(_))));

        let _task = serve(&dir).await;
        assert_eq!(dir.join(SOCKET).metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert!(ask(&dir, Request::Status).await.unwrap().contains(r"refused \u{1b}[2J"));
        assert!(ask(&dir, Request::Pods).await.unwrap_err().to_string().contains("still joining"));
    }

    #[tokio::test]
    async fn a_bad_request_is_refused_with_the_reason() {
        let dir = tempfile::tempdir().unwrap();
        let _task = serve(dir.path()).await;
        let long = ask(dir.path(), Request::Restart("x".repeat(5000))).await.unwrap_err();
        assert!(long.to_string().contains("longer than 4096 bytes"), "{long}");
        let mut stream = UnixStream::connect(dir.path().join(SOCKET)).await.unwrap();
        stream.write_u8(VERSION + 1).await.unwrap();
        let reply = receive(&mut stream, MAX_REPLY_BYTES).await.unwrap();
        assert!(matches!(reply, Reply::Failed(why) if why.contains("another release")));
    }
}
