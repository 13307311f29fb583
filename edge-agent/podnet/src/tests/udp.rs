use super::*;

#[tokio::test]
async fn answers_come_back_from_the_service_and_a_socket_keeps_its_endpoint() {
    let network = Network::new();
    serve(&network, vec![web(Transport::Udp, &[2, 3])]);
    let servers = [2, 3].map(|number| {
        let net = pod(&network, number);
        net.set_ready(true);
        net.bind_udp(any(8080)).unwrap()
    });
    let client = pod(&network, 1).bind_udp(any(0)).unwrap();
    client.set_peer(Some(WEB.into()));
    for n in 0..3 {
        client.send_to(vec![n], WEB.into()).unwrap();
        let request = soon(servers[0].recv()).await.unwrap();
        assert_eq!(request, Datagram { from: client.local_addr(), data: vec![n] });
        servers[1].send_to(b"stranger".into(), request.from).unwrap();
        servers[0].send_to(b"pong".into(), request.from).unwrap();
        let answer = soon(client.recv()).await.unwrap();
        assert_eq!(answer, Datagram { from: WEB.into(), data: b"pong".into() });
    }
    drop(servers);
    client.send_to(Vec::new(), WEB.into()).unwrap();
    assert_eq!(soon(client.recv()).await.unwrap_err(), NetError::Refused);
}

#[tokio::test]
async fn a_full_socket_drops_datagrams() {
    let network = Network::new();
    let net = pod(&network, 1);
    let socket = net.bind_udp(any(53)).unwrap();
    let send = |size| socket.send_to(vec![0; size], addr("127.0.0.1:53"));
    assert_eq!(send(MAX_DATAGRAM + 1), Err(NetError::DatagramTooLarge));
    (0..100).for_each(|_| send(60_000).unwrap());
    let mut received = 0;
    while now(socket.recv()).await.is_some() {
        received += 1;
    }
    assert_eq!((received, net.buffered_bytes()), (4, 0));
}
