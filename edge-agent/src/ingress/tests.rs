//! The proxy between a scripted client and a scripted pod, on a clock that skips ahead.

use std::net::{Ipv4Addr, SocketAddrV4};

use skerry_podnet::{PodConfig, TcpListener};
use skerry_protocol::pod::Transport;
use skerry_protocol::site::{
    Backend, HostCertificate, PathRule, Plan, Route, Service, ServiceAddress, ServicePort,
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::time::{Instant, sleep};

use super::*;
use crate::task::Task;

const GET: &str = "GET /app HTTP/1.1\r\nHost: shop.test\r\n\r\n";
const UPGRADE: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\n";

struct Rig {
    rules: Arc<Rules>,
    listener: TcpListener,
}

impl Rig {
    /// `/app` leads to a pod, `/empty` to a Service without endpoints, and `/gone` to none.
    fn new() -> Self {
        let (network, ip) = (Network::new(), Ipv4Addr::new(240, 0, 0, 2));
        let pod = network.attach(PodConfig::new(ip, "default")).unwrap();
        pod.set_ready(true);
        let service = |name, last, endpoints| {
            let transport = Transport::Tcp;
            let port =
                ServicePort { transport, port: 80, node_port: None, balanced: false, endpoints };
            let address = ServiceAddress::ClusterIp([248, 0, 0, last].into());
            Service { ports: vec![port], ..Service::new("default", name, address) }
        };
        let app = service("app", 1, vec![SocketAddrV4::new(ip, 80)]);
        network.set_plan(&Plan {
            services: vec![app, service("empty", 2, vec![])],
            ..Plan::default()
        });
        let route = |name: &str| Route {
            host: "shop.test".into(),
            path: PathRule::Prefix(format!("/{name}")),
            backend: Backend { namespace: "default".into(), service: name.into(), port: Some(80) },
        };
        let rules = Arc::new(Rules::new(network));
        rules.set(&Ingress {
            routes: ["app", "empty", "gone"].map(route).into(),
            certificates: vec![],
        });
        Self { rules, listener: pod.listen((ip, 80).into()).unwrap() }
    }

    async fn ask(&self, request: &str) -> DuplexStream {
        let (mut near, far) = tokio::io::duplex(64 << 10);
        let client =
            Client { peer: ([192, 0, 2, 7], 4000).into(), scheme: Scheme::Https, port: 443 };
        tokio::spawn(Proxy::converse(self.rules.clone(), client, far));
        near.write_all(request.as_bytes()).await.unwrap();
        near
    }

    /// The client's end and the pod's, and the head that the pod got.
    async fn pass(
        &mut self,
        request: &str,
        answer: &str,
    ) -> (DuplexStream, skerry_podnet::TcpStream, String) {
        let client = self.ask(request).await;
        let mut pod = self.listener.accept().await.unwrap();
        let head = until(&mut pod, "\r\n\r\n").await;
        pod.write_all(answer.as_bytes()).await.unwrap();
        (client, pod, head)
    }
}

async fn until(from: &mut (impl AsyncRead + Unpin), end: &str) -> String {
    let mut text = String::new();
    while !text.ends_with(end) {
        text.push(from.read_u8().await.unwrap_or_else(|error| panic!("{error}: {text}")).into());
    }
    text
}

async fn rest(from: &mut (impl AsyncRead + Unpin)) -> String {
    let mut bytes = Vec::new();
    let _ = from.read_to_end(&mut bytes).await;
    String::from_utf8(bytes).unwrap()
}

fn sorted(head: &str) -> Vec<&str> {
    let mut lines: Vec<_> =
        head.lines().filter(|it| !it.is_empty() && !it.starts_with("Date")).collect();
    lines[1..].sort_unstable();
    lines
}

#[tokio::test(start_paused = true)]
async fn each_side_sees_only_what_is_meant_for_it() {
    let request = "GET http://Shop.test:443/app/%41?q=1 HTTP/1.1\r\nHost: other.test\r\n\
        Connection: keep-alive, X-Hop, Host, X-Real-IP, Upgrade\r\nX-Hop: 1\r\nUpgrade: h2c\r\n\
        Keep-Alive: 5\r\nTE: trailers\r\nProxy-Authorization: x\r\nProxy: x\r\nForwarded: for=x\r\n\
        X-Forwarded-For: 10.0.0.1\r\nX_Forwarded_For: x\r\nX-Forwarded-Prefix: /x\r\n\
        SOAPAction: kept\r\nTransfer-Encoding: chunked\r\n\r\n\
        4\r\nbody\r\n0\r\n\r\n";
    let answer = "HTTP/1.0 200 OK\r\nConnection: close, X-Inner\r\nX-Inner: 1\r\n\
        Set-Cookie: a\r\nSet-Cookie: b\r\n\r\nuntil the end";
    let mut rig = Rig::new();
    let (mut client, mut pod, head) = rig.pass(request, answer).await;
    let expected = [
        "GET /app/%41?q=1 HTTP/1.1",
        "Connection: close",
        "Host: Shop.test:443",
        "SOAPAction: kept",
        "Transfer-Encoding: chunked",
        "X-Forwarded-For: 192.0.2.7",
        "X-Forwarded-Host: Shop.test:443",
        "X-Forwarded-Port: 443",
        "X-Forwarded-Proto: https",
        "X-Real-Ip: 192.0.2.7",
    ];
    assert_eq!(sorted(&head), expected);
    assert_eq!(until(&mut pod, "\r\n\r\n").await, "4\r\nbody\r\n0\r\n\r\n");
    drop(pod);
    let expected =
        ["HTTP/1.1 200 OK", "Set-Cookie: a", "Set-Cookie: b", "Transfer-Encoding: chunked"];
    assert_eq!(sorted(&until(&mut client, "\r\n\r\n").await), expected);
    assert_eq!(until(&mut client, "\r\n\r\n").await, "D\r\nuntil the end\r\n0\r\n\r\n");

    client.write_all(GET.as_bytes()).await.unwrap();
    assert!(
        until(&mut rig.listener.accept().await.unwrap(), "\r\n").await.starts_with("GET /app ")
    );
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_passed_on_is_answered_with_its_reason() {
    let mut rig = Rig::new();
    let long = format!("GET /app HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(40 << 10));
    for (request, status, why) in [
        (&*GET.replace("app", "apple"), 404, "no Ingress rule"),
        (&GET.replace("shop", "other"), 404, "no Ingress rule"),
        (&GET.replace("app", "empty"), 503, "default/empty has no ready endpoint"),
        (&GET.replace("app", "gone"), 503, "default/gone does not exist"),
        (&GET.replace("app", "app/../x"), 400, ".. segment"),
        ("CONNECT shop.test:443 HTTP/1.1\r\n\r\n", 501, "no tunnels"),
        ("nonsense\r\n\r\n", 400, ""),
        (&long, 431, ""),
    ] {
        let seen = rest(&mut rig.ask(request).await).await;
        assert!(seen.starts_with(&format!("HTTP/1.1 {status}")) && seen.contains(why), "{seen}");
    }
    for answer in ["", "SSH-2.0\r\n\r\n", &format!("HTTP/1.1 101 Yes\r\n{UPGRADE}\r\n")] {
        let (mut client, pod, _) = rig.pass(GET, answer).await;
        drop(pod);
        let seen = rest(&mut client).await;
        assert!(seen.starts_with("HTTP/1.1 502") && seen.contains("default/app"), "{seen}");
    }
    // An answer that is cut short must not look whole.
    let cut = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n";
    let (mut client, pod, _) = rig.pass(GET, cut).await;
    until(&mut client, "ab\r\n").await;
    drop(pod);
    assert_eq!(rest(&mut client).await, "");
}

#[tokio::test(start_paused = true)]
async fn whoever_stalls_is_cut_off_and_whoever_is_slow_is_not() {
    let mut rig = Rig::new();
    let start = Instant::now();
    assert_eq!(rest(&mut rig.ask("GET / HT").await).await, "");
    assert_eq!(start.elapsed().as_secs(), 30);

    let start = Instant::now();
    let (mut client, mut pod, _) = rig.pass(GET, "").await;
    assert!(until(&mut client, "in time\n").await.starts_with("HTTP/1.1 504"));
    assert_eq!((rest(&mut pod).await, start.elapsed().as_secs()), (String::new(), 60));

    let start = Instant::now();
    let (_deaf, mut pod, _) = rig.pass(GET, "HTTP/1.1 200 OK\r\n\r\n").await;
    tokio::io::copy(&mut tokio::io::repeat(0).take(8 << 20), &mut pod).await.unwrap_err();
    assert_eq!(start.elapsed().as_secs(), 75);

    let start = Instant::now();
    let (client, mut pod, _) = rig.pass(GET, "").await;
    drop(client);
    assert_eq!((rest(&mut pod).await, start.elapsed().as_secs()), (String::new(), 0));

    let upload =
        "PUT /app HTTP/1.1\r\nHost: shop.test\r\nExpect: 100-continue\r\nContent-Length: 3\r\n\r\n";
    let (mut client, mut pod, _) = rig.pass(upload, "").await;
    assert_eq!(until(&mut client, "\r\n\r\n").await, "HTTP/1.1 100 Continue\r\n\r\n");
    for _ in 0..3 {
        sleep(Duration::from_secs(50)).await;
        client.write_all(b"x").await.unwrap();
    }
    until(&mut pod, "xxx").await;
    pod.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
    assert!(until(&mut client, "\r\n").await.starts_with("HTTP/1.1 204"));
}

#[tokio::test(start_paused = true)]
async fn a_websocket_keeps_its_first_bytes_and_outlasts_the_other_time_outs() {
    let request = format!("GET /app HTTP/1.1\r\nHost: shop.test\r\n{UPGRADE}\r\n");
    let answer = format!("HTTP/1.1 101 Switching Protocols\r\n{UPGRADE}\r\nfirst");
    let (mut client, mut pod, head) = Rig::new().pass(&request, &answer).await;
    for head in [head, until(&mut client, "\r\n\r\nfirst").await] {
        assert!(UPGRADE.lines().all(|line| head.contains(line)), "{head}");
    }
    sleep(Duration::from_secs(3000)).await;
    client.write_all(b"later").await.unwrap();
    let start = Instant::now();
    assert_eq!((&*rest(&mut pod).await, start.elapsed().as_secs()), ("later", 3600));
}

#[tokio::test]
async fn connections_past_the_limit_wait_for_a_place() {
    let address = std::net::TcpListener::bind("127.255.0.2:0").unwrap().local_addr().unwrap();
    let open = Arc::new(());
    let port = Port { what: "a test", flag: "--none", address, most: 2 };
    let _server = Task::spawn(port.serve(move |mut stream, _| {
        let (count, share) = (Arc::strong_count(&open) as u8, open.clone());
        async move {
            stream.write_u8(count).await.unwrap();
            drop((stream.read_u8().await, share));
        }
    }));
    tokio::task::yield_now().await;
    let mut clients = Vec::new();
    for _ in 0..6 {
        clients.push(TcpStream::connect(address).await.unwrap());
    }
    for mut client in clients {
        assert!(client.read_u8().await.unwrap() <= 2);
    }
}

#[test]
fn a_secret_is_read_as_it_was_saved_or_refused_with_the_reason() {
    let [one, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["a".into()]).unwrap());
    let (chain, key) = (one.cert.pem(), one.signing_key.serialize_pem());
    let problems = |chain: &str, key: &str| {
        let (chain, key) = (chain.to_owned().into(), key.to_owned().into());
        let certificate = HostCertificate { hosts: vec![], secret: "ns/tls".into(), chain, key };
        Certificates::default().set(&[certificate]).concat()
    };
    let windows = |text: &str| format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n"));
    let bundle = format!("Bag Attributes\n{key}\n{chain}");
    assert_eq!(problems(&windows(&chain), &windows(&key)) + &problems(&bundle, &bundle), "");
    for (chain, key, why) in [
        ("", &*key, "ns/tls: tls.crt holds no certificate"),
        (&chain, &chain, "ns/tls: tls.key holds no unencrypted private key"),
        (&chain, &other.signing_key.serialize_pem(), "ns/tls: tls.key is not the key of tls.crt"),
    ] {
        assert!(problems(chain, key).contains(why), "{}", problems(chain, key));
    }
}
