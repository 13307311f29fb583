//! Several controllers on one PostgreSQL and one Mosquitto.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use rustix::process::Signal;
use serde_json::json;
use skerry_tests::manifest::config_map;
use skerry_tests::{
    Agent, Cluster, Mosquitto, Output, Postgres, Proxy, Scratch, ensure, eventually, run,
};

use crate::support::mosquitto::{new_scratch, open_cluster};
use crate::support::pods::{answers, launch, mount, secret, server};
use crate::support::web;

const LEADS: &str = "this controller leads";
const STANDS_BY: &str = "standing by";

struct Shared {
    cluster: Cluster,
    postgres: Postgres,
    /// Of each controller.
    flags: [String; 4],
    _broker: Mosquitto,
}

impl Shared {
    fn start() -> Option<Self> {
        let (scratch, address) = new_scratch();
        let (broker, postgres) = (
            Mosquitto::start(&scratch, address, Mosquitto::OPEN)?,
            Postgres::start(&scratch, &[])?,
        );
        let flags =
            ["--broker".into(), format!("mqtt://{address}"), "--store".into(), postgres.url()];
        let cluster = Cluster::start_with(scratch, &flags.each_ref().map(String::as_str));
        Some(Self { cluster, postgres, flags, _broker: broker })
    }

    fn flags(&self) -> [&str; 4] {
        self.flags.each_ref().map(String::as_str)
    }
}

/// Runs a pod with an image and a Secret, which only the store can have given a later controller.
fn serve_secret(cluster: &Cluster, agent: &Agent, name: &str, port: u16) {
    let volumes = json!([{ "name": "key", "secret": { "secretName": "key" } }]);
    let app = server(port, json!({ "volumeMounts": [mount("key", "/key")] }));
    launch(cluster, name, app, json!({ "nodeName": agent.name, "volumes": volumes }));
    answers(agent.port(port), "cat /key/word", "cormorant");
}

fn stock(cluster: &Cluster) {
    cluster.push_prebuilt("toolbox");
    cluster.apply(secret("key", json!({ "word": "cormorant" })));
}

#[track_caller]
fn writes(cluster: &Cluster, name: &str) {
    eventually("a write succeeds", || cluster.try_apply(config_map(name, json!({}))).result());
}

#[test]
fn a_standby_takes_over_the_objects_the_images_and_the_keys_and_no_pod_restarts() {
    let Some(mut shared) = Shared::start() else { return };
    let mut standby = shared.cluster.spawn_controller("second", &shared.flags());
    standby.wait_for_log(STANDS_BY);
    let cluster = &mut shared.cluster;
    let north = cluster.add_agent("north");
    stock(cluster);
    serve_secret(cluster, &north, "first", 8080);
    let instance = web::instance(north.port(8080));
    cluster.skerry("keys rotate").success();
    cluster.apply(config_map("before", json!({})));
    let hidden = "SELECT count(*) FROM skerry_rows WHERE position('Y29ybW9yYW50' IN content) > 0";
    assert_eq!(shared.postgres.sql(hidden), "0");

    cluster.controller.kill();
    writes(cluster, "second");
    let south = cluster.add_agent("south");
    serve_secret(cluster, &south, "second", 8080);
    assert_eq!(cluster.skerry("keys status -o json").json()["generations"][0]["number"], 2);

    // One that freezes is replaced, and knows it when it wakes.
    cluster.controller.restart();
    cluster.controller.wait_for_log(STANDS_BY);
    standby.signal(Signal::STOP);
    cluster.controller.wait_for_log(LEADS);
    standby.signal(Signal::CONT);
    standby.wait_for_log("no longer leads");
    writes(cluster, "third");

    // One that is stopped gives the lease up.
    standby.signal(Signal::STOP);
    assert!(cluster.controller.interrupt().success());
    assert_eq!(shared.postgres.sql("SELECT expires FROM skerry_lease"), "-infinity");
    standby.signal(Signal::CONT);
    writes(cluster, "fourth");
    cluster.wait_for_ready_nodes(2);
    assert_eq!(cluster.names("configmaps"), ["before", "fourth", "second", "third"]);
    assert_eq!(web::instance(north.port(8080)), instance);
}

