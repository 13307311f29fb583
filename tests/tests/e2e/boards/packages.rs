//! The life of a card, with the .deb packages and with the installer.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;

use serde_json::json;
use skerry_tests::{Cluster, ensure, eventually, program, run};

use super::card::Card;
use super::cross_built;
use crate::support::pods::{launch, server};
use crate::support::web;

const AGENT: &str = "skerry-agent.service";
const CONTROLLER: &str = "skerry-controller.service";
const SERIAL: &str = "/sys/firmware/devicetree/base/serial-number";

/// systemd passes over an unknown line with no more than a word, so there must be none.
fn verify(card: &Card, unit: &str) {
    let verified = card.sh(&format!("systemd-analyze verify {unit}"));
    assert!(verified.status.success() && !verified.stderr.contains("skerry"), "{verified}");
}

/// Waits until the controller's metrics have a sample of this name and value.
fn controller_shows(cluster: &Cluster, name: &str, value: &str) {
    let Some(kubectl) = program("kubectl") else { return };
    let mut kubectl = cluster.scratch.isolate(kubectl);
    kubectl
        .args(["get", "--raw", "/metrics", "--kubeconfig"])
        .arg(cluster.data_dir.join("admin.conf"));
    eventually(&format!("{name} is {value}"), || {
        let page = run(&mut kubectl, "").result()?;
        let sample = page.lines().find(|line| line.starts_with(name));
        ensure(sample.and_then(|line| line.rsplit(' ').next()) == Some(value), sample)
    });
}

#[test]
fn a_card_with_the_deb_joins_from_its_boot_partition_is_cloned_and_is_purged() {
    let Some(packages) = cross_built("trial") else { return };
    let cluster = Cluster::start();
    let Some(card) = Card::boot(&cluster.scratch, &packages) else { return };
    card.sh("cd /media; sha256sum --check --strict SHA256SUMS; dpkg --install *.deb").success();
    for unit in [AGENT, CONTROLLER] {
        verify(&card, unit);
        // An exposure of 2.0 out of 10. A unit with no hardening has 9.6.
        let file = format!("/usr/lib/systemd/system/{unit}");
        card.sh(&format!("systemd-analyze security --offline=true --threshold=20 {file}"))
            .success();
    }
    let enabled = card.sh(&format!("systemctl is-enabled {AGENT} {CONTROLLER}")).success();
    assert_eq!(enabled, "enabled\ndisabled\n");

    let address = cluster.scratch.new_address();
    let boot = || card.start(AGENT, &[("SKERRY_HOST_ADDRESS", address.to_string())]);
    assert_eq!(boot().wait().code(), Some(2), "with no token, the unit must not start it again");

    // As PowerShell saves it.
    let token = format!("\u{feff}{}\r\n", cluster.token());
    let token: Vec<u8> = token.encode_utf16().flat_map(u16::to_le_bytes).collect();
    card.write("/boot/firmware/skerry-join.txt", token);
    card.write(SERIAL, "10000000a1b2c3d4\0");
    card.write("/sys/class/thermal/thermal_zone0/temp", "48312\n");
    card.write("/sys/class/hwmon/hwmon1/name", "rpi_volt\n");
    card.write("/sys/class/hwmon/hwmon1/in0_lcrit_alarm", "0\n");
    let mut agent = boot();
    cluster.push_prebuilt("toolbox");
    launch(&cluster, "first", server(8080, json!({})), json!({}));
    assert_eq!(cluster.ready_pods("first", 1)[0].node(), "raspberrypi-10000000a1b2c3d4");
    let instance = web::instance((address, 8080).into());
    let token_file = card.sh("ls /boot/firmware; stat -c '%a %U %G' /etc/skerry/join-token");
    assert_eq!(token_file.success(), "640 root skerry-agent\n");

    // A person at the device needs no flags, and disturbs nothing.
    assert!(card.sh("skerry-agent pods").success().contains("first"));
    let findings = card.sh("skerry-agent doctor").success();
    for finding in ["clock", "is free", "fast layout", "48 °C", "the controller answers"] {
        assert!(findings.contains(finding), "{findings}");
    }
    card.sh("skerry-agent reset --yes").failure(&["is running", "systemctl stop"]);
    assert_eq!(web::instance((address, 8080).into()), instance);
    assert!(!agent.log().contains("WARN"), "{}", agent.log());

    // The node is idle, so only the alarm itself can cause the status that tells of it.
    controller_shows(&cluster, "skerry_node_temperature_celsius", "48.312");
    controller_shows(&cluster, "skerry_node_under_voltage", "0");
    card.write("/sys/class/hwmon/hwmon1/in0_lcrit_alarm", "1\n");
    controller_shows(&cluster, "skerry_node_under_voltage", "1");

    // An upgrade keeps the settings and the identity.
    card.sh("echo 'cpu = \"1234m\"' >>/etc/skerry/agent.toml").success();
    card.sh("dpkg --install /media/skerry-agent_*.deb").success();
    agent.restart();
    eventually("the setting from the file is on the node", || {
        let status = cluster.list("nodes")[0]["status"].take();
        skerry_tests::ensure(status["allocatable"]["cpu"] == "1234m", status)
    });

    agent.kill();
    card.sh("skerry-agent reset").failure(&["nothing was removed", "--yes"]);
    let report = card.sh("skerry-agent reset --yes").success();
    assert!(report.contains("skerry delete node raspberrypi-10000000a1b2c3d4"), "{report}");
    assert_eq!(card.sh("ls -A /var/lib/skerry-agent").success(), "agent.lock\n");
    assert!(!report.contains("Every copy"), "{report}");
    let named = card.sh("hostname shed; skerry-agent reset --yes; hostname raspberrypi").success();
    assert!(named.contains("Every copy will ask for the name shed"), "{named}");
    card.write(SERIAL, "00000000feedbee5\0");
    let mut clone = boot();
    clone.wait_for_log("as raspberrypi-feedbee5");
    cluster.wait_for_node("raspberrypi-feedbee5", true);
    clone.kill();

    card.sh("dpkg --remove skerry-agent; test -s /var/lib/skerry-agent/identity").success();
    assert!(card.traces().contains("etc/skerry"));
    let purge = card.sh("dpkg --purge skerry-agent skerry");
    assert!(purge.status.success() && purge.stderr.is_empty(), "{purge}");
    assert_eq!(card.traces(), "");
}

