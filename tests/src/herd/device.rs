//! One device of the herd. It checks what it is sent, fetches the specs, and says at once that its pods run.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use skerry_agent::simulation::{LinkInput, LinkOutput, LinkState};
use skerry_io::{Client, Credentials, Event};
use skerry_protocol::assignment::Assignment;
use skerry_protocol::status::{
    ContainerState, ContainerStatus, Moment, NodeStatus, Phase, PodStatus,
};
use skerry_protocol::{Digest, Down, Hello, PodUid, Up};
use tokio::sync::watch;

use super::KEEP_ALIVE;

/// The agent's.
const CONNECT_WITHIN: Duration = Duration::from_secs(20);
const FETCH_AGAIN: Duration = Duration::from_secs(5);

/// Of the whole herd.
#[derive(Default)]
pub struct Tally {
    settled: AtomicUsize,
    started: AtomicUsize,
    stopped: AtomicUsize,
    last_start: Mutex<Option<Instant>>,
}

impl Tally {
    /// Devices that are online, and whose latest status has been acknowledged.
    pub fn settled(&self) -> usize {
        self.settled.load(Relaxed)
    }

    /// How many pods have been assigned to a device, and how many taken away, so far.
    pub fn starts_and_stops(&self) -> (usize, usize) {
        (self.started.load(Relaxed), self.stopped.load(Relaxed))
    }

    /// When a device was last sent a pod that is new to it.
    pub fn last_start(&self) -> Option<Instant> {
        *self.last_start.lock().unwrap()
    }
}

pub(super) struct Device {
    credentials: Credentials,
    /// It has what the device holds.
    hello: Hello,
    tally: Arc<Tally>,
    began: Instant,
    state: LinkState,
    pods: BTreeSet<PodUid>,
    documents: BTreeSet<Digest>,
    /// One whose documents have not all come.
    fetching: Option<Assignment>,
    is_online: bool,
    is_settled: bool,
}

impl Device {
    pub(super) fn new(credentials: Credentials, hello: Hello, tally: Arc<Tally>) -> Self {
        let (pods, documents, state) = (BTreeSet::new(), BTreeSet::new(), LinkState::new());
        Self {
            credentials,
            hello,
            tally,
            began: Instant::now(),
            state,
            pods,
            documents,
            fetching: None,
            is_online: false,
            is_settled: false,
        }
    }

    pub(super) async fn run(mut self, mut link: watch::Receiver<bool>) {
        while link.wait_for(|is_up| *is_up).await.is_ok() {
            tokio::select! {
                () = self.stay_connected() => {}
                _ = link.wait_for(|is_up| !*is_up) => {}
            }
            self.input(LinkInput::Disconnected);
        }
    }

    async fn stay_connected(&mut self) {
        loop {
            self.state.poll(Duration::MAX);
            if let Ok(client) = Client::connect(&self.credentials, KEEP_ALIVE, CONNECT_WITHIN).await
            {
                self.converse(client).await;
            }
            self.input(LinkInput::Disconnected);
            tokio::time::sleep_until((self.began + self.state.deadline().unwrap()).into()).await;
        }
    }

    fn input(&mut self, input: LinkInput) {
        self.state.handle(input, self.began.elapsed(), fastrand::u64(..));
        match input {
            LinkInput::Welcomed => self.is_online = true,
            LinkInput::Established | LinkInput::SessionLost | LinkInput::Disconnected => {
                self.is_online = false
            }
            _ => {}
        }
        let is_settled =
            self.is_online && self.state.deadline().is_none() && self.fetching.is_none();
        match (std::mem::replace(&mut self.is_settled, is_settled), is_settled) {
            (false, true) => _ = self.tally.settled.fetch_add(1, Relaxed),
            (true, false) => _ = self.tally.settled.fetch_sub(1, Relaxed),
            _ => {}
        }
    }

