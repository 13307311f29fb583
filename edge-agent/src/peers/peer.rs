//! What is known of one peer, and when it is called. Only a pod's need starts a call.

use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use skerry_podnet::{Opened, Patience, Standing};
use skerry_protocol::site::{self, Block};
use skerry_protocol::tunnel::Dial;
use skerry_protocol::{Backoff, Digest, NodeName};
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::line::{self, Line};
use super::post::Post;
use crate::task::Complaint;

/// A peer that has not answered a call by then is away. With the time that it takes to notice a
/// silent line, this stays under the 5 s within which traffic goes round a dead node.
const AWAY_AFTER: Duration = Duration::from_millis(1500);
/// The call goes on for this long, which leaves mDNS time to find the peer.
const CALL_FOR: Duration = Duration::from_secs(4);
/// A peer that was away gets this long to answer, before its traffic is relayed.
const HEAD_START: Duration = Duration::from_millis(300);
/// Between calls to a peer that is away. It may be on another LAN, and then they spend the uplink.
const CALL_AGAIN: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(600));
/// The longest wait for one that has been seen on this LAN.
const CALL_NEIGHBOUR_AGAIN: Duration = Duration::from_secs(5);
/// How long mDNS listens for a peer after a call has failed.
const SEEK_FOR: Duration = Duration::from_secs(600);
/// Addresses remembered besides the listed one. Anyone on the LAN can suggest them.
const MAX_FOUND: usize = 4;
/// Both ends may call at once, and lines of an earlier run linger. Past this the least useful goes.
const MAX_LINES: usize = 8;

pub(super) struct Peer {
    pub(super) name: NodeName,
    pub(super) block: Block,
    pub(super) certificate: Digest,
    state: watch::Sender<State>,
}

struct State {
    listed: Option<SocketAddr>,
    /// By mDNS or from a line, the latest first.
    found: Vec<SocketAddr>,
    /// The oldest first.
    lines: Vec<Held>,
    /// When the call that is under way began.
    call: Option<Instant>,
    is_away: bool,
    retry: Backoff,
    call_from: Instant,
    is_sought: bool,
    /// Never cleared, since a peer on poor Wi-Fi may come and go all day.
    complaint: Complaint,
    /// It has left the site.
    is_struck: bool,
}

struct Held {
    line: Line,
    /// Sorted.
    ready: Vec<Ipv4Addr>,
    is_silent: bool,
}

impl State {
    fn live(&self) -> Option<&Held> {
        let is_live =
            |held: &&Held| !held.is_silent && held.line.connection.close_reason().is_none();
        self.lines.iter().rev().find(is_live)
    }

    fn held(&mut self, line: &Line) -> Option<&mut Held> {
        self.lines.iter_mut().find(|held| held.line.is(line))
    }

    fn note_address(&mut self, address: SocketAddr) {
        self.found.retain(|known| *known != address);
        self.found.insert(0, address);
        self.found.truncate(MAX_FOUND);
    }

    fn call_soon(&mut self) {
        (self.retry, self.call_from) = (CALL_AGAIN, Instant::now());
    }
}

impl Peer {
    pub(super) fn new(listed: &site::Peer) -> Arc<Self> {
        let state = watch::Sender::new(State {
            listed: None,
            found: Vec::new(),
            lines: Vec::new(),
            call: None,
            is_away: false,
            retry: CALL_AGAIN,
            call_from: Instant::now(),
            is_sought: false,
            complaint: Complaint::default(),
            is_struck: false,
        });
        let site::Peer { name, block, certificate, .. } = listed.clone();
        Arc::new(Self { name, block, certificate, state })
    }

    pub(super) fn list_at(&self, address: Option<SocketAddr>) {
        self.state.send_if_modified(|state| {
            let has_moved = std::mem::replace(&mut state.listed, address) != address;
            has_moved.then(|| state.call_soon()).is_some()
        });
    }

    pub(super) fn strike(&self) {
        self.state.send_modify(|state| {
            state.is_struck = true;
            state.lines.drain(..).for_each(|held| held.line.close());
        });
    }

    pub(super) fn standing(self: &Arc<Self>, post: &Arc<Post>, pod: Ipv4Addr) -> Standing {
        let state = self.state.borrow();
        match state.live() {
            Some(held) if held.ready.binary_search(&pod).is_ok() => Standing::Ready,
            Some(_) => Standing::NotReady,
            None if state.is_away => {
                drop(state);
                self.start_call(post, Patience::Brief);
                Standing::Away
            }
            None => Standing::Unknown,
        }
    }

    pub(super) fn meet(
        self: &Arc<Self>,
        post: &Arc<Post>,
        patience: Patience,
    ) -> impl Future<Output = ()> + use<> {
        self.start_call(post, patience);
        let (mut state, is_brief) = (self.state.subscribe(), patience == Patience::Brief);
        let State { is_away: was_away, call, .. } = *state.borrow();
        async move {
            let Some(began) = call else { return };
            let gives_up = |state: &State| is_brief && !was_away && state.is_away;
            let over = state.wait_for(|it| it.live().is_some() || it.call != call || gives_up(it));
            let wait = if is_brief && was_away { HEAD_START } else { CALL_FOR };
            let _ = timeout_at(began + wait, over).await;
        }
    }

    pub(super) fn line(&self) -> Option<Line> {
        Some(self.state.borrow().live()?.line.clone())
    }

    /// Gives up when the line falls silent.
    pub(super) async fn open(&self, dial: Dial) -> Opened {
        let (line, mut state) = (self.line()?, self.state.subscribe());
        let is_silent =
            |state: &State| state.lines.iter().any(|it| it.is_silent && it.line.is(&line));
        tokio::select! {
            opened = line.open(dial) => opened.ok(),
            () = async { drop(state.wait_for(is_silent).await) } => None,
        }
    }

