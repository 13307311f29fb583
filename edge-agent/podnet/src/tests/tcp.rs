use std::io::ErrorKind;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::pipe::{MIN_WINDOW, WINDOW};

/// A client in pod 1 and a server in pod 2, with their pods.
async fn connected() -> ([PodNet; 2], TcpStream, TcpStream) {
    let network = Network::new();
    let pods = [pod(&network, 1), pod(&network, 2)];
    let mut listener = pods[1].listen(any(80)).unwrap();
    let client = pods[0].connect(at(2, 80).into()).await.unwrap();
    (pods, client, listener.accept().await.unwrap())
}

/// Writes until the stream pushes back, and returns how much it took.
async fn fill(stream: &mut TcpStream) -> usize {
    let mut total = 0;
    while let Some(count) = now(stream.write(&[0; 1024])).await {
        total += count.unwrap();
    }
    total
}

#[tokio::test]
async fn each_pod_has_its_own_ports_and_localhost() {
    let network = Network::new();
    let (a, b) = (pod(&network, 1), pod(&network, 2));
    let (_a80, mut b80) = (a.listen(any(80)).unwrap(), b.listen(any(80)).unwrap());
    let _private = b.listen(addr("127.0.0.1:81")).unwrap();

    let client = a.connect(at(2, 80).into()).await.unwrap();
    assert_eq!(b80.accept().await.unwrap().peer_addr(), client.local_addr());
    assert_eq!(client.local_addr().ip(), ip(1));

    assert!(b.for_container().connect(addr("127.0.0.1:81")).await.is_ok());
    for (to, error) in [
        ("127.0.0.1:81", NetError::Refused),
        ("240.0.0.2:81", NetError::Refused),
        ("240.0.1.2:80", NetError::Unreachable),
        ("248.0.0.1:80", NetError::Unreachable),
        ("0.0.0.0:80", NetError::InvalidAddress),
    ] {
        assert_eq!(a.connect(addr(to)).await.unwrap_err(), error, "{to}");
    }
    assert_eq!(b.listen(at(2, 80).into()).err(), Some(NetError::AddressInUse));
    assert_eq!(b.listen(any(81)).err(), Some(NetError::AddressInUse));
    assert_eq!(b.listen(at(1, 82).into()).err(), Some(NetError::AddressNotLocal));
    drop(b80);
    assert!(b.listen(any(80)).is_ok());
}

