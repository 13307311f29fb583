//! Pod networks joined by real QUIC on the loopback, with no controller.

mod timing;

use std::net::SocketAddrV4;

use skerry_podnet::{
    Datagram, Limits, NetError, PodConfig, PodNet, Service, ServiceAddress, ServicePort, TcpStream,
    Transport,
};
use skerry_protocol::keys::TlsKey;
use skerry_protocol::site;
use skerry_protocol::tunnel::Verdict;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::clock::Clock;
use crate::link::{Health, Uplink};

const SERVICE: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(248, 0, 0, 9), 80);

struct Device {
    peers: Arc<Peers>,
    listed: site::Peer,
}

impl Device {
    fn new(number: u8) -> Self {
        // A certificate whose dates are long past.
        let mut params = rcgen::CertificateParams::default();
        params.not_after = rcgen::date_time_ymd(1980, 1, 1);
        let key = rcgen::KeyPair::generate().unwrap();
        let der = params.self_signed(&key).unwrap().der().to_vec();
        Self::start(number, ClientCertificate { der, key: TlsKey(key.serialize_der()) })
    }

    fn start(number: u8, own: ClientCertificate) -> Self {
        let (clock, certificate) = (Clock::start(), Digest::of(&own.der));
        let relay = Relay { uplink: Uplink::new(clock).into(), health: Health::new(clock).into() };
        let peers = Peers::new(Network::new(), relay, Some(own), (Ipv4Addr::LOCALHOST, 0).into());
        let listed = site::Peer {
            name: format!("node-{number}").parse().unwrap(),
            block: Block::of([240, number, 0, 0].into()).unwrap(),
            address: Some((Ipv4Addr::LOCALHOST, peers.port().unwrap()).into()),
            certificate,
        };
        Self { peers, listed }
    }

    fn at(&self, pod: u8, port: u16) -> SocketAddrV4 {
        SocketAddrV4::new((self.listed.block.first().to_bits() + u32::from(pod)).into(), port)
    }

    fn pod(&self, number: u8) -> PodNet {
        self.peers.network.attach(PodConfig::new(*self.at(number, 0).ip(), "default")).unwrap()
    }

    fn knows(&self, others: &[&Self], services: &[Service]) {
        let peers = others.iter().map(|other| other.listed.clone()).collect();
        let (block, services) = (Some(self.listed.block), services.to_vec());
        let plan = Plan { block, peers, services, ..Plan::default() };
        self.peers.set(&plan);
        self.peers.network.set_plan(&plan);
    }
}

fn pair() -> (Device, Device) {
    let (a, b) = (Device::new(1), Device::new(2));
    a.knows(&[&b], &[]);
    b.knows(&[&a], &[]);
    (a, b)
}

fn service(transport: Transport, endpoints: Vec<SocketAddrV4>) -> [Service; 1] {
    let port = ServicePort { transport, port: 80, node_port: None, balanced: false, endpoints };
    let address = ServiceAddress::ClusterIp(*SERVICE.ip());
    [Service { ports: vec![port], ..Service::new("default", "web", address) }]
}

fn any(port: u16) -> SocketAddr {
    (Ipv4Addr::UNSPECIFIED, port).into()
}

/// Fails the test where it would otherwise hang.
async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work).await.expect("timed out")
}

async fn is_reset(stream: &mut TcpStream) -> bool {
    soon(stream.read_u8()).await.is_err_and(|error| error.kind() == ErrorKind::ConnectionReset)
}

