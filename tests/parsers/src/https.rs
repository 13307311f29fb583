//! What the HTTPS door reads besides HTTP and JSON: protobuf bodies, and SPDY.
//!
//! The readers are private to the controller, which is far too large to instrument for their sake.
//! So their files are compiled here a second time.

#[path = "../../../controller/src/https/upgrade/channel.rs"]
#[allow(dead_code, reason = "only the reader is used")]
mod channel;
#[path = "../../../controller/src/https/upgrade/headers.rs"]
mod headers;
#[path = "../../../controller/src/https/protobuf/mod.rs"]
#[allow(dead_code, reason = "only the reader is used")]
mod protobuf;
#[path = "../../../controller/src/https/upgrade/spdy.rs"]
#[allow(dead_code, reason = "only the reader is used")]
mod spdy;

/// The connection as SPDY's reader sees it, with queues so long that it never waits.
mod wire {
    use bytes::Bytes;
    use tokio::sync::mpsc;

    pub(super) const MAX_MESSAGE_BYTES: usize = 1 << 20;
    pub(super) const QUEUE: usize = 1 << 20;

    pub(super) struct Wire {
        pub incoming: mpsc::Receiver<Bytes>,
        pub outgoing: mpsc::Sender<Bytes>,
    }
}

use bytes::Bytes;
use futures::FutureExt;
use skerry_objects::Kind;
use tokio::sync::mpsc;

use self::wire::{QUEUE, Wire};

pub(crate) fn check(input: &[u8]) -> bool {
    if input.starts_with(b"k8s") {
        return body(input);
    }
    // How the network cuts the bytes makes no difference.
    let whole = conversation(input, input.len().max(1));
    assert_eq!(conversation(input, 7), whole);
    !whole.is_empty()
}

fn body(input: &[u8]) -> bool {
    match protobuf::decode(input) {
        Ok((object, _)) => {
            if let Ok(kind) = Kind::of(&object) {
                crate::manifests::stores(kind, object, None);
            }
            true
        }
        Err(status) => {
            assert!((400..500).contains(&status.code), "{status:?}");
            false
        }
    }
}

/// The streams that a client opens by sending `input`, each with its data.
fn conversation(input: &[u8], piece: usize) -> Vec<(headers::Headers, Vec<Bytes>)> {
    let ((client, incoming), (outgoing, _replies)) = (mpsc::channel(QUEUE), mpsc::channel(QUEUE));
    input.chunks(piece).for_each(|bytes| client.try_send(Bytes::copy_from_slice(bytes)).unwrap());
    drop(client);
    let (opened, mut streams) = mpsc::channel(QUEUE);
    let ended = spdy::accept(Wire { incoming, outgoing }, opened).now_or_never();
    assert!(ended.is_some(), "the reader waits for a client that has left");
    let streams = std::iter::from_fn(|| streams.try_recv().ok());
    let data =
        |mut it: channel::Channel| Vec::from_iter(std::iter::from_fn(|| it.input.try_recv().ok()));
    streams.map(|(headers, channel)| (headers, data(channel))).collect()
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let field = |number: u8, parts: &[&[u8]]| {
        let content = parts.concat();
        [&[number << 3 | 2, content.len() as u8][..], &content].concat()
    };
    let pair = |number, key: &str, value: &[u8]| {
        field(number, &[&field(1, &[key.as_bytes()]), &field(2, &[value])])
    };
    let metadata = field(1, &[&field(1, &[b"a"]), &field(8, &[&[8, 1]]), &pair(11, "app", b"a")]);
    let object = |version, kind: &str, rest: Vec<u8>| {
        [&b"k8s\0"[..], &pair(1, version, kind.as_bytes()), &field(2, &[&metadata, &rest])].concat()
    };
    let pod = field(2, &[&pair(2, "main", b"a:v1")]);
    let mut seeds = vec![
        object("v1", "ConfigMap", pair(2, "k", b"v")),
        object("v1", "Secret", pair(2, "k", b"v")),
        object("v1", "Service", field(2, &[&field(1, &[&[3 << 3, 80], &field(4, &[&[16, 81]])])])),
        object("apps/v1", "Deployment", field(2, &[&[8, 2], &field(3, &[&metadata, &pod])])),
        object("v1", "Pod", pod),
    ];

    let frame = |first: u32, flags: u32, payload: &[u8]| {
        [&first.to_be_bytes()[..], &(flags << 24 | payload.len() as u32).to_be_bytes(), payload]
            .concat()
    };
    // Stream 1 and its priority, then zlib's header and a stored block with the header `port: 80`.
    let open =
        b"\0\0\0\x01\0\0\0\0\0\0\x78\x01\0\x12\0\xed\xff\0\0\0\x01\0\0\0\x04port\0\0\0\x0280";
    let frames = [
        frame(0x8003_0001, 0, open),
        frame(1, 0, b"data"),
        frame(0x8003_0006, 0, &[0, 0, 0, 1]),
        frame(1, 1, b""),
        frame(0x8003_0003, 0, &[0, 0, 0, 1, 0, 0, 0, 5]),
    ];
    seeds.push(frames.concat());
    seeds
}
