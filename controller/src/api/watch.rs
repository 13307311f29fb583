//! Watches. They see a change only once it is durable, and a slow one is dropped, not waited for.

use std::cell::LazyCell;
use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value, json};
use skerry_io::Piece;
use skerry_objects::{Kind, Schema, Status};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::read::{Selection, presented};
use crate::json::{Json, to_bytes};
use crate::store::{Change, Key};

/// How far back a watch can start. It must cover the time between a list and its watch.
const HISTORY_BYTES: usize = 4 << 20;
/// Lines are gathered into pieces of about this size.
const PIECE_BYTES: usize = 128 << 10;
/// Pieces, and their bytes, that a watcher may fall behind by. Its stream then ends, and it
/// watches again. One turn of a large rollout must fit.
const BACKLOG: usize = 1024;
const BACKLOG_BYTES: usize = 16 << 20;
const MAX_WATCHERS: usize = 1024;

pub(crate) struct Watches {
    history: VecDeque<Change>,
    history_bytes: usize,
    /// Every change after this revision is in the history.
    floor: u64,
    /// Of the latest change.
    revision: u64,
    watchers: Vec<Watcher>,
}

struct Watcher {
    selection: Selection,
    sender: mpsc::Sender<Piece>,
    /// A permit for each byte that may still be queued.
    room: Arc<Semaphore>,
}

/// Gives its room back once it has been sent on.
struct Queued {
    lines: Vec<u8>,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Queued {
    fn as_ref(&self) -> &[u8] {
        &self.lines
    }
}

pub(super) struct Subscription {
    pub changes: mpsc::Receiver<Piece>,
    /// Names it to [`Watches::bookmark`], without keeping it open.
    pub handle: mpsc::WeakSender<Piece>,
}

impl Watches {
    pub(crate) fn new(revision: u64) -> Self {
        Self {
            history: VecDeque::new(),
            history_bytes: 0,
            floor: revision,
            revision,
            watchers: Vec::new(),
        }
    }

    /// The changes after `revision`, from now on.
    pub(super) fn open(
        &mut self,
        selection: Selection,
        revision: u64,
    ) -> Result<Subscription, Status> {
        self.watchers.retain(|watcher| !watcher.sender.is_closed());
        if self.watchers.len() >= MAX_WATCHERS {
            return Err(Status::new(
                429,
                "TooManyRequests",
                format!("more than {MAX_WATCHERS} watches are open"),
            ));
        }
        let (sender, receiver) = mpsc::channel(BACKLOG);
        let handle = sender.downgrade();
        // One from the future was read before a restore. Either way, the client must list again.
        if !(self.floor..=self.revision).contains(&revision) {
            let gone = Status::new(
                410,
                "Expired",
                format!("too old resource version: {revision} ({})", self.floor),
            );
            let _ = sender.try_send(Ok(line("ERROR", &to_bytes(&gone.to_json())).into()));
        } else {
            let watcher = Watcher { selection, sender, room: Semaphore::new(BACKLOG_BYTES).into() };
            if watcher.deliver(self.history.iter().filter(|change| change.revision > revision)) {
                self.watchers.push(watcher);
            }
        }
        Ok(Subscription { changes: receiver, handle })
    }

    /// Tells a watcher that it has seen everything so far, so that it can resume from here.
    pub(super) fn bookmark(&self, handle: &mpsc::WeakSender<Piece>, kind: Kind) {
        if let Some(sender) = handle.upgrade() {
            let _ = sender.try_send(Ok(bookmark(kind, self.revision, Value::Null)));
        }
    }

    pub(crate) fn publish(&mut self, changes: Vec<Change>) {
        let Some(last) = changes.last() else { return };
        self.revision = last.revision;
        // A watch holds on to its kind's schema, so it ends when the definition changes.
        let redefined: Vec<_> = changes
            .iter()
            .map(|it| &it.key)
            .filter(|it| it.kind == Kind::CustomResourceDefinition)
            .collect();
        self.watchers.retain(|watcher| {
            let kind = watcher.selection.scope.kind;
            watcher.deliver(changes.iter())
                && !(kind.is_custom() && redefined.contains(&&Key::definition_of(kind)))
        });
        self.history_bytes += changes.iter().map(size).sum::<usize>();
        self.history.extend(changes);
        while self.history_bytes > HISTORY_BYTES
            && let Some(oldest) = self.history.pop_front()
        {
            self.history_bytes -= size(&oldest);
            self.floor = oldest.revision;
        }
    }
}

fn size(change: &Change) -> usize {
    change.before.iter().chain(&change.after).map(Bytes::len).sum()
}

impl Watcher {
    /// False when the watcher is gone or too far behind.
    fn deliver<'a>(&self, changes: impl Iterator<Item = &'a Change>) -> bool {
        let selection = &self.selection;
        let schema = LazyCell::new(|| selection.resource.schema());
        let changes = changes.filter(|change| selection.may_match(&change.key));
        let mut lines = changes.filter_map(|change| event(selection, &schema, change)).peekable();
        let mut piece = Vec::new();
        while let Some(line) = lines.next() {
            piece.extend(line);
            let full = piece.len() >= PIECE_BYTES || lines.peek().is_none();
            if full && self.queue(std::mem::take(&mut piece)).is_none() {
                return false;
            }
        }
        !self.sender.is_closed()
    }

    fn queue(&self, lines: Vec<u8>) -> Option<()> {
        let room = self.room.clone().try_acquire_many_owned(lines.len().try_into().ok()?).ok()?;
        self.sender.try_send(Ok(Bytes::from_owner(Queued { lines, _room: room }))).ok()
    }
}

