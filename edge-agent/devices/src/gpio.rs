//! A GPIO line, by the kernel's character device.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gpiocdev::Request;
use gpiocdev::line::{EdgeDetection, EdgeEvent, EdgeKind, Value};
use gpiocdev::request::Builder;
use rustix::io::Errno;
use skerry_protocol::edge::{Code, Fault};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub use gpiocdev::line::Bias;

use crate::{Claim, Hardware, blocking, lock, within};

#[derive(Debug, Clone, Copy)]
pub struct InputSettings {
    pub bias: Option<Bias>,
    pub active_low: bool,
    pub debounce: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Edge {
    /// The line has become active.
    pub rising: bool,
    /// By the kernel's monotonic clock.
    pub nanoseconds: u64,
}

type Requested = Arc<AsyncFd<Request>>;

/// A line may be on an expander at the end of a slow bus, so all but the wait for an edge may block.
struct Line {
    /// `None` after an error. Before the claim, so that it is given back first.
    request: Option<Requested>,
    claim: Claim,
    number: u32,
    builder: Builder,
    has_edges: bool,
}

fn value(is_active: bool) -> Value {
    if is_active { Value::Active } else { Value::Inactive }
}

fn io_error(error: gpiocdev::Error) -> io::Error {
    match error {
        gpiocdev::Error::Os(errno) | gpiocdev::Error::Uapi(_, gpiocdev_uapi::Error::Os(errno)) => {
            io::Error::from_raw_os_error(errno.0)
        }
        other => io::Error::other(other.to_string()),
    }
}

/// `Request::read_edge_event` of gpiocdev 0.8 takes up to eight from the kernel, and returns only the first.
fn read_edge(request: &Request) -> gpiocdev::Result<EdgeEvent> {
    let mut words = vec![0; request.edge_event_u64_size()];
    let count = request.read_edge_events_into_slice(&mut words)?;
    request.edge_event_from_slice(&words[..count])
}

impl Line {
    fn of(
        claim: Claim,
        active_low: bool,
        configure: impl FnOnce(&mut Builder),
    ) -> Result<Shared, Fault> {
        let Hardware::Gpio { line: number } = claim.0.hardware else {
            return Err(claim.mismatch("a GPIO line"));
        };
        let mut builder = Request::builder();
        builder.with_consumer("skerry").with_line(number);
        if active_low {
            builder.as_active_low();
        }
        configure(&mut builder);
        let has_edges =
            builder.config().line_config(number).is_some_and(|it| it.edge_detection.is_some());
        Ok(Shared(Arc::new(Mutex::new(Self { request: None, claim, number, builder, has_edges }))))
    }

    fn ask(&self) -> io::Result<Request> {
        self.builder.clone().on_chip(self.claim.path()).request().map_err(io_error)
    }

    fn request(&mut self) -> io::Result<Requested> {
        if let Some(request) = &self.request {
            return Ok(request.clone());
        }
        let request = match self.ask() {
            // The kernel says so of an input that has no interrupt, as on an expander.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NXIO) && self.has_edges => {
                self.builder.with_edge_detection(None).with_debounce_period(Duration::ZERO);
                self.has_edges = false;
                self.ask()?
            }
            request => request?,
        };
        #[expect(
            deprecated,
            reason = "its successor is unsafe only for a value that does not own its file"
        )]
        let request = AsyncFd::with_interest(request, Interest::READABLE)?;
        Ok(self.request.insert(Arc::new(request)).clone())
    }

    fn fail(&mut self, error: io::Error) -> Fault {
        self.request = None;
        self.claim.fault(error)
    }
}

struct Shared(Arc<Mutex<Line>>);

impl Shared {
    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(Requested, u32) -> gpiocdev::Result<T> + Send + 'static,
    ) -> Result<T, Fault> {
        let line = self.0.clone();
        blocking(move || {
            let mut line = lock(&line);
            let outcome =
                line.request().and_then(|request| work(request, line.number).map_err(io_error));
            outcome.map_err(|error| line.fail(error))
        })
        .await
    }

    async fn request(&self) -> Result<Requested, Fault> {
        let open = self.0.try_lock().ok().and_then(|line| line.request.clone());
        match open {
            Some(request) => Ok(request),
            None => self.with(|request, _| Ok(request)).await,
        }
    }
}

pub struct Input {
    line: Shared,
    ahead: Option<Result<Edge, Fault>>,
}

impl Input {
    pub async fn open(claim: Claim, settings: InputSettings) -> Result<Self, Fault> {
        let line = Line::of(claim, settings.active_low, |builder| {
            builder
                .as_input()
                .with_bias(settings.bias)
                .with_edge_detection(EdgeDetection::BothEdges);
            builder.with_debounce_period(settings.debounce);
        })?;
        line.request().await?;
        Ok(Self { line, ahead: None })
    }

    pub async fn is_active(&self) -> Result<bool, Fault> {
        self.line
            .with(|request, number| Ok(request.get_ref().value(number)? == Value::Active))
            .await
    }

    /// Resolves when [`Self::next_edge`] would not wait. Cancel-safe.
    pub async fn ready(&mut self) {
        if self.ahead.is_none() {
            self.ahead = Some(self.fetch().await);
        }
    }

    async fn fetch(&self) -> Result<Edge, Fault> {
        let request = self.line.request().await?;
        if !lock(&self.line.0).has_edges {
            return Err(Code::Invalid
                .with("the line has no interrupt, and so no edges; ask whether it is active"));
        }
        let read = request.async_io(Interest::READABLE, |request| match request.has_edge_event() {
            Ok(false) => Err(io::ErrorKind::WouldBlock.into()),
            outcome => outcome.and_then(|_| read_edge(request)).map_err(io_error),
        });
        let event = read.await.map_err(|error| lock(&self.line.0).fail(error))?;
        Ok(Edge { rising: event.kind == EdgeKind::Rising, nanoseconds: event.timestamp_ns })
    }

    /// `None` if there has been none in that time.
    pub async fn next_edge(&mut self, timeout: Option<Duration>) -> Result<Option<Edge>, Fault> {
        if self.ahead.is_none() {
            self.line.request().await?;
        }
        within(timeout, self.ready()).await;
        self.ahead.take().transpose()
    }
}

pub struct Output(Shared);

impl Output {
    pub async fn open(claim: Claim, active_low: bool, is_active: bool) -> Result<Self, Fault> {
        let line = Line::of(claim, active_low, |builder| _ = builder.as_output(value(is_active)))?;
        line.request().await?;
        Ok(Self(line))
    }

    pub async fn set(&self, is_active: bool) -> Result<(), Fault> {
        // A line that has come back must not first show the value that it was opened with.
        lock(&self.0.0).builder.as_output(value(is_active));
        self.0
            .with(move |request, number| request.get_ref().set_value(number, value(is_active)))
            .await
    }
}
