//! MQTT over a WebSocket: its binary messages are a stream of bytes.

use bytes::BytesMut;
use futures::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;

pub const PATH: &str = "/mqtt";
/// The standard subprotocol.
pub const MQTT: &str = "mqtt";
/// The bytes of an `mqtts://` connection to the embedded broker. A proxy that opens the WebSocket's own
/// TLS sees nothing of it, and the client's certificate still arrives.
pub const MQTT_IN_TLS: &str = "skerry-mqtts";
/// The most that one message of ours holds.
pub const PIECE_BYTES: usize = 16 << 10;

pub fn config(max_message_bytes: usize) -> WebSocketConfig {
    WebSocketConfig::default()
        .read_buffer_size(4 << 10)
        .write_buffer_size(0)
        // It also holds the answers to a peer that pings and does not read.
        .max_write_buffer_size(4 * PIECE_BYTES)
        .max_frame_size(Some(max_message_bytes))
        .max_message_size(Some(max_message_bytes))
}

/// Copies both ways until either end closes.
pub async fn carry(
    socket: WebSocketStream<impl AsyncRead + AsyncWrite + Unpin>,
    bytes: impl AsyncRead + AsyncWrite,
) {
    let ((mut sink, mut messages), (mut reader, mut writer)) =
        (socket.split(), tokio::io::split(bytes));
    let receive = async {
        while let Some(Ok(message)) = messages.next().await {
            if let Message::Binary(bytes) = message
                && writer.write_all(&bytes).await.is_err()
            {
                // What that end wrote before it closed is still to be sent.
                std::future::pending::<()>().await;
            }
        }
    };
    let send = async {
        let mut buffer = BytesMut::new();
        loop {
            buffer.reserve(4 << 10);
            let read = (&mut reader).take(PIECE_BYTES as u64).read_buf(&mut buffer).await;
            if !matches!(read, Ok(1..)) || sink.send(buffer.split().freeze().into()).await.is_err()
            {
                return;
            }
        }
    };
    tokio::select! {
        () = receive => {}
        () = send => {}
    }
}
