//! `wasi:sockets`: as wasmtime's own, and safe from bad neighbours.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;
use std::task::{Context, Poll, Waker};

use skerry_podnet::{Limits, Network, TcpStream};
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;

use crate::rig::*;
use crate::stock::Stock;

/// What was observed, by stock sockets on Linux and by ours. docs/workloads.md lists these too.
const DIFFERENCES: &[(&str, &str, &str)] = &[
    // Stock sockets answer before a step is finished. Ours keep to the specification's states.
    ("tcp binding, local-address", "ok", "invalid-state"),
    ("tcp about to listen, accept", "would-block", "invalid-state"),
    ("tcp about to listen, is-listening", "true", "false"),
    ("tcp connecting, remote-address", "ok", "invalid-state"),
    // They repeat why a connect failed at every call. The specification has `finish-connect` say.
    ("tcp being refused, local-address", "connection-refused", "ok"),
    ("tcp being refused, remote-address", "connection-refused", "invalid-state"),
    ("tcp being refused, set-listen-backlog-size", "connection-refused", "invalid-state"),
    ("tcp being refused, hop-limit", "connection-refused", "ok"),
    ("tcp closed, local-address", "connection-refused", "invalid-state"),
    ("tcp closed, remote-address", "connection-refused", "invalid-state"),
    ("tcp closed, set-listen-backlog-size", "connection-refused", "invalid-state"),
    ("tcp closed, hop-limit", "connection-refused", "ok"),
    // Linux's SO_REUSEADDR puts the refusal off until `listen`.
    ("tcp bind to a port that is bound but idle", "ok", "address-in-use"),
    // Linux forgets the peer, which makes servers fail between `accept` and their first log line.
    ("reset, remote-address", "invalid-state", "ok"),
    // `wasi:io` has a stream closed once it has reported a failure.
    ("reset, write on", "failed", "closed"),
    // As the first four.
    ("udp binding, local-address", "ok", "invalid-state"),
    ("udp binding, stream", "ok", "invalid-state"),
    // The specification forbids mapped addresses in an answer.
    ("look up '::ffff:192.0.2.1'", "<::ffff:192.0.2.1>", "<192.0.2.1>"),
];

/// What a direction of a connection holds at most, and when its pod's allowance is spent.
const WINDOW: usize = 128 << 10;
const SMALL_WINDOW: usize = 4 << 10;

static STOCK: LazyLock<Stock> = LazyLock::new(|| Stock::compile(&wasm("sockets")));

async fn on_stock(line: &str) -> String {
    let stdout = MemoryOutputPipe::new(1 << 20);
    soon(STOCK.run(line, stdout.clone())).await;
    String::from_utf8(stdout.contents().into()).unwrap()
}

fn start(pod: &Pod, line: &str) -> Guest {
    pod.start(&SOCKETS, line, |_| {})
}

fn differences<'a>(stock: &'a str, ours: &'a str) -> Vec<(&'a str, &'a str, &'a str)> {
    let read = |text: &'a str| text.lines().map(|line| line.rsplit_once(": ").unwrap());
    let seen: BTreeMap<_, _> = read(ours).collect();
    assert_eq!([stock.lines().count(), ours.lines().count()], [seen.len(); 2], "{stock}\n{ours}");
    let both = read(stock).map(|(what, stock)| (what, stock, seen[what]));
    both.filter(|(_, stock, ours)| stock != ours).collect()
}

#[tokio::test]
async fn a_guest_observes_what_it_does_on_stock_sockets() {
    // An address that nothing else uses, so that a port which the guest closes stays closed.
    let stock = on_stock("probe 127.255.0.1").await;
    assert!(stock.lines().count() > 300, "{stock}");
    for address in ["127.255.0.1", "240.0.0.1"] {
        let ours = start(&Pod::alone(), &format!("probe {address}")).result().await.unwrap();
        assert_eq!(differences(&stock, &ours), DIFFERENCES, "at {address}");
    }
}

