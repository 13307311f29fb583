//! Doors and egress, against real sockets on the loopback.

use std::io::ErrorKind;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net as real;

use super::*;
use crate::route::{Near, Route};

const LOOPBACK: &str = "127.0.0.1:0";

fn granted(network: &Network, number: u8, grants: &str) -> PodNet {
    let egress = Grant::parse_list(grants).unwrap();
    network.attach(PodConfig { egress, ..PodConfig::new(ip(number), "default") }).unwrap()
}

/// Sends more than any buffer holds, half-closes, and expects it all back.
async fn echo_through(client: impl AsyncRead + AsyncWrite, server: impl AsyncRead + AsyncWrite) {
    let (mut client, mut server) = (Box::pin(client), Box::pin(server));
    let sent: Vec<u8> = (0..1_000_000_u32).map(|n| (n % 251) as u8).collect();
    let ask = async {
        client.write_all(&sent).await.unwrap();
        client.shutdown().await.unwrap();
        let mut back = Vec::new();
        client.read_to_end(&mut back).await.unwrap();
        back
    };
    let answer = async move {
        let mut all = Vec::new();
        server.read_to_end(&mut all).await.unwrap();
        server.write_all(&all).await.unwrap();
    };
    assert!(soon(async { tokio::join!(ask, answer) }).await.0 == sent);
}

/// A reset can arrive before `connect` has returned.
pub(super) async fn is_turned_away(door: SocketAddr) -> bool {
    let attempt = async { real::TcpStream::connect(door).await?.read_u8().await };
    soon(attempt).await.is_err_and(|error| error.kind() == ErrorKind::ConnectionReset)
}

#[tokio::test]
async fn a_tcp_door_leads_to_a_service_and_frees_its_port_on_drop() {
    let network = Network::new();
    serve(&network, vec![web(Transport::Tcp, &[1])]);
    let door = network.open_door(Transport::Tcp, addr(LOOPBACK), WEB).unwrap();
    let address = door.local_addr();
    let reopen = || network.open_door(Transport::Tcp, address, WEB);
    assert!(matches!(reopen(), Err(DoorError::InUse(Transport::Tcp, _))));
    assert!(is_turned_away(address).await, "the Service has no endpoint yet");

    let server = pod(&network, 1);
    server.set_ready(true);
    let mut listener = server.listen(any(8080)).unwrap();
    let client = real::TcpStream::connect(address).await.unwrap();
    let accepted = soon(listener.accept()).await.unwrap();
    assert_eq!(accepted.peer_addr().ip(), GATEWAY);

    drop(door);
    reopen().unwrap();
    echo_through(client, accepted).await;
}

#[tokio::test]
async fn a_full_door_turns_clients_away_until_one_leaves() {
    use rustix::process::{Resource, getrlimit, setrlimit};
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.current.map(|current| current.max(4096));
    setrlimit(Resource::Nofile, files).unwrap();

    let network = Network::new();
    let mut listener = pod(&network, 1).listen(any(80)).unwrap();
    let door = network.open_door(Transport::Tcp, addr(LOOPBACK), at(1, 80)).unwrap();
    let mut open = Vec::new();
    for _ in 0..MAX_DOOR_CONNECTIONS {
        let client = real::TcpStream::connect(door.local_addr()).await.unwrap();
        open.push((client, soon(listener.accept()).await.unwrap()));
    }
    assert!(is_turned_away(door.local_addr()).await);
    open.pop();
    let retry = async { while is_turned_away(door.local_addr()).await {} };
    tokio::select! {
        accepted = soon(listener.accept()) => assert!(accepted.is_ok()),
        () = retry => panic!("the client was neither served nor turned away"),
    }
}

#[tokio::test]
async fn a_client_that_pauses_still_gets_all_that_the_pod_sent_before_closing() {
    let network = Network::new();
    let mut listener = pod(&network, 1).listen(any(80)).unwrap();
    let door = network.open_door(Transport::Tcp, addr(LOOPBACK), at(1, 80)).unwrap();
    let socket = real::TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let mut client = socket.connect(door.local_addr()).await.unwrap();
    soon(listener.accept()).await.unwrap().write_all(&[7; 100_000]).await.unwrap();

    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(100)).await;
    tokio::time::resume();
    assert_eq!(soon(client.read_to_end(&mut Vec::new())).await.unwrap(), 100_000);
}

