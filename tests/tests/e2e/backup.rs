//! The controller's storage: backups, restores, a damaged store and a full disk.

use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::json;
use skerry_tests::manifest::{config_map, pod};
use skerry_tests::{
    Cluster, Output, Scratch, SmallDisk, ensure, eventually, http, run, throughout,
};

use crate::support::{files, pods, web};

/// `skerry restore`, at the address of the cluster's controller.
fn restore(cluster: &Cluster, arguments: &str) -> Output {
    let (dir, broker) = (cluster.data_dir.display(), cluster.broker);
    cluster.skerry(&format!("restore {arguments} --data-dir {dir} --mqtt-listen {broker}"))
}

/// A start of the controller that is expected to fail.
fn start(cluster: &Cluster) -> Output {
    let (dir, broker) = (cluster.data_dir.display(), cluster.broker);
    cluster.skerry(&format!("controller --data-dir {dir} --mqtt-listen {broker}"))
}

fn lose_controller(cluster: &mut Cluster) {
    cluster.controller.kill();
    fs::remove_dir_all(&cluster.data_dir).unwrap();
}

/// The rows of the table in a restore's report.
fn changes(report: &str) -> Vec<String> {
    let table = report.lines().skip_while(|line| !line.starts_with("NODE")).skip(1);
    let rows = table.take_while(|line| !line.is_empty());
    rows.map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn a_restore_lists_what_would_stop_and_the_agent_follows_only_once_resumed() {
    let (mut cluster, agent) = web::one_node();
    let older = web::start_server(&cluster, &agent, "older", 8080);
    web::start_server(&cluster, &agent, "deleted", 8082);
    // Many pieces of a stream long, and not on the device.
    files::push_bytes(&cluster, "spare:v1", &files::padded_guest(&files::noise(1, 1 << 20)));
    assert!(cluster.skerry("backup fleet.backup").success().contains("2 images"));
    assert_eq!(cluster.scratch.path("fleet.backup").metadata().unwrap().mode() & 0o777, 0o600);

    let newer = web::start_server(&cluster, &agent, "newer", 8081);
    cluster.skerry("delete pod deleted --grace-period 1").success();
    let (first, newcomer) = (web::instance(older), web::instance(newer));
    lose_controller(&mut cluster);

    let expected = ["solo default/newer stop", "solo default/deleted start"];
    let report = restore(&cluster, "fleet.backup --wait 2m").success();
    assert_eq!(changes(&report), expected, "{report}");
    assert!(report.contains("1 of 1 node answered") && report.contains("--resume"), "{report}");

    cluster.restart_controller();
    assert!(cluster.controller.wait_for_log("restore --resume").contains("HELD"));
    assert_eq!(changes(&restore(&cluster, "--wait 2m").success()), expected);
    throughout(Duration::from_secs(3), || {
        assert_eq!(http::get(newer, "/id").as_ref(), Ok(&newcomer));
        assert!(http::get(agent.port(8082), "/id").is_err());
    });

    assert!(restore(&cluster, "--resume").success().contains("running controller"));
    eventually("the newer pod has stopped", || ensure(http::get(newer, "/id").is_err(), "it runs"));
    web::instance(agent.port(8082));
    assert_eq!(web::instance(older), first);
    assert_eq!(cluster.ready_pods("older", 1)[0].restarts(), 0);
    pods::launch(
        &cluster,
        "spare",
        json!({ "name": "main", "image": "spare:v1", "args": ["echo", "hi"] }),
        pods::once(),
    );
    pods::in_phase(&cluster, "spare", "Succeeded");
    restore(&cluster, "").failure(&["not held"]);
}

#[test]
fn an_agent_that_missed_the_list_follows_a_second_restore_of_one_backup() {
    let (mut cluster, mut agent) = web::one_node();
    cluster.skerry("backup fleet.backup").success();
    for name in ["first", "second"] {
        agent.process.kill();
        lose_controller(&mut cluster);
        let report = restore(&cluster, "fleet.backup --resume --wait 0").success();
        assert!(report.contains("No answer from: solo") && report.contains("Resumed"), "{report}");
        cluster.restart_controller();
        agent.process.restart();
        // Both want one host port, so the second runs only if the first has been stopped.
        let mut spec = web::on_host_port(8080);
        spec["nodeName"] = "solo".into();
        cluster.apply(pod(name, spec));
        cluster.ready_pods(name, 1);
        pods::answers(agent.port(8080), "env POD_NAME", &format!("{name}\n"));
    }
}

#[test]
fn a_backup_passes_through_pipes_and_a_bad_one_leaves_nothing_behind() {
    let mut cluster = Cluster::start();
    cluster.apply(config_map("kept", json!({ "a": "b" })));
    let output = cluster.command("backup -").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let whole = output.stdout;
    cluster.skerry("backup home").failure(&["not a regular file"]);
    cluster.scratch.write("whole", &whole);
    restore(&cluster, "whole").failure(&["another controller is using it"]);
    cluster.controller.kill();
    restore(&cluster, "whole").failure(&["already holds this cluster"]);
    lose_controller(&mut cluster);

    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 4;
    for (bytes, cause) in [
        (&whole[..whole.len() - 1], "truncated"),
        (&flipped, "damaged"),
        (b"apiVersion: v1\nkind: Pod\n", "not a Skerry backup"),
    ] {
        cluster.scratch.write("bad", bytes);
        restore(&cluster, "bad").failure(&[cause]);
        restore(&cluster, "--resume").failure(&["holds no cluster"]);
        assert!(!cluster.data_dir.exists());
    }

    let mut piped = Command::new("sh");
    piped.args(["-c", r#"cat | "$0" restore - --resume --data-dir "$1" --mqtt-listen "$2""#]);
    piped.arg(skerry_tests::binary("skerry")).arg(&cluster.data_dir);
    run(piped.arg(cluster.broker.to_string()), &whole).success();
    cluster.restart_controller();
    assert_eq!(cluster.get("configmap kept")["data"]["a"], "b");
}

#[test]
fn a_backup_outlasts_a_deleted_image_and_fails_with_a_lost_controller() {
    let mut cluster = Cluster::start();
    let image = |seed| files::padded_guest(&files::noise(seed, 3 << 20));
    // Nobody reads the pipe, which stalls the backup long before its last image.
    let begin = |cluster: &Cluster| {
        let mut command = cluster.command("backup -");
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        child
    };
    files::push_bytes(&cluster, "one:v1", &image(1));
    files::push_bytes(&cluster, "two:v1", &image(2));
    let stalled = begin(&cluster);
    cluster.skerry("delete image one:v1 two:v1").success();
    assert_eq!(files::beneath(&cluster.data_dir.join("images")), [] as [&Path; 0]);
    let output = stalled.wait_with_output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("2 images"), "{said}");

    files::push_bytes(&cluster, "one:v1", &image(1));
    let stalled = begin(&cluster);
    cluster.controller.kill();
    let output = stalled.wait_with_output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && said.contains("the backup failed"), "{said}");
}

#[test]
fn a_damaged_store_is_refused_with_the_way_to_restore_it() {
    let mut cluster = Cluster::start();
    cluster.apply(config_map("kept", json!({ "a": "b" })));
    cluster.skerry("backup fleet.backup").success();
    cluster.apply(config_map("last", json!({ "a": "the last acknowledged write" })));
    cluster.controller.kill();

    let store = cluster.data_dir.join("store.redb");
    let whole = fs::read(&store).unwrap();
    let mut flipped = whole.clone();
    for at in (0..whole.len()).filter(|at| whole[*at..].starts_with(b"last acknowledged")) {
        flipped[at] ^= 1;
    }
    let mut bad_header = whole.clone();
    bad_header[12..32].fill(0xff);
    let refused = || {
        let error = start(&cluster).failure(&["damaged", "skerry restore"]);
        assert!(!error.contains("panicked"), "{error}");
    };
    fs::remove_file(&store).unwrap();
    refused();
    for bytes in [&[][..], &whole[..100], &whole[..8192], &bad_header, &flipped] {
        fs::write(&store, bytes).unwrap();
        // The first refusal must not leave something that passes the second time.
        refused();
        refused();
    }

    assert!(restore(&cluster, "fleet.backup --resume").success().contains("store.damaged-"));
    cluster.restart_controller();
    assert_eq!(cluster.names("configmaps"), ["kept"]);
}

#[test]
fn a_first_start_that_was_cut_short_starts_again_and_tells_its_port() {
    let mut cluster = Cluster::start();
    cluster.controller.kill();
    // The keys have been written, and some of the store.
    for name in ["store.redb", "store.mark", "admin.conf"] {
        fs::remove_file(cluster.data_dir.join(name)).unwrap();
    }
    fs::write(cluster.data_dir.join("store.new"), [0; 700]).unwrap();
    let (dir, ip) = (cluster.data_dir.display(), cluster.broker.ip());
    let arguments = format!("controller --data-dir {dir} --mqtt-listen {ip}:0 --advertise {ip}:1");
    let mut controller = cluster.scratch.spawn("again", cluster.command(&arguments));
    let log = controller.wait_for_log("Devices reach it");
    let address = log.split("listening on ").nth(1).unwrap().split(". ").next().unwrap();
    std::net::TcpStream::connect(address).unwrap();
}

/// Writes until one is refused, and returns the names of those that were acknowledged.
fn write_until_full(cluster: &Cluster) -> Vec<String> {
    let mut acknowledged = Vec::new();
    for name in (0..50).map(|number| format!("map-{number:02}")) {
        let output = cluster.try_apply(config_map(&name, json!({ "a": "x".repeat(100_000) })));
        if !output.status.success() {
            output.failure(&["disk is full"]);
            return acknowledged;
        }
        acknowledged.push(name);
    }
    panic!("the disk never filled");
}

fn rides_out_a_full_disk(cluster: &mut Cluster, fill: impl Fn(&Cluster), free: impl Fn(&Cluster)) {
    cluster.push_prebuilt("toolbox");
    let agent = cluster.add_agent("solo");
    let server = web::start_server(cluster, &agent, "steady", 8080);
    cluster.apply(config_map("before", json!({ "a": "b" })));
    let (first, mut names) = (web::instance(server), cluster.names("configmaps"));

    fill(cluster);
    names.extend(write_until_full(cluster));
    assert_eq!(cluster.names("configmaps"), names);
    cluster.try_apply(config_map("refused", json!({}))).failure(&["disk is full"]);
    cluster.skerry("backup while-full.backup").success();

    free(cluster);
    let after = config_map("now", json!({}));
    eventually("writes work again", || cluster.try_apply(&after).result());
    web::start_server(cluster, &agent, "later", 8081);
    assert_eq!(web::instance(server), first);
    assert!(!cluster.controller.log().contains("panicked"));
    cluster.restart_controller();
    names.push("now".into());
    assert_eq!(cluster.names("configmaps"), names);
}

fn on_small_disk() -> Option<(Cluster, SmallDisk)> {
    let scratch = Arc::<Scratch>::default();
    let disk = SmallDisk::mount(&scratch.path("controller"), 24 << 20)?;
    Some((Cluster::start_with(scratch, &[]), disk))
}

#[test]
fn a_controller_on_a_full_disk_reads_refuses_writes_and_recovers_alone() {
    let Some((mut cluster, disk)) = on_small_disk() else { return };
    rides_out_a_full_disk(&mut cluster, |_| disk.fill(), |_| disk.free());
}

#[test]
fn a_controller_starts_on_a_full_disk_and_an_upload_does_not_fill_one() {
    let Some((mut cluster, disk)) = on_small_disk() else { return };
    let large = cluster.scratch.write("large.wasm", files::padded_guest(&vec![0; 25 << 20]));
    run(cluster.command("push").arg(large).arg("large:v1"), "").failure(&["No space left"]);
    assert_eq!(files::beneath(&cluster.data_dir.join("images")), [] as [&Path; 0]);

    disk.fill();
    let names = write_until_full(&cluster);
    cluster.restart_controller();
    assert_eq!(cluster.names("configmaps"), names);
    disk.free();
    eventually("writes work again", || cluster.try_apply(config_map("now", json!({}))).result());
}

#[test]
fn a_limit_on_the_size_of_files_is_ridden_out_like_a_full_disk() {
    let limit = |current| {
        move |cluster: &Cluster| {
            let process = Pid::from_raw(cluster.controller.id().try_into().unwrap());
            let maximum = rustix::process::getrlimit(Resource::Fsize).maximum;
            prlimit(process, Resource::Fsize, Rlimit { current, maximum }).unwrap();
        }
    };
    rides_out_a_full_disk(&mut Cluster::start(), limit(Some(512 << 10)), limit(None));
}

#[test]
fn a_node_is_taken_out_of_service_and_back() {
    const TAINT: &str = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute";
    let cluster = Cluster::start();
    let _agent = cluster.add_agent("solo");
    assert_eq!(
        cluster.skerry(&format!("taint node solo {TAINT}")).success(),
        "node/solo tainted\n"
    );
    assert!(cluster.skerry("describe node solo").success().contains(TAINT));
    cluster.skerry("taint node solo gpu=yes:Sometimes").failure(&["NoSchedule"]);
    cluster.skerry(&format!("taint node solo {TAINT}-")).success();
    assert!(cluster.get("node solo")["spec"]["taints"].is_null());

    let top = cluster.skerry("top nodes -o wide").success();
    assert!(top.contains("WRITTEN") && !top.contains("<unknown>"), "{top}");
}
