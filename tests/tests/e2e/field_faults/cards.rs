//! Cards that fill, rot, lose power and wear out.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};
use skerry_tests::manifest::config_map;
use skerry_tests::{Agent, Cluster, Process, SmallDisk, ensure, eventually, http, throughout};

use super::{config_volume, far_node, reboot_offline, serve_with_volumes};
use crate::support::files;
use crate::support::pods::{answers, ask, gone, in_phase, launch, refuses, toolbox};
use crate::support::web::{self, start_server};

fn wait_for_disk_pressure(cluster: &Cluster, expected: &str) {
    eventually(&format!("DiskPressure is {expected}"), || {
        let conditions = cluster.get("node far")["status"]["conditions"].take();
        let holds = |it: &Value| it["type"] == "DiskPressure" && it["status"] == expected;
        ensure(conditions.as_array().unwrap().iter().any(holds), conditions.to_string())
    });
}

#[test]
fn row_03_a_full_disk_stops_no_pod_is_reported_and_heals_alone() {
    let cluster = Cluster::start();
    let Some(disk) = SmallDisk::mount(&cluster.scratch.path("far"), 32 << 20) else { return };
    cluster.push_prebuilt("toolbox");
    let (mut agent, _uplink) = cluster.add_agent_behind_proxy("far", &[]);
    cluster.apply(config_map("settings", json!({ "word": "old" })));
    let app = serve_with_volumes(&cluster, &agent, "app", 8080, json!([config_volume("settings")]));
    let before = web::instance(app);

    disk.fill();
    cluster.apply(config_map("settings", json!({ "word": "new", "bulk": "x".repeat(900_000) })));
    wait_for_disk_pressure(&cluster, "True");
    assert_eq!(web::instance(app), before);
    agent.process.restart();
    answers(app, "cat /settings/word", "old");

    disk.free();
    answers(app, "cat /settings/word", "new");
    wait_for_disk_pressure(&cluster, "False");
}

#[test]
fn a_pod_that_fills_the_disk_is_deleted_or_evicted_and_the_node_is_free_again() {
    let cluster = Cluster::start();
    let Some(_disk) = SmallDisk::mount(&cluster.scratch.path("far"), 32 << 20) else { return };
    cluster.push_prebuilt("toolbox");
    let (agent, _uplink) = cluster.add_agent_behind_proxy("far", &[]);
    cluster.apply(config_map("settings", json!({ "word": "old" })));
    let data = json!({ "name": "data", "emptyDir": {} });
    let app =
        serve_with_volumes(&cluster, &agent, "app", 8080, json!([config_volume("settings"), data]));
    ask(app, "write /data/note kept").unwrap();
    let before = web::instance(app);
    let reserve = agent.data_dir.join("reserve-v1");
    let fill = |name, port| {
        let hog = serve_with_volumes(&cluster, &agent, name, port, json!([data]));
        eventually("there is a reserve", || ensure(reserve.exists(), "none"));
        refuses(hog, "fill /data/hoard 40000");
        hog
    };
    let is_freed = || {
        eventually("the hoard is gone", || {
            let files = files::beneath(&agent.data_dir);
            ensure(!files.iter().any(|path| path.ends_with("hoard")), "it is there")
        });
    };

    fill("deleted", 8081);
    cluster.skerry("delete pod deleted").success();
    gone(&cluster, "deleted");
    is_freed();
    assert!(!agent.process.log().contains("Evicted"), "{}", agent.process.log());

    // This one takes the reserve's room too, once a small change has released it.
    let hog = fill("evicted", 8082);
    cluster.apply(config_map("settings", json!({ "word": "small" })));
    answers(app, "cat /settings/word", "small");
    refuses(hog, "fill /data/more 40000");
    cluster.apply(config_map("settings", json!({ "word": "new", "bulk": "x".repeat(900_000) })));
    assert_eq!(in_phase(&cluster, "evicted", "Failed").text("/status/reason"), "Evicted");
    is_freed();
    answers(app, "cat /data/note then cat /settings/word", "kept\nnew");
    assert_eq!(web::instance(app), before);
    wait_for_disk_pressure(&cluster, "False");
    eventually("the reserve is back", || ensure(reserve.exists(), "none"));
}

#[test]
fn row_04_a_damaged_cache_is_set_aside_and_the_last_assignment_runs() {
    let (cluster, mut agent, uplink) = far_node();
    cluster.apply(config_map("settings", json!({ "word": "cormorant" })));
    let volumes = json!([config_volume("settings"), { "name": "data", "emptyDir": {} }]);
    let app = serve_with_volumes(&cluster, &agent, "app", 8080, volumes);
    ask(app, "write /data/note kept").unwrap();
    let (cache, aside) = (agent.data_dir.join("cache.redb"), agent.data_dir.join("cache.damaged"));

    let damages: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes.truncate(bytes.len() / 3),
        |bytes| bytes[..64].iter_mut().for_each(|byte| *byte ^= 0x10),
        // The subtle one: a value that is wrong, in a file that is otherwise sound.
        |bytes| {
            let places: Vec<usize> =
                (0..bytes.len()).filter(|at| bytes[*at..].starts_with(b"cormorant")).collect();
            assert!(!places.is_empty());
            places.into_iter().for_each(|at| bytes[at] ^= 1);
        },
    ];
    for damage in damages {
        assert!(agent.process.interrupt().success());
        let mut bytes = fs::read(&cache).unwrap();
        damage(&mut bytes);
        fs::write(&cache, bytes).unwrap();
        reboot_offline(&mut agent, &uplink);
        answers(app, "cat /data/note then cat /settings/word", "kept\ncormorant");
        assert!(!agent.process.log().contains("panicked"), "{}", agent.process.log());
        fs::remove_file(&aside).unwrap();
    }
    uplink.restore();
    start_server(&cluster, &agent, "witness", 8081);
}

