//! Every kind of volume, and what a pod may and may not do with it.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::Instant;
use std::{fs, thread};

use serde_json::{Value, json};
use skerry_tests::manifest::config_map;
use skerry_tests::{Cluster, PATIENCE, ensure, eventually};

use crate::support::pods::{
    answers, ask, in_phase, launch, mount, refuses, secret, server, waits, warned, with,
};
use crate::support::{files, web};

/// Starts a server with these volumes and mounts.
fn mounting(cluster: &Cluster, name: &str, port: u16, volumes: Value, mounts: Value) {
    let container = server(port, json!({ "volumeMounts": mounts }));
    launch(cluster, name, container, json!({ "volumes": volumes }));
}

#[test]
fn an_empty_dir_outlasts_a_restart_and_is_held_to_its_size() {
    let (cluster, agent) = web::one_node();
    let volumes = json!([
        { "name": "work", "emptyDir": { "sizeLimit": "1Mi" } },
        { "name": "fast", "emptyDir": { "medium": "Memory" } },
    ]);
    let mounts = json!([
        mount("work", "/work"),
        mount("fast", "/fast"),
        with(mount("work", "/view"), json!({ "readOnly": true })),
        with(mount("work", "/part"), json!({ "subPath": "a/b" })),
    ]);
    mounting(&cluster, "keeper", 8080, volumes.clone(), mounts.clone());
    mounting(&cluster, "filler", 8081, volumes, mounts);
    let (keeper, filler) = (agent.port(8080), agent.port(8081));

    answers(keeper, "write /part/note kittiwake then cat /view/a/b/note", "kittiwake\n");
    ask(keeper, "write /work/top secret then write /fast/note quick then fill /work/big 900")
        .unwrap();
    for script in
        ["write /view/new", "append /view/top more", "rm /view/top", "cat /part/../../top"]
    {
        refuses(keeper, script);
    }
    ask(keeper, "exit 1").unwrap_err();
    answers(keeper, "cat /work/top then cat /fast/note", "secret\nquick\n");

    answers(filler, "ls /work", "a\n");
    // The pod may be evicted before it has answered.
    let _ = ask(filler, "fill /work/big 2000");
    let evicted = in_phase(&cluster, "filler", "Failed");
    assert_eq!(evicted.text("/status/reason"), "Evicted");
    warned(&cluster, "filler", "Evicted", "work");
    assert_eq!(ask(keeper, "cat /part/note").unwrap(), "kittiwake\n");

    let notes =
        || files::beneath(&agent.data_dir).into_iter().filter(|file| file.ends_with("b/note"));
    assert_eq!(notes().count(), 1);
    cluster.skerry("delete pod keeper filler").success();
    eventually("the volume is removed", || ensure(notes().count() == 0, "it is there"));
}

#[test]
fn files_from_objects_are_read_only_and_follow_their_objects() {
    const PASSWORDS: [&str; 2] = ["cormorant-4711", "guillemot-0815"];
    let (cluster, mut agent) = web::one_node();
    cluster.apply(config_map("site", json!({ "pier": "north", "old": "x" })));
    cluster.apply(secret("keys", json!({ "word": PASSWORDS[0] })));
    let labels =
        json!({ "items": [{ "path": "labels", "fieldRef": { "fieldPath": "metadata.labels" } }] });
    let pier = json!({ "name": "site", "items": [{ "key": "pier", "path": "deep/pier" }] });
    let sources =
        json!([{ "configMap": pier }, { "secret": { "name": "keys" } }, { "downwardAPI": labels }]);
    let volumes = json!([
        { "name": "site", "configMap": { "name": "site" } },
        { "name": "keys", "secret": { "secretName": "keys", "defaultMode": 0o644 } },
        { "name": "own", "downwardAPI": labels },
        { "name": "all", "projected": { "sources": sources } },
        { "name": "spare", "configMap": { "name": "absent", "optional": true } },
    ]);
    let mut mounts =
        ["site", "keys", "own", "all", "spare"].map(|it| mount(it, &format!("/{it}"))).to_vec();
    mounts.push(with(mount("site", "/etc/pier.conf"), json!({ "subPath": "pier" })));
    mounts.push(with(mount("keys", "/run/word"), json!({ "subPath": "word" })));
    let env = json!([{ "name": "WORD", "valueFrom": { "secretKeyRef": { "name": "keys", "key": "word" } } }]);
    let container = server(8080, json!({ "volumeMounts": mounts, "env": env }));
    launch(&cluster, "reader", container, json!({ "volumes": volumes }));
    let reader = agent.port(8080);
    let instance = web::instance(reader);

    let shows = |pier: &str, password: &str, labels: &str| {
        for (paths, content) in [
            (["/site/pier", "/all/deep/pier"], pier),
            (["/keys/word", "/all/word"], password),
            (["/own/labels", "/all/labels"], labels),
        ] {
            paths.iter().for_each(|path| answers(reader, &format!("cat {path}"), content));
        }
    };
    shows("north", PASSWORDS[0], "app=\"reader\"");
    assert_eq!(ask(reader, "cat /etc/pier.conf then cat /site/old").unwrap(), "northx");
    for script in ["write /site/pier", "write /spare/new", "rm /keys/word", "cat /etc/old"] {
        refuses(reader, script);
    }

    cluster.apply(config_map("site", json!({ "pier": "south" })));
    cluster.apply(secret("keys", json!({ "word": PASSWORDS[1] })));
    cluster.skerry("label pod reader tide=low").success();
    shows("south", PASSWORDS[1], "app=\"reader\"\ntide=\"low\"");
    refuses(reader, "cat /site/old");
    // As in Kubernetes, a variable and a subPath keep the value that they had at the start.
    let kept = ask(reader, "env WORD then cat /run/word then cat /etc/pier.conf").unwrap();
    assert_eq!(kept, format!("{0}\n{0}north", PASSWORDS[0]));
    assert_eq!(web::instance(reader), instance);

    agent.process.kill();
    let mut holders = files::beneath(&agent.data_dir);
    holders.retain(|file| {
        let content = String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned();
        PASSWORDS.iter().any(|password| content.contains(password))
    });
    assert!(!holders.is_empty(), "a node keeps its pods' Secrets for a start with no link");
    for file in holders {
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600, "{file:?}");
    }
    assert!(!PASSWORDS.iter().any(|password| agent.process.log().contains(password)));
}

