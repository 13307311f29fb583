//! What other clients send and kubectl does not, and what the door refuses.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use skerry_tests::{Cluster, PATIENCE, manifest, run};

use super::Kubectl;

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";

/// The address of `kubectl proxy`.
pub(super) struct Plain(pub SocketAddr);

/// For messages of under 126 bytes.
pub(super) struct WebSocket(BufReader<TcpStream>);

impl Plain {
    /// Returns the status, and the connection at the start of the body. HTTP/1.0 has no chunks.
    fn send(&self, line: &str, headers: &[&str], body: &str) -> (u16, BufReader<TcpStream>) {
        let mut stream = TcpStream::connect(self.0).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let headers: String = headers.iter().flat_map(|header| [header, "\r\n"]).collect();
        let length = body.len();
        let request =
            format!("{line}\r\nHost: localhost\r\nContent-Length: {length}\r\n{headers}\r\n{body}");
        stream.write_all(request.as_bytes()).unwrap();
        let mut reader = BufReader::new(stream);
        let head = (&mut reader).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        (head.collect::<Vec<_>>()[0].split(' ').nth(1).unwrap().parse().unwrap(), reader)
    }

    /// The first JSON value of the answer.
    fn call(&self, method: &str, path: &str, header: &str, body: &str) -> (u16, Value) {
        let (status, reader) = self.send(&format!("{method} {path} HTTP/1.0"), &[header], body);
        (status, serde_json::Deserializer::from_reader(reader).into_iter().next().unwrap().unwrap())
    }

    pub(super) fn websocket(&self, path: &str, protocol: &str) -> WebSocket {
        let headers = [
            "Connection: Upgrade",
            "Upgrade: websocket",
            "Sec-WebSocket-Version: 13",
            "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==",
            &format!("Sec-WebSocket-Protocol: {protocol}"),
        ];
        let (status, reader) = self.send(&format!("GET {path} HTTP/1.1"), &headers, "");
        assert_eq!(status, 101, "{path}");
        WebSocket(reader)
    }
}

impl WebSocket {
    const BINARY: u8 = 0x82;

    /// With a mask of zeros.
    pub(super) fn send(&mut self, message: &[u8]) {
        let head = [Self::BINARY, 0x80 | u8::try_from(message.len()).unwrap(), 0, 0, 0, 0];
        self.0.get_mut().write_all(&[&head, message].concat()).unwrap();
    }

    pub(super) fn receive(&mut self) -> Vec<u8> {
        let mut take = |count: usize| {
            let mut bytes = vec![0; count];
            self.0.read_exact(&mut bytes).map(|()| bytes).unwrap()
        };
        loop {
            let head = take(2);
            let length = match head[1] {
                126 => u16::from_be_bytes(take(2).try_into().unwrap()),
                length => length.into(),
            };
            let message = take(length.into());
            if head[0] == Self::BINARY {
                return message;
            }
        }
    }
}

#[test]
fn the_door_serves_each_form_and_refuses_what_is_past_its_limits() {
    let cluster = Cluster::start();
    let Some(kubectl) = Kubectl::of(&cluster) else { return };
    let (_proxy, address) = kubectl.proxy();
    let plain = Plain(address);
    discovers_without_aggregation(&plain);
    lists(&plain);
    refuses(&plain);
    authenticates(&kubectl);

    // Connections that never say who they are give way to one that does.
    let door = SocketAddr::from((cluster.broker.ip(), 6443));
    let mut watch = kubectl.spawn("watch", "get namespaces -w");
    watch.wait_for_log("default");
    let start = Instant::now();
    let mut idle: Vec<_> = (0..300).map(|_| TcpStream::connect(door).unwrap()).collect();
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0);
    assert!(start.elapsed() < Duration::from_secs(10), "it was only the handshake's time-out");
    kubectl.says("create namespace crowded", &["created"]);
    watch.wait_for_log("crowded");

    let mut second = cluster.command(&format!("controller --data-dir second --api-listen {door}"));
    second.args(["--mqtt-listen", &format!("{}:0", door.ip())]);
    run(&mut second, "").failure(&[&door.to_string(), "--api-listen"]);
}

