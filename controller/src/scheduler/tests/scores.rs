use super::*;

fn likes(side: &str, weight: u32, app: &str) -> String {
    let term = format!("{{labelSelector: {{matchLabels: {{app: {app}}}}}, topologyKey: host}}");
    format!("affinity: {{{side}: {{PREFERRED: [{{weight: {weight}, podAffinityTerm: {term}}}]}}}}")
}

#[test]
fn wishes_come_before_load() {
    let node = |weight, test| {
        format!("{{weight: {weight}, preference: {{matchExpressions: [{{key: {test}}}]}}}}")
    };
    let (in_b, in_2) = ("zone, operator: In, values: [b]", "rack, operator: In, values: ['2']");
    let prefers = |b, two| {
        format!(
            "affinity: {{nodeAffinity: {{PREFERRED: [{}, {}]}}}}",
            node(b, in_b),
            node(two, in_2)
        )
    };
    let spread = "topologySpreadConstraints: [{topologyKey: zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, \
                  labelSelector: {matchLabels: {app: web}}}]";
    let avoided = "spec: {taints: [{key: slow, effect: PreferNoSchedule}]}";
    // What is the matter with b1, and what the pod there says. The emptiest node is a1.
    for (b1, db, spec, expected) in [
        ("", String::new(), String::new(), "a1"),
        ("", String::new(), prefers(20, 10), "b1"),
        ("", String::new(), prefers(10, 20), "a2"),
        (avoided, String::new(), prefers(100, 1), "a2"),
        (avoided, String::new(), prefers(100, 1) + ", tolerations: [{key: slow}]", "b1"),
        (avoided, String::new(), "nodeSelector: {zone: b}".into(), "b1"),
        ("", String::new(), likes("podAffinity", 1, "db"), "b1"),
        ("", String::new(), likes("podAntiAffinity", 1, "web"), "x"),
        ("", likes("podAffinity", 1, "web") + ",", String::new(), "b1"),
        ("", String::new(), spread.into(), "b1"),
        ("spec: {unschedulable: true}", String::new(), spread.into(), "a1"),
    ] {
        let mut world = World::new();
        world.node("b1", b1);
        world.running("web-1", "a1", "");
        world.running("busy", "a2", &cpu(500));
        world.running("db", "b1", &format!("{db} {}", cpu(900)));
        world.running("light", "x", &cpu(100));
        assert_eq!(world.outcome(&spec), expected, "{b1}; {db}; {spec}");
    }
}

#[test]
fn a_node_that_has_the_image_wins_unless_it_is_much_busier() {
    for (millicores, expected) in [(100, "b1"), (300, "a1")] {
        let mut world = World::new();
        world.running("other", "b1", &cpu(millicores));
        assert_eq!(world.outcome(""), expected);
        assert_eq!(world.outcome("containers: [{name: c, image: new}]"), "a1");
    }
}

#[test]
fn replicas_spread_before_load_or_image_counts() {
    let mut world = World::new();
    let owned = "metadata: {ownerReferences: [{uid: set, controller: true}]}";
    for (node, millicores) in [("a2", 900), ("b1", 800), ("x", 850)] {
        world.running(&format!("busy-{node}"), node, &cpu(millicores));
    }
    world.pod("web-1", "a1", "", owned);
    let key = world.pod("web-2", "", "", owned);
    let expected = Plan::Bind { node: "b1".parse().unwrap(), replaces: None };
    assert_eq!(world.ask(&key, |_, plan| plan), expected);
}
