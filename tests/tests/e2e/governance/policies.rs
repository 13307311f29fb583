use serde_json::json;
use skerry_tests::manifest::{container, deployment, pod, pod_spec};
use skerry_tests::{Cluster, program};

use super::{apply_example, kubectl};

#[test]
fn the_example_policies_hold_at_both_doors_and_for_a_deployments_pods() {
    let Some(_) = program("kubectl") else { return };
    let cluster = Cluster::start();
    apply_example(&cluster, "policies");
    let spec = |image| pod_spec(container(image, &[]));
    let needs = "with binding 'team-label' denied request: every pod needs a team label";
    cluster.try_apply(pod("bare", spec("a:1"))).failure(&[needs]);
    kubectl(&cluster, &cluster, "run bare --image a:1").failure(&[needs]);
    kubectl(&cluster, &cluster, "run fine --image a:1 --labels team=red").success();
    cluster.skerry("label pod fine team-").failure(&[needs]);

    let mut web = deployment("web", 1, spec("a:1"));
    cluster.apply(&web);
    cluster.skerry("rollout status deploy/web --timeout 1s").failure(&[needs]);
    let event = cluster.event(&cluster.names("replicasets")[0], "FailedCreate");
    assert!(event["message"].to_string().contains(needs), "{event}");
    assert_eq!(cluster.names("pods"), ["fine"]);
    web["spec"]["template"]["metadata"]["labels"]["team"] = json!("red");
    cluster.apply(&web);
    assert_eq!(cluster.pods("web").len(), 1);

    // With no replicas, so that nothing is pulled from the example's registry.
    cluster.skerry("label namespace default images=checked").success();
    let mut ours = deployment("ours", 0, spec("registry.example.com/a:1"));
    cluster
        .try_apply(deployment("theirs", 0, spec("registry.example.com.other.example/a:1")))
        .failure(&["other.example/a:1 must come from registry.example.com/"]);
    let file = cluster.scratch.write("ours.json", ours.to_string());
    cluster.skerry(&format!("apply --dry-run -f {}", file.display())).success();
    ours["spec"]["template"]["spec"]["initContainers"] = json!([{ "name": "i", "image": "i:1" }]);
    cluster.try_apply(&ours).failure(&["i:1 must come from"]);

    let patch = |field: &str, value: &str| {
        format!(r#"--type json -p [{{"op":"replace","path":"/spec/{field}","value":"{value}"}}]"#)
    };
    let (policy, binding) = ("validatingadmissionpolicy", "validatingadmissionpolicybinding");
    let slip = patch("validations/0/expression", "objct.x");
    cluster
        .skerry(&format!("patch {policy} team-label {slip}"))
        .failure(&["did you mean \"object\""]);
    let action =
        |action| format!("patch {binding} team-label {}", patch("validationActions/0", action));
    cluster.skerry(&action("Audit")).failure(&["does not support Audit"]);
    cluster.skerry(&action("Warn")).success();
    cluster.skerry("label namespace default images-").success();
    let warned = kubectl(&cluster, &cluster, "run bare --image a:1");
    assert!(
        warned.status.success() && warned.stderr.contains("Warning: Validation failed"),
        "{warned}"
    );
}