#[test]
fn a_leader_gives_way_when_it_loses_an_idle_connection_or_its_broker() {
    let Some(mut shared) = Shared::start() else { return };
    let term = |postgres: &Postgres| postgres.sql("SELECT term FROM skerry_lease");
    stock(&shared.cluster);
    let first = term(&shared.postgres);
    let close = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE application_name = 'skerry' AND query LIKE '%INSERT INTO skerry_files SELECT%'";
    assert_eq!(shared.postgres.sql(close), "t");
    eventually("a new term begins", || ensure(term(&shared.postgres) != first, &first));
    writes(&shared.cluster, "again");
    shared.cluster.push_prebuilt("hello");

    let mut flags = shared.flags.clone();
    let scratch = shared.cluster.scratch.clone();
    let proxy = Proxy::start(scratch.new_address(), flags[1]["mqtt://".len()..].parse().unwrap());
    flags[1] = format!("mqtt://{}", proxy.address());
    let mut second =
        shared.cluster.spawn_controller("second", &flags.each_ref().map(String::as_str));
    assert!(shared.cluster.controller.interrupt().success());
    second.wait_for_log("connected to the broker");
    shared.cluster.controller.restart();
    shared.cluster.controller.wait_for_log(STANDS_BY);
    proxy.cut();
    shared.cluster.controller.wait_for_log(LEADS);

    scratch.write("wrong.key", format!("skerry-secrets-key-1:{}=", "A".repeat(43)));
    let flags = [&shared.flags()[..], &["--secrets-key", "wrong.key"]].concat();
    let mut third = shared.cluster.spawn_controller("third", &flags);
    assert!(!third.wait().success());
    assert!(third.log().contains("is not the one that this store has"), "{}", third.log());
}

#[test]
fn the_database_refuses_a_write_that_was_under_way_when_its_leader_was_deposed() {
    let Some(Shared { cluster, postgres, _broker, .. }) = Shared::start() else { return };
    writes(&cluster, "before");
    let depose = "LOCK skerry_rows;
        DO $$ BEGIN
            WHILE NOT EXISTS (SELECT FROM pg_locks WHERE NOT granted) LOOP PERFORM pg_sleep(0.02); END LOOP;
        END $$;
        UPDATE skerry_lease SET term = term + 1";
    std::thread::scope(|scope| {
        scope.spawn(|| postgres.sql(depose));
        eventually("the table is locked", || {
            let locks =
                postgres.sql("SELECT mode FROM pg_locks WHERE relation = 'skerry_rows'::regclass");
            ensure(locks.contains("AccessExclusiveLock"), locks)
        });
        cluster.try_apply(config_map("late", json!({}))).failure(&[]);
    });
    writes(&cluster, "after");
    assert_eq!(cluster.names("configmaps"), ["after", "before"]);
}

#[test]
fn a_crash_of_the_database_loses_nothing_and_is_waited_out() {
    let Some(Shared { mut cluster, mut postgres, _broker, .. }) = Shared::start() else { return };
    let north = cluster.add_agent("north");
    stock(&cluster);
    serve_secret(&cluster, &north, "first", 8080);
    let instance = web::instance(north.port(8080));
    cluster.apply(config_map("before", json!({})));
    postgres.halt();
    cluster.controller.wait_for_log("will keep trying");
    postgres.process.restart();
    writes(&cluster, "after");
    serve_secret(&cluster, &north, "second", 8081);
    assert_eq!((web::instance(north.port(8080)), cluster.names("configmaps").len()), (instance, 2));

    let images = || postgres.sql("SELECT count(*) FROM skerry_files WHERE name LIKE 'images/%'");
    assert_eq!(images(), "1");
    // A copy that has rotted is replaced by the database's.
    let copy =
        fs::read_dir(cluster.data_dir.join("images/sha256")).unwrap().next().unwrap().unwrap();
    fs::write(copy.path(), "rot").unwrap();
    cluster.skerry("backup one.backup").failure(&["try again"]);
    assert!(cluster.skerry("backup one.backup").success().contains("1 image"));
}

fn skerry(scratch: &Scratch, arguments: &str, more: &[&str]) -> Output {
    let (mut command, door) =
        (scratch.command("skerry"), format!("{}:6443", scratch.new_address()));
    run(command.args(arguments.split(' ')).args(["--api-listen", &door]).args(more), "")
}