fn discovers_without_aggregation(plain: &Plain) {
    let get = |path| plain.call("GET", path, "Accept: application/json", "");
    assert_eq!(get("/api").1["versions"], json!(["v1"]));
    assert!(get("/apis").1["groups"].as_array().unwrap().contains(&get("/apis/apps").1));
    let resources = get("/apis/apps/v1").1["resources"].take();
    let scale = resources.as_array().unwrap().iter().find(|it| it["name"] == "deployments/scale");
    assert_eq!(scale.unwrap()["group"], "autoscaling");
    assert_eq!(get("/apis/apps/v2").0, 404);
}

fn lists(plain: &Plain) {
    // Together they fill several of the API's pages.
    for name in ["a", "b", "c", "d", "e"] {
        let mut object = manifest::config_map(name, json!({ "filler": "x".repeat(600_000) }));
        object["metadata"]["labels"] = json!({ "big": "yes" });
        let created =
            plain.call("POST", CONFIG_MAPS, "Content-Type: application/json", &object.to_string());
        assert_eq!(created.0, 201);
    }
    let get = |query: &str, form: &str| {
        let accept = format!("Accept: application/json;as={form};g=meta.k8s.io;v=v1");
        let accept = if form.is_empty() { "Accept: */*" } else { &accept };
        plain.call("GET", &format!("{CONFIG_MAPS}{query}"), accept, "").1
    };
    for (form, field) in [("", "items"), ("PartialObjectMetadataList", "items"), ("Table", "rows")]
    {
        let list = get("?labelSelector=big", form);
        assert_eq!(list[field].as_array().unwrap().len(), 5, "{form}");
        assert_eq!(list["metadata"]["continue"], Value::Null, "{form}");
    }
    let page = get("?labelSelector=big&limit=1&includeObject=None", "Table");
    assert!(page["metadata"]["continue"].is_string());
    assert_eq!(
        (&page["rows"][0]["cells"][0], &page["rows"][0]["object"]),
        (&json!("a"), &Value::Null)
    );
    let event = get("?labelSelector=big&watch=true", "PartialObjectMetadata");
    for object in [&get("/a", "PartialObjectMetadata"), &event["object"]] {
        assert_eq!(
            (&object["kind"], &object["data"]),
            (&json!("PartialObjectMetadata"), &Value::Null)
        );
        assert_eq!(object["metadata"]["name"], "a");
    }
}

fn refuses(plain: &Plain) {
    let post = |content_type: &str, body: &str| {
        plain
            .call("POST", CONFIG_MAPS, &format!("Content-Type: application/{content_type}"), body)
            .0
    };
    assert_eq!(
        post("yaml", "\u{feff}apiVersion: v1\r\nkind: ConfigMap\r\nmetadata: {name: saved}\r\n"),
        201
    );
    assert_eq!(post("yaml", "a: ["), 400);
    assert_eq!(post("vnd.kubernetes.protobuf", "k8s\0\n"), 400);
    assert_eq!(post("json", &" ".repeat((3 << 20) + 1)), 413);
    assert_eq!(plain.call("GET", CONFIG_MAPS, "Accept: text/html", "").0, 406);
    let long = format!("X-Filler: {}", "x".repeat(65 << 10));
    assert_eq!(plain.send("GET /api HTTP/1.0", &[&long], "").0, 431);
    let exec = "/api/v1/namespaces/default/pods/a/exec?command=a";
    assert_eq!(plain.call("GET", exec, "Accept: */*", "").1["message"], "Upgrade request required");
}

fn authenticates(kubectl: &Kubectl) {
    kubectl.says("create serviceaccount robot", &["created"]);
    let token = kubectl.says("create token robot", &[]);
    let with = |token: &str, arguments: &str| {
        kubectl.run(&format!("{} {arguments}", kubectl.bearing(token)))
    };
    assert!(with(&token, "auth whoami").success().contains("system:serviceaccount:default:robot"));
    with(&token, "get secrets").failure(&["Forbidden"]);
    with(&token, "get --raw /metrics").failure(&["Forbidden"]);
    for path in ["/api", "/api/v1/secrets", "/openapi/v3", "/metrics"] {
        with("wrong", &format!("get --raw {path}")).failure(&["Unauthorized"]);
    }
    for path in ["/healthz", "/livez", "/readyz"] {
        assert_eq!(with("wrong", &format!("get --raw {path}")).success(), "ok");
    }
}
