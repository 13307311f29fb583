//! `skerry node logs`, `doctor` and `tunnel`.

use std::io::{self, Read, Write};

use anyhow::{Result, bail};
use skerry_protocol::NodeName;
use skerry_protocol::api::Request;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;

use super::request;
use crate::api::Api;
use crate::client::logs::Lines;
use crate::output::print;

const PIECE_BYTES: usize = 16 << 10;

#[derive(clap::Args)]
pub(crate) struct Logs {
    name: NodeName,
    /// Go on printing
    #[arg(short, long)]
    follow: bool,
    /// Only the last lines
    #[arg(long, value_name = "COUNT")]
    tail: Option<u64>,
}

#[derive(clap::Args)]
pub(crate) struct Tunnel {
    name: NodeName,
    /// One that the device allows with --allow-tunnel
    #[arg(default_value_t = 22, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
}

pub(super) async fn logs(api: &Api, Logs { name, follow, tail }: Logs) -> Result<()> {
    let mut request = request(&name, "logs").with_param("follow", follow);
    if let Some(lines) = tail {
        request = request.with_param("tailLines", lines);
    }
    show(api, request).await
}

pub(super) async fn show(api: &Api, request: Request) -> Result<()> {
    let (mut pieces, mut lines) = (api.stream(request).await?, Lines::new(String::new(), true));
    while let Some(piece) = pieces.recv().await {
        match piece {
            Ok(bytes) => print(lines.push(&bytes))?,
            Err(why) => bail!(why),
        }
    }
    print(lines.finish())
}

/// Ends when the device's side does, whether or not standard input has.
pub(super) async fn tunnel(api: &Api, Tunnel { name, port }: Tunnel) -> Result<()> {
    let tunnel = api.tunnel(request(&name, "tunnel").with_param("port", port)).await?;
    let (mut from_device, mut to_device) = tokio::io::split(tunnel);
    // On threads, since a reader or a writer that stalls must not stop the session.
    let ((typed, mut input), (shown, mut output)) = (mpsc::channel(1), mpsc::channel::<Vec<u8>>(1));
    std::thread::Builder::new().spawn(move || {
        let mut piece = [0; PIECE_BYTES];
        while let Ok(length @ 1..) = io::stdin().read(&mut piece) {
            typed.blocking_send(piece[..length].to_vec()).ok()?;
        }
        Some(())
    })?;
    let writer = tokio::task::spawn_blocking(move || {
        let mut out = io::stdout();
        std::iter::from_fn(|| output.blocking_recv())
            .try_for_each(|it| out.write_all(&it).and_then(|()| out.flush()))
    });
    let send = async {
        while let Some(piece) = input.recv().await {
            to_device.write_all(&piece).await?;
        }
        to_device.shutdown().await
    };
    let receive = async move {
        let mut piece = vec![0; PIECE_BYTES];
        loop {
            let length = from_device.read(&mut piece).await?;
            if length == 0 || shown.send(piece[..length].to_vec()).await.is_err() {
                return io::Result::Ok(());
            }
        }
    };
    // A failure to send shows in what is received.
    let received = tokio::select! {
        received = receive => received,
        never = async { (drop(send.await), std::future::pending().await).1 } => never,
    };
    writer.await??;
    Ok(received?)
}
