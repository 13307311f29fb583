//! Guests that try to leave their mounts, or to have the host hold or do more than their share.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use skerry_sandbox::{Capacity, CompileError, Exit, LinkError, Mount, Program, Target, compile};

use crate::rig::*;

fn mount(host: &Path, guest_path: &str, capacity: Option<Arc<Capacity>>) -> Mount {
    Mount {
        host_path: host.to_owned(),
        guest_path: guest_path.to_owned(),
        read_only: false,
        capacity,
    }
}

/// With `dir` at `/v`, and this many MiB of memory.
fn run(program: &Program, dir: &Path, mib: u64, line: &str) -> Guest {
    Pod::alone().start(program, line, |config| {
        config.mounts = vec![mount(dir, "/v", None)];
        config.memory_limit = Some(mib * MIB);
    })
}

/// Listing it takes about 1 MiB. It also holds `file`, of 64 KiB.
fn crowded() -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("file");
    fs::write(&file, [0; 64 << 10]).unwrap();
    (0..3000).for_each(|n| fs::hard_link(&file, dir.path().join(format!("{n:0250}"))).unwrap());
    dir
}

#[tokio::test]
async fn no_path_and_no_link_of_its_own_making_leads_out_of_a_mount() {
    let root = tempfile::tempdir().unwrap();
    let (volume, private) = (root.path().join("volume"), root.path().join("private"));
    fs::create_dir(&volume).and(fs::write(&private, "private")).unwrap();
    let made = "write /v/own x then symlink own near then cat /v/near \
                then symlink ../private far then symlink .. up";
    assert_eq!(run(&TOOLBOX, &volume, 16, made).result().await.unwrap(), "x\n");

    for line in
        ["cat /v/far", "write /v/far x", "ls /v/up", "write /v/up/new x", "rm /v/up/private"]
    {
        for program in [&*TOOLBOX, &*TOOLBOX_P1] {
            run(program, &volume, 16, line).fails_with("not permitted").await;
        }
    }
    let absolute = private.display();
    for line in [
        "readers ../private 1",
        &format!("readers {absolute} 1"),
        &format!("symlink {absolute} new"),
        "symlink own ../new",
        "link ../private new",
        "link up/private new",
        "link own ../new",
        "rename ../private new",
        "rename own up/private",
    ] {
        run(&TOOLBOX, &volume, 16, line).fails_with("not-permitted").await;
    }
    assert_eq!(fs::read_dir(root.path()).unwrap().count(), 2);
    assert_eq!(fs::read_to_string(private).unwrap(), "private");
}

#[tokio::test]
async fn a_capacity_is_not_got_round_by_holes_nameless_files_or_another_mount() {
    for program in [&*TOOLBOX, &*TOOLBOX_P1] {
        let [held, free] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let dir = held.path().to_owned();
        let entries = move || fs::read_dir(&dir).unwrap().map(|entry| entry.ok()?.metadata().ok());
        let mounts = vec![
            mount(held.path(), "/held", Some(Capacity::new(MIB, entries))),
            mount(free.path(), "/free", None),
        ];
        let run = |line| Pod::alone().start(program, line, |config| config.mounts = mounts.clone());
        run("resize /held/a 2000").fails_with("No space").await;
        run("fill /free/a 2000 then mv /free/a /held/a").fails_with("ross-device").await;
        run("resize /held/a 800 then hold /held/a 1 then rm /held/a then resize /held/b 800")
            .fails_with("No space")
            .await;
        run("resize /held/b 800 then mv /held/b /held/c").result().await.unwrap();
    }
}

#[tokio::test]
async fn requests_streams_and_listings_count_as_memory() {
    let dir = crowded();
    for (what, few, many) in [
        ("methods", 4, 100),
        ("bodies", 4, 300),
        ("readers file", 20, 300),
        ("writers file", 20, 300),
        ("listings", 2, 30),
    ] {
        let hoard = |count| run(&TOOLBOX, dir.path(), 8, &format!("{what} {count} then spin 0.05"));
        assert_eq!(hoard(few).exit().await, Exit::Code(0), "{what}");
        assert_eq!(hoard(many).exit().await, Exit::OutOfMemory, "{what}");
    }
    let again_and_again = ["ls /v"; 5].join(" then ");
    assert_eq!(run(&TOOLBOX, dir.path(), 6, &again_and_again).exit().await, Exit::Code(0));
}

