//! Handler components, their way out of the cluster, and WASI 0.1 modules.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;

use serde_json::{Value, json};
use skerry_tests::manifest::{config_map, container, pod, pod_spec, service};
use skerry_tests::{Cluster, Process, Scratch, eventually, http, program, run};

use crate::support::pods::{ending, in_phase, launch, mount, once, toolbox, with};

/// A pod that serves the handler on its port 8000.
fn handler(name: &str, host_port: u16, egress: Option<String>) -> Value {
    let ports = json!([{ "containerPort": 8000, "hostPort": host_port }]);
    let env = json!([{ "name": "POD_NAME", "value": name }]);
    let probe = json!({ "httpGet": { "port": 8000 }, "periodSeconds": 1, "timeoutSeconds": 60 });
    let more = json!({ "ports": ports, "env": env, "readinessProbe": probe });
    let mut pod = pod(name, pod_spec(with(container("handler:v1", &[]), more)));
    if let Some(egress) = egress {
        pod["metadata"]["annotations"] = json!({ "skerry.dev/egress": egress });
    }
    pod
}

#[track_caller]
fn assert_fetch_fails(handler: SocketAddr, url: &str, why: &str) {
    let answer = http::request(handler, "GET", &format!("/fetch?{url}"), "").unwrap();
    assert!(answer.status == 502 && answer.body.contains(why), "{url}: {answer:?}");
}

#[test]
fn a_handler_is_served_on_its_port_and_reaches_only_what_it_is_granted() {
    let cluster = Cluster::start();
    cluster.push_prebuilt("handler");
    let agent = cluster.add_agent("solo");
    let outside = TcpListener::bind((cluster.scratch.new_address(), 0)).unwrap();
    let next_door = TcpListener::bind((outside.local_addr().unwrap().ip(), 0)).unwrap();
    let [granted, other] = [&outside, &next_door].map(|server| server.local_addr().unwrap());
    cluster.apply(handler("free", 8080, Some(granted.to_string())));
    cluster.apply(handler("confined", 8081, None));
    cluster.apply(service("free", 8000));
    cluster.ready_pods("free", 1);
    cluster.ready_pods("confined", 1);
    let (free, confined) = (agent.port(8080), agent.port(8081));

    let greeting = "Hello from a handler\npod: free\npath: /pier?tide=low\n";
    assert_eq!(http::get(free, "/pier?tide=low").unwrap(), greeting);
    let body = "ahoy ".repeat(50_000);
    assert!(http::request(free, "POST", "/echo", &body).unwrap().body == body);
    let by_name = eventually("the Service answers", || {
        http::get(confined, "/fetch?http://free:8000/pier?tide=low")
    });
    assert_eq!(by_name, greeting);

    assert_eq!(http::request(free, "GET", "/trap", "").unwrap().status, 500);
    cluster.log_with("free", "crash");
    assert_eq!(cluster.ready_pods("free", 1)[0].restarts(), 0);

    // Without a grant, a loopback address is the pod's own, where nothing listens on these ports.
    assert_fetch_fails(confined, &format!("http://{granted}/"), "ConnectionRefused");
    assert_fetch_fails(free, &format!("http://{other}/"), "ConnectionRefused");
    for server in [&outside, &next_door] {
        server.set_nonblocking(true).unwrap();
        assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }

    let fetch = thread::spawn(move || http::get(free, &format!("/fetch?http://{granted}/tide")));
    let (mut stream, _) =
        eventually("the request arrives", || outside.accept().map_err(|error| error.to_string()));
    let lines = BufReader::new(&stream).lines().map(Result::unwrap);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    assert_eq!(head[0], "GET /tide HTTP/1.1");
    stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nhigh").unwrap();
    assert_eq!(fetch.join().unwrap().unwrap(), "high");
}

/// Serves the scratch directory over HTTPS, with the certificate `server.crt`.
fn https_server(scratch: &Scratch, address: SocketAddr) -> Process {
    let mut openssl = program("openssl").unwrap();
    openssl.current_dir(scratch.path(""));
    openssl.args("s_server -WWW -cert server.crt -key server.key -accept".split(' '));
    openssl.arg(address.to_string());
    let server = scratch.spawn(&format!("https-{}", address.ip()), openssl);
    eventually("OpenSSL listens", || TcpStream::connect(address).map_err(|why| why.to_string()));
    server
}

#[test]
fn outgoing_https_needs_a_grant_and_a_certificate_that_the_node_trusts() {
    let Some(_) = program("openssl") else { return };
    let cluster = Cluster::start();
    let scratch = &cluster.scratch;
    let [named, misnamed] = [(); 2].map(|()| SocketAddr::from((scratch.new_address(), 8443)));
    let leaf = format!(
        "-subj /CN=server -keyout server.key -out server.crt -CA ca.crt -CAkey ca.key \
         -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{}",
        named.ip()
    );
    for subject in ["-subj /CN=ca -keyout ca.key -out ca.crt", &leaf] {
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1";
        let mut openssl = program("openssl").unwrap();
        openssl.current_dir(scratch.path("")).args(request.split(' ').chain(subject.split(' ')));
        run(&mut openssl, "").success();
    }
    scratch.write("tide.txt", "high water\n");
    let _servers = [named, misnamed].map(|address| https_server(scratch, address));

    let (mut agent, host) = (scratch.command("skerry-agent"), scratch.new_address());
    agent.env("SSL_CERT_FILE", scratch.path("ca.crt"));
    agent.args(["run", "--data-dir", "solo", "--name", "solo", "--join", &cluster.token()]);
    agent.args(["--host-address", &host.to_string()]);
    let _agent = scratch.spawn("solo", agent);
    cluster.push_prebuilt("handler");
    cluster.apply(handler("free", 8080, Some(format!("{named}, {misnamed}"))));
    cluster.apply(handler("confined", 8081, None));
    cluster.ready_pods("free", 1);
    cluster.ready_pods("confined", 1);

    let (free, url) = ((host, 8080).into(), format!("https://{named}/tide.txt"));
    assert_eq!(http::get(free, &format!("/fetch?{url}")).unwrap(), "high water\n");
    assert_fetch_fails(free, &format!("https://{misnamed}/tide.txt"), "TlsCertificateError");
    assert_fetch_fails((host, 8081).into(), &url, "ConnectionRefused");
}

#[test]
fn a_wasi_0_1_module_has_arguments_variables_files_and_an_exit_code() {
    let cluster = Cluster::start();
    cluster.push_prebuilt("toolbox-p1");
    let _agent = cluster.add_agent("solo");
    cluster.apply(config_map("texts", json!({ "tide": "high water\n" })));
    let module = toolbox(
        "echo ahoy then env PIER then cat /texts/tide then exit 42",
        json!({
            "image": "toolbox-p1:v1",
            "env": [{ "name": "PIER", "value": "north" }],
            "volumeMounts": [mount("texts", "/texts")],
        }),
    );
    let volumes = json!({ "volumes": [{ "name": "texts", "configMap": { "name": "texts" } }] });
    launch(&cluster, "module", module, with(once(), volumes));

    let pod = in_phase(&cluster, "module", "Failed");
    assert_eq!(ending(&pod.container("main")["state"]), ("Error", 42));
    assert_eq!(cluster.skerry("logs module").success(), "ahoy\nnorth\nhigh water\n");
}
