//! As much of SPDY 3 as Kubernetes' clients speak: they open the streams, and know no flow control.

use std::collections::HashMap;

use bytes::{Buf, Bytes, BytesMut};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::channel::{Address, Channel, Outlet};
use super::headers::{Codec, Headers};
use super::wire::{MAX_MESSAGE_BYTES, QUEUE, Wire};

/// Of one connection. A forwarded connection takes two.
const MAX_STREAMS: usize = 256;

/// The first word of a control frame is this and its type; that of a data frame is its stream.
const CONTROL: u32 = 0x8003_0000;
const SYN_STREAM: u32 = CONTROL | 1;
const SYN_REPLY: u32 = CONTROL | 2;
const RST_STREAM: u32 = CONTROL | 3;
const PING: u32 = CONTROL | 6;
const FIN: u8 = 1;
const REFUSED: u32 = 3;

fn frame(first: u32, flags: u8, parts: &[&[u8]]) -> Bytes {
    let payload = parts.concat();
    let second = u32::from(flags) << 24 | payload.len() as u32;
    [&first.to_be_bytes(), &second.to_be_bytes(), &payload[..]].concat().into()
}

pub(super) fn data(stream: u32, data: &[u8], last: bool) -> Bytes {
    frame(stream, if last { FIN } else { 0 }, &[data])
}

/// A server's pings have even numbers.
pub(super) fn ping() -> Bytes {
    frame(PING, 0, &[&2_u32.to_be_bytes()])
}

struct Open {
    /// `None` once the client has ended its direction.
    input: Option<mpsc::Sender<Bytes>>,
    reset: CancellationToken,
}

/// Hands over the streams that the client opens, and feeds them. Ends with the connection, or at the
/// first thing that is not SPDY.
pub(super) async fn accept(wire: Wire, opened: mpsc::Sender<(Headers, Channel)>) -> Option<()> {
    let Wire { mut incoming, outgoing } = wire;
    let (mut buffer, mut codec, mut streams) = (BytesMut::new(), Codec::new(), HashMap::new());
    loop {
        let (first, flags, mut payload) = next_frame(&mut buffer, &mut incoming).await?;
        let id = match first {
            SYN_STREAM => {
                let id = payload.try_get_u32().ok().filter(|id| *id <= i32::MAX.cast_unsigned())?;
                // After the associated stream and the priority, which mean nothing here.
                let headers = codec.read(payload.get(6..)?)?;
                if streams.len() >= MAX_STREAMS {
                    let refusal =
                        frame(RST_STREAM, 0, &[&id.to_be_bytes(), &REFUSED.to_be_bytes()]);
                    outgoing.send(refusal).await.ok()?;
                    continue;
                }
                let reply = frame(SYN_REPLY, 0, &[&id.to_be_bytes(), &codec.reply()]);
                outgoing.send(reply).await.ok()?;
                let ((sender, input), reset) = (mpsc::channel(QUEUE), CancellationToken::new());
                streams.insert(id, Open { input: Some(sender), reset: reset.clone() });
                let output = Outlet { wire: outgoing.clone(), address: Address::Spdy(id) };
                let _ = opened.send((headers, Channel { input, output, reset })).await;
                id
            }
            RST_STREAM => {
                if let Some(stream) = streams.remove(&payload.try_get_u32().ok()?) {
                    stream.reset.cancel();
                }
                continue;
            }
            PING if payload.last()? % 2 == 1 => {
                outgoing.send(frame(PING, 0, &[&payload])).await.ok()?;
                continue;
            }
            CONTROL.. => continue,
            id => {
                if let Some(Open { input: Some(input), .. }) = streams.get(&id) {
                    let _ = input.send(payload).await;
                }
                id
            }
        };
        if let Some(stream) = streams.get_mut(&id).filter(|_| flags & FIN != 0) {
            stream.input = None;
        }
        // Whoever is done with a stream cancels it, as the client does by a reset.
        streams.retain(|_, stream| !stream.reset.is_cancelled());
    }
}

async fn next_frame(
    buffer: &mut BytesMut,
    incoming: &mut mpsc::Receiver<Bytes>,
) -> Option<(u32, u8, Bytes)> {
    loop {
        if let Some(mut head) = buffer.get(..8) {
            let (first, flags, length) = (head.get_u32(), head.get_u8(), head.get_uint(3) as usize);
            if length > MAX_MESSAGE_BYTES {
                return None;
            }
            if buffer.len() >= 8 + length {
                buffer.advance(8);
                return Some((first, flags, buffer.split_to(length).freeze()));
            }
        }
        buffer.extend(incoming.recv().await?);
    }
}
