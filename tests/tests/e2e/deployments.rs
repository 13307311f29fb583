//! A Deployment's life: spreading, scaling, healing, updating and deletion.

use std::time::Duration;

use serde_json::json;
use skerry_tests::manifest::{deployment, pod_spec};
use skerry_tests::{Cluster, Pod, ensure, eventually, http, throughout, within};

use crate::support::web::{self, NODE_PORT, count_on, instances};

#[test]
fn spreads_over_two_nodes_and_scales_up_and_down() {
    let cluster = Cluster::start();
    let agents = ["north", "south"].map(|name| cluster.add_agent(name));
    let first = web::deploy(&cluster, 2);
    assert_eq!(agents.each_ref().map(|agent| count_on(agent, &first)), [1, 1]);
    let first_instances = agents.each_ref().map(|agent| instances(agent, &first));

    let scaled = cluster.skerry("scale deployment web --replicas 6").success();
    assert_eq!(scaled, "deployment.apps/web scaled\n");
    let pods = cluster.ready_pods("web", 6);
    for (agent, before) in agents.iter().zip(&first_instances) {
        let now = instances(agent, &pods);
        assert_eq!(now.len(), 3, "{pods:?}");
        assert!(before.iter().all(|(name, id)| now.get(name) == Some(id)), "{before:?} {now:?}");
    }

    cluster.skerry("scale deployment web --replicas 2").success();
    let pods = cluster.ready_pods("web", 2);
    for agent in &agents {
        assert_eq!(instances(agent, &pods).len(), 1, "{pods:?}");
    }

    cluster.skerry("scale deployment web --replicas 0").success();
    cluster.ready_pods("web", 0);
    for agent in &agents {
        assert!(http::get(agent.port(NODE_PORT), "/").is_err());
    }
}

#[test]
fn a_deleted_pod_is_replaced_at_once() {
    let cluster = Cluster::start();
    let agents = ["north", "south"].map(|name| cluster.add_agent(name));
    let before = web::deploy(&cluster, 2);
    let (victim, survivor) = (before[0].name(), before[1].name());

    cluster.skerry(&format!("delete pod {victim} --wait=false")).success();
    // Loose, for a busy machine, but short of any 30 s timer. The benchmark measures the real time.
    let after = within(Duration::from_secs(20), "a new pod is ready", || {
        let mut pods = cluster.pods("web");
        pods.retain(|pod| pod.name() != victim);
        ensure(pods.len() == 2 && pods.iter().all(Pod::is_ready), &pods).map(|()| pods)
    });
    assert!(after.iter().any(|pod| pod.name() == survivor), "{after:?}");
    for agent in &agents {
        instances(agent, &after);
    }
    cluster.ready_pods("web", 2);
}

#[test]
fn a_changed_image_replaces_the_pods() {
    let cluster = Cluster::start();
    let agents = ["north", "south"].map(|name| cluster.add_agent(name));
    let old = web::deploy(&cluster, 4);

    cluster.push_prebuilt("hello");
    let mut hello = web::server();
    hello["image"] = "hello:v1".into();
    assert_eq!(
        cluster.apply(deployment("web", 4, pod_spec(hello))),
        "deployment.apps/web configured\n"
    );
    let status = cluster.skerry("rollout status deployment/web").success();
    assert!(status.contains("successfully rolled out"), "{status}");

    let new = cluster.ready_pods("web", 4);
    assert!(
        new.iter().all(|pod| old.iter().all(|old| old.name() != pod.name())),
        "{old:?} {new:?}"
    );
    for pod in &new {
        let agent = agents.iter().find(|agent| agent.name == pod.node()).unwrap();
        eventually("the new pod answers", || {
            let answer = http::get(agent.port(NODE_PORT), "/")?;
            assert!(answer.starts_with("Hello from Skerry"), "{answer}");
            ensure(answer.contains(pod.name()), answer)
        });
    }
}

