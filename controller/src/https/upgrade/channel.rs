//! One of the channels that share a connection, and how a WebSocket numbers them.

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::spdy;
use super::wire::{QUEUE, Wire};

/// From version 5 of the protocol: the client has ended the channel that the next byte names.
const CLOSE: u8 = 255;

pub(super) struct Channel {
    pub input: mpsc::Receiver<Bytes>,
    pub output: Outlet,
    /// The client wants no more of it, in either direction.
    pub reset: CancellationToken,
}

#[derive(Clone)]
pub(super) struct Outlet {
    pub wire: mpsc::Sender<Bytes>,
    pub address: Address,
}

#[derive(Clone, Copy)]
pub(super) enum Address {
    /// The first byte of each message of a WebSocket.
    Numbered(u8),
    Spdy(u32),
}

impl Outlet {
    /// A client that has left ends the whole conversation, so nothing here reports it.
    pub(super) async fn send(&self, data: &[u8]) {
        let framed = match self.address {
            Address::Numbered(number) => [&[number], data].concat().into(),
            Address::Spdy(stream) => spdy::data(stream, data, false),
        };
        let _ = self.wire.send(framed).await;
    }

    /// A numbered channel ends only with its WebSocket.
    pub(super) async fn finish(&self) {
        if let Address::Spdy(stream) = self.address {
            let _ = self.wire.send(spdy::data(stream, &[], true)).await;
        }
    }
}

/// The first `count` channels of a WebSocket, and what has to run to fill their inputs.
pub(super) fn numbered(wire: Wire, count: u8) -> (Vec<Channel>, impl Future<Output = ()>) {
    let Wire { mut incoming, outgoing } = wire;
    let channel = |number| {
        let (sender, input) = mpsc::channel(QUEUE);
        let output = Outlet { wire: outgoing.clone(), address: Address::Numbered(number) };
        (Some(sender), Channel { input, output, reset: CancellationToken::new() })
    };
    let (mut inputs, channels): (Vec<_>, Vec<_>) = (0..count).map(channel).unzip();
    let sort = async move {
        while let Some(message) = incoming.recv().await {
            match *message {
                [CLOSE, number] => drop(inputs.get_mut(usize::from(number)).map(Option::take)),
                [number, _, ..] => {
                    if let Some(Some(input)) = inputs.get(usize::from(number)) {
                        let _ = input.send(message.slice(1..)).await;
                    }
                }
                _ => {}
            }
        }
    };
    (channels, sort)
}