/// An object that enters or leaves the selection is added or deleted, as far as the watcher knows.
fn event(selection: &Selection, schema: &Schema, change: &Change) -> Option<Vec<u8>> {
    match [&change.before, &change.after]
        .map(|side| side.as_ref().filter(|object| selection.matches(object)))
    {
        [None, None] => None,
        [None, Some(after)] => Some(line("ADDED", &presented(schema, after))),
        [Some(_), Some(after)] => Some(line("MODIFIED", &presented(schema, after))),
        [Some(before), None] => {
            let mut last: Value = serde_json::from_slice(before).ok()?;
            schema.present(&mut last);
            last["metadata"].set("resourceVersion", change.revision.to_string().into());
            Some(line("DELETED", &to_bytes(&last)))
        }
    }
}

pub(super) fn bookmark(kind: Kind, revision: u64, annotations: Value) -> Bytes {
    let mut metadata = json!({ "resourceVersion": revision.to_string() });
    metadata.set("annotations", annotations);
    let object =
        json!({ "apiVersion": kind.api_version(), "kind": kind.name(), "metadata": metadata });
    line("BOOKMARK", &to_bytes(&object)).into()
}

pub(super) fn line(kind: &str, object: &[u8]) -> Vec<u8> {
    [br#"{"type":""#, kind.as_bytes(), br#"","object":"#, object, b"}\n"].concat()
}

#[cfg(test)]
mod tests {
    use skerry_protocol::api::{Method, Request};

    use super::*;
    use crate::api::route::Scope;

    fn selection() -> Selection {
        let request = Request::new(Method::Get, "").with_param("labelSelector", "app=web");
        Selection::of(Scope { kind: Kind::Pod, namespace: Some("a".into()) }, &request).unwrap()
    }

    fn change(revision: u64, namespace: &str, before: Option<&str>, after: Option<&str>) -> Change {
        let object = |app: &str| {
            to_bytes(&json!({ "metadata": { "labels": { "app": app }, "resourceVersion": "0" } }))
        };
        Change {
            key: Key::new(Kind::Pod, namespace, "p"),
            revision,
            before: before.map(object),
            after: after.map(object),
        }
    }

    fn drain(receiver: &mut mpsc::Receiver<Piece>) -> Vec<Value> {
        let bytes: Vec<u8> =
            std::iter::from_fn(|| receiver.try_recv().ok()).flat_map(Result::unwrap).collect();
        serde_json::Deserializer::from_slice(&bytes).into_iter().map(Result::unwrap).collect()
    }

    #[test]
    fn a_watch_replays_then_follows_its_selection() {
        let mut watches = Watches::new(10);
        watches.publish(vec![
            change(11, "a", None, Some("web")),
            change(12, "a", Some("web"), Some("web")),
        ]);
        let mut receiver = watches.open(selection(), 11).unwrap().changes;
        watches.publish(vec![
            change(13, "b", None, Some("web")),
            change(14, "a", Some("web"), Some("db")),
            change(15, "a", Some("db"), Some("db")),
            change(16, "a", Some("db"), Some("web")),
        ]);
        let events = drain(&mut receiver);
        assert_eq!(
            events.iter().map(|event| event["type"].text()).collect::<Vec<_>>(),
            ["MODIFIED", "DELETED", "ADDED"]
        );
        assert_eq!(events[1]["object"]["metadata"]["resourceVersion"], "14");
    }

    #[test]
    fn a_revision_before_the_history_is_gone() {
        let mut receiver = Watches::new(10).open(selection(), 9).unwrap().changes;
        assert_eq!(drain(&mut receiver)[0]["object"]["code"], 410);
        assert!(receiver.is_closed());
    }

    #[test]
    fn a_bookmark_passes_changes_that_the_watcher_did_not_select() {
        let mut watches = Watches::new(10);
        let mut subscription = watches.open(selection(), 10).unwrap();
        watches.publish(vec![change(11, "b", None, Some("web"))]);
        watches.bookmark(&subscription.handle, Kind::Pod);
        let [bookmark] = &drain(&mut subscription.changes)[..] else { panic!("one event") };
        assert_eq!(bookmark["type"], "BOOKMARK");
        assert_eq!(bookmark["object"]["metadata"]["resourceVersion"], "11");
    }

    #[test]
    fn a_backlog_is_bounded_in_bytes_and_reading_frees_it() {
        let mut watches = Watches::new(0);
        let everything = Request::new(Method::Get, "");
        let everything = Selection::of(selection().scope, &everything).unwrap();
        let [mut reader, idler] =
            [(); 2].map(|()| watches.open(everything.clone(), 0).unwrap().changes);
        let large = Some(Bytes::from(vec![b' '; 1 << 20]));
        for revision in 1..=(BACKLOG_BYTES >> 20) as u64 + 1 {
            watches.publish(vec![Change {
                after: large.clone(),
                ..change(revision, "a", None, None)
            }]);
            reader.try_recv().unwrap().unwrap();
        }
        assert_eq!((reader.is_closed(), idler.is_closed()), (false, true));
    }

    #[test]
    fn a_watcher_that_never_reads_is_dropped() {
        let mut watches = Watches::new(0);
        let receiver = watches.open(selection(), 0).unwrap().changes;
        for revision in 0..=BACKLOG as u64 {
            assert!(!receiver.is_closed());
            watches.publish(vec![change(revision + 1, "a", None, Some("web"))]);
        }
        assert!(receiver.is_closed());
    }
}