#[tokio::test]
async fn a_udp_door_keeps_its_clients_apart() {
    let network = Network::new();
    let server = pod(&network, 1).bind_udp(any(53)).unwrap();
    let door = network.open_door(Transport::Udp, addr(LOOPBACK), at(1, 53)).unwrap();
    let mut clients = Vec::new();
    for n in 0..2 {
        let client = real::UdpSocket::bind(LOOPBACK).await.unwrap();
        client.send_to(&[n], door.local_addr()).await.unwrap();
        clients.push((n, client, soon(server.recv()).await.unwrap()));
    }
    for (n, client, request) in clients {
        server.send_to(request.data, request.from).unwrap();
        let mut buffer = [9; 2];
        assert_eq!(soon(client.recv_from(&mut buffer)).await.unwrap(), (1, door.local_addr()));
        assert_eq!(buffer[0], n);
    }
}

#[tokio::test]
async fn only_a_grant_reaches_the_hosts_loopback() {
    let network = Network::new();
    let host = real::TcpListener::bind(LOOPBACK).await.unwrap();
    let address = host.local_addr().unwrap();
    assert_eq!(pod(&network, 1).connect(address).await.unwrap_err(), NetError::Refused);
    let wide = granted(&network, 2, &format!("0.0.0.0/0:{}", address.port()));
    assert_eq!(wide.connect(address).await.unwrap_err(), NetError::Refused);

    let allowed = granted(&network, 3, &format!("localhost:{}", address.port()));
    let client = allowed.connect(address).await.unwrap();
    echo_through(client, soon(host.accept()).await.unwrap().0).await;

    let _doomed = allowed.connect(address).await.unwrap();
    let (mut peer, _) = soon(host.accept()).await.unwrap();
    let mut own = allowed.listen(address).unwrap();
    let _local = allowed.connect(address).await.unwrap();
    assert!(now(own.accept()).await.is_some(), "the pod's own listener comes first");
    allowed.detach();
    assert_eq!(soon(peer.read_u8()).await.unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[tokio::test]
async fn a_grant_carries_udp_both_ways() {
    let host = real::UdpSocket::bind(LOOPBACK).await.unwrap();
    let address = host.local_addr().unwrap();
    let socket = granted(&Network::new(), 1, &address.to_string()).bind_udp(any(0)).unwrap();
    socket.send_to(b"ping".into(), address).unwrap();
    let mut buffer = [0; 4];
    let (_, from) = soon(host.recv_from(&mut buffer)).await.unwrap();
    host.send_to(&buffer, from).await.unwrap();
    assert_eq!(soon(socket.recv()).await, Ok(Datagram { from: address, data: b"ping".into() }));
}

#[tokio::test]
async fn a_service_fronts_a_program_on_the_host_without_a_grant() {
    let network = Network::new();
    let client = pod(&network, 1);
    let v4 = |address: std::io::Result<SocketAddr>| address.unwrap().to_string().parse().unwrap();
    // Bound, so that nobody else has the port, but not listening.
    let dead = real::TcpSocket::new_v4().unwrap();
    dead.bind(addr(LOOPBACK)).unwrap();
    let host = real::TcpListener::bind(LOOPBACK).await.unwrap();
    let endpoints = vec![v4(dead.local_addr()), v4(host.local_addr())];
    serve(&network, vec![web_at(Transport::Tcp, endpoints)]);
    let stream = client.connect(WEB.into()).await.unwrap();
    echo_through(stream, soon(host.accept()).await.unwrap().0).await;
    assert_eq!(client.connect(host.local_addr().unwrap()).await.unwrap_err(), NetError::Refused);

    let host = real::UdpSocket::bind(LOOPBACK).await.unwrap();
    serve(&network, vec![web_at(Transport::Udp, vec![v4(host.local_addr())])]);
    let socket = client.bind_udp(any(0)).unwrap();
    socket.send_to(b"ping".into(), WEB.into()).unwrap();
    let (_, from) = soon(host.recv_from(&mut [0; 4])).await.unwrap();
    host.send_to(b"pong", from).await.unwrap();
    assert_eq!(soon(socket.recv()).await, Ok(Datagram { from: WEB.into(), data: b"pong".into() }));
}

/// Asks only for the decision, so nothing is sent.
#[test]
fn no_grant_sends_a_virtual_address_to_the_host() {
    let net = granted(&Network::new(), 1, "0.0.0.0/0:80, [::]/0:80");
    let decide = |to| {
        let route = Route::to(&net, Transport::Tcp, addr(to));
        route.map(|mut route| matches!(route.next_near(), Some(Near::Host(_))))
    };
    assert_eq!(decide("192.0.2.1:80"), Ok(true));
    assert_eq!(decide("192.0.2.1:81"), Err(NetError::Denied));
    assert_eq!(decide("240.0.9.9:80"), Err(NetError::Unreachable));
    assert_eq!(decide("248.0.9.9:80"), Err(NetError::Unreachable));
    assert_eq!(decide("[::ffff:240.0.9.9]:80"), Err(NetError::InvalidAddress));
    assert_eq!(decide("0.0.0.0:80"), Err(NetError::InvalidAddress));
}
