use std::net::IpAddr;

use super::*;

#[tokio::test]
async fn a_service_takes_ready_local_endpoints_in_turn_and_skips_those_that_refuse() {
    let network = Network::new();
    // Pod 9 is on another node.
    network.set_services(vec![web(Protocol::Tcp, &[1, 9, 2, 3])]);
    let pods = [1, 2, 3].map(|number| pod(&network, number));
    let mut listeners = pods.each_ref().map(|pod| Some(pod.listen(any(8080)).unwrap()));
    let spread = async |listeners: &mut [Option<TcpListener>; 3]| {
        for _ in 0..6 {
            assert_eq!(network.dial(WEB).await.unwrap().peer_addr(), WEB.into());
        }
        let mut counts = [0; 3];
        for (count, listener) in counts.iter_mut().zip(listeners) {
            while let Some(listener) = listener
                && now(listener.accept()).await.is_some()
            {
                *count += 1;
            }
        }
        counts
    };

    assert_eq!(network.dial(WEB).await.unwrap_err(), NetError::Refused);
    pods[0].set_ready(true);
    pods[1].set_ready(true);
    assert_eq!(spread(&mut listeners).await, [3, 3, 0]);
    listeners[0] = None;
    assert_eq!(spread(&mut listeners).await, [0, 6, 0]);
    network.set_services(Vec::new());
    assert_eq!(network.dial(WEB).await.unwrap_err(), NetError::Unreachable);
}

#[tokio::test]
async fn names_resolve_as_in_kubernetes() {
    let network = Network::new();
    let (client, ready, _unready) = (pod(&network, 1), pod(&network, 2), pod(&network, 3));
    ready.set_ready(true);
    let headless = Service {
        name: "db".into(),
        namespace: "data".into(),
        cluster_ip: None,
        ..web(Protocol::Tcp, &[2, 3])
    };
    network.set_services(vec![web(Protocol::Tcp, &[]), headless]);
    for (name, expected) in [
        ("localhost", Ok(Ipv4Addr::LOCALHOST)),
        ("240.0.0.7", Ok(ip(7))),
        ("web", Ok(CLUSTER_IP)),
        ("WEB.default", Ok(CLUSTER_IP)),
        ("web.default.svc", Ok(CLUSTER_IP)),
        ("web.default.svc.cluster.local.", Ok(CLUSTER_IP)),
        ("db.data", Ok(ip(2))),
        ("db", Err(NetError::NameNotFound)),
        ("web.data.svc", Err(NetError::NameNotFound)),
        ("not-granted.invalid", Err(NetError::NameNotFound)),
        ("", Err(NetError::InvalidAddress)),
        ("two words", Err(NetError::InvalidAddress)),
    ] {
        assert_eq!(client.resolve(name).await, expected.map(|ip| vec![IpAddr::V4(ip)]), "{name}");
    }
}
