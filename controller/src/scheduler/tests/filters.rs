use super::*;

const ALL: &str = "a1 a2 b1 x";

#[test]
fn node_selectors_and_required_node_affinity() {
    let label = |test: &str| format!("{{matchExpressions: [{{key: {test}}}]}}");
    let name = |test: &str| format!("{{matchFields: [{{key: metadata.name, operator: {test}}}]}}");
    let both = "{matchFields: [{key: metadata.name, operator: In, values: [a1]}], \
                matchExpressions: [{key: zone, operator: In, values: [b]}]}";
    for (terms, expected) in [
        (label("zone, operator: In, values: [a, c]"), "a1 a2"),
        (label("zone, operator: NotIn, values: [a]"), "b1 x"),
        (label("zone, operator: Exists"), "a1 a2 b1"),
        (label("zone, operator: DoesNotExist"), "x"),
        (label("rack, operator: Gt, values: ['1']"), "a2"),
        (label("rack, operator: Lt, values: ['2']"), "a1 b1"),
        (label("zone, operator: Lt, values: ['2']"), ""),
        (label("zone, operator: In, values: [a]}, {key: rack, operator: In, values: ['1']"), "a1"),
        (label("zone, operator: In, values: [b]") + "," + &name("In, values: [x]"), "b1 x"),
        (name("In, values: [a2]"), "a2"),
        (name("NotIn, values: [a2]"), "a1 b1 x"),
        (both.into(), ""),
        ("{}".into(), ""),
    ] {
        let spec =
            format!("affinity: {{nodeAffinity: {{REQUIRED: {{nodeSelectorTerms: [{terms}]}}}}}}");
        assert_eq!(World::new().fitting(&spec), expected, "{terms}");
    }
    assert_eq!(World::new().fitting("nodeSelector: {zone: a, rack: '2'}"), "a2");
    assert_eq!(World::new().fitting("nodeSelector: {zone: a}, nodeName: b1"), "");
}

#[test]
fn taints_and_the_states_that_act_as_taints() {
    let taint = |effect| format!("spec: {{taints: [{{key: gpu, value: big, effect: {effect}}}]}}");
    let (cordon, away) = ("spec: {unschedulable: true}", "status: {conditions: []}");
    let full = "status: {conditions: [{type: Ready, status: 'True'}, {type: DiskPressure, status: 'True'}]}";
    let bears = |toleration: &str| format!("tolerations: [{{{toleration}}}]");
    let state = |key| bears(&format!("key: node.kubernetes.io/{key}, operator: Exists"));
    for (node, spec, fits) in [
        (taint("NoSchedule"), String::new(), false),
        (taint("NoExecute"), String::new(), false),
        (taint("PreferNoSchedule"), String::new(), true),
        (taint("NoSchedule"), bears("key: gpu, value: big"), true),
        (taint("NoSchedule"), bears("key: gpu, value: small"), false),
        (taint("NoSchedule"), bears("key: gpu"), false),
        (taint("NoSchedule"), bears("key: gpu, operator: Exists, effect: NoExecute"), false),
        (
            taint("NoExecute"),
            bears("operator: Exists, effect: NoExecute, tolerationSeconds: 5"),
            true,
        ),
        (taint("NoSchedule"), "nodeName: x".into(), true),
        (taint("NoExecute"), "nodeName: x".into(), false),
        (cordon.into(), String::new(), false),
        (cordon.into(), state("unschedulable"), true),
        (cordon.into(), "nodeName: x".into(), true),
        (full.into(), state("memory-pressure"), false),
        (full.into(), state("disk-pressure"), true),
        (away.into(), bears("operator: Exists"), false),
        (away.into(), "nodeName: x".into(), true),
    ] {
        let mut world = World::new();
        world.node("x", &node);
        assert_eq!(world.fitting(&spec).contains('x'), fits, "{node} and {spec}");
    }
}