#[test]
fn a_reader_never_sees_half_of_an_update() {
    const LAST: u8 = 8;
    let (cluster, agent) = web::one_node();
    let text = |version: u8| version.to_string().repeat(20_000) + "\n";
    let publish = |n| cluster.apply(config_map("pair", json!({ "a": text(n), "b": text(n) })));
    publish(0);
    let volumes = json!([{ "name": "pair", "configMap": { "name": "pair" } }]);
    mounting(&cluster, "reader", 8080, volumes, json!([mount("pair", "/pair")]));
    web::instance(agent.port(8080));

    // If the two files did not change as one, the version would go back between two reads.
    let script = ["cat /pair/a then cat /pair/b"; 4].join(" then ");
    let mut latest = 0;
    for version in 1..=LAST {
        thread::scope(|scope| {
            scope.spawn(|| publish(version));
            let start = Instant::now();
            while latest < version {
                assert!(start.elapsed() < PATIENCE, "version {version} never came");
                for file in ask(agent.port(8080), &script).unwrap().split_inclusive('\n') {
                    let seen = file.as_bytes()[0] - b'0';
                    assert!(seen >= latest && file == text(seen), "{seen} after {latest}");
                    latest = seen;
                }
            }
        });
    }
}

#[test]
fn a_host_path_reaches_only_beneath_an_allowed_path() {
    let cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    let path = |name: &str| cluster.scratch.path(name);
    cluster.scratch.write("open/data/tide", "high\n");
    cluster.scratch.write("open/data/other", "");
    cluster.scratch.write("open-not/private", "mine\n");
    symlink(path("open-not"), path("open/link")).unwrap();
    symlink(path("open-not"), path("open/data/absolute")).unwrap();
    symlink("../../open-not", path("open/data/relative")).unwrap();
    let agent = cluster.add_agent_with("solo", &["--allow-path", path("open").to_str().unwrap()]);
    let volume = |name: &str, place: &str, kind: &str| json!({ "name": name, "hostPath": { "path": path(place), "type": kind } });

    let volumes = json!([
        volume("data", "open/data", "Directory"),
        volume("new", "open/new", "DirectoryOrCreate"),
        volume("file", "open/data/tide", "File"),
    ]);
    let view = with(mount("data", "/view"), json!({ "readOnly": true }));
    let mounts =
        json!([mount("data", "/data"), mount("new", "/new"), mount("file", "/etc/tide"), view]);
    mounting(&cluster, "allowed", 8080, volumes, mounts);
    let refused = [
        ("beside", "open-not", "Directory", "--allow-path"),
        ("creator", "open-not/made", "DirectoryOrCreate", "--allow-path"),
        ("linked", "open/link", "Directory", "--allow-path"),
        ("absent", "open/absent", "Directory", "open/absent"),
    ];
    for ((name, place, kind, _), port) in refused.into_iter().zip(8081..) {
        let mounts = json!([mount("v", "/v")]);
        mounting(&cluster, name, port, json!([volume("v", place, kind)]), mounts);
    }
    let mounts = json!([with(mount("v", "/v"), json!({ "subPath": "relative" }))]);
    mounting(&cluster, "sub-linked", 8090, json!([volume("v", "open/data", "Directory")]), mounts);

    let allowed = agent.port(8080);
    answers(allowed, "cat /data/tide then cat /etc/tide then write /new/note ahoy", "high\nhigh\n");
    assert_eq!(fs::read_to_string(path("open/new/note")).unwrap(), "ahoy\n");
    for script in [
        "cat /data/absolute/private",
        "cat /data/relative/private",
        "cat /data/../../open-not/private",
        "cat /etc/other",
        "write /view/tide low",
    ] {
        refuses(allowed, script);
    }
    for (name, .., why) in refused {
        warned(&cluster, name, "FailedMount", why);
        waits(&cluster, name, "ContainerCreating", why);
    }
    waits(&cluster, "sub-linked", "CreateContainerConfigError", "relative");
    assert!(!path("open-not/made").exists());

    cluster.skerry("delete pod allowed").success();
    assert!(path("open/new/note").exists() && path("open/data/tide").exists());
}
