//! Pods that read devices and send messages.

mod delivery;
mod gpio;
mod i2c;
mod messages;
mod rights;
mod serial;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};

use serde_json::{Value, json};
use skerry_tests::manifest::{container, pod, pod_spec};
use skerry_tests::{Agent, Cluster, PATIENCE, checkout, ensure, eventually, foreign_guest};

/// A cluster that has the image `console:v1`.
fn with_console(cluster: Cluster) -> Option<Cluster> {
    cluster.push(&foreign_guest("console")?, "console:v1");
    Some(cluster)
}

/// A pod of `workloads/sensors`' console, on a host port. `grants` are annotations without their prefix.
fn console_pod(name: &str, port: u16, grants: &[(&str, &str)], devices: &[&str]) -> Value {
    let mut main = container("console:v1", &[]);
    main["ports"] = json!([{ "containerPort": 8080, "hostPort": port }]);
    for device in devices {
        main["resources"]["limits"][format!("devices.skerry.dev/{device}")] = 1.into();
    }
    let mut pod = pod(name, pod_spec(main));
    for (name, value) in grants {
        pod["metadata"]["annotations"][format!("skerry.dev/{name}")] = (*value).into();
    }
    pod
}

/// One of `manifests/sensors`, which reads ten times a second.
fn example(name: &str) -> Option<String> {
    let text =
        fs::read_to_string(checkout().join(format!("manifests/sensors/{name}.yaml"))).unwrap();
    let image = foreign_guest(name)?.display().to_string();
    Some(
        text.replace(&format!("../../target/guests/{name}.wasm"), &image)
            .replace("\"10000\"", "\"100\""),
    )
}

struct Console(BufReader<TcpStream>);

impl Console {
    /// Runs a [`console_pod`] on that node.
    fn start(
        cluster: &Cluster,
        agent: &Agent,
        (name, port): (&str, u16),
        grants: &[(&str, &str)],
    ) -> Self {
        let mut pod = console_pod(name, port, grants, &[]);
        pod["spec"]["nodeName"] = agent.name.clone().into();
        cluster.apply(pod);
        Self::at(agent.port(port))
    }

    #[track_caller]
    fn at(address: SocketAddr) -> Self {
        eventually("the console answers", || Self::try_at(address))
    }

    fn try_at(address: SocketAddr) -> Result<Self, String> {
        let stream = TcpStream::connect(address).map_err(|error| error.to_string())?;
        stream.set_read_timeout(Some(PATIENCE)).and(stream.set_nodelay(true)).unwrap();
        let mut console = Self(BufReader::new(stream));
        let answer = console.call("hello");
        ensure(answer == "Invalid no such call", answer).map(|()| console)
    }

    fn send(&mut self, line: &str) {
        // The answer shows it if this fails.
        let _ = self.0.get_mut().write_all(format!("{line}\n").as_bytes());
    }

    /// Empty if the connection has ended.
    fn answer(&mut self) -> String {
        let mut answer = String::new();
        let _ = self.0.read_line(&mut answer);
        answer.trim_end().to_owned()
    }

    fn call(&mut self, line: &str) -> String {
        self.send(line);
        self.answer()
    }

    /// Demands success, and returns the result.
    #[track_caller]
    fn ok(&mut self, line: &str) -> String {
        let answer = self.call(line);
        answer.strip_prefix("ok").unwrap_or_else(|| panic!("{line}: {answer}")).trim().to_owned()
    }

    #[track_caller]
    fn fails(&mut self, line: &str, code: &str, text: &str) {
        let answer = self.call(line);
        assert!(
            answer.starts_with(&format!("{code} ")) && answer.contains(text),
            "{line:.80}: {answer}"
        );
    }

    /// The next message of its subscription.
    fn receive(&mut self) -> String {
        self.ok(&format!("receive {}", PATIENCE.as_millis() / 2))
    }

    /// Has `send` repeated until a message is heard, and then reads up to a last one. A subscription takes
    /// a moment to reach the broker.
    #[track_caller]
    fn tune_in(&mut self, mut send: impl FnMut(&str)) {
        eventually("the subscription is at the broker", || {
            send("early");
            ensure(!self.ok("receive 200").is_empty(), "nothing")
        });
        send("last");
        while self.receive().ends_with("early") {}
    }
}
