//! A switched connection as two queues, of a WebSocket's messages or of plain bytes.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::{SinkExt, StreamExt};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};

/// Of a message or frame from a client. kubectl's are 32 KiB.
pub(super) const MAX_MESSAGE_BYTES: usize = 1 << 20;
pub(super) const READ_BYTES: usize = 16 << 10;
/// A full queue slows its sender down.
pub(super) const QUEUE: usize = 4;
/// Finds a client that has left while its input was waiting for the pod.
const PING_EVERY: Duration = Duration::from_secs(30);
/// For the client to hang up first. Closing over unread input could lose it the last output.
const LINGER: Duration = Duration::from_secs(5);

pub(super) struct Wire {
    pub incoming: mpsc::Receiver<Bytes>,
    pub outgoing: mpsc::Sender<Bytes>,
}

/// Until the client has left, or `talk` has ended and all that it sent is written.
pub(super) async fn run<F: Future<Output = ()>>(
    upgraded: Upgraded,
    websocket: bool,
    talk: impl FnOnce(Wire) -> F,
) {
    let ((arrivals, incoming), (outgoing, departures)) =
        (mpsc::channel(QUEUE), mpsc::channel(QUEUE));
    let (io, talking) = (TokioIo::new(upgraded), talk(Wire { incoming, outgoing }));
    let talking = async {
        talking.await;
        std::future::pending::<()>().await;
    };
    let carrying = async {
        if websocket {
            messages(io, arrivals, departures).await;
        } else {
            plain(io, arrivals, departures).await;
        }
    };
    tokio::select! {
        () = talking => {}
        () = carrying => {}
    }
}

async fn messages(
    io: TokioIo<Upgraded>,
    arrivals: mpsc::Sender<Bytes>,
    mut departures: mpsc::Receiver<Bytes>,
) {
    let config = WebSocketConfig::default()
        .read_buffer_size(READ_BYTES)
        .max_write_buffer_size(MAX_MESSAGE_BYTES)
        .max_frame_size(Some(MAX_MESSAGE_BYTES))
        .max_message_size(Some(MAX_MESSAGE_BYTES));
    let (mut sink, mut stream) =
        WebSocketStream::from_raw_socket(io, Role::Server, Some(config)).await.split();
    let read = async {
        while let Some(Ok(message)) = stream.next().await {
            if message.is_binary() || message.is_text() {
                let _ = arrivals.send(message.into_data()).await;
            }
        }
    };
    let write = async {
        while let Some(next) = timeout(PING_EVERY, departures.recv()).await.transpose() {
            sink.send(next.map_or(Message::Ping(Bytes::new()), Message::Binary)).await.ok()?;
        }
        let close = CloseFrame { code: CloseCode::Normal, reason: "".into() };
        sink.send(Message::Close(Some(close))).await.ok()?;
        sleep(LINGER).await;
        Some(())
    };
    tokio::select! {
        () = read => {}
        _ = write => {}
    }
}

async fn plain(
    io: TokioIo<Upgraded>,
    arrivals: mpsc::Sender<Bytes>,
    mut departures: mpsc::Receiver<Bytes>,
) {
    let (mut reader, mut writer) = tokio::io::split(io);
    let read = async {
        loop {
            let mut bytes = BytesMut::with_capacity(READ_BYTES);
            let Ok(1..) = reader.read_buf(&mut bytes).await else { break };
            let _ = arrivals.send(bytes.freeze()).await;
        }
    };
    let write = async {
        while let Some(next) = timeout(PING_EVERY, departures.recv()).await.transpose() {
            writer.write_all(&next.unwrap_or_else(|_| super::spdy::ping())).await.ok()?;
            writer.flush().await.ok()?;
        }
        writer.shutdown().await.ok()?;
        sleep(LINGER).await;
        Some(())
    };
    tokio::select! {
        () = read => {}
        _ = write => {}
    }
}
