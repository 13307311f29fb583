use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use skerry_protocol::site::Member;

use super::*;

#[tokio::test]
async fn a_service_takes_ready_local_endpoints_in_turn_and_skips_those_that_refuse() {
    let network = Network::new();
    // Pod 9 has not started.
    serve(&network, vec![web(Transport::Tcp, &[1, 9, 2, 3])]);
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
    serve(&network, Vec::new());
    assert_eq!(network.dial(WEB).await.unwrap_err(), NetError::Unreachable);
}

#[tokio::test]
async fn names_resolve_as_in_kubernetes() {
    let network = Network::new();
    let (ready, _unready) = (pod(&network, 2), pod(&network, 3));
    let denials = Arc::new(Mutex::new(Vec::new()));
    let sink = denials.clone();
    let on_denial: Option<OnDenial> = Some(Arc::new(move |it| lock(&sink).push(it.clone())));
    let client =
        network.attach(PodConfig { on_denial, ..PodConfig::new(ip(1), "default") }).unwrap();
    ready.set_ready(true);
    let member = |number, name: &str| Member { ip: ip(number), hostname: Some(name.into()) };
    let members = ServiceAddress::Headless(vec![member(2, "db-0"), member(3, "db-1")]);
    let alias = |name, to: &str| Service::new("default", name, ServiceAddress::Alias(to.into()));
    serve(
        &network,
        vec![
            web(Transport::Tcp, &[]),
            Service::new("data", "db", members.clone()),
            Service { publish_not_ready: true, ..Service::new("default", "all", members) },
            alias("store", "db.data.svc.cluster.local"),
            alias("circle", "circle.default.svc.cluster.local"),
            alias("cloud", "api.invalid"),
        ],
    );
    for (name, expected) in [
        ("localhost", Ok(Ipv4Addr::LOCALHOST)),
        ("240.0.0.7", Ok(ip(7))),
        ("web", Ok(CLUSTER_IP)),
        ("WEB.default", Ok(CLUSTER_IP)),
        ("web.default.svc", Ok(CLUSTER_IP)),
        ("web.default.svc.cluster.local.", Ok(CLUSTER_IP)),
        ("db.data", Ok(ip(2))),
        ("db-0.db.data", Ok(ip(2))),
        ("240-0-0-2.db.data.svc.cluster.local", Ok(ip(2))),
        ("db-1.db.data.svc", Err(NetError::NameNotFound)),
        ("db-1.all", Ok(ip(3))),
        ("240-0-0-9.data.pod.cluster.local", Ok(ip(9))),
        ("store", Ok(ip(2))),
        ("circle", Err(NetError::NameNotFound)),
        ("cloud", Err(NetError::NameNotFound)),
        ("web.", Err(NetError::NameNotFound)),
        ("wbe.default", Err(NetError::NameNotFound)),
        ("db", Err(NetError::NameNotFound)),
        ("web.data.svc", Err(NetError::NameNotFound)),
        ("not-granted.invalid", Err(NetError::NameNotFound)),
        ("", Err(NetError::InvalidAddress)),
        ("db.mycluster.local", Err(NetError::NameNotFound)),
        ("db.cluster.local", Err(NetError::NameNotFound)),
        ("two words", Err(NetError::InvalidAddress)),
    ] {
        assert_eq!(client.resolve(name).await, expected.map(|ip| vec![IpAddr::V4(ip)]), "{name}");
    }
    let outside = ["api.invalid", "not-granted.invalid", "db.mycluster.local"];
    assert_eq!(*lock(&denials), outside.map(|name| Denial::Name(name.into())));
}

#[tokio::test(start_paused = true)]
async fn affinity_holds_across_plans_until_it_lapses_or_the_endpoint_leaves() {
    let network = Network::new();
    let sticky = Service { affinity_seconds: Some(60), ..web(Transport::Tcp, &[2, 3]) };
    let pods = [2, 3].map(|number| pod(&network, number));
    let _listeners = pods.each_ref().map(|pod| pod.listen(any(8080)).unwrap());
    pods.iter().for_each(|pod| pod.set_ready(true));
    let served = async |client: &str| {
        serve(&network, vec![sticky.clone()]);
        network.dial_service(addr(client), "default", "web", 80).await.unwrap().peer_addr().ip()
    };
    for _ in 0..3 {
        assert_eq!(served("192.0.2.1:1").await, ip(2));
        assert_eq!(served("192.0.2.2:1").await, ip(3));
        tokio::time::advance(Duration::from_secs(59)).await;
    }
    tokio::time::advance(Duration::from_secs(1)).await;
    assert_eq!(served("192.0.2.2:2").await, ip(2));
    pods[0].set_ready(false);
    assert_eq!(served("192.0.2.2:3").await, ip(3));
    pods[0].set_ready(true);
    assert_eq!(served("192.0.2.2:4").await, ip(3));
    let unknown = network.dial_service(addr("192.0.2.1:1"), "default", "web", 81).await;
    assert_eq!(unknown.unwrap_err(), NetError::NameNotFound);
}
