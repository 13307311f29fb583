//! The threads that run guests.
//!
//! A fixed pool polls each container's tasks in the order that [`fair`] decides. A guest that
//! computes is made to yield at the end of every slice, and as soon as another has to wait for a
//! thread. Timers and real sockets are driven by one more thread, which runs no guest code.

mod fair;
mod queue;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, thread};

use tokio::sync::oneshot;

use crate::Cpu;
use queue::Queue;
pub(crate) use queue::turn_so_far;

/// How long a guest computes before the choice is made again.
pub(crate) const SLICE: Duration = Duration::from_millis(5);
/// Threads for file operations and name lookups. They exist only while there is such work.
const MAX_BLOCKING_THREADS: usize = 64;

/// Owns the threads, which end when this is dropped.
pub(crate) struct Pool {
    queue: Arc<Queue>,
    _stop_reactor: oneshot::Sender<()>,
}

impl Pool {
    /// `preempt` must make every guest that is computing yield.
    pub(crate) fn new(
        threads: usize,
        preempt: impl Fn() + Send + Sync + 'static,
    ) -> io::Result<Arc<Self>> {
        let reactor = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(MAX_BLOCKING_THREADS)
            .thread_name("guest-files")
            .build()?;
        let handle = reactor.handle().clone();
        let (stop, stopped) = oneshot::channel();
        let pool = Self { queue: Queue::new(Box::new(preempt)), _stop_reactor: stop };
        spawn("guest-io", move || {
            let _ = reactor.block_on(stopped);
            reactor.shutdown_background();
        })?;
        let queue = pool.queue.clone();
        spawn("guest-slices", move || queue.end_slices())?;
        for _ in 0..threads {
            let (queue, handle) = (pool.queue.clone(), handle.clone());
            spawn("guest", move || {
                lower_priority();
                let _reactor = handle.enter();
                queue.work();
            })?;
        }
        Ok(Arc::new(pool))
    }

    pub(crate) fn group(self: &Arc<Self>, cpu: Cpu) -> Group {
        let cpu_nanos = Arc::new(AtomicU64::new(0));
        Group { id: self.queue.add_group(cpu, cpu_nanos.clone()), pool: self.clone(), cpu_nanos }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.queue.stop();
    }
}

/// One container's tasks, on one CPU account. Tasks stop being run once this is dropped.
pub(crate) struct Group {
    id: queue::GroupId,
    pool: Arc<Pool>,
    cpu_nanos: Arc<AtomicU64>,
}

impl Group {
    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.pool.queue.spawn(self.id, Box::pin(work));
    }

    /// Forgives the account, so that a container that must end does not first sit out its debt.
    pub(crate) fn hurry(&self) {
        self.pool.queue.forgive(self.id);
    }

    pub(crate) fn cpu_time(&self) -> Duration {
        Duration::from_nanos(self.cpu_nanos.load(Relaxed))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.pool.queue.remove_group(self.id);
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name(name.to_owned()).spawn(work).map(drop)
}

/// Lets the agent's own threads go first: five steps of niceness give them three times the
/// weight. Only Linux keeps a niceness for each thread.
fn lower_priority() {
    #[cfg(target_os = "linux")]
    if let Err(error) = rustix::process::nice(5) {
        tracing::debug!(%error, "guest threads keep the agent's priority");
    }
}
