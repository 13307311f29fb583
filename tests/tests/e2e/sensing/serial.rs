//! Serial ports, as pseudo-terminals that socat joins in pairs.

use std::fs::File;
use std::io::{Read, Write};
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags};
use skerry_tests::{Cluster, Process, checkout, program};

use super::{Console, console_pod, example, with_console};
use crate::support::consumer::Consumer;
use crate::support::pods::warned;

/// It is plugged in for as long as the process runs.
struct Cable {
    socat: Process,
    near: PathBuf,
    far: PathBuf,
}

impl Cable {
    fn new(cluster: &Cluster) -> Option<Self> {
        let ([near, far], mut socat) =
            (["near", "far"].map(|end| cluster.scratch.path(end)), program("socat")?);
        socat.arg("-dd").args([&near, &far].map(|end| format!("pty,rawer,link={}", end.display())));
        let mut cable = Self { socat: cluster.scratch.spawn("socat", socat), near, far };
        cable.socat.wait_for_log("starting data transfer");
        Some(cable)
    }

    fn offer(&self, name: &str) -> String {
        format!("--device={name}=serial:{}", self.near.display())
    }

    fn unplug(&mut self) {
        self.socat.interrupt();
    }

    fn plug_in(&mut self) {
        self.socat.restart();
        self.socat.wait_for_log("starting data transfer");
    }

    fn far_end(&self) -> File {
        rustix::fs::open(&self.far, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())
            .unwrap()
            .into()
    }
}

#[test]
fn the_modbus_example_polls_pymodbus_also_after_the_cable_was_out() {
    let (cluster, Some(example)) = (Cluster::start(), example("modbus")) else { return };
    let (Some(mut cable), Some(consumer), Some(_)) =
        (Cable::new(&cluster), Consumer::start(&cluster), program("python"))
    else {
        return;
    };
    let meter = |cable: &Cable, values: [&str; 2]| {
        let mut python = program("python").unwrap();
        python.arg(checkout().join("tests/fixtures/devices/meter.py")).arg(&cable.far).args(values);
        cluster.scratch.spawn("meter", python)
    };
    let _agents =
        [cluster.add_agent("office"), cluster.add_agent_with("pump", &[&cable.offer("meter")])];
    let first = meter(&cable, ["230", "65535"]);
    cluster.apply(&example);
    assert_eq!(
        consumer.until(r#"{"unit":7,"registers":[230, 65535]}"#)[0].topic,
        "readings/pump/meter"
    );

    drop(first);
    cable.unplug();
    let pod = cluster.ready_pods("modbus", 1).remove(0);
    cluster.log_with(pod.name(), "is not there");
    warned(&cluster, pod.name(), "DeviceUnavailable", "the device meter");
    cable.plug_in();
    let _second = meter(&cable, ["231", "0"]);
    consumer.until(r#"{"unit":7,"registers":[231, 0]}"#);
    assert_eq!(cluster.pods("modbus")[0].restarts(), 0);

    // The next version gets the port from this one, and asks for a register that the meter lacks.
    cluster.apply(example.replace("COUNT, value: \"2\"", "COUNT, value: \"50\""));
    let next = cluster.pod_that("modbus", "is the next", |it| it.name() != pod.name());
    cluster.log_with(next.name(), "exception 2");
}

#[test]
fn a_device_draws_its_pod_belongs_to_that_alone_and_passes_to_the_next() {
    let Some(cluster) = with_console(Cluster::start()) else { return };
    let Some(cable) = Cable::new(&cluster) else { return };
    let (_office, pump) =
        (cluster.add_agent("office"), cluster.add_agent_with("pump", &[&cable.offer("port")]));
    assert_eq!(cluster.get("node pump")["status"]["allocatable"]["devices.skerry.dev/port"], "1");
    cluster.apply(console_pod("first", 8080, &[("publish", "#"), ("subscribe", "#")], &["port"]));
    let (mut first, mut far) = (Console::at(pump.port(8080)), cable.far_end());
    first.fails("input port", "Invalid", "is a serial port, not a GPIO line");
    first.ok("serial port");
    first.fails("serial port", "Busy", "open already");
    first.ok("write ping");
    let mut heard = [0; 4];
    far.read_exact(&mut heard).unwrap();
    assert_eq!((&heard, first.ok("read 4 10")), (b"ping", String::new()));

    // One wait for a message or for bytes.
    first.ok("subscribe #");
    first.send("either");
    far.write_all(b"pong").unwrap();
    assert_eq!((first.answer(), first.ok("read 4 60000")), ("ok [1]".into(), "pong".into()));
    first.ok("publish a b");
    assert_eq!(first.ok("either"), "[0]");

    cluster.apply(console_pod("second", 8081, &[], &["port"]));
    let why = cluster.event("second", "FailedScheduling")["message"].to_string();
    assert!(why.contains("2 Insufficient devices.skerry.dev/port"), "{why}");
    cluster.skerry("delete pod first").success();
    let mut second = Console::at(pump.port(8081));
    second.ok("serial port");
    far.write_all(b"next").unwrap();
    assert_eq!(second.ok("read 4 60000"), "next");
}

#[test]
fn a_mistaken_device_stops_the_agent_at_its_start() {
    let scratch = skerry_tests::Scratch::default();
    for (devices, why) in [
        (&["t=i2c:/dev/i2c-1:48"][..], "with the 0x"),
        (&["a=serial:/dev/x", "b=serial:/dev/x"], "one device"),
    ] {
        let mut agent = scratch.command("skerry-agent");
        agent
            .args(["run", "--data-dir", "agent"])
            .args(devices.iter().map(|it| format!("--device={it}")));
        let output = skerry_tests::run(&mut agent, "");
        assert_eq!(output.status.code(), Some(2), "{output}");
        output.failure(&[why]);
    }
}
