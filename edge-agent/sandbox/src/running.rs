//! The caller's handle on a container.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use crate::Exit;
use crate::container::Control;

/// What a container consumes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Since it started.
    pub cpu_time: Duration,
    /// Now, counted as for [`Config::memory_limit`](crate::Config).
    pub memory_bytes: u64,
}

/// A started container. Dropping this kills it. All methods take `&self`, and all futures can be
/// dropped and made again.
#[must_use = "dropping this kills the container"]
pub struct Running {
    pub(crate) control: Arc<Control>,
    /// Its sender is dropped with the last thing that the container holds.
    pub(crate) alive: watch::Receiver<()>,
}

impl Running {
    /// Resolves once the container has ended and has let go of its ports, files and memory.
    pub async fn wait(&self) -> Exit {
        while self.alive.clone().changed().await.is_ok() {}
        self.control.exit()
    }

    /// Stops the guest within milliseconds, even if it spins or is blocked in a host call.
    pub fn kill(&self) {
        self.control.end(Exit::Killed);
    }

    /// Refuses new connections to this container. The pod's other containers are not affected.
    pub fn close_listeners(&self) {
        self.control.net.close_listeners();
    }

    /// Resolves when no connection to this container is open.
    pub async fn drained(&self) {
        self.control.net.drained().await;
    }

    /// Closes the listeners, gives open connections up to `grace` to finish, and kills the guest.
    /// The result is [`Exit::Killed`] unless it ended by itself first.
    pub async fn stop(&self, grace: Duration) -> Exit {
        self.close_listeners();
        // Running out of time is the other way for the wait to end.
        let _ = tokio::time::timeout(grace, self.drained()).await;
        self.kill();
        self.wait().await
    }

    pub fn usage(&self) -> Usage {
        Usage { cpu_time: self.control.group.cpu_time(), memory_bytes: self.control.budget.used() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.kill();
    }
}