#[tokio::test]
async fn a_listener_on_any_ipv6_address_takes_ipv4_too() {
    let network = Network::new();
    let server = pod(&network, 1);
    let mut listener = server.listen(addr("[::]:80")).unwrap();
    let _client = network.dial(at(1, 80)).await.unwrap();
    assert_eq!(listener.accept().await.unwrap().peer_addr().ip(), GATEWAY.to_ipv6_mapped());
    assert!(server.listen(any(80)).is_ok());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_long_stream_arrives_whole_and_half_close_leaves_the_way_back_open() {
    let (pods, mut client, mut server) = connected().await;
    let sent: Vec<u8> = (0..3_000_000_u32).map(|n| (n % 251) as u8).collect();
    let receiver = tokio::spawn(async move {
        let (mut received, mut buffer) = (Vec::<u8>::new(), [0; 7001]);
        while let count @ 1.. = server.read(&mut buffer).await.unwrap() {
            received.extend(&buffer[..count]);
        }
        server.write_all(b"thanks").await.unwrap();
        received
    });
    for chunk in sent.chunks(9973) {
        soon(client.write_all(chunk)).await.unwrap();
    }
    client.shutdown().await.unwrap();
    assert!(soon(receiver).await.unwrap() == sent);
    let mut answer = String::new();
    client.read_to_string(&mut answer).await.unwrap();
    assert_eq!(answer, "thanks");
    assert_eq!(client.write(b"x").await.unwrap_err().kind(), ErrorKind::BrokenPipe);
    assert_eq!(pods[0].buffered_bytes(), 0);
}

#[tokio::test]
async fn closing_with_unread_data_resets() {
    let (_pods, mut client, mut server) = connected().await;
    client.write_all(b"unread").await.unwrap();
    server.write_u8(7).await.unwrap();
    drop(server);
    assert_eq!(client.read_u8().await.unwrap(), 7);
    assert_eq!(client.read_u8().await.unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[tokio::test]
async fn a_client_that_never_reads_spends_only_its_own_limits() {
    let network = Network::new();
    let limits = Limits { sockets: 2, buffered_bytes: WINDOW, ..Limits::default() };
    let attach = |n| network.attach(PodConfig { limits, ..PodConfig::new(ip(n), "") }).unwrap();
    let (greedy, polite, server) = (attach(1), attach(2), attach(3));
    let mut listener = server.listen(any(80)).unwrap();
    let mut open = Vec::new();
    for (client, window) in [(&greedy, WINDOW), (&greedy, MIN_WINDOW), (&polite, WINDOW)] {
        open.push(client.connect(at(3, 80).into()).await.unwrap());
        let mut accepted = listener.accept().await.unwrap();
        assert_eq!(fill(&mut accepted).await, window);
        open.push(accepted);
    }
    assert_eq!(greedy.connect(at(3, 80).into()).await.unwrap_err(), NetError::TooManySockets);
    assert_eq!((greedy.buffered_bytes(), server.buffered_bytes()), (WINDOW + MIN_WINDOW, 0));

    open.clear();
    assert_eq!(greedy.buffered_bytes(), 0);
    assert!(greedy.connect(at(3, 80).into()).await.is_ok());
}

#[tokio::test]
async fn detaching_closes_everything_and_frees_the_address() {
    let network = Network::new();
    let server = pod(&network, 1);
    let (mut listener, udp) = (server.listen(any(80)).unwrap(), server.bind_udp(any(53)).unwrap());
    let mut accepted_client = network.dial(at(1, 80)).await.unwrap();
    let mut accepted = listener.accept().await.unwrap();
    let mut waiting_client = network.dial(at(1, 80)).await.unwrap();
    let again = || network.attach(PodConfig::new(ip(1), ""));
    assert_eq!(again().unwrap_err(), AttachError::InUse(ip(1)));

    server.detach();

    for stream in [&mut accepted_client, &mut accepted, &mut waiting_client] {
        assert_eq!(soon(stream.read_u8()).await.unwrap_err().kind(), ErrorKind::ConnectionReset);
    }
    assert_eq!(soon(listener.accept()).await.unwrap_err(), NetError::Detached);
    assert_eq!(soon(udp.recv()).await.unwrap_err(), NetError::Detached);
    assert_eq!(network.dial(at(1, 80)).await.unwrap_err(), NetError::Unreachable);
    let _successor = again().unwrap().listen(any(80)).unwrap();
    drop(listener);
    assert!(network.dial(at(1, 80)).await.is_ok());
}

#[tokio::test]
async fn a_stopping_container_finishes_what_it_has_and_leaves_its_sidecar_alone() {
    let network = Network::new();
    let whole = pod(&network, 1);
    let (app, sidecar) = (whole.for_container(), whole.for_container());
    let (mut listener, _proxy) = (app.listen(any(80)).unwrap(), sidecar.listen(any(81)).unwrap());
    let _early = network.dial(at(1, 80)).await.unwrap();

    app.close_listeners();

    assert_eq!(network.dial(at(1, 80)).await.unwrap_err(), NetError::Refused);
    let _to_sidecar = network.dial(at(1, 81)).await.unwrap();
    assert!(now(app.drained()).await.is_none(), "a connection waits to be accepted");
    let accepted = listener.accept().await.unwrap();
    assert!(now(listener.accept()).await.is_none());
    assert!(now(app.drained()).await.is_none());
    drop(accepted);
    soon(app.drained()).await;
    assert!(now(whole.drained()).await.is_none());

    whole.close_listeners();
    assert_eq!(network.dial(at(1, 81)).await.unwrap_err(), NetError::Refused);
}

#[tokio::test]
async fn a_drain_waits_for_a_half_closed_client_but_not_for_one_that_has_gone() {
    for accept in [false, true] {
        let network = Network::new();
        let server = pod(&network, 1);
        let mut listener = server.listen(any(80)).unwrap();
        let mut client = network.dial(at(1, 80)).await.unwrap();
        client.write_all(b"question").await.unwrap();
        client.shutdown_write();
        let accepted = if accept { Some(listener.accept().await.unwrap()) } else { None };
        if let Some(stream) = &accepted {
            stream.send(b"unread answer".into()).unwrap();
            stream.shutdown_write();
        }
        assert!(now(server.drained()).await.is_none(), "accepted: {accept}");
        drop(client);
        assert!(now(server.drained()).await.is_some(), "accepted: {accept}");
    }
}
