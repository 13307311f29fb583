//! Which assignments may still be committed. The controller takes a hello for the whole truth, so
//! nothing that came before one may take effect after it.

use std::sync::{Arc, Mutex, Weak};

use skerry_protocol::Held;
use skerry_protocol::assignment::Assignment;
use tokio::sync::watch;

use crate::ledger::{Documents, Verified};
use skerry_io::lock;

type Shared = Arc<Verified<Assignment>>;

pub(crate) struct Inbox {
    /// Its lock is held from the decision to commit until the commit is over.
    committed: tokio::sync::Mutex<Option<Shared>>,
    session: Mutex<Session>,
    /// The newest of this session.
    offered: watch::Sender<Option<Shared>>,
    /// Those that came in a bundle, until the intake has them.
    carried: Mutex<Documents>,
}

struct Session {
    newest: Option<Shared>,
    /// Those that came in this session, for as long as anything works on them.
    received: Vec<Weak<Verified<Assignment>>>,
}

impl Inbox {
    pub(crate) fn new(committed: Option<Shared>) -> Self {
        Self {
            session: Mutex::new(Session { newest: committed.clone(), received: Vec::new() }),
            committed: committed.into(),
            offered: watch::Sender::new(None),
            carried: Mutex::default(),
        }
    }

    pub(crate) fn offers(&self) -> watch::Receiver<Option<Shared>> {
        self.offered.subscribe()
    }

    /// Forgets what is not committed, and returns what the hello lists.
    pub(crate) async fn begin_session(&self) -> Option<Held> {
        let committed = self.committed.lock().await;
        *lock(&self.session) = Session { newest: committed.clone(), received: Vec::new() };
        self.offered.send_replace(None);
        committed.as_ref().map(|assignment| assignment.held)
    }

    /// An old or a repeated one is ignored.
    pub(crate) fn receive(&self, assignment: Verified<Assignment>) {
        let mut session = lock(&self.session);
        if assignment.supersedes(session.newest.as_deref()) {
            let assignment = Arc::new(assignment);
            session.received.retain(|earlier| earlier.strong_count() > 0);
            session.received.push(Arc::downgrade(&assignment));
            session.newest = Some(assignment.clone());
            self.offered.send_replace(Some(assignment));
        }
    }

    pub(crate) fn newest(&self) -> Option<Held> {
        lock(&self.session).newest.as_ref().map(|assignment| assignment.held)
    }

    /// The documents also serve an assignment that has come by the link, and still lacks them.
    pub(crate) fn receive_carried(&self, assignment: Verified<Assignment>, documents: Documents) {
        *lock(&self.carried) = documents;
        self.receive(assignment);
        self.offered.send_modify(|_| {});
    }

    pub(crate) fn take_carried(&self) -> Documents {
        std::mem::take(&mut lock(&self.carried))
    }

    /// Returns what `write` does, which is whether the disk took it. `None` for an assignment of an
    /// earlier session, which is not written.
    pub(crate) async fn commit(
        &self,
        assignment: &Shared,
        write: impl Future<Output = bool>,
    ) -> Option<bool> {
        let mut committed = self.committed.lock().await;
        let own = Arc::downgrade(assignment);
        lock(&self.session).received.iter().find(|received| received.ptr_eq(&own))?;
        let is_written = write.await;
        if is_written {
            *committed = Some(assignment.clone());
        }
        Some(is_written)
    }
}

#[cfg(test)]
mod tests {
    use skerry_protocol::keys::SigningKey;
    use skerry_protocol::{NodeName, Version};

    use super::*;

    fn receive(inbox: &Inbox, generation: u64) -> Option<Shared> {
        let (key, node) =
            (SigningKey::from_seed(&[1; 32]).unwrap(), "n".parse::<NodeName>().unwrap());
        let version = Version { epoch: 1, generation };
        let assignment = Assignment::empty(node.clone(), version);
        let mut offers = inbox.offers();
        inbox.receive(Verified::new(key.sign(&assignment), &key.verifying(), &node).unwrap());
        offers.has_changed().unwrap().then(|| offers.borrow_and_update().clone().unwrap())
    }

    #[tokio::test]
    async fn what_a_hello_did_not_list_must_come_again() {
        let inbox = Inbox::new(None);
        let early = receive(&inbox, 5).unwrap();
        assert_eq!(inbox.commit(&early, async { false }).await, Some(false));
        assert_eq!(inbox.begin_session().await, None);
        let again = receive(&inbox, 5).unwrap();
        assert_eq!(inbox.commit(&early, async { true }).await, None);
        assert_eq!(inbox.commit(&again, async { true }).await, Some(true));
        assert_eq!(inbox.begin_session().await, Some(again.held));
        assert!(receive(&inbox, 5).is_none() && receive(&inbox, 4).is_none());
    }

    #[tokio::test]
    async fn a_hello_waits_for_a_commit_that_is_under_way() {
        let inbox = Inbox::new(None);
        let assignment = receive(&inbox, 5).unwrap();
        let slow_disk = async {
            tokio::task::yield_now().await;
            true
        };
        let both =
            tokio::join!(biased; inbox.commit(&assignment, slow_disk), inbox.begin_session());
        assert_eq!(both, (Some(true), Some(assignment.held)));
    }
}
