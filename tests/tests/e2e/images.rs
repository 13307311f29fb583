//! How images reach a device over a poor link, and when they are thrown away.

use std::fs;

use serde_json::{Value, json};
use skerry_tests::manifest::{deployment, pod_spec};
use skerry_tests::{Agent, Cluster, Proxy, ensure, eventually};

use crate::support::files::{self, noise, padded_guest, push_bytes};
use crate::support::pods::{launch, toolbox};

const MIB: usize = 1 << 20;

fn running(image: &str) -> Value {
    toolbox(&format!("log I am {image} then sleep"), json!({ "image": image }))
}

/// Makes `image` the one that the Deployment `app` runs.
fn deploy(cluster: &Cluster, image: &str) {
    let mut app = deployment("app", 1, pod_spec(running(image)));
    app["spec"]["revisionHistoryLimit"] = 1.into();
    cluster.apply(app);
}

fn wait_until_running(cluster: &Cluster, image: &str) {
    cluster.skerry("rollout status deployment app").success();
    let pod = cluster.ready_pods("app", 1).remove(0);
    cluster.log_with(pod.name(), image);
}

/// Lets the link carry data until it has carried `total` bytes since it was made.
fn carry_until(proxy: &Proxy, total: usize) {
    proxy.stall_after((total as u64).checked_sub(proxy.bytes_down()).expect("it is past that"));
    eventually("the link stalls", || ensure(proxy.is_stalled(), proxy.bytes_down()));
}

#[test]
fn a_transfer_is_compressed_shows_progress_and_resumes_and_an_update_is_a_delta() {
    // The compressed size is about that of the noise.
    const NOISE: usize = 4 * MIB;
    let cluster = Cluster::start();
    let mut padding = [noise(1, NOISE), vec![0; NOISE]].concat();
    push_bytes(&cluster, "app:v1", &padded_guest(&padding));
    let (mut agent, proxy) = cluster.add_agent_behind_proxy("solo", &[]);

    proxy.stall_after(0);
    deploy(&cluster, "app:v1");
    eventually("the pod's status shows progress", || {
        proxy.stall_after(32 << 10);
        let pod = cluster.pods("app").pop().ok_or("no pod")?;
        let message = pod.container("main")["state"]["waiting"]["message"].to_string();
        ensure(message.contains("pulling image") && message.contains("% of 4."), pod)
    });

    carry_until(&proxy, NOISE * 6 / 10);
    proxy.hang_up();
    carry_until(&proxy, NOISE * 9 / 10);
    agent.process.kill();
    proxy.cut();
    proxy.restore();
    agent.process.restart();
    wait_until_running(&cluster, "app:v1");
    let whole = proxy.bytes_down() as usize;
    assert!((NOISE..NOISE * 13 / 10).contains(&whole), "{whole}");

    padding.splice(MIB..MIB, noise(2, 1000));
    push_bytes(&cluster, "app:v2", &padded_guest(&padding));
    deploy(&cluster, "app:v2");
    wait_until_running(&cluster, "app:v2");
    let delta = proxy.bytes_down() as usize - whole;
    assert!(delta < NOISE / 100, "{delta}");
}

#[test]
fn a_download_that_was_damaged_on_the_device_is_fetched_again() {
    let cluster = Cluster::start();
    let guest = padded_guest(&noise(3, MIB));
    push_bytes(&cluster, "app:v1", &guest);
    let (mut agent, proxy) = cluster.add_agent_behind_proxy("solo", &[]);
    proxy.stall_after(MIB as u64 / 2);
    launch(&cluster, "app", running("app:v1"), json!({}));
    let part = eventually("a part of the image is on the device", || {
        let part = files::with_extension(&agent.data_dir, "part").pop().ok_or("no file")?;
        ensure(fs::metadata(&part).unwrap().len() > MIB as u64 / 4, "too little").map(|()| part)
    });

    agent.process.kill();
    let mut bytes = fs::read(&part).unwrap();
    bytes[MIB / 4] ^= 1;
    fs::write(&part, bytes).unwrap();
    proxy.cut();
    proxy.restore();
    agent.process.restart();
    cluster.log_with("app", "I am app:v1");
    let held = files::with_extension(&agent.data_dir, "wasm");
    assert!(held.len() == 1 && fs::read(&held[0]).unwrap() == guest, "{held:?}");
}

/// Waits until the controller and the device each hold these of `digests`, and no others.
#[track_caller]
fn wait_until_held(
    cluster: &Cluster,
    agent: &Agent,
    digests: &[String; 3],
    expected: [[bool; 3]; 2],
) {
    eventually(&format!("the controller and the device hold {expected:?}"), || {
        let held = [cluster.data_dir.join("images/sha256"), agent.data_dir.clone()].map(|place| {
            let names = format!("{:?}", files::beneath(&place));
            digests.each_ref().map(|digest| names.contains(digest))
        });
        ensure(held == expected, held)
    });
}

#[test]
fn unused_images_are_collected_on_both_sides_and_a_rollback_still_works() {
    const NOISE: usize = MIB / 4;
    let cluster = Cluster::start();
    let (agent, proxy) = cluster.add_agent_behind_proxy("solo", &[]);
    let digests = [1, 2, 3].map(|version| {
        let image = format!("app:v{version}");
        push_bytes(&cluster, &image, &padded_guest(&noise(version, NOISE)));
        deploy(&cluster, &image);
        wait_until_running(&cluster, &image);
        let digest = cluster.get(&format!("image {image}"))["spec"]["digest"].take();
        digest.as_str().unwrap().trim_start_matches("sha256:").to_owned()
    });
    let (all, last_two) = ([true; 3], [false, true, true]);
    wait_until_held(&cluster, &agent, &digests, [all, last_two]);

    // A revision still needs the second, and a pod the third.
    cluster.skerry("delete image app:v1 app:v2 app:v3").success();
    wait_until_held(&cluster, &agent, &digests, [last_two, last_two]);

    let before = proxy.bytes_down();
    cluster.skerry("rollout undo deployment app").success();
    wait_until_running(&cluster, "app:v2");
    assert!(proxy.bytes_down() - before < NOISE as u64 / 4);

    // The device keeps the last version of a name, in case it is wanted again.
    cluster.skerry("delete deployment app").success();
    wait_until_held(&cluster, &agent, &digests, [[false; 3], [false, true, false]]);
}
