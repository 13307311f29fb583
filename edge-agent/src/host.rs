//! What the controller may ask of the device itself: its checks, and a way to its own ports.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use skerry_io::{Duplex, Piece};
use skerry_protocol::tunnel::Verdict;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, mpsc};

use crate::RunArgs;
use crate::task::blocking;

const MAX_TUNNELS: usize = 16;

pub(crate) struct Host {
    args: Arc<RunArgs>,
    tunnels: Semaphore,
    checks: Semaphore,
}

/// Reads `--allow-tunnel`.
pub(crate) fn tunnel_address(text: &str) -> Result<SocketAddr, &'static str> {
    let on_loopback = |port| SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), port);
    let address = text.parse().or_else(|_| text.parse().map(on_loopback)).ok();
    address.filter(|it| it.port() != 0).ok_or("write it as PORT, or as IP:PORT")
}

impl Host {
    pub(crate) fn new(args: Arc<RunArgs>) -> Self {
        Self { args, tunnels: Semaphore::new(MAX_TUNNELS), checks: Semaphore::new(1) }
    }

    pub(crate) async fn doctor(&self, out: &mpsc::Sender<Piece>) -> Result<(), String> {
        let _turn = self.checks.acquire().await;
        let (args, out, runtime) =
            (self.args.clone(), out.clone(), tokio::runtime::Handle::current());
        // A check may wait for a failing card, which the link must not.
        let (is_well, text) = blocking(move || {
            let mut text = String::new();
            (runtime.block_on(crate::doctor(&args, |line| text += &format!("{line}\n"))), text)
        })
        .await;
        let _ = out.send(Ok(text.into())).await;
        if is_well { Ok(()) } else { Err("a check has failed".into()) }
    }

    pub(crate) async fn tunnel(&self, port: u16, tunnel: &mut Duplex) -> Result<(), String> {
        let to = self.args.allow_tunnels.iter().find(|it| it.port() == port).ok_or_else(|| {
            format!("the device allows no tunnel to port {port}; that takes --allow-tunnel {port} in its own settings")
        })?;
        let _slot =
            self.tunnels.try_acquire().map_err(|_| format!("{MAX_TUNNELS} tunnels are open"))?;
        let carried = async {
            let mut stream = TcpStream::connect(to).await?;
            stream.set_nodelay(true)?;
            tracing::info!("opened a tunnel to {to}");
            tunnel.write_u8(Verdict::Open as u8).await?;
            tunnel.splice(&mut stream).await
        };
        carried.await.map_err(|error| format!("{to} on the device: {error}"))
    }
}