fn term(side: &str, app: &str, rest: &str) -> String {
    let term = format!("{{labelSelector: {{matchLabels: {{app: {app}}}}}, topologyKey: {rest}}}");
    format!("affinity: {{{side}: {{REQUIRED: [{term}]}}}}")
}

#[test]
fn pod_affinity_and_anti_affinity() {
    let (near, far) = (
        |app, rest| term("podAffinity", app, rest),
        |app, rest| term("podAntiAffinity", app, rest),
    );
    let nobody = "affinity: {podAntiAffinity: {REQUIRED: [{topologyKey: zone}]}}";
    let everybody =
        "affinity: {podAntiAffinity: {REQUIRED: [{topologyKey: zone, labelSelector: {}}]}}";
    for (spec, expected) in [
        (near("db", "host"), "a1"),
        (near("db", "zone"), "a1 a2"),
        (near("none", "zone"), ""),
        // The first of a group that keeps together may go wherever the label is.
        (near("web", "zone"), "a1 a2 b1"),
        (near("db", "zone, namespaces: [shop]"), "b1"),
        (near("db", "zone, namespaceSelector: {matchLabels: {team: red}}"), "b1"),
        (near("db", "host, namespaceSelector: {}"), "a1 b1"),
        (far("db", "host"), "a2 b1 x"),
        (far("db", "zone"), "b1 x"),
        (far("db", "zone, namespaces: [shop, default]"), "x"),
        (far("done", "host"), ALL),
        (nobody.into(), ALL),
        (everybody.into(), "b1 x"),
    ] {
        let mut world = World::new();
        world.running("db", "a1", "");
        world.running("shop/db", "b1", "");
        world.pod("done", "a2", "", "status: {phase: Succeeded}");
        assert_eq!(world.fitting(&spec), expected, "{spec}");
    }
    let mut world = World::new();
    world.running("web-1", "b1", "");
    assert_eq!(world.fitting(&near("web", "zone")), "b1");
}

#[test]
fn anti_affinity_holds_against_a_pod_that_has_none() {
    for (other, rest, expected) in [
        ("db", "zone", "b1 x"),
        ("shop/db", "zone", ALL),
        ("shop/db", "host, namespaces: [default]", "a2 b1 x"),
    ] {
        let mut world = World::new();
        world.running(other, "a1", &term("podAntiAffinity", "web", rest));
        assert_eq!(world.fitting(""), expected, "{other} {rest}");
    }
}

#[test]
fn label_keys_narrow_a_selector_by_the_pods_own_labels() {
    let apart = |keys| {
        format!(
            "affinity: {{podAntiAffinity: {{REQUIRED: [{{labelSelector: {{}}, topologyKey: host, {keys}}}]}}}}"
        )
    };
    for (keys, expected) in [
        ("matchLabelKeys: [app]", "a2 b1 x"),
        ("mismatchLabelKeys: [app]", "a1 b1 x"),
        ("matchLabelKeys: [absent]", "b1 x"),
    ] {
        let mut world = World::new();
        world.running("web-1", "a1", "");
        world.running("db", "a2", "");
        assert_eq!(world.fitting(&apart(keys)), expected, "{keys}");
    }
}

