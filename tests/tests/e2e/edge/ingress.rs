use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use rcgen::{CertifiedKey, KeyPair};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::{Value, json};
use skerry_tests::{Cluster, PATIENCE, checkout, ensure, eventually, run};
use tokio_tungstenite::tungstenite::{self, Message};

const HTTP: u16 = 18080;
const HTTPS: u16 = 18443;

type Certificate = CertifiedKey<KeyPair>;

fn certificate(host: &str) -> Certificate {
    rcgen::generate_simple_self_signed([host.to_owned()]).unwrap()
}

fn secret(name: &str, certificate: &Certificate) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": { "name": name },
        "type": "kubernetes.io/tls",
        "stringData": {
            "tls.crt": certificate.cert.pem(),
            "tls.key": certificate.signing_key.serialize_pem(),
        },
    })
}

/// Leads all of a host to port 80 of a Service, with the Secret of the Ingress's own name.
fn ingress(name: &str, host: &str, service: &str) -> Value {
    let backend = json!({ "service": { "name": service, "port": { "number": 80 } } });
    let paths = json!([{ "path": "/", "pathType": "Prefix", "backend": backend }]);
    json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": { "name": name },
        "spec": {
            "tls": [{ "hosts": [host], "secretName": name }],
            "rules": [{ "host": host, "http": { "paths": paths } }],
        },
    })
}

fn connect(ip: IpAddr, port: u16) -> io::Result<TcpStream> {
    let stream = TcpStream::connect((ip, port))?;
    stream.set_read_timeout(Some(PATIENCE)).map(|()| stream)
}

/// Trusts this one certificate.
fn tls(ip: IpAddr, host: &str, trusted: &Certificate) -> io::Result<impl Read + Write + use<>> {
    let mut roots = RootCertStore::empty();
    roots.add(trusted.cert.der().clone()).unwrap();
    let config = ClientConfig::builder_with_provider(skerry_io::crypto_provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let client = ClientConnection::new(Arc::new(config), host.to_owned().try_into().unwrap());
    Ok(StreamOwned::new(client.unwrap(), connect(ip, HTTPS)?))
}

/// Waits until the answer, or the error, holds `text`.
#[track_caller]
fn shows<S: Read + Write>(open: impl Fn() -> io::Result<S>, host: &str, path: &str, text: &str) {
    let get = || {
        let (mut stream, mut answer) = (open()?, String::new());
        let request = format!("GET {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n");
        stream.write_all(request.as_bytes())?;
        stream.read_to_string(&mut answer).map(|_| answer)
    };
    eventually(&format!("{host}{path} shows {text:?}"), || {
        let seen = get().unwrap_or_else(|error| error.to_string());
        ensure(seen.contains(text), seen)
    });
}

/// A WebSocket server that echoes, on the host, behind a Service without a selector.
fn serve_websocket(cluster: &Cluster) {
    let listener = TcpListener::bind((cluster.scratch.new_address(), 0)).unwrap();
    let address = listener.local_addr().unwrap();
    cluster.apply(json!({
        "apiVersion": "v1", "kind": "Service", "metadata": { "name": "chat" },
        "spec": { "ports": [{ "port": 80 }] },
    }));
    cluster.apply(json!({
        "apiVersion": "v1", "kind": "Endpoints", "metadata": { "name": "chat" },
        "subsets": [{ "addresses": [{ "ip": address.ip() }], "ports": [{ "port": address.port() }] }],
    }));
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let Ok(mut socket) = tungstenite::accept(stream.unwrap()) else { continue };
            while let Ok(message) = socket.read() {
                let _ = socket.send(message);
            }
        }
    });
}

#[test]
fn an_agent_serves_hosts_paths_tls_and_websockets_and_goes_on_alone() {
    let mut cluster = Cluster::start();
    let ip = IpAddr::from(cluster.scratch.new_address());
    let squatter = TcpListener::bind((ip, HTTP)).unwrap();
    let flags =
        format!("--ingress-address {ip} --ingress-http-port {HTTP} --ingress-https-port {HTTPS}");
    let mut agent = cluster.add_agent_with("gate", &flags.split(' ').collect::<Vec<_>>());
    let address = SocketAddr::new(ip, HTTP);
    agent
        .process
        .wait_for_log(&format!("at {address}, and will keep trying: the port is already in use"));
    drop(squatter);

    let plain = || connect(ip, HTTP);
    shows(plain, "shop.example", "/", "404 Not Found");
    run(cluster.command("apply -f").arg(checkout().join("manifests/ingress.yaml")), "").success();
    shows(plain, "shop.example", "/api/orders", "shop's API");
    shows(plain, "Shop.Example:18080", "/apiary", "shop's front page");
    shows(plain, "other.example", "/", "no Ingress rule matches");
    eventually("the Ingress has its address", || {
        let status = cluster.get("ingress shop")["status"].take();
        ensure(status["loadBalancer"]["ingress"][0]["ip"] == ip.to_string(), status)
    });

    // The wildcard is the older, and still the host's own certificate and rule hold for it.
    let (wild, chat) = (certificate("*.tls.example"), certificate("chat.tls.example"));
    cluster.apply(secret("any", &wild));
    cluster.apply(ingress("any", "*.tls.example", "shop-api"));
    cluster.apply(secret("chat", &chat));
    cluster.apply(ingress("chat", "chat.tls.example", "chat"));
    let secure = |host, trusted| move || tls(ip, host, trusted);
    shows(secure("a.tls.example", &wild), "a.tls.example", "/", "shop's API");
    shows(
        secure("chat.tls.example", &chat),
        "chat.tls.example",
        "/",
        "default/chat does not exist",
    );
    shows(secure("shop.example", &wild), "shop.example", "/", "UnrecognisedName");

    serve_websocket(&cluster);
    let mut socket = eventually("the WebSocket opens", || {
        let stream = tls(ip, "chat.tls.example", &chat).unwrap();
        Ok(tungstenite::client("wss://chat.tls.example/", stream).map_err(|it| it.to_string())?.0)
    });
    let mut echoes = |message: Message| {
        socket.send(message.clone()).unwrap();
        assert!(socket.read().unwrap() == message);
    };
    echoes(Message::text("hello"));

    // A renewed certificate and a changed Service take hold, and cut no connection.
    let renewed = certificate("*.tls.example");
    cluster.apply(secret("any", &renewed));
    shows(secure("a.tls.example", &renewed), "a.tls.example", "/", "shop's API");
    cluster.skerry("scale deploy/shop-front --replicas 0").success();
    shows(plain, "shop.example", "/", "default/shop-front has no ready endpoint");
    echoes(Message::binary((0..1 << 20).map(|index| (index % 251) as u8).collect::<Vec<_>>()));

    cluster.controller.kill();
    agent.process.restart();
    shows(plain, "shop.example", "/api", "shop's API");
    shows(secure("b.tls.example", &renewed), "b.tls.example", "/", "shop's API");
}
