//! Policies at the edge of the cluster. The paths between pods are tested end to end.

use skerry_protocol::site::{Guard, IpBlock, Permit, Policies, PortRange};
use tokio::net as real;

use super::*;

/// A pod that is isolated both ways, but for TCP on `port` with `cidr`.
fn guarded(network: &Network, cidr: &str, port: u16, egress: &str) -> PodNet {
    let config = PodConfig::new(ip(2), "default");
    let permit = Permit {
        blocks: vec![IpBlock { cidr: cidr.parse().unwrap(), except: vec![] }],
        ports: vec![PortRange { transport: Transport::Tcp, first: port, last: port }],
        ..Permit::default()
    };
    let guard = Guard { pod: config.uid, ingress: Some(vec![0]), egress: Some(vec![0]) };
    let policies =
        Policies { namespaces: vec!["default".into()], guards: vec![guard], permits: vec![permit] };
    let services = vec![web(Transport::Tcp, &[2])];
    network.set_plan(&Plan { services, policies, ..Plan::default() });
    network.attach(PodConfig { egress: Grant::parse_list(egress).unwrap(), ..config }).unwrap()
}

#[tokio::test]
async fn outside_clients_are_checked_by_their_own_address_and_probes_are_not() {
    let network = Network::new();
    let server = guarded(&network, "192.0.2.0/24", 8080, "");
    server.set_ready(true);
    let _listener = server.listen(any(8080)).unwrap();
    for (client, outcome) in [("192.0.2.1:1", Ok(())), ("198.51.100.1:1", Err(NetError::Denied))] {
        let dialled = network.dial_service(addr(client), "default", "web", 80).await;
        assert_eq!(dialled.map(drop), outcome, "{client}");
    }
    let door = network.open_door(Transport::Tcp, addr("127.0.0.1:0"), WEB).unwrap();
    assert!(host::is_turned_away(door.local_addr()).await);
    assert!(network.dial(at(2, 8080)).await.is_ok());
    for own in [WEB.into(), at(2, 8080).into(), addr("127.0.0.1:8080")] {
        assert!(server.connect(own).await.is_ok(), "{own}");
    }
}

#[tokio::test]
async fn the_way_out_takes_both_a_grant_and_the_policy() {
    let host = real::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = host.local_addr().unwrap();
    for (cidr, grant, outcome) in [
        ("127.0.0.0/8", address.to_string(), Ok(())),
        ("192.0.2.0/24", address.to_string(), Err(NetError::Denied)),
        ("127.0.0.0/8", String::new(), Err(NetError::Refused)),
    ] {
        let client = guarded(&Network::new(), cidr, address.port(), &grant);
        assert_eq!(client.connect(address).await.map(drop), outcome, "{cidr} {grant}");
    }
}

#[tokio::test]
async fn a_policy_is_about_what_lies_behind_the_proxy() {
    let grants = "prices.example:443, 198.51.100.7:443";
    for (cidr, expected) in [
        ("10.0.0.0/8", [false, false]),
        ("198.51.100.0/24", [false, true]),
        ("0.0.0.0/0", [true, true]),
    ] {
        let client = guarded(&Network::new(), cidr, 443, grants);
        let may =
            ["prices.example", "198.51.100.7"].map(|host| client.may_ask_proxy_for(host, 443));
        assert_eq!(
            (may, client.may_ask_proxy_for("prices.example", 80)),
            (expected, false),
            "{cidr}"
        );
    }
}