#[test]
fn topology_spread() {
    let spread = |rest: &str| {
        let mine = if rest.contains("labelSelector") {
            ""
        } else {
            "labelSelector: {matchLabels: {app: web}},"
        };
        format!(
            "topologySpreadConstraints: [{{topologyKey: zone, whenUnsatisfiable: DoNotSchedule, {mine} {rest}}}]"
        )
    };
    let in_a = |rest| spread(rest) + ", nodeSelector: {zone: a}";
    let cordon = "spec: {unschedulable: true}";
    // Where the replicas are, and what is wrong with b1.
    for (replicas, b1, spec, expected) in [
        ("", "", spread("maxSkew: 1"), "a1 a2 b1"),
        ("a1", "", spread("maxSkew: 1"), "b1"),
        ("a1", "", spread("maxSkew: 2"), "a1 a2 b1"),
        ("a1 b1 x", "", spread("maxSkew: 1"), "a1 a2 b1"),
        ("a1 b1", "", spread("maxSkew: 1, minDomains: 3"), ""),
        ("a1", "", in_a("maxSkew: 1"), "a1 a2"),
        ("a1", "", in_a("maxSkew: 1, nodeAffinityPolicy: Ignore"), ""),
        ("a1", cordon, spread("maxSkew: 1"), ""),
        ("a1", cordon, spread("maxSkew: 1, nodeTaintsPolicy: Honor"), "a1 a2"),
        ("a1", "status: {conditions: []}", spread("maxSkew: 1, nodeTaintsPolicy: Honor"), "a1 a2"),
        ("a1", "", spread("maxSkew: 1, labelSelector: {}, matchLabelKeys: [app]"), "b1"),
        ("a1", "", spread("maxSkew: 1, labelSelector: {matchLabels: {app: db}}"), "a1 a2 b1"),
    ] {
        let mut world = World::new();
        world.node("b1", b1);
        for node in replicas.split_whitespace() {
            world.running(&format!("web-{node}"), node, "");
        }
        // None of these is a replica.
        world.running("db", "b1", "");
        world.running("shop/web", "b1", "");
        world.pod("web-old", "b1", "", "metadata: {deletionTimestamp: '2020-01-01T00:00:00Z'}");
        assert_eq!(world.fitting(&spec), expected, "{replicas}; {b1}; {spec}");
    }
}

#[test]
fn every_node_is_counted_under_its_reason() {
    let mut world = World::new();
    let port = "containers: [{name: c, image: app, ports: [{containerPort: 1, hostPort: 80}], \
                resources: {requests: {cpu: 500m, memory: 512Mi}}}]";
    world.running("holder", "a1", port);
    world.running("busy", "a2", &cpu(501));
    world.running("loner", "b1", &term("podAntiAffinity", "web", "host"));
    for (name, changes) in [
        ("x", "status: {conditions: []}"),
        ("y", "status: {conditions: []}"),
        ("c", "spec: {unschedulable: true}"),
        ("t", "spec: {taints: [{key: gpu, value: big, effect: NoSchedule}]}"),
        ("m", "status: {allocatable: {memory: 511Mi}}"),
        ("p", "status: {allocatable: {pods: '0'}}"),
        ("o", "metadata: {annotations: {skerry.dev/capabilities: ''}}"),
        ("far", ""),
    ] {
        world.node(name, changes);
    }
    assert_eq!(
        world.outcome(port),
        "0/11 nodes are available: 2 node(s) were not ready, 1 Insufficient cpu, 1 Insufficient memory, 1 Too many pods, \
         1 node(s) didn't have free ports for the requested pod ports, \
         1 node(s) didn't satisfy existing pods anti-affinity rules, 1 node(s) had untolerated taint {gpu: big}, \
         1 node(s) have an agent that lacks a capability which the pod needs, 1 node(s) were unschedulable, 1 too far."
    );
    world.running("busy", "a2", &cpu(500));
    assert_eq!(world.outcome(port), "a2");
    assert_eq!(world.outcome("nodeName: p"), "0/1 nodes are available: 1 Too many pods.");
    assert_eq!(world.outcome("nodeName: typo"), "the requested node typo does not exist");
}

#[test]
fn the_reasons_stay_few_however_many_taints_there_are() {
    let mut world = World::default();
    for at in 0..100 {
        world.node(
            &format!("n{at}"),
            &format!("spec: {{taints: [{{key: k{at}, effect: NoSchedule}}]}}"),
        );
    }
    let why = world.outcome("");
    assert!(why.starts_with("0/100 ") && why.ends_with(", 89 node(s) had other reasons."), "{why}");
}
