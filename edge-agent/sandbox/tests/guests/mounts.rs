use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use skerry_sandbox::{Exit, Mount};

use crate::rig::*;

fn mount(host: &Path, guest_path: &str, read_only: bool) -> Mount {
    Mount {
        host_path: host.to_owned(),
        guest_path: guest_path.to_owned(),
        read_only,
        capacity: None,
    }
}

#[tokio::test]
async fn a_guest_has_its_mounts_and_nothing_else() {
    for program in [&*TOOLBOX, &*TOOLBOX_P1] {
        let root = tempfile::tempdir().unwrap();
        let [data, conf, outside] = ["data", "conf", "outside"].map(|name| root.path().join(name));
        fs::create_dir(&data).and(fs::create_dir(&conf)).unwrap();
        fs::write(conf.join("app.conf"), "level=1\n").and(fs::write(&outside, "private")).unwrap();
        symlink(&outside, data.join("link")).unwrap();
        let mounts = vec![mount(&data, "/data", false), mount(&conf, "/data/conf", true)];
        let run = |line| Pod::alone().start(program, line, |config| config.mounts = mounts.clone());

        let line = "write /data/note hi then cat /data/conf/app.conf";
        assert_eq!(run(line).result().await.unwrap(), "level=1\n");
        assert_eq!(fs::read_to_string(data.join("note")).unwrap(), "hi\n");
        for line in [
            "write /data/conf/app.conf x",
            "rm /data/conf/app.conf",
            "cat /data/../outside",
            "cat /data/link",
        ] {
            run(line).fails_with("not permitted").await;
        }
        run("ls /").fails_with("error").await;
        run("hold /data/note 600 then spin").fails_with("files open").await;
    }
}

#[tokio::test]
async fn a_running_guest_sees_a_swap_of_the_data_link() {
    let volume = tempfile::tempdir().unwrap();
    let dir = volume.path();
    let publish = |version: &str| {
        fs::create_dir(dir.join(version)).unwrap();
        fs::write(dir.join(version).join("key"), version).unwrap();
        symlink(version, dir.join("..new")).unwrap();
        fs::rename(dir.join("..new"), dir.join("..data")).unwrap();
    };
    symlink("..data/key", dir.join("key")).unwrap();
    let pod = Pod::alone();
    let _server =
        pod.start(&TOOLBOX, "serve 80", |c| c.mounts = vec![mount(dir, "/etc/app", true)]);
    for version in ["..v1", "..v2"] {
        publish(version);
        assert_eq!(pod.get("/cat+/etc/app/key").await, (200, version.into()));
    }
}

#[tokio::test]
async fn a_missing_directory_fails_the_start() {
    let root = tempfile::tempdir().unwrap();
    let mounts = vec![mount(&root.path().join("gone"), "/data", true)];
    let exit = Pod::alone().start(&TOOLBOX, "echo", |config| config.mounts = mounts).exit().await;
    assert!(matches!(&exit, Exit::FailedToStart(why) if why.contains("gone at /data")), "{exit}");
}