    /// Until the connection ends.
    async fn converse(&mut self, mut client: Client) -> Option<()> {
        loop {
            let deadline = self.state.deadline().map(|at| self.began + at);
            let messages = tokio::select! {
                event = client.next() => self.take(event.ok()?)?,
                () = tokio::time::sleep_until(deadline.unwrap_or(self.began).into()), if deadline.is_some() => {
                    match self.state.poll(self.began.elapsed()) {
                        Some(LinkOutput::Hello) => vec![Up::Hello(self.hello.clone().into())],
                        Some(LinkOutput::Status(sequence)) => vec![Up::Status(self.status(sequence))],
                        _ => Vec::new(),
                    }
                }
                () = tokio::time::sleep(FETCH_AGAIN), if self.fetching.is_some() => self.fetches(),
            };
            messages.iter().try_for_each(|message| client.sender().send(message)).ok()?;
        }
    }

    fn take(&mut self, event: Event) -> Option<Vec<Up>> {
        let key = &self.credentials.cluster.signing_key;
        match event {
            Event::Established => self.input(LinkInput::Established),
            Event::Rejected(_) => self.input(LinkInput::SessionLost),
            Event::Message(Down::Welcome { .. }) => self.input(LinkInput::Welcomed),
            Event::Message(Down::StatusAck { sequence }) => {
                self.input(LinkInput::Acknowledged(sequence))
            }
            Event::Message(Down::Ping) => return Some(vec![Up::Present]),
            Event::Message(Down::Refused(_)) => return None,
            Event::Message(Down::Site(signed)) => {
                self.hello.site = Some(signed.verify(key).ok()?.held());
                self.input(LinkInput::Asked);
            }
            Event::Message(Down::Assignment(signed)) => {
                let assignment = signed.verify(key).ok()?;
                if assignment.pods.iter().any(|pod| !self.pods.contains(&pod.uid)) {
                    *self.tally.last_start.lock().unwrap() = Some(Instant::now());
                }
                self.fetching = Some(assignment);
                return Some(self.fetches());
            }
            Event::Message(Down::Chunk { digest, bytes, .. }) => {
                assert_eq!(
                    Digest::of(&bytes),
                    digest,
                    "the herd takes only documents of one chunk"
                );
                self.documents.insert(digest);
                self.fetches();
            }
            Event::Message(_) | Event::ControllerGone => {}
        }
        Some(Vec::new())
    }

    /// For what is missing. With nothing missing, the assignment takes effect.
    fn fetches(&mut self) -> Vec<Up> {
        let needed = BTreeSet::from_iter(self.fetching.iter().flat_map(Assignment::documents));
        let missing = Vec::from_iter(
            needed.difference(&self.documents).map(|it| Up::Fetch { digest: *it, offset: 0 }),
        );
        if let Some(assignment) = self.fetching.take_if(|_| missing.is_empty()) {
            let replaced =
                BTreeSet::from_iter(assignment.pods.iter().filter_map(|pod| pod.replaces));
            let pods = BTreeSet::from_iter(
                assignment.pods.iter().map(|pod| pod.uid).filter(|it| !replaced.contains(it)),
            );
            self.tally.started.fetch_add(pods.difference(&self.pods).count(), Relaxed);
            self.tally.stopped.fetch_add(self.pods.difference(&pods).count(), Relaxed);
            (self.pods, self.documents, self.hello.assignment) =
                (pods, needed, Some(assignment.held()));
            self.input(LinkInput::Changed);
        }
        missing
    }

    fn status(&self, sequence: u64) -> NodeStatus {
        let state = ContainerState::Running { since: Moment(0) };
        let container = ContainerStatus {
            state,
            last: None,
            restarts: 0,
            started: true,
            ready: true,
            earlier_image: None,
        };
        let pod = |uid: &PodUid| PodStatus {
            uid: *uid,
            phase: Phase::Running,
            initialized: true,
            ready: true,
            cause: None,
            containers: vec![container.clone()],
        };
        NodeStatus {
            sequence,
            now: Moment(self.began.elapsed().as_millis() as u64),
            assignment: self.hello.assignment.map(|held| held.version),
            site: self.hello.site.map(|held| held.version),
            pods: self.pods.iter().map(pod).collect(),
            ..NodeStatus::default()
        }
    }
}
