//! Fetches the documents that a new assignment names, so that it can be committed whole.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use skerry_protocol::assignment::Assignment;
use skerry_protocol::{Backoff, Digest};
use tokio::sync::watch;

use crate::ledger::{Documents, Verified};
use crate::link::{FetchError, Uplink};

/// Most documents are one chunk, so fetching several at once hides the round trips.
const AT_ONCE: usize = 8;
/// A ConfigMap or a Secret holds at most 1 MiB, and a spec comes from a manifest.
const MAX_DOCUMENT_BYTES: usize = skerry_protocol::session::MAX_MESSAGE_BYTES;
/// A document that is missing means that a newer assignment is on its way.
const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));

/// An assignment with every document that it names.
#[derive(Clone)]
pub(crate) struct Delivery {
    pub(crate) assignment: Arc<Verified<Assignment>>,
    pub(crate) documents: Documents,
}

/// `documents` are those in the cache. A newer assignment supersedes one that is still being
/// fetched, and inherits what has arrived.
pub(crate) async fn run(
    uplink: Arc<Uplink>,
    mut documents: Documents,
    mut assignments: watch::Receiver<Option<Arc<Verified<Assignment>>>>,
    deliveries: watch::Sender<Option<Delivery>>,
) {
    while assignments.changed().await.is_ok() {
        let Some(assignment) = assignments.borrow_and_update().clone() else { continue };
        let named: BTreeSet<Digest> = assignment.content.documents().collect();
        documents.retain(|digest, _| named.contains(digest));
        tokio::select! {
            biased;
            () = complete(&uplink, named, &mut documents) => {
                deliveries.send_replace(Some(Delivery { assignment, documents: documents.clone() }));
            }
            Ok(()) = assignments.changed() => assignments.mark_changed(),
        }
    }
}

async fn complete(uplink: &Uplink, mut named: BTreeSet<Digest>, documents: &mut Documents) {
    named.retain(|digest| !documents.contains_key(digest));
    let mut fetches =
        futures::stream::iter(named).map(|digest| fetch(uplink, digest)).buffer_unordered(AT_ONCE);
    while let Some((digest, bytes)) = fetches.next().await {
        documents.insert(digest, bytes);
    }
}

async fn fetch(uplink: &Uplink, digest: Digest) -> (Digest, Bytes) {
    let mut retry = RETRY;
    loop {
        let (mut download, mut bytes) = (uplink.download(digest, 0, None), Vec::new());
        while bytes.len() <= MAX_DOCUMENT_BYTES {
            match download.next().await {
                Ok(Some(more)) => bytes.extend(more),
                Err(FetchError::Interrupted) => {}
                Ok(None) | Err(FetchError::Missing) => break,
            }
        }
        if Digest::of(&bytes) == digest {
            return (digest, bytes.into_boxed_slice().into());
        }
        drop(download);
        tracing::debug!(%digest, "a document did not arrive whole");
        let _ = tokio::time::timeout(retry.wait(), uplink.next_session()).await;
    }
}