#[test]
fn a_backup_moves_a_cluster_from_redb_to_postgresql() {
    let Some((broker, mut cluster)) = open_cluster(&[]) else { return };
    let Some(postgres) = Postgres::start(&cluster.scratch, &[]) else { return };
    let north = cluster.add_agent("north");
    stock(&cluster);
    serve_secret(&cluster, &north, "first", 8080);
    let instance = web::instance(north.port(8080));
    cluster.skerry("backup fleet.backup").success();
    cluster.controller.kill();

    let flags = ["--broker", &format!("mqtt://{}", broker.address), "--store", &postgres.url()];
    let skerry = |arguments| skerry(&cluster.scratch, arguments, &flags);
    skerry("controller --data-dir controller").failure(&["a store of its own"]);
    let said = skerry("restore fleet.backup --data-dir first --wait 2m").success();
    assert!(said.contains("1 of 1 node answered") && said.contains("No pod would stop"), "{said}");
    skerry("restore fleet.backup --data-dir other").failure(&["already holds a cluster"]);
    assert!(skerry("restore --resume --data-dir first").success().contains("Resumed"));

    let _second = cluster.spawn_controller("second", &flags);
    writes(&cluster, "moved");
    serve_secret(&cluster, &cluster.add_agent("south"), "second", 8080);
    serve_secret(&cluster, &north, "third", 8081);
    assert_eq!(web::instance(north.port(8080)), instance);
}

#[test]
fn a_wrong_database_is_named_and_never_taken_for_a_new_cluster() {
    let Some(Shared { mut cluster, postgres, flags, _broker }) = Shared::start() else { return };
    let scratch = cluster.scratch.clone();
    let start = |dir: &str, url: &str| {
        skerry(
            &scratch,
            &format!("controller --data-dir {dir}"),
            &["--broker", &flags[1], "--store", url],
        )
    };
    let said = start("new", &postgres.url().replace(Postgres::PASSWORD, "gannet"))
        .failure(&["password authentication failed"]);
    assert!(!said.contains("gannet"), "{said}");
    start("new", &format!("{}_x", postgres.url())).failure(&["does not exist"]);
    start("new", &format!("{}?sslmode=require", postgres.url())).failure(&["does not support TLS"]);
    start("new", "mysql://host").failure(&["is not PostgreSQL's"]);

    cluster.controller.kill();
    postgres.sql("CREATE DATABASE postgres_2");
    let empty = format!("{}_2", postgres.url());
    start("controller", &empty).failure(&["holds no cluster"]);
    cluster
        .spawn_controller("other", &["--broker", &flags[1], "--store", &empty])
        .wait_for_log("is running");
    start("controller", &empty).failure(&["holds another cluster"]);
    skerry(&scratch, "controller --data-dir controller", &["--broker", &flags[1]])
        .failure(&["--store"]);
    cluster.restart_controller();
}

#[test]
fn the_database_is_reached_over_tls_and_every_party_takes_several_addresses() {
    let (scratch, address) = new_scratch();
    let Some(_broker) = Mosquitto::start(&scratch, address, Mosquitto::OPEN) else { return };
    let (host, dead) = (scratch.new_address(), scratch.new_address());
    let own = rcgen::generate_simple_self_signed([host.to_string()]).unwrap();
    scratch.write("store.crt", own.cert.pem());
    let key = scratch.write("store.key", own.signing_key.serialize_pem());
    fs::set_permissions(key, fs::Permissions::from_mode(0o600)).unwrap();
    let settings = ["ssl=on", "ssl_cert_file=../store.crt", "ssl_key_file=../store.key"];
    let Some(postgres) = Postgres::start_at((host, 15432).into(), &scratch, &settings) else {
        return;
    };

    let brokers = format!("mqtt://{dead}:11883,mqtt://{address}");
    let store = postgres.url().replace('@', &format!("@{dead}:15432,")) + "?sslmode=verify-full";
    let flags = ["--broker", &brokers, "--store", &store, "--store-ca", "store.crt"];
    skerry(&scratch, "controller --data-dir new", &flags[..4])
        .failure(&["invalid peer certificate"]);
    let cluster = Cluster::start_with(Arc::clone(&scratch), &flags);
    let encrypted = "SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'skerry'";
    assert_eq!(postgres.sql(encrypted), "t\nt\nt");
    // The token and admin.conf have both.
    assert!(cluster.add_agent("north").process.log().contains(&brokers));
    cluster.skerry(&format!("brokers set {brokers} --system-ca")).failure(&["by itself"]);
}
