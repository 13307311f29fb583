//! Helm, with the chart that it makes itself.

use skerry_tests::{Cluster, ensure, eventually, run};

use super::{Kubectl, tool};

#[test]
fn helm_installs_upgrades_rolls_back_and_uninstalls() {
    let cluster = Cluster::start();
    let (Some(kubectl), Some(_)) = (Kubectl::of(&cluster), tool(&cluster, "helm")) else { return };
    let helm = |arguments: &str| {
        let output = run(tool(&cluster, "helm").unwrap().args(arguments.split_whitespace()), "");
        // The chart asks for a service account's token in its pods, which they are not given.
        assert!(
            output.stderr.lines().all(|line| line.contains("service account's token")),
            "{output}"
        );
        output.success()
    };
    let _agent = cluster.add_agent("north");
    cluster.push_prebuilt("hello");
    cluster.push(&skerry_tests::prebuilt_guest("hello"), "hello:v2");
    let serves = |image: &str, replicas: usize| {
        let spec = kubectl.get("deploy -n shop site-web")["spec"].take();
        assert_eq!(spec["template"]["spec"]["containers"][0]["image"], image);
        assert_eq!(spec["replicas"], replicas);
        let path = "/api/v1/namespaces/shop/services/site-web:http/proxy/";
        kubectl.comes_to_say(&format!("get --raw {path}"), "Hello from Skerry");
    };

    helm("create web");
    // The chart's probes are Kubernetes' defaults, which would wait 10 s for a second try.
    let values =
        "-n shop --wait --timeout 2m --set image.repository=hello,readinessProbe.periodSeconds=1";
    assert!(
        helm(&format!("install site web --create-namespace {values},image.tag=v1"))
            .contains("STATUS: deployed")
    );
    serves("hello:v1", 1);
    helm(&format!("upgrade site web {values},image.tag=v2,replicaCount=2"));
    serves("hello:v2", 2);
    helm("rollback site 1 -n shop --wait --timeout 2m");
    serves("hello:v1", 1);
    assert!(helm("history site -n shop").contains("Rollback to 1"));

    helm("uninstall site -n shop --wait --timeout 2m");
    eventually("the release is gone", || {
        let left = kubectl.run("get all,secrets,serviceaccounts -n shop -o name").result()?;
        ensure(!left.contains("site"), left)
    });
}