#[tokio::test]
async fn a_stream_keeps_its_bytes_half_close_reset_and_refusal() {
    let (a, b) = pair();
    let (client, server) = (a.pod(2), b.pod(2));
    let mut listener = server.listen(any(80)).unwrap();
    let mut stream = client.connect(b.at(2, 80).into()).await.unwrap();
    let mut accepted = listener.accept().await.unwrap();
    assert_eq!(accepted.peer_addr(), stream.local_addr());

    let sent: Vec<u8> = (0..1_000_000_u32).map(|n| (n % 251) as u8).collect();
    let (mut all, mut back) = (Vec::new(), Vec::new());
    let ask = async {
        stream.write_all(&sent).await.unwrap();
        stream.shutdown().await.unwrap();
        stream.read_to_end(&mut back).await.unwrap();
    };
    let answer = async move {
        accepted.read_to_end(&mut all).await.unwrap();
        accepted.write_all(&all).await.unwrap();
    };
    soon(async { tokio::join!(ask, answer) }).await;
    assert!(back == sent);

    let mut stream = client.connect(b.at(2, 80).into()).await.unwrap();
    listener.accept().await.unwrap().reset();
    assert!(is_reset(&mut stream).await);

    let mut stream = client.connect(b.at(2, 80).into()).await.unwrap();
    drop(listener.accept().await.unwrap());
    assert_eq!(soon(stream.read(&mut [0])).await.unwrap(), 0);
    soon(async { while stream.write_all(&[0; 1024]).await.is_ok() {} }).await;

    assert_eq!(client.connect(b.at(2, 81).into()).await.unwrap_err(), NetError::Refused);
    assert_eq!(client.connect(b.at(3, 80).into()).await.unwrap_err(), NetError::Unreachable);
}

#[tokio::test]
async fn a_pod_that_opens_without_end_and_never_reads_hits_only_its_own_limit() {
    let (a, b) = pair();
    let (greedy, polite) = (a.pod(2), a.pod(3));
    let mut listener = b.pod(2).listen(any(80)).unwrap();
    let mut open = Vec::new();
    let error = loop {
        match soon(greedy.connect(b.at(2, 80).into())).await {
            Ok(stream) => open.push((stream, listener.accept().await.unwrap())),
            Err(error) => break error,
        }
    };
    assert_eq!((error, open.len()), (NetError::TooManySockets, Limits::default().far_sockets));
    for (_, accepted) in &mut open[..16] {
        let stuff = async { while accepted.write_all(&[0; 16 << 10]).await.is_ok() {} };
        assert!(tokio::time::timeout(Duration::from_millis(50), stuff).await.is_err());
    }

    let mut stream = polite.connect(b.at(2, 80).into()).await.unwrap();
    let mut accepted = listener.accept().await.unwrap();
    let (sent, mut received) = (vec![1; 1 << 20], vec![0; 1 << 20]);
    let both =
        async { tokio::try_join!(accepted.write_all(&sent), stream.read_exact(&mut received)) };
    soon(both).await.unwrap();

    open.clear();
    let retry = async {
        while greedy.connect(b.at(2, 80).into()).await.is_err() {
            tokio::task::yield_now().await;
        }
    };
    soon(retry).await;
}

#[tokio::test]
async fn only_a_listed_node_is_heard_and_only_for_its_own_addresses() {
    let ((a, b), stranger) = (pair(), Device::new(3));
    let (client, server) = (a.pod(2), b.pod(2));
    let mut listener = server.listen(any(80)).unwrap();
    stranger.knows(&[&b], &[]);
    let outcome = stranger.pod(2).connect(b.at(2, 80).into()).await;
    assert_eq!(outcome.unwrap_err(), NetError::Unreachable);

    // It has the certificate of a listed node, but not the key.
    let der = lock(&a.peers.certificate).clone().unwrap().der;
    let key = lock(&stranger.peers.certificate).clone().unwrap().key;
    let impostor = Device::start(1, ClientCertificate { der, key });
    impostor.knows(&[&b], &[]);
    let outcome = impostor.pod(2).connect(b.at(2, 80).into()).await;
    assert_eq!(outcome.unwrap_err(), NetError::Unreachable);

    b.knows(&[&a, &stranger], &[]);
    let mut stream = client.connect(b.at(2, 80).into()).await.unwrap();
    let _accepted = listener.accept().await.unwrap();
    let elsewhere = SocketAddrV4::new([244, 0, 0, 2].into(), 1);
    for from in [stranger.at(2, 1), b.at(3, 1), elsewhere, "127.0.0.1:1".parse().unwrap()] {
        let dial = Dial { transport: Transport::Tcp, from, to: b.at(2, 80), only_ready: false };
        let opened = a.peers.open(dial, Path::Direct).await.unwrap();
        assert_eq!(opened.err(), Some(Verdict::Denied), "{from}");
    }

    b.knows(&[&stranger], &[]);
    assert!(is_reset(&mut stream).await);
    assert_eq!(client.connect(b.at(2, 80).into()).await.unwrap_err(), NetError::Unreachable);
}

