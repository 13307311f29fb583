//! Gives images to the other nodes of the site that are assigned them.

use std::fs::File;
use std::io::{self, Read};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::StreamExt;
use skerry_io::write_record;
use skerry_podnet::Tunnel;
use skerry_protocol::keys::{Signed, Signers};
use skerry_protocol::lending::{Reply, Request, Ticket};
use skerry_protocol::{Digest, NodeName, encode};
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::Workshop;
use super::borrow::{PIECE_BYTES, pairing};
use crate::peers::read;
use crate::task::blocking;

/// A full site may wait for one node.
const MAX_BORROWERS: usize = 256;
/// More would only share the card and the LAN, and each take a buffer.
const SENDING_AT_ONCE: usize = 4;
/// For a borrower to say what it wants, and to take each piece.
const PATIENCE: Duration = Duration::from_secs(20);
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// The image that the ticket lets this node have.
fn granted(ticket: &Signed<Ticket>, signers: &impl Signers, to: &NodeName) -> Option<Digest> {
    ticket.verify(signers).ok().filter(|ticket| ticket.node == *to).map(|ticket| ticket.image)
}

impl Workshop {
    pub(crate) async fn lend(self: Arc<Self>) {
        let (mut visitors, turns) =
            (self.peers.visitors(MAX_BORROWERS), Semaphore::new(SENDING_AT_ONCE));
        let serve = |(name, stream)| {
            let served = Box::pin(self.serve(name, stream, &turns));
            // The borrower sees a reset, and turns elsewhere.
            async { drop(served.await) }
        };
        let visitors = futures::stream::poll_fn(|cx| visitors.poll_recv(cx));
        visitors.for_each_concurrent(MAX_BORROWERS, serve).await;
    }

    async fn serve(
        &self,
        borrower: NodeName,
        mut stream: Box<dyn Tunnel>,
        turns: &Semaphore,
    ) -> io::Result<()> {
        let Request::Borrow { ticket, content } = timeout(PATIENCE, read(&mut stream)).await??;
        let mut found = pin!(async {
            let image = granted(&ticket, &self.uplink.signers(), &borrower)?;
            // The two would wait for each other.
            (!self.asking.all().contains(&pairing(image, &borrower))).then_some(())?;
            Some((self.find(image, content).await?, turns.acquire().await))
        });
        let found = loop {
            tokio::select! {
                found = &mut found => break found,
                () = sleep(4 * LOOK_EVERY) => {
                    let progress = self.progress.load(Relaxed);
                    reply(&mut stream, Reply::Pending { progress }).await?;
                }
            }
        };
        let Some((mut file, _turn)) = found else {
            reply(&mut stream, Reply::Absent).await?;
            return stream.shutdown().await;
        };
        reply(&mut stream, Reply::Sending { size: file.metadata()?.len() }).await?;
        loop {
            let piece;
            (file, piece) = blocking(move || {
                let mut piece = Vec::new();
                (&file).take(PIECE_BYTES as u64).read_to_end(&mut piece).map(|_| (file, piece))
            })
            .await?;
            if piece.is_empty() {
                return stream.shutdown().await;
            }
            timeout(PATIENCE, stream.write_all(&piece)).await??;
            self.advance();
        }
    }

    /// Waits for as long as this node works on the image itself.
    async fn find(&self, image: Digest, content: Digest) -> Option<File> {
        loop {
            let (shelf, is_coming) = (self.shelf.clone(), self.under_way.all().contains(&image));
            match blocking(move || shelf.open(image, content)).await {
                None if is_coming => sleep(LOOK_EVERY).await,
                found => return found,
            }
        }
    }
}

async fn reply(stream: &mut Box<dyn Tunnel>, reply: Reply) -> io::Result<()> {
    timeout(PATIENCE, write_record(stream, &encode(&reply))).await?
}

#[cfg(test)]
mod tests {
    use skerry_protocol::keys::SigningKey;

    use super::*;

    #[test]
    fn a_ticket_counts_only_from_the_controller_and_for_its_own_node() {
        let [controller, other] = [1, 2].map(|seed| SigningKey::from_seed(&[seed; 32]).unwrap());
        let ([own, another], image) = (["a", "b"].map(|it| it.parse().unwrap()), Digest::of(b""));
        let ticket = Ticket { node: own, image };
        let check = |by: &SigningKey, to| granted(&by.sign(&ticket), &controller.verifying(), to);
        assert_eq!(check(&controller, &ticket.node), Some(image));
        assert_eq!((check(&controller, &another), check(&other, &ticket.node)), (None, None));
    }
}
