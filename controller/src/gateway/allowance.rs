//! How much one device may ask of the controller, on any broker. Pure.
//!
//! What is over a limit is dropped. An honest agent sends it again, as it does any lost message.

use std::collections::BTreeSet;
use std::time::Duration;

use skerry_protocol::parcel::{CHUNK_BYTES, Form, Want};
use skerry_protocol::status::{MAX_EVENTS, MAX_TEXT_BYTES};
use skerry_protocol::stream::{StreamFrame, WINDOW_BYTES};
use skerry_protocol::{Frame, Identity, Up};

use crate::budget::{Bucket, Rate};

/// Twice what the embedded broker lets through, so that there a transfer is slowed and never cut.
const FRAMES: Rate = Rate::per_second(2000, 8000);
/// A rewind has a whole window sent again.
const REWIND_COST: u32 = (WINDOW_BYTES / CHUNK_BYTES) as u32;
const NODE_HANDSHAKES: Rate = Rate::per_second(2, 100);
/// All devices that join with one token share these.
const JOINER_HANDSHAKES: Rate = Rate::per_second(200, 2048);
/// A hello rewrites the Node, and may have its whole site told.
const HELLOS: Rate = Rate::new(Duration::from_secs(2), 100);
/// Each may cost a write to the disk. A message of many parts counts for as many.
const REPORTS: Rate = Rate::per_second(10, 600);
/// At this rate a node fills under a quarter of the cluster's room for events.
const EVENTS: Rate = Rate::new(Duration::from_secs(2), 1000);
/// Each takes a turn of the core.
const QUESTIONS: Rate = Rate::per_second(200, 1000);

/// Of labels, and of capabilities, in a hello.
const MAX_LISTED: usize = 64;
/// A node has 1,024 addresses, and may still report the pods that had them before.
const MAX_PODS: usize = 2048;

#[derive(Default)]
pub(super) struct Allowance {
    frames: Bucket,
    handshakes: Bucket,
    hellos: Bucket,
    reports: Bucket,
    events: Bucket,
    questions: Bucket,
}

impl Allowance {
    /// Before any work is spent on opening it.
    pub(super) fn admits_frame(&mut self, from: &Identity, frame: &Frame, now: Duration) -> bool {
        let handshakes =
            if matches!(from, Identity::Node(_)) { NODE_HANDSHAKES } else { JOINER_HANDSHAKES };
        match frame {
            Frame::Gone => true,
            Frame::Initiate { .. } => self.handshakes.take(handshakes, 1, now),
            _ => self.frames.take(FRAMES, 1, now),
        }
    }

    /// `parts` is how many frames it came in. What is let through is cut down to a size that may wait
    /// in a queue.
    pub(super) fn admits(
        &mut self,
        from: &Identity,
        message: &mut Up,
        parts: u32,
        now: Duration,
    ) -> bool {
        if let Identity::Joiner(_) = from {
            return matches!(
                message,
                Up::Join(_) | Up::Enrol { .. } | Up::AskKeys { .. } | Up::Request { .. }
            );
        }
        if parts > 1 && !matches!(message, Up::Hello(_) | Up::Status(_)) {
            return false;
        }
        match message {
            Up::Hello(hello) => {
                keep(&mut hello.labels, MAX_LISTED);
                keep(&mut hello.capabilities, MAX_LISTED);
                self.hellos.take(HELLOS, 1, now) && self.reports.take(REPORTS, parts, now)
            }
            Up::Status(_) if !self.reports.take(REPORTS, parts, now) => false,
            Up::Status(status) => {
                let mut seen = BTreeSet::new();
                status.pods.retain(|pod| seen.len() < MAX_PODS && seen.insert(pod.uid));
                status.pods.shrink_to_fit();
                let events = status.events.iter().take(MAX_EVENTS);
                let allowed = events.take_while(|_| self.events.take(EVENTS, 1, now)).count();
                keep(&mut status.events, allowed);
                true
            }
            Up::Rekey(_) | Up::Report(_) => self.reports.take(REPORTS, 1, now),
            Up::Want(Want { form: Form::Code { target, engine }, .. })
                if target.len() + engine.len() > MAX_TEXT_BYTES =>
            {
                false
            }
            Up::Stream { frame: StreamFrame::Rewind { .. }, .. } => {
                self.frames.take(FRAMES, REWIND_COST, now)
            }
            Up::Fetch { .. } | Up::Stream { .. } => true,
            _ => self.questions.take(QUESTIONS, 1, now),
        }
    }
}

fn keep<T>(list: &mut Vec<T>, count: usize) {
    list.truncate(count);
    list.shrink_to_fit();
}

#[cfg(test)]
mod tests {
    use skerry_protocol::status::{Cause, Moment, NodeStatus, Phase, PodEvent, PodStatus};
    use skerry_protocol::stream::StreamId;
    use skerry_protocol::{Digest, PodUid};

    use super::*;

    fn node() -> Identity {
        "node_pi".parse().unwrap()
    }

    /// Those that get through, of a thousand a second for ten seconds.
    fn flood(message: &Up, parts: u32) -> Vec<Up> {
        let mut allowance = Allowance::default();
        let sent = (0..10_000).filter_map(|ms| {
            let (mut message, now) = (message.clone(), Duration::from_millis(ms));
            allowance.admits(&node(), &mut message, parts, now).then_some(message)
        });
        sent.collect()
    }

    #[test]
    fn a_flood_of_statuses_is_cut_to_a_few_writes_and_events() {
        let (uid, cause) = (PodUid([1; 16]), Cause::new("R", "m"));
        let pod = PodStatus {
            uid,
            phase: Phase::Running,
            initialized: true,
            ready: true,
            cause: None,
            containers: Vec::new(),
        };
        let (first, last) = (Moment(0), Moment(0));
        let event = PodEvent { pod: uid, warning: true, cause, count: 1, first, last };
        let status =
            NodeStatus { pods: vec![pod; 3], events: vec![event; 5], ..NodeStatus::default() };
        let passed = flood(&Up::Status(status.clone()), 1);
        let sizes = passed.iter().map(|message| match message {
            Up::Status(status) => (status.pods.len(), status.events.len()),
            other => panic!("{other:?}"),
        });
        let (pods, events): (Vec<_>, Vec<_>) = sizes.unzip();
        assert_eq!((pods, events.iter().sum::<usize>()), (vec![1; 699], 1004));
        assert_eq!(flood(&Up::Status(status), 120).len(), 5);
    }

    #[test]
    fn questions_are_limited_and_only_reports_may_be_long() {
        assert_eq!(flood(&Up::Renew { asked: Moment(0) }, 1).len(), 2999);
        let frame = StreamFrame::Data { offset: 0, bytes: "x".into() };
        let data = Up::Stream { id: StreamId(2), frame };
        assert_eq!([1, 2].map(|parts| flood(&data, parts).len()), [10_000, 0]);
        let form = Form::Code { target: "t".repeat(2000), engine: String::new() };
        assert_eq!(flood(&Up::Want(Want { image: Digest::of(b""), form }), 1), []);
    }
}