#[tokio::test]
async fn a_node_that_answers_at_anothers_address_is_not_taken_for_it() {
    let (a, b, mut c) = (Device::new(1), Device::new(2), Device::new(3));
    c.listed.address = b.listed.address;
    a.knows(&[&b, &c], &[]);
    b.knows(&[&a], &[]);
    a.peers.meet(*c.at(2, 0).ip(), Patience::Full).await;
    assert_eq!(a.peers.standing(*c.at(2, 0).ip()), Standing::Away);
}

#[tokio::test]
async fn a_udp_flow_keeps_its_endpoint_until_that_is_no_longer_ready() {
    let (a, b) = pair();
    let pods = [b.pod(2), b.pod(3), a.pod(3)];
    let servers = pods.each_ref().map(|pod| pod.bind_udp(any(53)).unwrap());
    a.knows(&[&b], &service(Transport::Udp, vec![b.at(2, 53), b.at(3, 53), a.at(3, 53)]));
    let client = a.pod(2).bind_udp(any(0)).unwrap();
    client.set_peer(Some(SERVICE.into()));

    for (pod, server) in pods.iter().zip(&servers) {
        pods.iter().for_each(|other| other.set_ready(other.ip() == pod.ip()));
        let is_stale = |other: &PodNet| match a.peers.standing(other.ip()) {
            Standing::Ready => other.ip() != pod.ip(),
            Standing::NotReady => other.ip() == pod.ip(),
            Standing::Unknown | Standing::Away => false,
        };
        let told = async {
            while pods.iter().any(is_stale) {
                tokio::task::yield_now().await;
            }
        };
        soon(told).await;
        for data in [vec![], vec![7; skerry_podnet::MAX_DATAGRAM]] {
            client.send_to(data.clone(), SERVICE.into()).unwrap();
            let question = soon(server.recv()).await.unwrap();
            assert!(question == Datagram { from: client.local_addr(), data: data.clone() });
            server.send_to(question.data, question.from).unwrap();
            assert!(soon(client.recv()).await == Ok(Datagram { from: SERVICE.into(), data }));
        }
    }

    // A socket that is closed straight after sending loses nothing.
    a.pod(4).bind_udp(any(0)).unwrap().send_to(b"last".into(), b.at(2, 53).into()).unwrap();
    assert_eq!(soon(servers[0].recv()).await.unwrap().data, b"last");
}

#[tokio::test]
async fn what_enters_by_a_door_reaches_another_node_from_the_nodes_address() {
    let (a, b) = pair();
    let server = b.pod(2);
    server.set_ready(true);
    let (socket, mut listener) =
        (server.bind_udp(any(53)).unwrap(), server.listen(any(53)).unwrap());
    let (loopback, node) = ((Ipv4Addr::LOCALHOST, 0).into(), a.listed.block.node_address());

    a.knows(&[&b], &service(Transport::Udp, vec![b.at(2, 53)]));
    let door = a.peers.network.open_door(Transport::Udp, loopback, SERVICE).unwrap();
    let client = tokio::net::UdpSocket::bind(loopback).await.unwrap();
    client.send_to(b"ping", door.local_addr()).await.unwrap();
    let question = soon(socket.recv()).await.unwrap();
    assert_eq!(question.from.ip(), node);
    socket.send_to(question.data, question.from).unwrap();
    assert_eq!(soon(client.recv_from(&mut [0; 9])).await.unwrap(), (4, door.local_addr()));

    let [web] = service(Transport::Tcp, vec![b.at(2, 53)]);
    a.knows(&[&b], &[Service { external_local: true, ..web }]);
    let _stream = a.peers.network.dial_service(loopback, "default", "web", 80).await.unwrap();
    assert_eq!(listener.accept().await.unwrap().peer_addr().ip(), node);
}

#[tokio::test]
async fn a_node_without_peers_only_holds_a_port_and_takes_another_if_it_must() {
    let alone = Device::new(1);
    alone.knows(&[], &[]);
    assert!(alone.peers.post.get().is_none());
    let Relay { uplink, health } = &alone.peers.relay;
    let relay = Relay { uplink: uplink.clone(), health: health.clone() };
    let second = Peers::new(Network::new(), relay, None, alone.listed.address.unwrap());
    assert!(second.port().is_some() && second.port() != alone.peers.port());

    let (a, _b) = pair();
    assert!(a.peers.post.get().unwrap().mdns.is_none(), "the loopback gets no mDNS");
}
