//! kubectl's commands that reach a device.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};

use skerry_tests::{Cluster, PATIENCE, eventually, http, run};

use super::Kubectl;
use super::http::Plain;

/// kubectl prefers WebSockets. Older releases, and most Go programs, speak SPDY.
const WEBSOCKETS: [&str; 2] = ["true", "false"];

#[test]
fn kubectl_reaches_running_pods() {
    let cluster = Cluster::start();
    let Some(kubectl) = Kubectl::of(&cluster) else { return };
    let _agent = cluster.add_agent("north");
    cluster.push_prebuilt("toolbox");
    kubectl.says(
        "run box --image toolbox:v1 --port 80 --env WHO=box -- flood 3 then serve 80",
        &["pod/box created"],
    );
    kubectl.says("run echo --image toolbox:v1 -- tcp-echo 7", &["pod/echo created"]);
    kubectl.says(
        "wait --for condition=Ready pod/box pod/echo --timeout 2m",
        &["pod/box condition met"],
    );
    kubectl.says("expose pod box --port 8080 --target-port 80", &["exposed"]);
    kubectl.says("get pods -o wide", &["NODE", "north", "Running", "1/1"]);
    kubectl.says("describe pod box", &["Running", "Events:"]);
    kubectl.says("describe node north", &["Allocated resources:", "box"]);

    logs(&kubectl);
    for websockets in WEBSOCKETS {
        executes(&kubectl, websockets);
        forwards(&kubectl, websockets);
    }
    proxies(&kubectl);
    a_forward_ends_with_its_account(&kubectl);
    a_command_ends_with_its_client(&kubectl);

    kubectl.comes_to_say("top pod box --containers", "box");
    assert!(!kubectl.says("top pods -l run=echo", &["echo", "Mi"]).contains("box"));
    kubectl.says("top node north", &["north", "%"]);
    kubectl.says("top nodes", &["north"]);
    kubectl.run("top pod nobody").failure(&["NotFound"]);
    kubectl.says("delete pod box echo", &["deleted"]);
    assert_eq!(kubectl.says("get pods -o name", &[]), "");
}

fn logs(kubectl: &Kubectl) {
    let whole = kubectl.comes_to_say("logs box", "listening on 80");
    assert_eq!(whole, "line 1\nline 2\nline 3\nlistening on 80\n");
    for (options, expected) in [
        ("--tail 1", "listening on 80\n"),
        ("--limit-bytes 9", "line 1\nli"),
        ("--since 1h", &whole),
        ("--since-time 2001-01-01T00:00:00Z", &whole),
    ] {
        assert_eq!(kubectl.says(&format!("logs box {options}"), &[]), expected, "{options}");
    }
    kubectl.says("logs box --timestamps", &["Z line 2\n"]);
    kubectl.run("logs box --previous").failure(&["(BadRequest)", "previous"]);

    let mut follow = kubectl.spawn("follow", "logs -f box");
    follow.wait_for_log("listening on 80");
    kubectl.says("get --raw /api/v1/namespaces/default/pods/box/proxy/log+later", &[]);
    follow.wait_for_log("later");
}

fn executes(kubectl: &Kubectl, websockets: &str) {
    let exec = |arguments: &str, input: &str| {
        let mut command = kubectl.command(&format!("exec {arguments}"));
        run(command.env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets), input)
    };
    let output = exec("box -- toolbox env WHO then warn oh then exit 3", "");
    assert_eq!((output.status.code(), &*output.stdout), (Some(3), "box\n"), "{output}");
    assert!(output.stderr.starts_with("oh\n"), "{output}");
    assert_eq!(exec("box -- toolbox get http://localhost/echo+inside", "").success(), "inside\n");
    let flood = exec("box -- toolbox flood 2000", "").success();
    assert!(
        flood.lines().zip(1..).all(|(line, n)| line == format!("line {n}"))
            && flood.ends_with(" 2000\n")
    );
    let input = "some input\n".repeat(20_000);
    assert!(exec("-i box -- toolbox cat -", &input).success() == input);
    exec("box -c other -- toolbox id", "").failure(&["container other is not valid for pod box"]);
    exec("box --as nobody -- toolbox id", "").failure(&["Forbidden"]);
}