    fn start_call(self: &Arc<Self>, post: &Arc<Post>, patience: Patience) {
        let is_due = self.state.send_if_modified(|state| {
            let now = Instant::now();
            let is_due = state.call.is_none()
                && state.live().is_none()
                && (patience == Patience::Full || !state.is_away || now >= state.call_from);
            is_due.then(|| state.call = Some(now)).is_some()
        });
        if is_due {
            post.spawn(self.clone().call(post.clone()));
        }
    }

    async fn call(self: Arc<Self>, post: Arc<Post>) {
        // Whether there is a line now is all that counts.
        let _ = timeout(CALL_FOR, self.ring(&post)).await;
        self.state.send_modify(|state| {
            state.call = None;
            if state.live().is_none() {
                let at = state.listed.map(|at| format!(" at UDP {at}")).unwrap_or_default();
                state.complaint.raise(format!(
                    "the node {} does not answer{at}; is it on, and on this LAN? \
                     Its pods are passed over, or reached by the relay",
                    self.name
                ));
                let is_near = state.listed.is_some_and(|at| at.ip().is_loopback());
                let is_near = is_near || !state.found.is_empty();
                let wait = state.retry.wait();
                let wait = if is_near { wait.min(CALL_NEIGHBOUR_AGAIN) } else { wait };
                (state.is_away, state.call_from) = (true, Instant::now() + wait);
            }
        });
    }

    /// Tries all of the peer's addresses at once, and each new one as it turns up.
    async fn ring(self: &Arc<Self>, post: &Arc<Post>) {
        let (mut tried, mut tries) = (Vec::new(), FuturesUnordered::new());
        let (mut changes, mut late) = (self.state.subscribe(), pin!(sleep(AWAY_AFTER)));
        let mut is_late = false;
        loop {
            let addresses: Vec<_> = {
                let state = changes.borrow_and_update();
                if state.live().is_some() {
                    return;
                }
                state.found.iter().copied().chain(state.listed).collect()
            };
            for at in addresses.into_iter().filter(|at| post.reaches(*at)) {
                if !tried.contains(&at) && tried.len() <= 2 * MAX_FOUND {
                    tried.push(at);
                    let (running, ended) = oneshot::channel::<()>();
                    post.spawn(self.clone().try_at(post.clone(), at).map(move |()| drop(running)));
                    tries.push(ended);
                }
            }
            if tries.is_empty() && post.mdns.is_none() {
                return;
            }
            tokio::select! {
                biased;
                Some(_) = tries.next() => {}
                () = &mut late, if !is_late => {
                    is_late = true;
                    self.state.send_modify(|state| state.is_away = state.live().is_none());
                    post.spawn(self.clone().seek(post.clone()));
                }
                _ = changes.changed() => {}
            }
        }
    }

    /// It goes on when another line turns up. The peer may have called at the same moment, and may
    /// already be using this one.
    async fn try_at(self: Arc<Self>, post: Arc<Post>, at: SocketAddr) {
        match timeout(CALL_FOR, post.call(&self, at)).await {
            Ok(Ok(greeted)) => line::start(&post, &self, greeted),
            Ok(Err(error)) => tracing::debug!(%at, %error, "cannot reach the node {}", self.name),
            Err(_) => {}
        }
    }

    /// Has mDNS look for the peer, until there is a line again.
    async fn seek(self: Arc<Self>, post: Arc<Post>) {
        let Some(mdns) = &post.mdns else { return };
        if !self.state.send_if_modified(|state| !std::mem::replace(&mut state.is_sought, true)) {
            return;
        }
        let found = |address| {
            self.state.send_modify(|state| {
                state.note_address(address);
                state.call_soon();
            });
            self.start_call(&post, Patience::Brief);
        };
        let mut state = self.state.subscribe();
        let met = async { drop(state.wait_for(|it| it.live().is_some() || it.is_struck).await) };
        tokio::select! {
            () = mdns.seek(self.certificate, found) => {}
            _ = timeout(SEEK_FOR, met) => {}
        }
        self.state.send_modify(|state| state.is_sought = false);
    }

    pub(super) fn add_line(&self, line: Line, mut ready: Vec<Ipv4Addr>) {
        let at = line.connection.remote_address();
        tracing::debug!(%at, "met the node {}", self.name);
        ready.sort_unstable();
        self.state.send_modify(|state| {
            if state.is_struck {
                return line.close();
            }
            let worth =
                |at: &usize| (state.lines[*at].line.has_tunnels(), !state.lines[*at].is_silent);
            if state.lines.len() == MAX_LINES
                && let Some(at) = (0..MAX_LINES).min_by_key(worth)
            {
                state.lines.remove(at).line.close();
            }
            state.lines.push(Held { line, ready, is_silent: false });
            state.is_away = false;
            state.note_address(at);
            state.call_soon();
        });
    }

    pub(super) fn set_ready(&self, line: &Line, mut ready: Vec<Ipv4Addr>) {
        ready.sort_unstable();
        self.state.send_modify(|state| {
            state.held(line).into_iter().for_each(|it| {
                it.ready = std::mem::take(&mut ready);
            })
        });
    }

    pub(super) fn set_silent(&self, line: &Line, is_silent: bool) {
        self.state.send_if_modified(|state| {
            let Some(held) = state.held(line).filter(|held| held.is_silent != is_silent) else {
                return false;
            };
            held.is_silent = is_silent;
            state.is_away = state.live().is_none();
            true
        });
    }

    /// A line that was lost fell silent first, so the peer is away already.
    pub(super) fn remove_line(&self, line: &Line) {
        self.state.send_modify(|state| state.lines.retain(|held| !held.line.is(line)));
    }
}
