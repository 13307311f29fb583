//! What a person is told when a device cannot join, and what systemd is told.

use std::os::unix::net::UnixDatagram;

use skerry_tests::{Cluster, Output, PATIENCE, Scratch, ensure, eventually, run};

fn agent(cluster: &Cluster, arguments: &str) -> Output {
    run(cluster.scratch.command("skerry-agent").args(arguments.split_whitespace()), "")
}

#[test]
fn each_failure_to_join_gets_one_sentence_that_says_what_to_do() {
    let (cluster, other) = (Cluster::start(), Cluster::start());
    let expired = cluster.skerry("token create --ttl 1s").success();
    let token = cluster.token();
    let mistyped = &token[..token.len() - 1];
    let (elsewhere, nowhere) = (other.broker, cluster.scratch.new_address());
    cluster.scratch.write("file", "");
    let rows = [
        (format!("d {mistyped}"), ["mistyped", "copy the whole line again"]),
        (format!("d {token} --broker mqtts://{elsewhere}"), ["another cluster", "token create"]),
        (
            format!("d {token} --broker mqtts://{nowhere}:18883"),
            ["cannot reach", "check the network"],
        ),
        (format!("file/d {token}"), ["cannot use the data directory", "give --data-dir one"]),
        ("d".to_owned(), ["has not joined", "token create"]),
    ];
    for (arguments, phrases) in rows {
        let said =
            agent(&cluster, &format!("join --name pi --data-dir {arguments}")).failure(&phrases);
        assert!(said.lines().count() == 1 && !said.contains(mistyped), "{said}");
        let arguments = arguments.replace(" skerry-", " --join skerry-");
        let doctor = agent(&cluster, &format!("doctor --data-dir {arguments}"));
        let is_finding = |row: &str| row.starts_with("FAILED") && row.contains(phrases[1]);
        assert!(doctor.stdout.lines().any(is_finding) && !doctor.status.success(), "{doctor}");
    }
    assert!(cluster.names("nodes").is_empty());

    let mut tries = 0;
    let said = eventually("the token has expired", || {
        tries += 1;
        let output =
            agent(&cluster, &format!("join --name e{tries} --data-dir e{tries} {expired}"));
        ensure(!output.status.success(), "it joined").map(|()| output)
    });
    assert_eq!(said.failure(&["has expired", "token create"]).lines().count(), 1);

    let join = |token: &str| agent(&cluster, &format!("join --name pi --data-dir d {token}"));
    let findings = agent(&cluster, &format!("doctor --data-dir d --join {token}")).success();
    assert!(findings.contains("only joining shows whether the token has expired"), "{findings}");
    assert_eq!(join(&token).success(), "This device has joined as pi.\n");
    assert!(join(&token).success().contains("already joined"));
    join(&other.token()).failure(&["another cluster", "skerry-agent reset"]);

    let bystander = cluster.scratch.write("d/backup-v1/kept", "");
    let report = agent(&cluster, "reset --yes --data-dir d --name pi").success();
    assert!(
        report.contains("Every copy will ask for the name pi") && bystander.exists(),
        "{report}"
    );
}

/// Stands where systemd listens for a service's notices.
struct Manager(UnixDatagram);

impl Manager {
    fn watch(scratch: &Scratch, name: &str, command: &mut std::process::Command) -> Self {
        let path = scratch.path(format!("{name}.notices"));
        let socket = UnixDatagram::bind(&path).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        command.env("NOTIFY_SOCKET", path).env("WATCHDOG_USEC", "400000");
        Self(socket)
    }

    /// Waits for the notice of readiness and then for signs of life, and stops listening.
    fn hears_all_is_well(self) {
        let (mut buffer, start) = ([0; 64], std::time::Instant::now());
        let mut next = || {
            assert!(start.elapsed() < PATIENCE, "the service did not become ready");
            let length = self.0.recv(&mut buffer).unwrap();
            String::from_utf8_lossy(&buffer[..length]).trim().to_owned()
        };
        while next() != "READY=1" {}
        assert_eq!([next(), next()], ["WATCHDOG=1"; 2]);
    }
}

#[test]
fn both_services_tell_systemd_that_they_are_up_without_a_network() {
    let mut cluster = Cluster::start();
    let (scratch, token) = (cluster.scratch.clone(), cluster.token());
    agent(&cluster, &format!("join --name joined --data-dir joined {token}")).success();
    cluster.controller.kill();

    let start = |dir: &str, name: &str| {
        let mut command = scratch.command("skerry-agent");
        command.args(["run", "--data-dir", dir, "--name", name, "--join", &token]);
        command.args(["--host-address", &scratch.new_address().to_string()]);
        let manager = Manager::watch(&scratch, dir, &mut command);
        let process = scratch.spawn(dir, command);
        manager.hears_all_is_well();
        process
    };
    drop(start("joined", "joined"));
    let mut namesake = start("new", "joined");

    let settings = format!("data-dir = {:?}\nmqtt-listen = \"not used\"", cluster.data_dir);
    let mut command = scratch.command("skerry");
    command.arg("controller").arg("--settings").arg(scratch.write("controller.toml", settings));
    run(&mut command, "").failure(&["controller.toml, line 2: mqtt-listen"]);
    command.env("SKERRY_CONTROLLER_MQTT_LISTEN", cluster.broker.to_string());
    let manager = Manager::watch(&scratch, "controller", &mut command);
    let _controller = scratch.spawn("service", command);
    manager.hears_all_is_well();

    // Nobody is there to start a service again, so it outlasts a refusal.
    namesake.wait_for_log("another device has this name");
    assert!(agent(&cluster, "status --data-dir new").success().contains("another device has"));
}
