//! A container as a set of tasks that share limits and end together.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};

use futures::FutureExt;
use skerry_podnet::PodNet;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::layout::Room;
use crate::memory::Budget;
use crate::program::Entry;
use crate::{Config, Exit, Program, Running, Sandbox, command, cpu, http};

/// What the container's tasks and its [`Running`] share.
pub(crate) struct Control {
    pub(crate) net: PodNet,
    pub(crate) budget: Arc<Budget>,
    pub(crate) group: Arc<cpu::Group>,
    /// The budget and the group are another container's.
    is_exec: bool,
    exit: OnceLock<Exit>,
    ended: CancellationToken,
}

impl Control {
    /// Drops every task. The first reason given stands.
    pub(crate) fn end(&self, exit: Exit) {
        if self.exit.set(exit).is_ok() {
            // Hurrying lifts the CPU limit for good, also for the container that an exec ran in.
            if !self.is_exec {
                self.group.hurry();
            }
            self.ended.cancel();
        }
    }

    pub(crate) fn exit(&self) -> Exit {
        self.exit.get().cloned().unwrap_or(Exit::Killed)
    }
}

/// Held by each task and instance, so that it goes when the last of them has.
pub(crate) struct Container {
    pub(crate) control: Arc<Control>,
    pub(crate) program: Program,
    pub(crate) config: Config,
    pub(crate) client: http::Client,
    pub(crate) room: Room,
    _alive: watch::Sender<()>,
}

impl Container {
    /// Runs `work` on the container's CPU account until it finishes, the container ends, or the
    /// returned token is cancelled.
    pub(crate) fn spawn(
        self: &Arc<Self>,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> CancellationToken {
        let cancel = self.control.ended.child_token();
        let (container, cancelled) = (self.clone(), cancel.clone());
        // Boxed here, or each layer below would hold its own copy of a large future.
        let work = Box::pin(work);
        self.control.group.spawn(async move {
            let work = AssertUnwindSafe(cancelled.run_until_cancelled(work));
            if work.catch_unwind().await.is_err() {
                let message = "the sandbox failed; the agent's log has details".to_owned();
                container.control.end(Exit::Trap { message, backtrace: String::new() });
            }
        });
        cancel
    }
}

/// With `within`, it is an exec in that container.
pub(crate) fn start(
    sandbox: &Sandbox,
    program: Program,
    config: Config,
    within: Option<&Control>,
) -> Running {
    let net = within.map_or(&config.net, |outer| &outer.net).for_container();
    let (budget, group) = match within {
        Some(outer) => (outer.budget.clone(), outer.group.clone()),
        None => {
            (Budget::new(config.memory_limit, net.clone()), sandbox.pool.group(config.cpu).into())
        }
    };
    let control = Arc::new(Control {
        budget,
        net,
        group,
        is_exec: within.is_some(),
        exit: OnceLock::new(),
        ended: within.map_or_else(CancellationToken::new, |outer| outer.ended.child_token()),
    });
    let (sender, alive) = watch::channel(());
    let client = http::Client::new(sandbox.tls.clone(), sandbox.proxy.clone());
    let room = Room::new(sandbox.loans.clone());
    let container = Arc::new(Container {
        control: control.clone(),
        program,
        config,
        client,
        room,
        _alive: sender,
    });
    let this = container.clone();
    container.spawn(async move {
        let (Ok(exit) | Err(exit)) = match &this.program.0 {
            Entry::Command(pre) => command::run_component(&this, pre).boxed().await,
            Entry::Module(pre) => command::run_module(&this, pre).boxed().await,
            Entry::HttpHandler(pre) => http::serve(&this, pre).boxed().await,
        };
        this.control.end(exit);
    });
    Running { control, alive }
}
