//! Requests about stored objects, on their way to the core's thread and back.

use std::time::Duration;

use bytes::Bytes;
use serde_json::json;
use skerry_io::Piece;
use skerry_objects::{Kind, Status};
use skerry_protocol::api::{Method, Request};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::read::{self, Page, Selection};
use super::route::{Part, Route};
use super::watch::{self, Subscription, Watches};
use super::{Api, Reply, number, options, write};
use crate::access::Caller;
use crate::state::State;

/// As in Kubernetes. Only a watcher that asks for bookmarks gets them.
const BOOKMARK_EVERY: Duration = Duration::from_secs(60);
/// A watch is authorized only when it opens, so it must end for a revocation to reach it.
const LONGEST_WATCH: Duration = Duration::from_secs(30 * 60);
/// For a watcher to read what was queued when its time ran out.
const LAST_CALL: Duration = Duration::from_secs(10);
const INITIAL_EVENTS_END: &str = "k8s.io/initial-events-end";

enum Answer {
    Now(Reply),
    Watch(Box<Watch>),
}

struct Watch {
    selection: Selection,
    /// The first of the objects that exist, if the watch starts by adding them.
    initial: Option<Page>,
    /// A bookmark follows the last of them.
    marks_the_end: bool,
    subscription: Subscription,
    bookmarks: bool,
    ends: Instant,
}

impl Api {
    pub(super) async fn objects(
        &self,
        caller: Caller,
        route: Route,
        request: Request,
    ) -> Result<Reply, Status> {
        if request.method != Method::Get {
            return self
                .engine
                .write(move |core| write::mutate(&mut core.state, &caller, route, &request))
                .await;
        }
        match self
            .engine
            .read(move |core, watches| answer(&core.state, watches, route, &request))
            .await?
        {
            Answer::Now(reply) => Ok(reply),
            Answer::Watch(watch) => {
                let (sender, receiver) = mpsc::channel(1);
                tokio::spawn(timeout_at(
                    watch.ends + LAST_CALL,
                    self.clone().stream(*watch, sender),
                ));
                Ok(Reply::stream(receiver))
            }
        }
    }

    /// Returns when either end has gone, or the time is up.
    async fn stream(self, mut watch: Watch, sender: mpsc::Sender<Piece>) -> Option<()> {
        let kind = watch.selection.scope.kind;
        while let Some(page) = watch.initial.take() {
            let added: Bytes =
                page.items.iter().flat_map(|object| watch::line("ADDED", object)).collect();
            sender.send(Ok(added)).await.ok()?;
            if page.next.is_some() {
                let selection = watch.selection.clone();
                let next = self.engine.read(move |core, _| {
                    read::page(
                        &core.state.store,
                        &core.state.view,
                        &selection,
                        page.next,
                        usize::MAX,
                    )
                });
                watch.initial = Some(next.await.ok()?);
            } else if watch.marks_the_end {
                let end =
                    watch::bookmark(kind, page.revision, json!({ INITIAL_EVENTS_END: "true" }));
                sender.send(Ok(end)).await.ok()?;
            }
        }
        let Subscription { mut changes, handle } = watch.subscription;
        let mut bookmark = Instant::now() + BOOKMARK_EVERY;
        loop {
            tokio::select! {
                piece = changes.recv() => sender.send(piece?).await.ok()?,
                () = sender.closed() => return None,
                () = sleep_until(bookmark), if watch.bookmarks => {
                    self.bookmark(&handle, kind).await?;
                    bookmark = Instant::now() + BOOKMARK_EVERY;
                }
                () = sleep_until(watch.ends) => break,
            }
        }
        if watch.bookmarks {
            self.bookmark(&handle, kind).await?;
        }
        changes.close();
        while let Ok(piece) = changes.try_recv() {
            sender.send(piece).await.ok()?;
        }
        Some(())
    }

    /// It goes through the core's thread, so that it cannot overtake a change.
    async fn bookmark(&self, handle: &mpsc::WeakSender<Piece>, kind: Kind) -> Option<()> {
        let handle = handle.clone();
        let marked = self.engine.read(move |_, watches| {
            watches.bookmark(&handle, kind);
            Ok(())
        });
        marked.await.ok()
    }
}

fn answer(
    state: &State,
    watches: &mut Watches,
    route: Route,
    request: &Request,
) -> Result<Answer, Status> {
    let reply = match route.resolve(&state.catalog, &request.path)? {
        Route::Collection(scope) => {
            let selection = Selection::served(state.catalog.resource(scope.kind), scope, request)?;
            if request.flag("watch") {
                return open(state, watches, selection, request).map(|it| Answer::Watch(it.into()));
            }
            read::list(&state.store, &state.view, &selection, request)
        }
        Route::Object(key) => read::get(state, &key, None, request),
        Route::Part(key, part) if part != Part::Eviction => {
            read::get(state, &key, Some(part), request)
        }
        _ => Err(write::method_not_allowed()),
    };
    reply.map(Answer::Now)
}

fn open(
    state: &State,
    watches: &mut Watches,
    selection: Selection,
    request: &Request,
) -> Result<Watch, Status> {
    let asked = request.param("sendInitialEvents").map(|_| request.flag("sendInitialEvents"));
    if request.param("resourceVersionMatch") != asked.map(|_| "NotOlderThan") {
        let why =
            "Forbidden: a watch takes NotOlderThan together with sendInitialEvents, or neither";
        return Err(options::invalid("ListOptions", "resourceVersionMatch", why));
    }
    let from = number(request, "resourceVersion")?.filter(|revision| *revision > 0);
    let initial = asked.unwrap_or(from.is_none());
    let initial = initial
        .then(|| read::page(&state.store, &state.view, &selection, None, usize::MAX))
        .transpose()?;
    let from = from.filter(|_| initial.is_none()).unwrap_or(state.store.revision());
    let timeout = number(request, "timeoutSeconds")?.filter(|seconds| *seconds > 0);
    let bookmarks = request.flag("allowWatchBookmarks");
    Ok(Watch {
        subscription: watches.open(selection.clone(), from)?,
        selection,
        initial,
        marks_the_end: bookmarks && asked.is_some(),
        bookmarks,
        ends: Instant::now()
            + timeout.map_or(LONGEST_WATCH, Duration::from_secs).min(LONGEST_WATCH),
    })
}