#[tokio::test]
async fn huge_calls_and_streams_are_bounded_whatever_the_memory_limit() {
    let dir = tempfile::tempdir().unwrap();
    let run = |line| run(&TOOLBOX, dir.path(), 1024, line);
    run("write /v/file x then readers file 1000 then poll 30000 then shout 1000")
        .result()
        .await
        .unwrap();
    run("readers file 1100").fails_with("over 1024 streams").await;
    run("writers file 1100").fails_with("over 1024 streams").await;
    run("poll 70000").fails_with("handle limit").await;
    run("shout 2000").fails_with("check-write").await;
    run("shout 70000").fails_with("too much data").await;
}

/// A number of up to 27 bits, in four bytes that read the same with a sign or without.
fn number(value: usize) -> [u8; 4] {
    [0, 7, 14, 21].map(|shift| (value >> shift) as u8 & 0x7f | u8::from(shift < 21) << 7)
}

fn section(id: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    [&[id][..], &number(content.len()), &content].concat()
}

/// A module that makes one call so many times in a row, with no loop, and traps if one fails.
/// `types` has `i` for an `i32` and `l` for an `i64`. Its memory has 17 pages and begins with a dot.
fn row_of_calls(name: &str, types: &str, arguments: &[usize], times: usize) -> Program {
    let kinds = types.bytes().map(|kind| if kind == b'i' { (0x7f, 0x41) } else { (0x7e, 0x42) });
    let (types, constants): (Vec<u8>, Vec<u8>) = kinds.unzip();
    let push = |(code, value): (&u8, &usize)| [&[*code][..], &number(*value)].concat();
    let mut call: Vec<u8> = constants.iter().zip(arguments).flat_map(push).collect();
    // call 0, if, unreachable, end
    call.extend([0x10, 0, 0x04, 0x40, 0x00, 0x0b]);
    let body = [&[0][..], &call.repeat(times), &[0x0b]].concat();
    let module = [
        b"\0asm\x01\0\0\0".to_vec(),
        section(1, &[&[2, 0x60, 0, 0, 0x60, types.len() as u8], &types, &[1, 0x7f]]),
        section(
            2,
            &[b"\x01\x16wasi_snapshot_preview1", &number(name.len()), name.as_bytes(), &[0, 1]],
        ),
        section(3, &[&[1, 0]]),
        section(5, &[&[1, 0, 17]]),
        section(7, &[b"\x02\x06_start\0\x01\x06memory\x02\0"]),
        section(10, &[&[1], &number(body.len()), &body]),
        section(11, &[b"\x01\0\x41\0\x0b\x01."]),
    ];
    load(&compile(&module.concat(), &Target::host()).unwrap()).unwrap()
}

#[tokio::test]
async fn a_guest_that_never_yields_is_still_held_to_its_limits() {
    let dir = tempfile::tempdir().unwrap();
    let opener = row_of_calls("path_open", "iiiiillii", &[3, 0, 0, 1, 0, 0, 0, 0, 8], 1000);
    run(&opener, dir.path(), 16, "").fails_with("files open").await;
    let random = row_of_calls("random_get", "ii", &[0, 1 << 20], 10_000);
    run(&random, dir.path(), 16, "").fails_with("without a pause").await;
}

#[tokio::test]
async fn a_module_pays_for_a_listing_and_polls_only_so_much() {
    let dir = crowded();
    let lister = row_of_calls("fd_readdir", "iiili", &[3, 64, 64, 0, 8], 1);
    assert_eq!(run(&lister, dir.path(), 3, "").exit().await, Exit::Code(0));
    assert_eq!(run(&lister, dir.path(), 2, "").exit().await, Exit::OutOfMemory);

    // Zeros are a subscription to a timer that has run out.
    let poller = |count| row_of_calls("poll_oneoff", "iiii", &[64, 1 << 19, count, 8], 1);
    assert_eq!(run(&poller(1024), dir.path(), 16, "").exit().await, Exit::Code(0));
    run(&poller(1025), dir.path(), 16, "").fails_with("unreachable").await;
}

#[test]
fn a_small_image_that_starts_with_much_state_is_refused() {
    // 2,000 variables of 16 bytes each, in every instance.
    let globals = section(6, &[&number(2000), &[0x7f, 1, 0x41, 0, 0x0b].repeat(2000)]);
    let refusal = |instances: usize| {
        let component = [
            b"\0asm\x0d\0\x01\0".to_vec(),
            section(1, &[b"\0asm\x01\0\0\0", &globals]),
            section(2, &[&number(instances), &[0, 0, 0].repeat(instances)]),
        ];
        compile(&component.concat(), &Target::host()).unwrap_err()
    };
    assert_eq!(refusal(200), LinkError::NoEntryPoint.into());
    assert!(matches!(refusal(300), CompileError::TooMuchState(9_600_000..9_700_000)));
}
