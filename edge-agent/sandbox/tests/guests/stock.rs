//! Runs a command component on wasmtime-wasi's own sockets, which ours are compared with: here by
//! what a guest observes, and in the benchmarks by speed.

use std::net::SocketAddr;

use wasmtime::component::{Component, Linker, ResourceTable};
use wasmtime::{Engine, Store};
use wasmtime_wasi::p2::bindings::CommandPre;
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;
use wasmtime_wasi::sockets::SocketAddrUse;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

struct Host(WasiCtx, ResourceTable);

impl WasiView for Host {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.0, table: &mut self.1 }
    }
}

#[derive(Clone)]
pub(crate) struct Stock(CommandPre<Host>);

impl Stock {
    pub(crate) fn compile(wasm: &[u8]) -> Self {
        let engine = Engine::default();
        let mut linker = Linker::new(&engine);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker).unwrap();
        let component = Component::new(&engine, wasm).unwrap();
        Self(CommandPre::new(linker.instantiate_pre(&component).unwrap()).unwrap())
    }

    /// `line` is split at spaces. Dropping the future stops a guest that waits.
    pub(crate) async fn run(&self, line: &str, stdout: MemoryOutputPipe) {
        let mut wasi = WasiCtx::builder();
        wasi.arg("guest").args(&line.split(' ').collect::<Vec<_>>());
        wasi.stdout(stdout).inherit_stderr();
        wasi.allow_tcp(true).allow_udp(true).allow_ip_name_lookup(true);
        wasi.socket_addr_check(|address, purpose| {
            Box::pin(std::future::ready(stays_on_loopback(address, purpose)))
        });
        let mut store = Store::new(self.0.engine(), Host(wasi.build(), ResourceTable::new()));
        let command = self.0.instantiate_async(&mut store).await.unwrap();
        command.wasi_cli_run().call_run(&mut store).await.unwrap().unwrap();
    }
}

/// A bind sends nothing, so the kernel is left to refuse an address that it lacks.
fn stays_on_loopback(address: SocketAddr, purpose: SocketAddrUse) -> bool {
    address.ip().is_loopback() || matches!(purpose, SocketAddrUse::TcpBind | SocketAddrUse::UdpBind)
}
