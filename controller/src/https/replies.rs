//! The API's replies on their way out: objects, lists and watches in the view that was asked for, and logs.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use skerry_io::Piece;
use skerry_objects::Status;
use skerry_protocol::api::{Method, Request};
use tokio::sync::mpsc;

use super::Client;
use super::response::{self, JSON, Response, TEXT};
use super::views::{View, Wish};
use crate::api::{Content, Reply};
use crate::json::{Json, to_bytes};

/// A followed log that has had no line by then is taken to be empty so far.
const SILENT_LOG: Duration = Duration::from_secs(3);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<'a> {
    api_version: &'a str,
    kind: &'a str,
    metadata: Value,
    #[serde(borrow)]
    items: Vec<&'a RawValue>,
}

pub(super) fn objects(
    client: &Client,
    request: Request,
    reply: Reply,
    wish: Wish,
) -> Result<Response, Status> {
    let (content_type, body) = match reply.content {
        Content::Whole(bytes) if reply.code >= 300 => (JSON, response::whole(bytes)),
        Content::Whole(bytes) => (JSON, whole(client, request, bytes, &wish).map_err(unreadable)?),
        Content::Stream(pieces) if request.flag("watch") => {
            (JSON, response::streamed(events(received(pieces), wish)))
        }
        Content::Stream(pieces) => {
            ("application/octet-stream", response::streamed(received(pieces)))
        }
        Content::Duplex(_) => return Err(Status::bad_request("Upgrade request required")),
    };
    Ok(response::with_warnings(response::new(reply.code, content_type, body), &reply.warnings))
}

/// Waits for the device's first word, since a refusal can only be told before the response begins.
pub(super) async fn log(reply: Reply, request: &Request) -> Result<Response, Status> {
    let Content::Stream(mut pieces) = reply.content else { return Err(refusal(&reply)) };
    let first = if request.flag("follow") {
        tokio::time::timeout(SILENT_LOG, pieces.recv()).await.unwrap_or_default()
    } else {
        pieces.recv().await
    };
    let first = first.transpose().map_err(Status::bad_request)?;
    let pieces = stream::iter(first.map(Ok)).chain(received(pieces));
    Ok(response::new(200, TEXT, response::streamed(pieces)))
}

/// Of a reply that is not of the sort that was expected.
pub(super) fn refusal(reply: &Reply) -> Status {
    let status = match &reply.content {
        Content::Whole(body) => Status::from_json(body),
        _ => None,
    };
    status.unwrap_or_else(|| Status::new(500, "InternalError", "the API gave an unexpected reply"))
}

fn unreadable(error: serde_json::Error) -> Status {
    Status::new(500, "InternalError", format!("cannot convert the answer: {error}"))
}

fn received(mut pieces: mpsc::Receiver<Piece>) -> impl Stream<Item = Piece> {
    stream::poll_fn(move |context| pieces.poll_recv(context))
}

fn whole(
    client: &Client,
    request: Request,
    bytes: Bytes,
    wish: &Wish,
) -> serde_json::Result<response::Body> {
    // A custom object may have `items` too, but only an object has a name.
    let page = serde_json::from_slice::<Page>(&bytes).ok();
    let Some(mut page) = page.filter(|page| page.metadata["name"].is_null()) else {
        return Ok(response::whole(match wish {
            Wish::Plain => bytes,
            _ => to_bytes(&wish.object(serde_json::from_slice(&bytes)?, Timestamp::now())),
        }));
    };
    // The API ends a page by size too, and a client that set no limit would not ask for more.
    let wants_all =
        request.method == Method::Get && request.param("limit").is_none_or(|it| it == "0");
    let next = if wants_all { page.take_next() } else { None };
    let mut list =
        json!({ "apiVersion": page.api_version, "kind": page.kind, "metadata": page.metadata });
    let view = wish.view(page.api_version, page.kind);
    let field = view.list(&mut list);
    let mut start = list.to_string();
    start.pop();
    let mut start = format!("{start},\"{field}\":[").into_bytes();
    let mut written = 0;
    page.write_items(&view, &mut written, &mut start)?;
    if next.is_none() {
        start.extend(b"]}");
        return Ok(response::whole(start));
    }
    let shared = Arc::new((client.clone(), request, view));
    let rest = stream::try_unfold((next, written), move |(next, mut written)| {
        let shared = shared.clone();
        async move {
            let (Some(token), (client, request, view)) = (next, &*shared) else { return Ok(None) };
            let mut request = request.clone();
            request
                .query
                .retain(|(name, _)| name != "continue" && !name.starts_with("resourceVersion"));
            let reply = client.call(request.with_param("continue", token)).await;
            let (200, Content::Whole(bytes)) = (reply.code, reply.content) else {
                return Err(format!("a later page of the list failed with {}", reply.code));
            };
            let mut page: Page = serde_json::from_slice(&bytes).map_err(|it| it.to_string())?;
            let (next, mut piece) = (page.take_next(), Vec::new());
            page.write_items(view, &mut written, &mut piece).map_err(|it| it.to_string())?;
            if next.is_none() {
                piece.extend(b"]}");
            }
            Ok(Some((piece.into(), (next, written))))
        }
    });
    Ok(response::streamed(stream::iter([Ok(start.into())]).chain(rest)))
}

impl Page<'_> {
    fn take_next(&mut self) -> Option<String> {
        let metadata = self.metadata.as_object_mut()?;
        metadata.remove("remainingItemCount");
        Some(metadata.remove("continue")?.text().to_owned()).filter(|token| !token.is_empty())
    }

    fn write_items(
        &self,
        view: &View,
        written: &mut usize,
        out: &mut Vec<u8>,
    ) -> serde_json::Result<()> {
        let now = Timestamp::now();
        for item in &self.items {
            if *written > 0 {
                out.push(b',');
            }
            *written += 1;
            match view {
                View::Plain => out.extend(item.get().as_bytes()),
                _ => serde_json::to_writer(&mut *out, &view.item(item.get().parse()?, now))?,
            }
        }
        Ok(())
    }
}

/// Each piece of a watch holds whole events.
fn events(pieces: impl Stream<Item = Piece>, wish: Wish) -> impl Stream<Item = Piece> {
    pieces.map(move |piece| {
        if matches!(wish, Wish::Plain) {
            return piece;
        }
        let (mut lines, now) = (Vec::new(), Timestamp::now());
        for event in serde_json::Deserializer::from_slice(&piece?).into_iter() {
            lines.extend(to_bytes(&wish.event(event.map_err(|it| it.to_string())?, now)));
            lines.push(b'\n');
        }
        Ok(lines.into())
    })
}