#[test]
fn row_05_a_power_cut_leaves_the_old_assignment_or_the_new_and_never_a_mixture() {
    let (cluster, mut agent, uplink) = far_node();
    let set = |round: u64| {
        let items = ["left", "right"].map(|name| {
            config_map(name, json!({ "round": format!("{round} "), "bulk": name.repeat(9000) }))
        });
        cluster.apply(json!({ "apiVersion": "v1", "kind": "List", "items": items }));
    };
    set(0);
    let app = serve_with_volumes(
        &cluster,
        &agent,
        "app",
        8080,
        json!([config_volume("left"), config_volume("right")]),
    );
    let mut rng = fastrand::Rng::with_seed(5);
    for round in 1..=12 {
        set(round);
        // Not a wait: it moves the cut across the fetch and the write.
        std::thread::sleep(Duration::from_millis(rng.u64(..40)));
        reboot_offline(&mut agent, &uplink);
        let seen =
            eventually("the pod answers", || ask(app, "cat /left/round then cat /right/round"));
        assert!(
            [round - 1, round].iter().any(|whole| seen == format!("{whole} {whole} ")),
            "round {round}: {seen}"
        );
        uplink.restore();
        answers(app, "cat /left/round then cat /right/round", &format!("{round} {round} "));
    }
}

/// Each file with its size and the time of its last write.
fn snapshot(directory: &std::path::Path) -> Vec<(std::path::PathBuf, u64, std::time::SystemTime)> {
    let describe = |path: std::path::PathBuf| {
        fs::metadata(&path).ok().map(|it| (path, it.len(), it.modified().unwrap()))
    };
    files::beneath(directory).into_iter().filter_map(describe).collect()
}

fn disk_use(agent: &Agent) -> u64 {
    snapshot(&agent.data_dir).iter().map(|(_, size, _)| size).sum()
}

#[test]
fn row_06_a_crash_loop_and_a_log_flood_in_an_outage_stay_bounded() {
    let (cluster, agent, uplink) = far_node();
    launch(&cluster, "crasher", toolbox("flood 2000 then trap", json!({})), json!({}));
    launch(&cluster, "flooder", toolbox("flood", json!({})), json!({}));
    cluster.ready_pods("flooder", 1);
    cluster.pod_that("crasher", "has crashed twice", |pod| pod.restarts() > 0);
    uplink.cut();

    let measure = |process: &Process| {
        [
            process.figure("status", "RssAnon") << 10,
            process.figure("io", "write_bytes"),
            disk_use(&agent),
        ]
    };
    let last_line = || -> Result<u64, String> {
        let log = agent.local("logs flooder --tail 2").result()?;
        log.lines().find_map(|line| line.strip_prefix("line ")?.parse().ok()).ok_or(log)
    };
    let (before, start) = (measure(&agent.process), eventually("the flood has begun", last_line));
    // Over 3 MB of output, where the limits are 2 MiB of memory and 1 MiB of disk.
    eventually("the flood goes on", || {
        last_line().and_then(|line| ensure(line > start + 280_000, line))
    });
    let grown: Vec<u64> = measure(&agent.process)
        .iter()
        .zip(before)
        .map(|(after, before)| after.saturating_sub(before))
        .collect();
    assert!(grown[0] < 2 << 20 && grown[1] < 1 << 20 && grown[2] < 1 << 20, "{grown:?}");
}

#[test]
fn row_16_an_idle_agent_and_an_idle_controller_write_nothing() {
    let (cluster, agent, _uplink) = far_node();
    web::deploy(&cluster, 2);
    let mut probed = crate::support::pods::server(8080, json!({}));
    probed["readinessProbe"] =
        json!({ "httpGet": { "port": 80 }, "periodSeconds": 1, "timeoutSeconds": 30 });
    launch(&cluster, "probed", probed, json!({}));
    cluster.ready_pods("probed", 1);
    let both = || [snapshot(&agent.data_dir), snapshot(&cluster.data_dir)];
    let mut last = (both(), std::time::Instant::now());
    eventually("the start's writes are over", || {
        if both() != last.0 {
            last = (both(), std::time::Instant::now());
        }
        ensure(last.1.elapsed() > Duration::from_secs(3), "writes")
    });

    // Longer than a keep-alive. Serving and being looked at is idle too.
    throughout(Duration::from_secs(30), || {
        http::get(agent.port(8080), "/id").unwrap();
        assert_eq!(both(), last.0);
        std::thread::sleep(Duration::from_millis(500));
    });
    cluster.skerry("get pods").success();
    assert_eq!(both(), last.0);
}
