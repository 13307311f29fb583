//! Devices that start, and carry on, with no uplink.

use std::fs;

use serde_json::json;
use skerry_tests::manifest::{config_map, service};
use skerry_tests::{FakeClock, ensure, eventually, http};

use super::{config_volume, far_node, reasons, reboot_offline, serve_with_volumes};
use crate::support::pods::{answers, ask, in_phase, launch, mount, once, secret, server, toolbox};
use crate::support::web::{self, get_through, start_server};

#[test]
fn row_01_a_reboot_with_no_uplink_starts_every_pod_with_its_config_secrets_and_address() {
    let (cluster, mut agent, uplink) = far_node();
    cluster.apply(config_map("settings", json!({ "town": "Tromsø" })));
    cluster.apply(secret("keys", json!({ "door": "cormorant" })));
    cluster.apply(service("app", 80));
    let volumes =
        json!([config_volume("settings"), { "name": "keys", "secret": { "secretName": "keys" } }]);
    let app = serve_with_volumes(&cluster, &agent, "app", 8080, volumes);
    let gateway = start_server(&cluster, &agent, "gateway", 8081);
    let (before, ip) = (web::instance(app), cluster.pods("app")[0].ip().to_owned());

    reboot_offline(&mut agent, &uplink);
    answers(app, "cat /settings/town then cat /keys/door", "Tromsøcormorant");
    let after = web::instance(app);
    assert_ne!(after, before);
    for host in [ip.as_str(), "app"] {
        assert_eq!(
            eventually("the app is reached", || get_through(gateway, &format!("http://{host}/id"))),
            after
        );
    }
}

#[test]
fn row_02_a_clock_at_1970_or_one_that_jumps_by_years_changes_nothing() {
    let (mut cluster, mut agent, _uplink) = far_node();
    let Some([device_clock, controller_clock]) = FakeClock::new(&cluster.scratch, "device")
        .zip(FakeClock::new(&cluster.scratch, "controller"))
        .map(<[_; 2]>::from)
    else {
        return;
    };
    web::deploy(&cluster, 1);
    device_clock.set("@1970-01-02 00:00:00");
    controller_clock.set("+0");
    device_clock.govern(&mut agent.process);
    controller_clock.govern(&mut cluster.controller);
    agent.process.restart();
    cluster.restart_controller();
    agent.process.wait_for_log("1970-01-02");
    let app = start_server(&cluster, &agent, "app", 8080);
    let (pods, before) =
        (cluster.names("pods"), (web::instance(app), web::instance(agent.port(web::NODE_PORT))));
    assert!(
        !cluster.pods("app")[0].container("main")["state"]["running"]["startedAt"]
            .to_string()
            .contains("1970")
    );

    for (round, (on_device, on_controller)) in
        [("+30y", "-10y"), ("-20y", "+10y")].into_iter().enumerate()
    {
        device_clock.set(on_device);
        controller_clock.set(on_controller);
        // A whole pod's life goes through both sides under the new time.
        let witness = format!("witness-{round}");
        start_server(&cluster, &agent, &witness, 8081);
        cluster.skerry(&format!("delete pod {witness}")).success();
        assert_eq!(cluster.names("pods"), pods);
        assert_eq!((web::instance(app), web::instance(agent.port(web::NODE_PORT))), before);
    }
    assert!(!reasons(&cluster, "app").contains(&"Killing".to_owned()));
    assert!(agent.process.interrupt().success() && cluster.controller.interrupt().success());
}

#[test]
fn offline_the_agent_restarts_probes_and_limits_and_runs_no_completed_pod_again() {
    let cluster = skerry_tests::Cluster::start();
    cluster.push_prebuilt("toolbox");
    let shared = cluster.scratch.write("shared/runs", "").parent().unwrap().to_owned();
    let (mut agent, uplink) =
        cluster.add_agent_behind_proxy("far", &["--allow-path", shared.to_str().unwrap()]);
    let (mounts, volumes) = (
        json!([mount("host", "/host")]),
        json!([{ "name": "host", "hostPath": { "path": shared } }]),
    );
    fs::write(shared.join("alive"), "").unwrap();
    let probe = json!({ "httpGet": { "port": 80, "path": "/cat+/host/alive" }, "periodSeconds": 1, "failureThreshold": 1, "timeoutSeconds": 30 });
    let with_host = json!({ "volumes": volumes });
    launch(
        &cluster,
        "probed",
        server(8080, json!({ "volumeMounts": mounts, "livenessProbe": probe })),
        with_host.clone(),
    );
    launch(
        &cluster,
        "limited",
        server(8081, json!({ "resources": { "limits": { "memory": "16Mi" } } })),
        json!({}),
    );
    // It waits for a visitor, and so ends only when the test says.
    let job = toolbox(
        "append /host/runs ran then serve 80",
        json!({ "volumeMounts": mounts, "ports": [{ "containerPort": 80, "hostPort": 8082 }] }),
    );
    launch(&cluster, "job", job, crate::support::pods::with(with_host, once()));
    let [probed, limited, _] = [8080, 8081, 8082].map(|port| web::instance(agent.port(port)));

    uplink.cut();
    let _ = ask(agent.port(8082), "exit 0");
    let _ = ask(agent.port(8081), "alloc 64");
    fs::remove_file(shared.join("alive")).unwrap();
    for (port, before) in [(8080, probed), (8081, limited)] {
        eventually("it runs anew", || {
            let seen = http::get(agent.port(port), "/id");
            if seen.as_ref() != Ok(&before) && port == 8080 {
                fs::write(shared.join("alive"), "").unwrap();
            }
            seen.and_then(|now| ensure(now != before, now))
        });
    }
    eventually("the device shows the job as done", || {
        agent.local("pods").result().and_then(|table| ensure(table.contains("Completed"), table))
    });

    reboot_offline(&mut agent, &uplink);
    web::instance(agent.port(8081));
    uplink.restore();
    in_phase(&cluster, "job", "Succeeded");
    assert_eq!(fs::read_to_string(shared.join("runs")).unwrap(), "ran\n");
}

#[test]
fn a_person_at_a_cut_off_device_sees_why_reads_logs_and_restarts_a_pod() {
    let (cluster, mut agent, uplink) = far_node();
    let app = start_server(&cluster, &agent, "app", 8080);
    reboot_offline(&mut agent, &uplink);
    let before = web::instance(app);

    let broker = uplink.address().to_string();
    eventually("status names the broker that fails", || {
        let status = agent.local("status").result()?;
        ensure(
            status.contains("down")
                && status.contains(&broker)
                && status.to_lowercase().contains("killed"),
            status,
        )
    });
    assert!(agent.local("pods").success().contains("app"));
    assert!(agent.local("logs app").success().contains("listening on 80"));
    agent.local("restart nonesuch").failure(&["nonesuch"]);
    agent.local("restart app").success();
    eventually("the pod runs anew", || {
        http::get(app, "/id").and_then(|now| ensure(now != before, now))
    });

    uplink.restore();
    eventually("the node tells why its agent restarted, and what it has used", || {
        let notes = cluster.get("node far")["metadata"]["annotations"].take();
        let counted = |name: &str| {
            notes[format!("skerry.dev/bytes-{name}")].as_str().is_some_and(|bytes| bytes != "0")
        };
        ensure(
            notes["skerry.dev/last-stop"].to_string().to_lowercase().contains("killed")
                && counted("sent")
                && counted("received"),
            &notes,
        )
    });
    agent.process.kill();
    agent.local("status").failure(&["agent"]);
}
