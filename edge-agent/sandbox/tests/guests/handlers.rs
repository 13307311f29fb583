use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use rcgen::{CertifiedKey, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use skerry_podnet::Network;
use skerry_sandbox::{Exit, Stream};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::rig::*;

fn handler(pod: &Pod, mib: u64) -> Guest {
    pod.start(&HANDLER, "", |config| config.memory_limit = Some(mib * MIB))
}

#[tokio::test]
async fn a_handler_is_served_on_its_port_with_bodies_both_ways() {
    let pod = Pod::alone();
    let _server = pod.start(&HANDLER, "", |c| c.env = vec![("POD_NAME".into(), "h-1".into())]);
    assert_eq!(pod.get("/a?b").await, (200, "Hello from a handler\npod: h-1\npath: /a?b\n".into()));
    let body = "0123456789".repeat(50_000);
    let request = format!("POST /echo HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    assert!(exchange(pod.dial().await, &request).await == (200, body));
    assert_eq!(exchange(pod.dial().await, "nonsense\r\n\r\n").await.0, 400);

    handler(&pod, 16).fails_with("cannot listen on port 80").await;
}

#[tokio::test]
async fn a_trap_fails_one_request_and_is_logged() {
    let pod = Pod::alone();
    let server = handler(&pod, 16);
    assert_eq!(pod.get("/trap").await.0, 500);
    let log = server.text(Stream::Stderr);
    assert!(log.contains("unreachable") && log.contains("wasm backtrace:\n"), "{log}");
    assert!(log.contains("handler"), "{log}");

    for (path, whole) in [("/trap?late", false), ("/", true)] {
        let request = format!("GET {path} HTTP/1.1\r\nHost: h\r\nConnection: close\r\n\r\n");
        let (_, body) = exchange(pod.dial().await, &request).await;
        assert_eq!(body.ends_with("0\r\n\r\n"), whole, "{path}: {body:?}");
    }
}

#[tokio::test]
async fn a_burst_waits_for_memory_but_a_request_past_the_limit_ends_the_container() {
    let pod = Pod::alone();
    let server = handler(&pod, 6);
    // Each instance takes over 1 MiB, so these cannot all run at once.
    let answers = join_all((0..30).map(|_| pod.get("/sleep?20"))).await;
    assert!(answers.iter().all(|answer| answer.0 == 200), "{answers:?}");
    assert_ne!(pod.get("/alloc?6").await.0, 200);
    assert_eq!(server.exit().await, Exit::OutOfMemory);
}

#[tokio::test]
async fn live_instances_share_the_limit_and_end_when_their_client_leaves() {
    let pod = Pod::alone();
    let server = handler(&pod, 16);
    let memory = || server.running.usage().memory_bytes;
    let mut clients = Vec::new();
    for _ in 0..4 {
        let mut client = pod.dial().await;
        client.write_all(b"GET /sleep?9999999 HTTP/1.0\r\n\r\n").await.unwrap();
        clients.push(client);
    }
    until(async || memory() > 4 * MIB).await;
    clients.clear();
    until(async || memory() == 0).await;

    let mut sleeper = pod.dial().await;
    sleeper.write_all(b"GET /sleep?9999999 HTTP/1.0\r\n\r\n").await.unwrap();
    until(async || memory() > MIB).await;
    // This would fit on its own.
    pod.get("/alloc?14").await;
    assert_eq!(server.exit().await, Exit::OutOfMemory);
}

#[tokio::test]
async fn a_graceful_stop_finishes_requests_and_closes_kept_connections() {
    let pod = Pod::alone();
    let server = handler(&pod, 16);
    let (mut kept, fresh) = (pod.dial().await, pod.dial().await);
    kept.write_all(b"GET / HTTP/1.1\r\nHost: h\r\n\r\n").await.unwrap();
    soon(kept.read_u8()).await.unwrap();
    let stop = soon(server.running.stop(Duration::from_secs(600)));
    let (exit, answer) = tokio::join!(biased; stop, get(fresh, "/sleep?50"));
    assert_eq!((exit, answer), (Exit::Killed, (200, "slept\n".into())));
}

#[tokio::test]
async fn a_handler_calls_other_pods() {
    let network = Network::new();
    let (front, back) = (Pod::on(&network, 1, ""), Pod::on(&network, 2, ""));
    let _guests = (handler(&front, 16), back.toolbox("serve 80").printed("listening").await);
    assert_eq!(front.get("/fetch?http://240.0.0.2/peer").await, (200, "240.0.0.1\n".into()));
    for (url, error) in [("http://nobody/", "DnsError"), ("http://240.0.9.9/", "Unroutable")] {
        let (status, text) = front.get(&format!("/fetch?{url}")).await;
        assert!(status == 502 && text.contains(error), "{status} {text}");
    }
}

/// Answers one HTTPS request on the host's loopback with its request line, and returns the port.
async fn https_server(identity: &CertifiedKey<KeyPair>) -> u16 {
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    #[expect(deprecated, reason = "ring is the only provider that is built")]
    let config = rustls::ServerConfig::builder().with_no_client_auth();
    let config = config.with_single_cert(vec![identity.cert.der().clone()], key.into()).unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        let (stream, _) = listener.accept().await?;
        let stream = tokio_rustls::TlsAcceptor::from(Arc::new(config)).accept(stream).await?;
        let (mut stream, mut head) = (BufReader::new(stream), String::new());
        while stream.read_line(&mut head).await? > 2 {}
        let line = head.lines().next().unwrap();
        let response = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{line}", line.len());
        stream.write_all(response.as_bytes()).await?;
        stream.shutdown().await
    });
    port
}

#[tokio::test]
async fn https_checks_the_certificate() {
    let fetch = async |identity, host| {
        let port = https_server(identity).await;
        let pod = Pod::on(&Network::new(), 1, &format!("localhost:{port}"));
        pod.toolbox(&format!("fetch https://{host}:{port}/a?b"))
    };
    let stranger = certificate();
    assert_eq!(fetch(&TRUSTED, "localhost").await.result().await.unwrap(), "GET /a?b HTTP/1.1");
    fetch(&TRUSTED, "127.0.0.1").await.fails_with("TlsCertificateError").await;
    fetch(&stranger, "localhost").await.fails_with("TlsCertificateError").await;
}