fn a_command_ends_with_its_client(kubectl: &Kubectl) {
    let ask = || kubectl.run("get --raw /api/v1/namespaces/default/pods/box:90/proxy/id").result();
    let mut client = kubectl.spawn("exec", "exec box -- toolbox serve 90");
    client.wait_for_log("listening on 90");
    ask().unwrap();
    client.kill();
    eventually("the command has ended", || ask().err().ok_or("it answers".into()));
}

fn forwards(kubectl: &Kubectl, websockets: &str) {
    let ip = kubectl.0.scratch.new_address();
    let forward = |name: &str, arguments: &str| {
        let mut command = kubectl.command(&format!("port-forward --address {ip} {arguments}"));
        command.env("KUBECTL_PORT_FORWARD_WEBSOCKETS", websockets);
        let mut process = kubectl.0.scratch.spawn(name, command);
        process.wait_for_log("Forwarding from");
        process
    };
    let _web = forward("forward-web", "service/box 8080");
    // More than may be open at once, so each must give its place back.
    for round in 0..if websockets == "true" { 140 } else { 2 } {
        let answer = http::get((ip, 8080).into(), &format!("/echo+{round}"));
        assert_eq!(answer, Ok(format!("{round}\n")));
    }

    let mut echo = forward("forward-echo", "pod/echo 7007:7 7009:9");
    let sent: Vec<u8> = (0..300_000).map(|n| (n % 251) as u8).collect();
    let (mut stream, mut received) = (connect((ip, 7007).into()), Vec::new());
    std::thread::scope(|scope| {
        let (mut writer, sent) = (stream.try_clone().unwrap(), &sent);
        scope.spawn(move || {
            writer.write_all(sent).and_then(|()| writer.shutdown(Shutdown::Write)).unwrap()
        });
        stream.read_to_end(&mut received).unwrap();
    });
    assert!(received == sent, "{} bytes came back", received.len());
    let _refused = connect((ip, 7009).into());
    echo.wait_for_log("cannot forward port 9");
}

fn a_forward_ends_with_its_account(kubectl: &Kubectl) {
    kubectl.says("create serviceaccount robot", &[]);
    kubectl.says("create rolebinding robot --clusterrole edit --serviceaccount default:robot", &[]);
    let robot = kubectl.bearing(&kubectl.says("create token robot", &[]));
    let ip = kubectl.0.scratch.new_address();
    let mut forward =
        kubectl.spawn("robot", &format!("{robot} port-forward --address {ip} box 8080:80"));
    forward.wait_for_log("Forwarding from");
    http::get((ip, 8080).into(), "/").unwrap();
    kubectl.says("delete serviceaccount robot", &[]);
    http::get((ip, 8080).into(), "/").unwrap_err();
    forward.wait_for_log("cannot forward port 80: Unauthorized");
}

fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

fn proxies(kubectl: &Kubectl) {
    let raw = |path| kubectl.run(&format!("get --raw /api/v1/namespaces/default/{path}"));
    for path in [
        "pods/box:80/proxy/echo+hi",
        "pods/http:box:/proxy/echo+hi",
        "services/box:8080/proxy/echo+hi",
    ] {
        assert_eq!(raw(path).success(), "hi\n", "{path}");
    }
    raw("pods/box:81/proxy/").failure(&["ServiceUnavailable"]);
    raw("services/box:81/proxy/").failure(&["no service port \"81\""]);

    // The form of port-forward that the Rust and Python clients use: a channel's number starts each message.
    let (_proxy, address) = kubectl.proxy();
    let path = "/api/v1/namespaces/default/pods/echo/portforward?ports=7";
    let mut socket = Plain(address).websocket(path, "v4.channel.k8s.io");
    assert_eq!([socket.receive(), socket.receive()], [[0, 7, 0], [1, 7, 0]]);
    socket.send(b"\0!");
    assert_eq!(socket.receive(), b"\0!");

    let path = "/api/v1/namespaces/default/pods/box/exec?stdin=1&stdout=1&tty=1&command=toolbox&command=sleep";
    let mut terminal = Plain(address).websocket(path, "v5.channel.k8s.io");
    assert_eq!(terminal.receive(), b"\x01");
    terminal.send(b"\0a\r\x03");
    assert_eq!(terminal.receive(), b"\x01a\r\n");
    assert!(String::from_utf8_lossy(&terminal.receive()).contains("exit code 130"));
}
