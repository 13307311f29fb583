//! The door's limits, on a real controller whose limits are small enough to reach.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::join_all;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::Value;
use skerry_protocol::api::{Method, Request};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::Limits;
use crate::access::Caller;
use crate::json::Json;
use crate::{Config, Controller};

/// Only a failing test waits this long. It is short of the door's own time-outs.
const PATIENCE: Duration = Duration::from_secs(50);
const ACCOUNTS: &str = "/api/v1/namespaces/default/serviceaccounts";

struct House {
    controller: Controller,
    dir: tempfile::TempDir,
}

struct Visit {
    stream: BufReader<TlsStream<TcpStream>>,
    token: String,
}

impl House {
    async fn with(limits: Limits) -> Self {
        let (dir, any_port) = (tempfile::tempdir().unwrap(), (Ipv4Addr::LOCALHOST, 0).into());
        let config = Config::new(dir.path().into(), any_port, any_port);
        Self { controller: Controller::start(Config { limits, ..config }).await.unwrap(), dir }
    }

    /// From 127.0.0.`host`.
    async fn knock(&self, host: u8) -> TcpStream {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((Ipv4Addr::new(127, 0, 0, host), 0).into()).unwrap();
        socket.connect(self.controller.api_address()).await.unwrap()
    }

    /// Without a token, as the administrator.
    async fn enter(&self, stream: TcpStream, token: Option<&str>) -> Visit {
        let certificate = |name| CertificateDer::from_pem_file(self.dir.path().join(name)).unwrap();
        let mut roots = rustls::RootCertStore::empty();
        roots.add(certificate("ca.crt")).unwrap();
        let config = rustls::ClientConfig::builder_with_provider(skerry_io::crypto_provider());
        let config =
            config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let key = PrivateKeyDer::from_pem_file(self.dir.path().join("admin.key")).unwrap();
        let config = match token {
            Some(_) => config.with_no_client_auth(),
            None => config.with_client_auth_cert(vec![certificate("admin.crt")], key).unwrap(),
        };
        let tls = TlsConnector::from(Arc::new(config));
        let stream = tls.connect("127.0.0.1".try_into().unwrap(), stream).await.unwrap();
        Visit { stream: BufReader::new(stream), token: token.unwrap_or_default().to_owned() }
    }

    async fn visit(&self, token: Option<&str>) -> Visit {
        self.enter(self.knock(1).await, token).await
    }

    /// Connections that are kept open, up to the first that is refused, and why that was.
    async fn fill(&self, token: Option<&str>) -> (Vec<Visit>, String) {
        let mut seated = Vec::new();
        loop {
            let mut visit = self.visit(token).await;
            match visit.ask("GET /api", "").await {
                (200, _) if seated.len() < 100 => seated.push(visit),
                (429, status) => return (seated, status["message"].text().to_owned()),
                other => panic!("{other:?}"),
            }
        }
    }

    fn audit(&self, name: &str) -> String {
        std::fs::read_to_string(self.dir.path().join("audit").join(name)).unwrap_or_default()
    }
}

impl Visit {
    async fn send(&mut self, line: &str, length: usize, body: &str) {
        let head = format!("{line} HTTP/1.1\r\nAuthorization: Bearer {}\r\n", self.token);
        let request = format!("{head}Content-Length: {length}\r\n\r\n{body}");
        self.stream.write_all(request.as_bytes()).await.unwrap();
        self.stream.flush().await.unwrap();
    }

    async fn answer(&mut self) -> (u16, Value) {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            let line = tokio::time::timeout(PATIENCE, self.stream.read_line(&mut head));
            assert!(line.await.unwrap().unwrap() > 0, "closed after {head:?}");
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.unwrap().parse().unwrap()];
        self.stream.read_exact(&mut body).await.unwrap();
        let code = head.split(' ').nth(1).unwrap().parse().unwrap();
        assert_eq!(code == 429, head.contains("retry-after: 1"), "{head}");
        (code, serde_json::from_slice(&body).unwrap_or_default())
    }

    async fn ask(&mut self, line: &str, body: &str) -> (u16, Value) {
        self.send(line, body.len(), body).await;
        self.answer().await
    }

    /// Makes a service account, and returns its token.
    async fn account(&mut self, name: &str) -> String {
        let account = format!(r#"{{"metadata":{{"name":"{name}"}}}}"#);
        assert_eq!(self.ask(&format!("POST {ACCOUNTS}"), &account).await.0, 201);
        let (_, made) = self.ask(&format!("POST {ACCOUNTS}/{name}/token"), "{}").await;
        made["status"]["token"].as_str().unwrap().to_owned()
    }
}

