//! Fetches the documents that a new assignment names, so that it can be committed whole.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use skerry_protocol::{Backoff, Digest};
use tokio::sync::watch;

use crate::ledger::{Delivery, Documents};
use crate::link::{FetchError, Inbox, Uplink};

/// Most documents are one chunk, so fetching several at once hides the round trips.
const AT_ONCE: usize = 8;
/// A ConfigMap or a Secret holds at most 1 MiB, and a spec comes from a manifest.
const MAX_DOCUMENT_BYTES: usize = skerry_protocol::session::MAX_MESSAGE_BYTES;
/// A document that is missing means that a newer assignment is on its way.
const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));

/// `documents` are those in the cache. A newer assignment supersedes one that is still being
/// fetched, and inherits what has arrived.
pub(crate) async fn run(
    uplink: Arc<Uplink>,
    mut documents: Documents,
    inbox: Arc<Inbox>,
    deliveries: watch::Sender<Option<Delivery>>,
) {
    // The beginnings of documents, so that a link which keeps being cut still gets a large one through.
    let (mut partial, mut assignments) = (BTreeMap::new(), inbox.offers());
    assignments.mark_changed();
    while assignments.changed().await.is_ok() {
        let carried = inbox.take_carried();
        let Some(assignment) = assignments.borrow_and_update().clone() else { continue };
        let named: BTreeSet<Digest> = assignment.content.documents().collect();
        documents.extend(carried);
        documents.retain(|digest, _| named.contains(digest));
        let missing = named.into_iter().filter(|digest| !documents.contains_key(digest));
        partial = missing.map(|at| (at, partial.remove(&at).unwrap_or_default())).collect();
        tokio::select! {
            biased;
            () = complete(&uplink, &mut partial, &mut documents) => {
                deliveries.send_replace(Some(Delivery { assignment, documents: documents.clone() }));
            }
            Ok(()) = assignments.changed() => assignments.mark_changed(),
        }
    }
}

async fn complete(
    uplink: &Uplink,
    missing: &mut BTreeMap<Digest, Vec<u8>>,
    documents: &mut Documents,
) {
    let fetches: Vec<_> = missing.iter_mut().map(|(at, bytes)| fetch(uplink, *at, bytes)).collect();
    let mut fetches = futures::stream::iter(fetches).buffer_unordered(AT_ONCE);
    while let Some((digest, bytes)) = fetches.next().await {
        documents.insert(digest, bytes);
    }
}

async fn fetch(uplink: &Uplink, digest: Digest, bytes: &mut Vec<u8>) -> (Digest, Bytes) {
    let mut retry = RETRY;
    loop {
        let mut download = uplink.download(digest, bytes.len() as u64, None);
        while bytes.len() <= MAX_DOCUMENT_BYTES {
            match download.next().await {
                Ok(Some(more)) => bytes.extend(more),
                Err(FetchError::Interrupted) => {}
                Ok(None) | Err(FetchError::Missing) => break,
            }
        }
        let bytes = std::mem::take(bytes);
        if Digest::of(&bytes) == digest {
            return (digest, bytes.into_boxed_slice().into());
        }
        drop(download);
        tracing::debug!(%digest, "a document did not arrive whole");
        let _ = tokio::time::timeout(retry.wait(), uplink.next_session()).await;
    }
}
