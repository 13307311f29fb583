use std::net::SocketAddr;

use wasip2::sockets::network::ErrorCode;
use wasip2::sockets::udp::{
    IncomingDatagramStream, OutgoingDatagram, OutgoingDatagramStream, UdpSocket,
};

use super::{at, nowhere, see};
use crate::raw::{V4, create_udp_socket, family, lift, lower, network, wait};

struct Streams(IncomingDatagramStream, OutgoingDatagramStream);

impl Streams {
    fn of(socket: &UdpSocket, peer: Option<SocketAddr>) -> Self {
        let (incoming, outgoing) = socket.stream(peer.map(lower)).unwrap();
        Self(incoming, outgoing)
    }

    fn send_all(&self, datagrams: &[(&[u8], Option<SocketAddr>)]) -> Result<u64, ErrorCode> {
        let lower = |&(data, to): &(&[u8], Option<SocketAddr>)| OutgoingDatagram {
            data: data.to_vec(),
            remote_address: to.map(lower),
        };
        wait(self.1.subscribe());
        self.1.check_send()?;
        self.1.send(&datagrams.iter().map(lower).collect::<Vec<_>>())
    }

    fn send(&self, data: &[u8], to: Option<SocketAddr>) -> Result<u64, ErrorCode> {
        self.send_all(&[(data, to)])
    }

    fn next(&self) -> Result<(Vec<u8>, SocketAddr), ErrorCode> {
        while wait(self.0.subscribe()) {
            if let Some(datagram) = self.0.receive(1)?.pop() {
                return Ok((datagram.data, lift(datagram.remote_address)));
            }
        }
        Err(ErrorCode::Timeout)
    }

    fn data(&self) -> Result<Vec<u8>, ErrorCode> {
        self.next().map(|(data, _)| data)
    }
}

fn bind(own: SocketAddr) -> Result<(UdpSocket, SocketAddr), ErrorCode> {
    let socket = create_udp_socket(family(own))?;
    socket.start_bind(&network(), lower(own))?;
    socket.finish_bind()?;
    let address = at(socket.local_address());
    Ok((socket, address))
}

pub(super) fn run(own: SocketAddr) {
    states(own);
    exchange("udp", own);
    sizes_and_addresses(own);
    connected(own);
}

fn states(own: SocketAddr) {
    let socket = create_udp_socket(V4).unwrap();
    let look = |state: &str| {
        see(&format!("udp {state}, local-address"), socket.local_address().map(drop));
        see(&format!("udp {state}, remote-address"), socket.remote_address().map(drop));
        see(&format!("udp {state}, stream"), socket.stream(None).map(drop));
        see(&format!("udp {state}, ready"), socket.subscribe().ready());
    };
    let start_bind = |address| socket.start_bind(&network(), lower(address));
    look("unbound");
    see("udp unbound, finish-bind", socket.finish_bind());
    see("udp bind to a foreign address", start_bind(([192, 0, 2, 1], 0).into()));
    see("udp bind to the other family", start_bind(crate::parse("[::1]:0")));
    see("udp unbound, start-bind", start_bind(own));
    look("binding");
    see("udp binding, start-bind", start_bind(own));
    see("udp binding, finish-bind", socket.finish_bind());
    look("bound");
    see("udp bound, start-bind", start_bind(own));
    see("udp bound, finish-bind", socket.finish_bind());
    let address = at(socket.local_address());
    see("udp bind to a taken port", bind(address).map(drop));
    for (what, peer) in nowhere(own) {
        see(&format!("udp stream to {what}"), socket.stream(Some(lower(peer))).map(drop));
    }
    see("udp hop limit of zero", socket.set_unicast_hop_limit(0));
    let hop_limit = socket.set_unicast_hop_limit(7).and_then(|()| socket.unicast_hop_limit());
    see("udp hop limit read back", hop_limit.map(u64::from));
    see("udp receive buffer of zero", socket.set_receive_buffer_size(0));
    see("udp send buffer of zero", socket.set_send_buffer_size(0));
    drop(socket);
    see("udp bind to a freed port", bind(address).map(drop));
}

