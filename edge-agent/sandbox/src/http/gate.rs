//! Admits a handler's requests only as fast as its memory limit allows, so that a burst of
//! clients makes a queue and not an out-of-memory kill.

use std::sync::Arc;

use tokio::sync::{Mutex, watch};

use crate::memory::Budget;

/// Instances of one handler at once. Each reserves gigabytes of address space, of which a
/// Raspberry Pi has room for about 125 in all.
const MAX_INSTANCES: u64 = 16;

/// How many instances of the largest size yet seen may run. They get half of the limit; the rest
/// is for connections, and for requests that need more than any before.
fn capacity(memory_limit: u64, largest_instance: u64) -> u64 {
    (memory_limit / 2 / largest_instance.max(1)).clamp(1, MAX_INSTANCES)
}

pub(super) struct Gate {
    budget: Arc<Budget>,
    /// Keeps waiting requests in order.
    line: Mutex<()>,
    live: watch::Sender<u64>,
}

/// Leave to run one instance.
pub(super) struct Pass(watch::Sender<u64>);

impl Gate {
    pub(super) fn new(budget: Arc<Budget>) -> Self {
        Self { budget, line: Mutex::new(()), live: watch::Sender::new(0) }
    }

    pub(super) async fn enter(&self) -> Pass {
        let _first_in_line = self.line.lock().await;
        let room =
            |&live: &u64| live < capacity(self.budget.limit(), self.budget.largest_instance());
        // The sender lives in `self`, so the wait cannot fail.
        let _ = self.live.subscribe().wait_for(room).await;
        self.live.send_modify(|live| *live += 1);
        Pass(self.live.clone())
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.0.send_modify(|live| *live -= 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn concurrency_follows_the_memory_limit() {
        const MIB: u64 = 1 << 20;
        assert_eq!(capacity(64 * MIB, 10 * MIB), 3);
        assert_eq!(capacity(64 * MIB, 60 * MIB), 1, "one request may always try");
        assert_eq!(capacity(u64::MAX, 10 * MIB), MAX_INSTANCES);
    }
}
