use std::fs;
use std::path::Path;
use std::sync::Arc;

use skerry_sandbox::{Capacity, Mount, Program};

use crate::rig::*;

const FULL: &str = "No space left on device";

/// Each with how it words a write that finds no room. The C library of WASI 0.2 does not ask a stream
/// why it has failed.
fn programs() -> [(&'static Program, &'static str); 2] {
    [(&TOOLBOX, "I/O error"), (&TOOLBOX_P1, FULL)]
}

/// `/data` holds 64 KiB, and `/free` has no limit.
fn mounts(root: &Path) -> (Vec<Mount>, Arc<Capacity>) {
    let data = root.join("data");
    let entries = move || fs::read_dir(&data).unwrap().map(|entry| entry.ok()?.metadata().ok());
    let capacity = Capacity::new(64 << 10, entries);
    let mount = |(name, capacity): (&str, _)| {
        let host_path = root.join(name);
        fs::create_dir(&host_path).unwrap();
        Mount { host_path, guest_path: format!("/{name}"), read_only: false, capacity }
    };
    ([("free", None), ("data", Some(capacity.clone()))].map(mount).into(), capacity)
}

#[tokio::test]
async fn a_write_past_the_capacity_fails_and_loses_nothing() {
    for (program, refused) in programs() {
        let root = tempfile::tempdir().unwrap();
        let (mounts, capacity) = mounts(root.path());
        let run = |line| Pod::alone().start(program, line, |config| config.mounts = mounts.clone());
        let size = |name| root.path().join("data").join(name).metadata().unwrap().len();

        run("write /data/note hi then fill /free/big 200").result().await.unwrap();
        run("fill /data/big 200").fails_with(refused).await;
        assert!(size("big") <= 60 << 10, "{}", size("big"));
        // What is emptied or removed makes room at once, up to the last block.
        let churn = "fill /data/big 60 then rm /data/big then fill /data/big 60";
        run(churn).result().await.unwrap();
        run("append /data/big more").fails_with(refused).await;
        run("fill /data/another 0").fails_with(FULL).await;
        let within_a_block = run("append /data/note there then cat /data/note");
        assert_eq!(within_a_block.result().await.unwrap(), "hi\nthere\n");
        assert_eq!(size("big"), 60 << 10);

        capacity.resize(MIB);
        run("fill /data/another 200").result().await.unwrap();
    }
}

#[tokio::test]
async fn a_file_that_is_removed_takes_its_room_until_it_is_closed() {
    for (program, refused) in programs() {
        let root = tempfile::tempdir().unwrap();
        let (mounts, _) = mounts(root.path());
        let run = |line| Pod::alone().start(program, line, |config| config.mounts = mounts.clone());
        let line = "fill /data/a 40 then hold /data/a 2 then rm /data/a then fill /data/b 40";
        run(line).fails_with(refused).await;
        run("fill /data/b 40").result().await.unwrap();
    }
}