pub(super) fn exchange(name: &str, own: SocketAddr) {
    let ((a, at_a), (b, at_b)) = (bind(own).unwrap(), bind(own).unwrap());
    let (a, b) = (Streams::of(&a, None), Streams::of(&b, None));
    let count = |most| b.0.receive(most).map(|datagrams| datagrams.len() as u64);
    let to = Some(at_b);
    see(&format!("{name}, idle, readable"), b.0.subscribe().ready());
    see(&format!("{name}, idle, receive"), count(8));
    see(&format!("{name}, send none"), a.send_all(&[]));
    see(&format!("{name}, send three"), a.send_all(&[(b"one", to), (b"", to), (b"three", to)]));
    wait(b.0.subscribe());
    see(&format!("{name}, receive none"), count(0));
    see(&format!("{name}, first"), b.data());
    see(&format!("{name}, second"), b.data());
    see(&format!("{name}, third is from the sender"), b.next().map(|(_, from)| from == at_a));
}

fn sizes_and_addresses(own: SocketAddr) {
    let (socket, address) = bind(own).unwrap();
    let (streams, to) = (Streams::of(&socket, None), Some(address));
    see("udp send the largest", streams.send(&vec![1; 65507], to));
    see("udp receive the largest", streams.data().map(|data| data.len() as u64));
    see("udp send a byte more", streams.send(&vec![1; 65508], to));
    see("udp send far more", streams.send(&vec![1; 100_000], to));
    see("udp send without an address", streams.send(b"x", None));
    for (what, to) in nowhere(own) {
        see(&format!("udp send to {what}"), streams.send(b"x", Some(to)));
    }
    see("udp send a good and a bad one", streams.send_all(&[(b"good", to), (b"bad", None)]));
    see("udp receive the good one", streams.data());
    let closed = bind(own).unwrap().1;
    see("udp send to a closed port", streams.send(b"x", Some(closed)));
    see("udp receive after that", streams.send(b"next", to).and_then(|_| streams.data()));
}

fn connected(own: SocketAddr) {
    let [(socket, address), (peer, at_peer), (stranger, at_stranger)] =
        [(); 3].map(|()| bind(own).unwrap());
    let (peer, stranger) = (Streams::of(&peer, None), Streams::of(&stranger, None));
    let to = Some(address);
    stranger.send(b"earlier stranger", to).unwrap();
    let streams = Streams::of(&socket, Some(at_peer));
    peer.send(b"peer", to).unwrap();
    let first = streams.data().unwrap();
    see("udp connected, first receive", first.clone());
    if first != b"peer" {
        streams.data().unwrap();
    }
    see("udp connected, remote-address", at(socket.remote_address()) == at_peer);
    see("udp connected, local-address", at(socket.local_address()) == address);
    see("udp connected, send", streams.send(b"x", None));
    see("udp connected, send to the peer", streams.send(b"x", Some(at_peer)));
    see("udp connected, send to another", streams.send(b"x", Some(at_stranger)));
    stranger.send(b"stranger", to).and_then(|_| peer.send(b"peer", to)).unwrap();
    see("udp connected, receive", streams.data());

    // wasmtime traps if a socket that has waited to receive is given new streams.
    let socket = bind(own).unwrap().0;
    let streams = Streams::of(&socket, Some(bind(own).unwrap().1));
    see("udp connected to a closed port, send", streams.send(b"x", None));
    see("udp connected to a closed port, receive", streams.data());
    see("udp connected to a closed port, receive on", streams.0.receive(1).map(drop));

    let socket = bind(own).unwrap().0;
    drop(Streams::of(&socket, Some(at_peer)));
    let streams = Streams::of(&socket, None);
    see("udp disconnected, remote-address", socket.remote_address().map(drop));
    see("udp disconnected, send", streams.send(b"x", Some(at_stranger)));
}
