//! A device with no link.

use std::fs;

use serde_json::json;
use skerry_tests::manifest::{config_map, deployment, node_port_service, pod_spec};
use skerry_tests::{Cluster, Pod, prebuilt_guest};

use super::{daemon, runs};
use crate::support::files::{push_bytes, sized};
use crate::support::pods::answers;
use crate::support::web::{self, NODE_PORT};

/// A daemon with an image of its own, and a Deployment that reads a ConfigMap.
fn release(cluster: &Cluster, version: &str) {
    let (image, mark) = (format!("app:{version}"), sized(&sized(version.as_bytes())));
    push_bytes(
        cluster,
        &image,
        &[fs::read(prebuilt_guest("toolbox")).unwrap(), vec![0], mark].concat(),
    );
    let mut set = daemon(version, json!({}));
    set["spec"]["template"]["spec"]["containers"][0]["image"] = image.as_str().into();
    cluster.apply(set);
    cluster.apply(config_map(version, json!({ "VERSION": version })));
    let mut container = web::server();
    container["image"] = image.into();
    container["envFrom"] = json!([{ "configMapRef": { "name": version } }]);
    cluster.apply(deployment("web", 2, pod_spec(container)));
}

#[test]
fn a_device_with_no_link_takes_versions_from_bundles_and_reports_in_a_file() {
    let cluster = Cluster::start();
    let (agent, link) = cluster.add_agent_behind_proxy("ship", &[]);
    release(&cluster, "one");
    cluster.apply(node_port_service("web", 80, NODE_PORT));
    cluster.ready_pods("web", 2);
    runs(&agent, "one");
    link.cut();
    cluster.wait_for_node("ship", false);

    let file = |name: &str| cluster.scratch.path(name).display().to_string();
    let import = |name: &str| agent.local(&format!("import {}", file(name)));
    let has = |version: &str| {
        runs(&agent, version);
        answers(agent.port(NODE_PORT), "env VERSION", &format!("{version}\n"));
    };
    for version in ["two", "three"] {
        release(&cluster, version);
        let said = cluster.skerry(&format!("bundle export {} ship", file(version))).success();
        assert!(said.contains("1 node"), "{said}");
        let whole = fs::read(file(version)).unwrap();
        assert!(!whole.windows(7).any(|bytes| bytes == b"VERSION"));
        let before = agent.local("pods").success().lines().count();
        let mut flipped = whole.clone();
        flipped[whole.len() - 100] ^= 1;
        for (bytes, why) in [
            (&flipped[..], "damaged"),
            (&whole[..whole.len() - 1], "cut short"),
            (b"PK", "neither"),
        ] {
            cluster.scratch.write("bad", bytes);
            import("bad").failure(&["refused", why]);
        }
        assert_eq!(agent.local("pods").success().lines().count(), before);
        // What the bundle before has started goes on serving for as long as the device keeps it.
        agent.local("hold").success();
        assert!(import(version).success().contains("New images: 1"));
        has(if version == "two" { "one" } else { "two" });
        agent.local("release").success();
        has(version);
    }
    import("two").failure(&["stale"]);
    assert!(import("three").success().contains("already"));

    let other = Cluster::start();
    let namesake = other.add_agent("ship");
    other.skerry(&format!("bundle export {} ship", file("foreign"))).success();
    import("foreign").failure(&["another cluster"]);
    namesake.local(&format!("export {}", file("foreign"))).success();
    cluster.skerry(&format!("bundle import {}", file("foreign"))).failure(&["another cluster"]);
    cluster.skerry(&format!("bundle import {}", file("three"))).failure(&["skerry-agent import"]);
    cluster.skerry(&format!("bundle export {} nobody", file("none"))).failure(&["nobody"]);
    has("three");

    agent.local(&format!("export {}", file("early"))).success();
    skerry_tests::eventually("a status shows only the new pods, all ready", || {
        agent.local(&format!("export {}", file("status"))).success();
        cluster.skerry(&format!("bundle import {}", file("status"))).success();
        let pods = [cluster.pods("app"), cluster.pods("web")].concat();
        let is_new =
            |pod: &Pod| pod.is_ready() && pod.text("/spec/containers/0/image") == "app:three";
        skerry_tests::ensure(pods.len() == 3 && pods.iter().all(is_new), pods)
    });
    cluster.skerry(&format!("bundle import {}", file("early"))).failure(&["stale"]);
    cluster.skerry("rollout status deploy/web --timeout 100s").success();

    let instances = web::instances(&agent, &cluster.pods("web"));
    link.restore();
    cluster.wait_for_node("ship", true);
    assert_eq!(web::instances(&agent, &cluster.ready_pods("web", 2)), instances);
}
