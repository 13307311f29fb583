//! The host's side of one guest instance.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use wasmtime::component::ResourceTable;
use wasmtime::error::Context;
use wasmtime::{Store, UpdateDeadline, ensure};
use wasmtime_wasi::cli::AsyncStdinStream;
use wasmtime_wasi::filesystem::Descriptor;
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::{FsPerms, WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use crate::bounds::{FileStreams, Listings};
use crate::capacity::Tabs;
use crate::container::Container;
use crate::edge::Calls;
use crate::memory::{Budget, Limiter};
use crate::output::Pipe;
use crate::sockets::{Quota, Sockets};
use crate::{Config, Exit, Stream, cpu, http};

/// What the host spends on an instance before it does anything: its stack and its context.
const INSTANCE_BYTES: u64 = 64 << 10;
/// A handle, with the socket, stream or timer behind it.
const HANDLE_BYTES: u64 = 256;
/// Room for all the sockets that a pod may have, with their streams and pollables.
pub(crate) const MAX_HANDLES: usize = 32 << 10;
/// Each takes one of the agent's file descriptors.
pub(crate) const MAX_OPEN_FILES: usize = 512;
/// Random bytes are made in one go, in which the guest cannot be pre-empted.
const MAX_RANDOM_BYTES: u64 = 1 << 20;
/// What one host call may copy out of the guest, if the memory limit is not lower still.
const MAX_CALL_BYTES: u64 = 64 << 20;
/// Code yields in loops and at the start of functions, so a row of host calls with neither would
/// keep its thread. This is far longer than the slowest call on the slowest board.
const MAX_TURN: Duration = Duration::from_secs(2);

pub(crate) struct State {
    /// The WASI 0.1 context wraps the 0.2 one, so it serves every kind of guest.
    wasi: WasiP1Ctx,
    http: WasiHttpCtx,
    limiter: Limiter,
    sockets: Quota,
    tabs: Tabs,
    file_streams: FileStreams,
    listings: Listings,
    audited: Instant,
    /// Last, because it keeps the container alive until all of the above is gone.
    hooks: http::Hooks,
}

impl State {
    pub(crate) fn preview1(&mut self) -> &mut WasiP1Ctx {
        self.on_call();
        &mut self.wasi
    }

    pub(crate) fn files(&mut self) -> (&mut WasiP1Ctx, &mut Tabs) {
        self.on_call();
        (&mut self.wasi, &mut self.tabs)
    }

    pub(crate) fn pod_sockets(&mut self) -> Sockets<'_> {
        self.on_call();
        let net = &self.hooks.container.control.net;
        Sockets { table: self.wasi.ctx().table, net, quota: &self.sockets }
    }

    pub(crate) fn edge(&mut self) -> Calls<'_> {
        self.on_call();
        Calls { table: self.wasi.ctx().table, edge: &self.hooks.container.config.edge }
    }

    pub(crate) fn file_streams(&self) -> &FileStreams {
        &self.file_streams
    }

    pub(crate) fn listings(&mut self) -> (&ResourceTable, &mut Listings) {
        (self.wasi.ctx().table, &mut self.listings)
    }

    pub(crate) fn budget(&self) -> Arc<Budget> {
        self.hooks.container.control.budget.clone()
    }

    /// Every host call begins by asking for its part of the state, which is where a guest that
    /// never yields is audited. Asking cannot fail, so that guest is ended by unwinding, which
    /// wasmtime carries through its frames to the container's task.
    fn on_call(&mut self) {
        if self.audited.elapsed() < cpu::SLICE {
            return;
        }
        let verdict = self.audit().and_then(|()| {
            let is_brief = cpu::turn_so_far() < MAX_TURN;
            ensure!(is_brief, "the program spent {MAX_TURN:?} in host calls without a pause");
            Ok(())
        });
        if let Err(error) = verdict {
            self.hooks.container.control.end(Exit::from_run(error));
            std::panic::resume_unwind(Box::new(()));
        }
    }

    /// Charges for what the host holds. WASI's own code makes handles without asking, so they
    /// are counted afterwards, once in each time slice.
    fn audit(&mut self) -> wasmtime::Result<()> {
        self.listings.refund_closed(self.wasi.ctx().table);
        let (mut bytes, mut files) = (INSTANCE_BYTES, 0);
        for handle in self.wasi.ctx().table.iter_mut() {
            let handle: &dyn Any = handle;
            bytes += HANDLE_BYTES + http::bytes_held(handle);
            files += usize::from(handle.is::<Descriptor>());
        }
        self.limiter.set_host_bytes(bytes)?;
        ensure!(files <= MAX_OPEN_FILES, "the program has over {MAX_OPEN_FILES} files open");
        self.audited = Instant::now();
        Ok(())
    }
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        self.on_call();
        self.wasi.ctx()
    }
}

impl WasiHttpView for State {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        self.on_call();
        WasiHttpCtxView {
            hooks: &mut self.hooks,
            table: self.wasi.ctx().table,
            ctx: &mut self.http,
        }
    }
}

pub(crate) fn new_store(container: &Arc<Container>) -> Result<Store<State>, Exit> {
    let budget = &container.control.budget;
    let mut state = State {
        wasi: wasi_context(&container.config).map_err(Exit::from_start)?,
        http: http::context(),
        limiter: Limiter::new(budget).map_err(|_| Exit::OutOfMemory)?,
        sockets: Quota::default(),
        tabs: Tabs::new(&container.config.mounts, container.program.kind()),
        file_streams: FileStreams::new(budget.clone()),
        listings: Listings::default(),
        audited: Instant::now(),
        hooks: http::Hooks { container: container.clone() },
    };
    state.wasi.ctx().table.set_max_capacity(MAX_HANDLES);
    state.audit().map_err(Exit::from_start)?;

    let mut store = Store::new(container.program.engine(), state);
    store.limiter(|state| &mut state.limiter);
    store.set_hostcall_fuel(budget.limit().min(MAX_CALL_BYTES) as usize);
    // These include resources that the guest defines itself, and each entry of a poll list.
    store.set_max_component_handles(2 * MAX_HANDLES);
    store.set_epoch_deadline(1);
    store.epoch_deadline_callback(|mut store| {
        if store.data().audited.elapsed() >= cpu::SLICE {
            store.data_mut().audit()?;
        }
        Ok(UpdateDeadline::Yield(1))
    });
    Ok(store)
}

fn wasi_context(config: &Config) -> wasmtime::Result<WasiP1Ctx> {
    let mut wasi = WasiCtx::builder();
    wasi.args(&config.args)
        .envs(&config.env)
        .stdout(Pipe::new(config.output.clone(), Stream::Stdout))
        .stderr(Pipe::new(config.output.clone(), Stream::Stderr))
        .max_random_size(MAX_RANDOM_BYTES);
    if let Some(input) = config.output.take_input() {
        wasi.stdin(AsyncStdinStream::new(input));
    }
    for mount in &config.mounts {
        let perms = if mount.read_only { FsPerms::ReadOnly } else { FsPerms::ReadWrite };
        wasi.preopened_dir(&mount.host_path, &mount.guest_path, perms).with_context(|| {
            format!("cannot mount {} at {}", mount.host_path.display(), mount.guest_path)
        })?;
    }
    Ok(wasi.build_p1())
}