/// Serves a directory for as long as the tests run. Under `/bad/` each tarball loses a byte.
fn serve(directory: PathBuf, at: SocketAddr) {
    let listener = TcpListener::bind(at).unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let path = head[0].split(' ').nth(1).unwrap();
            let mut body = std::fs::read(directory.join(path.rsplit('/').next().unwrap())).unwrap();
            if path.starts_with("/bad/") && path.ends_with(".tar.gz") {
                body.pop();
            }
            let _ = stream.write_all(&[b"HTTP/1.0 200 OK\r\n\r\n", &body[..]].concat());
        }
    });
}

#[test]
fn one_line_installs_and_joins_and_another_removes_every_trace() {
    let Some(packages) = cross_built("trial") else { return };
    let cluster = Cluster::start();
    let Some(card) = Card::boot(&cluster.scratch, &packages) else { return };
    let web = SocketAddr::from((cluster.scratch.new_address(), 18080));
    serve(packages, web);
    let install = |folder: &str, flags: &str| {
        let url = format!("http://{web}/{folder}");
        card.sh(&format!("curl -fsS {url}/install.sh | sh -s -- --from {url} {flags}"))
    };
    let one_sentence = |said: String| assert_eq!(said.lines().count(), 1, "{said}");

    one_sentence(install("bad", "").failure(&["does not match its checksum", "try again"]));
    // 32-bit ARM programs, whatever the kernel is: the class and the machine in an ELF header.
    card.sh("mv /bin/ls /bin/ls.kept").success();
    card.write("/bin/ls", b"\x7fELF\x01\x01\x01\0\0\0\0\0\0\0\0\0\x03\0\x28\0");
    one_sentence(install("good", "").failure(&["lists no skerry-agent for armv7"]));
    card.sh("mv /bin/ls.kept /bin/ls").success();
    assert_eq!(card.traces(), "");

    // What is left of an earlier .deb must neither keep the service off nor take the data later.
    card.sh("dpkg -i /media/skerry-agent_*.deb; dpkg -r skerry-agent").success();
    let token = cluster.token();
    one_sentence(install("good", &format!("--join {}", &token[..90])).failure(&["cut short"]));
    let said = install("good", &format!("--name=shed --join {token}")).success();
    assert!(said.contains("has joined as shed"), "{said}");
    card.sh("dpkg -i /media/skerry-agent_*.deb").failure(&["--uninstall first"]);
    card.sh("dpkg --purge skerry-agent").success();
    verify(&card, AGENT);
    let address = cluster.scratch.new_address().to_string();
    let agent = card.start(AGENT, &[("SKERRY_HOST_ADDRESS", address)]);
    cluster.wait_for_ready_nodes(1);
    drop(agent);
    card.sh("chmod 500 /var/lib/skerry-agent").success();
    one_sentence(card.sh("skerry-agent join").failure(&["Permission denied", "can write"]));

    card.sh("sh /media/install.sh --controller").success();
    verify(&card, CONTROLLER);
    let listen = format!("{}:18883", cluster.scratch.new_address());
    let mut controller = card.start(CONTROLLER, &[("SKERRY_CONTROLLER_MQTT_LISTEN", listen)]);
    controller.wait_for_log("To add a device");
    let own_token = card.sh("skerry --config /var/lib/skerry/admin.conf token create").success();
    assert!(own_token.starts_with("skerry-"), "{own_token}");
    drop(controller);

    card.sh("sh /media/install.sh --uninstall; test -s /var/lib/skerry-agent/identity").success();
    card.sh("sh /media/install.sh --uninstall --purge").success();
    card.sh("sh /media/install.sh --controller --uninstall --purge").success();
    assert_eq!(card.traces(), "");
}