#[test]
fn the_old_pod_answers_until_the_new_image_is_on_the_node() {
    let cluster = Cluster::start();
    let (agent, uplink) = cluster.add_agent_behind_proxy("solo", &[]);
    cluster.push_prebuilt("toolbox");
    cluster.push_prebuilt("hello");
    // With a host port and one node, the two pods cannot run side by side.
    let mut manifest = deployment("web", 1, web::on_host_port(8080));
    cluster.apply(&manifest);
    let old = cluster.ready_pods("web", 1).remove(0);
    let instance = web::instance(agent.port(8080));

    // Enough for the new assignment, and too little for the image, even as a delta.
    uplink.stall_after(8 * 1024);
    manifest["spec"]["template"]["spec"]["containers"][0]["image"] = "hello:v1".into();
    cluster.apply(&manifest);
    cluster.pod_that("web", "is to replace the old one", |pod| {
        pod.name() != old.name() && pod.node() == "solo"
    });
    eventually("the download stalls", || ensure(uplink.is_stalled(), uplink.bytes_down()));
    throughout(Duration::from_secs(2), || {
        assert_eq!(http::get(agent.port(8080), "/id").as_ref(), Ok(&instance));
    });

    uplink.restore();
    let new = cluster
        .pod_that("web", "is new and ready", |pod| pod.name() != old.name() && pod.is_ready());
    eventually("the new pod has the port", || {
        let answer = http::get(agent.port(8080), "/")?;
        ensure(answer.starts_with("Hello") && answer.contains(new.name()), answer)
    });
    cluster.ready_pods("web", 1);
}

#[test]
fn an_update_to_a_missing_image_leaves_the_old_pod_running() {
    let (cluster, agent) = web::one_node();
    let mut manifest = deployment("web", 1, web::on_host_port(8080));
    cluster.apply(&manifest);
    let instance = web::instance(agent.port(8080));

    manifest["spec"]["template"]["spec"]["containers"][0]["image"] = "toolbox:v2".into();
    cluster.apply(&manifest);
    cluster.pod_that("web", "waits for its image", |pod| {
        pod.container("main")["state"]["waiting"]["message"].to_string().contains("toolbox:v2")
    });
    throughout(Duration::from_secs(2), || {
        assert_eq!(http::get(agent.port(8080), "/id").as_ref(), Ok(&instance));
    });

    cluster.push(&skerry_tests::prebuilt_guest("hello"), "toolbox:v2");
    eventually("the pushed image takes over", || {
        let answer = http::get(agent.port(8080), "/")?;
        ensure(answer.starts_with("Hello"), answer)
    });
}

#[test]
fn deleting_an_owner_collects_what_it_owns() {
    let (cluster, agent) = web::one_node();
    let pods = web::deploy(&cluster, 2);
    instances(&agent, &pods);
    let (owner, sets) = (cluster.get("deployment web"), cluster.list("replicasets"));
    assert_eq!(sets.len(), 1);
    assert_eq!(sets[0]["metadata"]["ownerReferences"][0]["uid"], owner["metadata"]["uid"]);
    assert_eq!(sets[0]["metadata"]["uid"], pods[0].text("/metadata/ownerReferences/0/uid"));

    assert!(cluster.skerry("delete deployment web").success().contains("\"web\" deleted"));
    eventually("the ReplicaSet and its pods are gone", || {
        let left = cluster.names("replicasets,pods");
        ensure(left.is_empty(), left)
    });
    assert!(http::get(agent.port(NODE_PORT), "/").is_err());
}

#[test]
fn deleting_a_namespace_collects_what_is_in_it() {
    let (cluster, agent) = web::one_node();
    cluster
        .apply(json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "shed" } }));
    let mut manifest = deployment("web", 1, web::on_host_port(8080));
    manifest["metadata"]["namespace"] = "shed".into();
    cluster.apply(manifest);
    web::instance(agent.port(8080));

    cluster.skerry("delete namespace shed").success();
    assert!(!cluster.names("namespaces").contains(&"shed".to_owned()));
    assert_eq!(cluster.names("deployments,replicasets,pods -A"), [""; 0]);
    assert!(http::get(agent.port(8080), "/").is_err());
}