#[tokio::test]
async fn so_it_does_over_ipv6() {
    let ours = start(&Pod::alone(), "probe-ipv6").result().await.unwrap();
    for line in ["the server sees: ::1", "read: \"six\"", "third is from the sender: true"] {
        assert!(ours.contains(line), "{ours}");
    }
    // A pod has `::1` even on a host without IPv6, where there is nothing to compare with.
    if std::net::UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).is_ok() {
        assert_eq!(ours, on_stock("probe-ipv6").await);
    }
}

/// Writes without waiting until the stream takes no more, and returns how much it took.
fn stuff(stream: &TcpStream) -> usize {
    let mut total = 0;
    while let Poll::Ready(room) = stream.poll_writable(&mut Context::from_waker(Waker::noop())) {
        total += room.unwrap();
        stream.send(vec![0; room.unwrap()]).unwrap();
        assert!(total <= WINDOW);
    }
    total
}

#[tokio::test]
async fn a_pod_that_opens_sockets_without_end_hits_its_own_limit() {
    let network = Network::new();
    let [server, hog, neighbour] = [1, 2, 3].map(|number| Pod::on(&network, number, ""));
    let _server = server.start(&HELLO, "", |_| {}).printed("listening").await;
    let _deaf = start(&server, "deaf 0.0.0.0:81").printed("listening").await;
    let refusal = format!("refused after {}: new-socket-limit", Limits::default().sockets);
    for kind in ["tcp", "udp"] {
        start(&hog, &format!("hoard {kind}")).printed(&refusal).await;
    }
    let hoard = start(&hog, "hoard 240.0.0.1:81").printed(&refusal).await;
    // The limit is the pod's, so a second container is no way round it.
    start(&hog, "hoard 240.0.0.1:81").printed("refused after 0: new-socket-limit").await;
    assert!(neighbour.toolbox("get 240.0.0.1").result().await.unwrap().starts_with("Hello"));

    hoard.running.kill();
    hoard.exit().await;
    assert!(hog.toolbox("get 240.0.0.1").result().await.unwrap().starts_with("Hello"));
}

#[tokio::test]
async fn a_client_that_never_reads_pays_for_what_waits() {
    let network = Network::new();
    let [server, hog, neighbour] = [1, 2, 3].map(|number| Pod::on(&network, number, ""));
    let Limits { sockets, buffered_bytes, .. } = Limits::default();
    let mut listener = server.net.listen((Ipv4Addr::UNSPECIFIED, 80).into()).unwrap();
    let hoard = start(&hog, "hoard 240.0.0.1:80").printed("refused").await;
    let (mut streams, mut waiting) = (Vec::new(), 0);
    for _ in 0..sockets {
        streams.push(soon(listener.accept()).await.unwrap());
        waiting += stuff(streams.last().unwrap());
    }
    assert!((buffered_bytes..=buffered_bytes + sockets * SMALL_WINDOW).contains(&waiting));
    assert!(hoard.running.usage().memory_bytes > waiting as u64);
    assert_eq!((hog.net.buffered_bytes(), server.net.buffered_bytes()), (waiting, 0));

    let _other = neighbour.net.connect(server.port(80).into()).await.unwrap();
    assert_eq!(stuff(&soon(listener.accept()).await.unwrap()), WINDOW);
}

#[tokio::test]
async fn a_server_that_never_reads_stalls_only_the_connections_to_it() {
    let network = Network::new();
    let [deaf, sink, client] = [1, 2, 3].map(|number| Pod::on(&network, number, ""));
    let _deaf = start(&deaf, "deaf 0.0.0.0:80").printed("listening").await;
    let _sink = sink.toolbox("tcp-echo 7").printed("listening").await;
    let mut stalled = Vec::new();
    for _ in 0..64 {
        stalled.push(client.net.connect(deaf.port(80).into()).await.unwrap());
        stuff(stalled.last().unwrap());
    }
    let most = Limits::default().buffered_bytes + stalled.len() * SMALL_WINDOW;
    assert!(client.net.buffered_bytes() <= most);
    assert_eq!(client.toolbox("tcp-send 240.0.0.2:7 4").result().await.unwrap(), "4096\n");
}