async fn is_closed(mut stream: impl AsyncRead + Unpin) {
    let _ = tokio::time::timeout(PATIENCE, stream.read_to_end(&mut Vec::new())).await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_client_that_stalls_at_any_step_is_let_go() {
    let limit = Duration::from_secs(3);
    let limits = Limits { idle_for: limit, answer_within: limit, ..Limits::default() };
    let (house, start) =
        (House::with(Limits { handshake_within: limit, ..limits }).await, Instant::now());
    let silent = async {
        let stream = house.knock(1).await;
        // Sooner than the usual time-out could close it.
        tokio::time::timeout(Limits::default().handshake_within - limit / 6, is_closed(stream))
            .await
            .unwrap();
        assert!(start.elapsed() >= limit);
    };
    let half_a_head = async {
        let mut visit = house.visit(None).await;
        visit.stream.write_all(b"GET /api HTTP/1.1\r\nAccept: ").await.unwrap();
        is_closed(visit.stream).await;
    };
    let idle = async {
        let mut visit = house.visit(Some("")).await;
        assert_eq!(visit.ask("GET /livez", "").await.0, 200);
        is_closed(visit.stream).await;
    };
    let half_a_body = async {
        let mut visit = house.visit(None).await;
        visit.send(&format!("POST {ACCOUNTS}"), 100, "{").await;
        let (code, status) = visit.answer().await;
        assert_eq!(
            (code, status["message"].text()),
            (504, "the request did not complete within 3s")
        );
    };
    tokio::join!(silent, half_a_head, idle, half_a_body);
    house.controller.stop().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn connections_are_capped_and_nobody_can_take_them_all() {
    let limits = Limits { connections: 16, connections_of_one_user: 10, ..Limits::default() };
    let house =
        House::with(Limits { strangers: 8, handshake_within: 2 * PATIENCE, ..limits }).await;
    let mut admin = house.visit(None).await;
    let (first, second) = (admin.account("first").await, admin.account("second").await);

    // It is the oldest stranger, and outlasts a crowd from another address.
    let (early, mut crowd) = (house.knock(1).await, Vec::new());
    for _ in 0..20 {
        crowd.push(house.knock(2).await);
    }
    join_all(crowd.drain(..13).map(is_closed)).await;
    let mut early = house.enter(early, Some(&first)).await;
    assert_eq!(early.ask("GET /api", "").await.0, 200);

    let (mut seated, why) = house.fill(Some(&first)).await;
    assert!(seated.len() == 9 && why.contains("first is at the limit of 10 open"), "{why}");
    let (others, why) = house.fill(Some(&second)).await;
    assert!(others.len() == 4 && why.contains("the API is at the limit"), "{why}");
    let (reserved, _) = house.fill(None).await;
    assert_eq!((reserved.len(), admin.ask("GET /api", "").await.0), (1, 200));

    seated.clear();
    let (mut waiting, start) = (house.visit(Some(&second)).await, Instant::now());
    while waiting.ask("GET /api", "").await.0 != 200 {
        assert!(start.elapsed() < PATIENCE, "no seat was given back");
    }
    house.controller.stop().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_flood_is_refused_and_holds_back_nobody_else() {
    let limits =
        Limits { requests_a_second: 1, stranger_requests_a_second: 1, ..Limits::default() };
    let house = House::with(limits).await;
    let mut admin = house.visit(None).await;
    let (loud, quiet) = (admin.account("loud").await, admin.account("quiet").await);
    for (token, line, usual, who) in [
        (Some(&*loud), "DELETE /api/v1/nodes/a", 403, Some("default:loud")),
        (Some("forged"), "DELETE /api/v1/nodes/b", 401, Some("127.0.0.1")),
        (None, "GET /api", 200, None),
    ] {
        let mut visits = join_all((0..40).map(|_| house.visit(token))).await;
        let answers = join_all(visits.iter_mut().map(|visit| visit.ask(line, ""))).await;
        let (served, refused): (Vec<_>, Vec<_>) = answers.iter().partition(|it| it.0 == usual);
        assert!(served.len() >= 10 && refused.is_empty() == who.is_none(), "{answers:?}");
        for (code, status) in refused {
            let why = format!("{} is past the limit of 1 requests a second", who.unwrap());
            assert!(*code == 429 && status["message"].text().contains(&why), "{status}");
        }
        assert_eq!(house.visit(Some(&quiet)).await.ask("GET /api", "").await.0, 200);
    }
    assert_eq!(
        house.enter(house.knock(2).await, Some("")).await.ask("GET /readyz", "").await.0,
        200
    );
    assert!(house.audit("refused.log").contains(r#""code":429"#));
    house.controller.stop().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn size_and_nesting_are_refused_by_name_and_the_log_has_every_write() {
    let house = House::with(Limits::default()).await;
    let (post, nested) =
        (format!("POST {ACCOUNTS}"), |depth| "[".repeat(depth) + &"]".repeat(depth));
    for (body, code, why) in [
        (nested(100_000), 400, "recursion limit"),
        (" ".repeat((3 << 20) + 1), 413, "larger than 3145728 bytes"),
    ] {
        let (answered, status) = house.visit(None).await.ask(&post, &body).await;
        assert!(answered == code && status["message"].text().contains(why), "{status}");
        assert!(house.audit("refused.log").ends_with(&format!("\"code\":{code}}}\n")));
    }

    // A door drops the call of a client that hangs up. The write is under way by then.
    let request =
        Request::new(Method::Post, ACCOUNTS).with_body("", r#"{"metadata":{"name":"hasty"}}"#);
    house.controller.api.call(&Caller::admin(), request).now_or_never();
    let start = Instant::now();
    while !house.audit("accepted.log").contains(r#""name":"hasty","code":201"#) {
        assert!(start.elapsed() < PATIENCE, "{}", house.audit("accepted.log"));
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    house.controller.stop().await;
}
