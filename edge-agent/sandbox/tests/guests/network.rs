use std::net::Ipv4Addr;

use skerry_podnet::{Network, Plan, Service, ServiceAddress, ServicePort, Transport};
use tokio::io::AsyncWriteExt;

use crate::rig::*;

#[tokio::test]
async fn ten_pods_bind_port_80_and_are_reached_by_address_and_by_name() {
    let network = Network::new();
    let pods: Vec<Pod> = (1..=10).map(|number| Pod::on(&network, number, "")).collect();
    let mut servers = Vec::new();
    for pod in &pods {
        let env = vec![("POD_IP".into(), pod.net.ip().to_string())];
        servers.push(pod.start(&HELLO, "", |config| config.env = env).printed("listening").await);
        pod.net.set_ready(true);
    }
    let endpoints = pods.iter().map(|pod| pod.port(80)).collect();
    let (transport, address) = (Transport::Tcp, ServiceAddress::ClusterIp([248, 0, 0, 1].into()));
    let port = ServicePort { transport, port: 80, node_port: None, balanced: false, endpoints };
    let web = Service { ports: vec![port], ..Service::new("default", "web", address) };
    network.set_plan(&Plan { services: vec![web], ..Plan::default() });

    let client = Pod::on(&network, 11, "");
    let page = client.toolbox("get http://240.0.0.7/").result().await.unwrap();
    assert_eq!(page, "Hello from Skerry\npod: unknown\nip: 240.0.0.7\nnode: unknown\n");
    let pages = client.toolbox(&["get http://web/"; 10].join(" then ")).result().await.unwrap();
    for pod in &pods {
        assert!(pages.contains(&format!("ip: {}\n", pod.net.ip())), "{pages}");
    }
}

#[tokio::test]
async fn hello_takes_its_settings_and_is_not_held_up_by_idle_connections() {
    let pod = Pod::alone();
    let env = vec![("PORT".into(), "8080".into()), ("GREETING".into(), "Ahoy".into())];
    let _server = pod.start(&HELLO, "", |config| config.env = env).printed("8080").await;
    let dial = async || pod.network.dial(pod.port(8080)).await.unwrap();
    let (_silent, mut halfway) = (dial().await, dial().await);
    halfway.write_all(b"GET / HT").await.unwrap();
    dial().await.reset();
    assert!(get(dial().await, "/").await.1.starts_with("Ahoy\npod: "));
    assert_eq!(exchange(halfway, "TP/1.1\r\n\r\n").await.0, 200);
}

#[tokio::test]
async fn a_server_sees_its_caller_and_containers_share_localhost() {
    let network = Network::new();
    let (server, client) = (Pod::on(&network, 1, ""), Pod::on(&network, 2, ""));
    let _v4 = server.toolbox("serve 80").printed("listening").await;
    let _v6 = server.toolbox("serve [::]:81").printed("listening").await;
    for (pod, url, seen) in [
        (&client, "240.0.0.1/peer", "240.0.0.2\n"),
        (&client, "240.0.0.1:81/echo+dual", "dual\n"),
        (&server, "localhost/peer", "127.0.0.1\n"),
    ] {
        assert_eq!(pod.toolbox(&format!("get {url}")).result().await.unwrap(), seen);
    }
    client.toolbox("get localhost").fails_with("refused").await;
    client.toolbox("get 240.0.5.5").fails_with("unreachable").await;
    client.toolbox("get nobody").fails_with("lookup").await;
}

#[tokio::test]
async fn guests_stream_with_half_close_and_exchange_datagrams() {
    let pod = Pod::alone();
    let _tcp = pod.toolbox("tcp-echo 7").printed("listening").await;
    let _udp = pod.toolbox("udp-echo 7").printed("listening").await;
    let line = "tcp-send 240.0.0.1:7 200 then udp-send 240.0.0.1:7 ping";
    assert_eq!(pod.toolbox(line).result().await.unwrap(), "204800\nping\n");
    pod.toolbox("udp-send 240.0.0.1:8 ping").fails_with("refused").await;
}

#[tokio::test]
async fn the_host_is_reached_only_with_a_grant() {
    let outside = Pod::alone();
    let _server = outside.toolbox("serve 80").printed("listening").await;
    let loopback = (Ipv4Addr::LOCALHOST, 0).into();
    let door = outside.network.open_door(Transport::Tcp, loopback, outside.port(80)).unwrap();
    let address = door.local_addr().to_string();
    for (command, refusal) in [("get", "refused"), ("fetch", "ConnectionRefused")] {
        let line = format!("{command} http://{address}/echo+hi");
        Pod::alone().toolbox(&line).fails_with(refusal).await;
        let granted = Pod::on(&Network::new(), 1, &address);
        assert_eq!(granted.toolbox(&line).result().await.unwrap(), "hi\n");
    }
}
