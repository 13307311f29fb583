//! One download for a site.

use rustix::process::Signal;
use serde_json::{Value, json};
use skerry_tests::manifest::{container, daemon_set, pod, pod_spec};
use skerry_tests::{Cluster, Proxy};

use crate::support::files::{noise, padded_guest, push_bytes, with_extension};

const PADDING_BYTES: usize = 2 << 20;

fn sleeper(image: &str) -> Value {
    pod_spec(container(image, &["sleep"]))
}

#[test]
fn five_devices_update_for_about_the_bytes_of_one() {
    let cluster = Cluster::start();
    let site = ["a", "b", "c", "d", "e"].map(|name| cluster.add_agent_behind_proxy(name, &[]));
    let uplink = || {
        site.iter().map(|(_, link): &(_, Proxy)| link.bytes_down() + link.bytes_up()).sum::<u64>()
    };
    // All at once, and then one after the other.
    for (version, at_once) in [(1, "100%"), (2, "100%"), (3, "1%")] {
        let image = format!("big:v{version}");
        push_bytes(&cluster, &image, &padded_guest(&noise(version, PADDING_BYTES)));
        let mut set = daemon_set("big", sleeper(&image));
        set["spec"]["updateStrategy"] = json!({ "rollingUpdate": { "maxUnavailable": at_once } });
        let before = uplink();
        cluster.apply(set);
        cluster.skerry("rollout status daemonset/big --timeout 100s").success();
        // The padding does not compress, so no image travels in fewer bytes.
        let ratio = (uplink() - before) as f64 / PADDING_BYTES as f64;
        eprintln!("version {version}: {ratio:.3} times one image");
        assert!((1.0..=1.3).contains(&ratio), "version {version} took {ratio} times one image");
    }
}

#[test]
fn a_peer_that_lies_or_stalls_only_causes_a_fallback() {
    let cluster = Cluster::start();
    let [mut lender, mut borrower] = ["lender", "borrower"].map(|name| cluster.add_agent(name));
    let start = |name: &str, node: &str, image: &str| {
        let mut spec = sleeper(image);
        spec["nodeName"] = node.into();
        cluster.apply(pod(name, spec));
        cluster.ready_pods(name, 1);
    };
    for (seed, image) in [(1, "false:v1"), (2, "slow:v1")] {
        push_bytes(&cluster, image, &padded_guest(&noise(seed, 100_000)));
        start(&format!("own-{seed}"), "lender", image);
    }
    for file in with_extension(&lender.data_dir, "wasm") {
        let mut bytes = std::fs::read(&file).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        std::fs::write(file, bytes).unwrap();
    }
    start("deceived", "borrower", "false:v1");
    borrower.process.wait_for_log("from the node lender: what it sent does not match the digest");

    lender.process.signal(Signal::STOP);
    start("kept-waiting", "borrower", "slow:v1");
    assert!(!borrower.process.log().contains("lent the"));
}
