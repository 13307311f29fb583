use super::*;

const URGENT: &str = "priority: 10, priorityClassName: urgent";
const DELETED: &str = "metadata: {deletionTimestamp: '2020-01-01T00:00:00Z'}";

/// Name, node, priority and millicores.
type Tenant = (&'static str, &'static str, i32, u32);

/// Only a1 and a2 take pods.
fn crowded(pods: &[Tenant]) -> World {
    let mut world = World::new();
    ["b1", "x"].into_iter().for_each(|name| world.node(name, "spec: {unschedulable: true}"));
    for (name, node, priority, millicores) in pods {
        world.running(name, node, &format!("priority: {priority}, {}", cpu(*millicores)));
    }
    world
}

/// The node that a new pod is nominated to, and the pods that go once it is staged there.
fn displaced(world: &mut World, spec: &str) -> String {
    let key = world.pod("web", "", spec, "");
    let node = match world.ask(&key, |_, plan| plan) {
        Plan::Nominate { node, .. } => node,
        Plan::Wait(_) => return String::new(),
        other => panic!("{other:?}"),
    };
    nominee(world, "web", spec, node.as_str(), "");
    assert_eq!(world.ask(&key, |_, plan| plan), Plan::Displace(vec![]));
    nominee(world, "web", spec, node.as_str(), "Staged");
    let Plan::Displace(victims) = world.ask(&key, |_, plan| plan) else { panic!("it moved") };
    format!("{node}: {}", Vec::from_iter(victims.iter().map(|key| &*key.name)).join(" "))
}

#[test]
fn the_lowest_and_the_fewest_go() {
    let full = ("full", "a2", 99, 1000);
    let rows: [(&[Tenant], &str); 8] = [
        (&[("p", "a1", 10, 1000), full], ""),
        (&[("p", "a1", 9, 1000), full], "a1: p"),
        (&[("p", "a1", 1, 400), ("q", "a1", 99, 600), full], ""),
        (&[("p", "a1", 2, 500), ("q", "a1", 1, 500), full], "a1: q"),
        (&[("p", "a1", 1, 250), ("q", "a1", 1, 500), ("r", "a1", 1, 250), full], "a1: q"),
        // A small pod is not given up where that would not help.
        (&[("p", "a1", 1, 100), ("q", "a1", 2, 900), full], "a1: q"),
        (
            &[("p", "a1", 5, 1000), ("q", "a2", 1, 250), ("r", "a2", 2, 250), ("s", "a2", 99, 500)],
            "a2: q r",
        ),
        (
            &[("p", "a1", 1, 250), ("q", "a1", 1, 250), ("r", "a1", 99, 500), ("s", "a2", 1, 1000)],
            "a2: s",
        ),
    ];
    for (pods, expected) in rows {
        let spec = format!("{URGENT}, {}", cpu(500));
        assert_eq!(displaced(&mut crowded(pods), &spec), expected, "{pods:?}");
    }
}

#[test]
fn who_may_displace() {
    for (spec, priority, expected) in [
        (format!("{URGENT}, preemptionPolicy: Never"), 0, ""),
        (format!("{URGENT}, nodeName: a1"), 0, ""),
        (format!("{URGENT}, nodeSelector: {{host: a2}}"), 0, "a2: q"),
        ("priority: 10".into(), 0, ""),
        ("priority: 10".into(), -1, "a1: p"),
        ("restartPolicy: Always".into(), -1, "a1: p"),
    ] {
        let mut world = crowded(&[("p", "a1", priority, 1000), ("q", "a2", priority, 1000)]);
        assert_eq!(displaced(&mut world, &format!("{spec}, {}", cpu(1))), expected, "{spec}");
    }
    // Nor does one whose image is not found, or that a rollout holds back.
    for annotations in ["skerry.dev/image-digests: ''", "skerry.dev/gated: 'true'"] {
        let mut world = crowded(&[("p", "a1", 0, 1000), ("q", "a2", 0, 1000)]);
        let changes = format!("metadata: {{annotations: {{{annotations}}}}}");
        let key = world.pod("web", "", &format!("{URGENT}, {}", cpu(1)), &changes);
        assert!(matches!(world.ask(&key, |_, plan| plan), Plan::Wait(_)), "{annotations}");
    }
}

#[test]
fn no_victim_is_on_a_node_that_is_silent_or_would_not_do() {
    let mut world = crowded(&[("p", "a1", 0, 1000), ("q", "a2", 5, 1000), ("r", "far", 0, 1000)]);
    world.node("far", "");
    world.node("a1", "status: {conditions: []}");
    assert_eq!(displaced(&mut world, &format!("{URGENT}, {}", cpu(1))), "a2: q");
}

#[test]
fn budgets_are_kept_where_that_is_possible() {
    let full = ("full", "a2", 99, 1000);
    let rows: [(&[Tenant], &str, &str); 5] = [
        (&[("db", "a1", 1, 1000), ("q", "a2", 5, 1000)], "1", "a1: db"),
        (&[("db", "a1", 1, 1000), ("q", "a2", 5, 1000)], "0", "a2: q"),
        (&[("db", "a1", 1, 500), ("q", "a1", 5, 500), full], "0", "a1: q"),
        (
            &[
                ("db-1", "a1", 1, 250),
                ("db-2", "a1", 2, 250),
                ("q", "a1", 5, 250),
                ("r", "a1", 99, 250),
                full,
            ],
            "1",
            "a1: db-1 q",
        ),
        (&[("db", "a1", 1, 1000), full], "0", "a1: db"),
    ];
    for (pods, spare, expected) in rows {
        let mut world = crowded(pods);
        let budget = yaml("spec: {selector: {matchLabels: {app: db}}}");
        world.put(Key::new(Kind::PodDisruptionBudget, "default", spare), budget);
        assert_eq!(displaced(&mut world, &format!("{URGENT}, {}", cpu(500))), expected, "{pods:?}");
    }
}

#[test]
fn a_port_or_an_anti_affinity_is_room_too() {
    let port = "containers: [{name: c, image: app, ports: [{containerPort: 1, hostPort: 80}]}]";
    let apart = "affinity: {podAntiAffinity: {REQUIRED: [{labelSelector: {matchLabels: {app: web}}, topologyKey: zone}]}}";
    for (holder, own) in [(port, port), (apart, "nodeSelector: {zone: a}")] {
        let mut world = crowded(&[("p", "a1", -5, 10)]);
        world.node("a2", "spec: {unschedulable: true}");
        world.running("holder", "a1", holder);
        assert_eq!(displaced(&mut world, &format!("{URGENT}, {own}")), "a1: holder");
    }
}

#[test]
fn a_nominee_holds_its_room_and_is_bound_only_when_the_victims_have_gone() {
    let mut world = crowded(&[("full", "a2", 99, 1000)]);
    world.pod("p", "a1", &cpu(600), DELETED);
    let spec = format!("{URGENT}, {}", cpu(1000));
    let key = nominee(&mut world, "first", &spec, "a1", "Staged");
    assert_eq!(world.ask(&key, |_, plan| plan), Plan::Displace(vec![]));
    assert_eq!(displaced(&mut world, &format!("{URGENT}, {}", cpu(400))), "");

    world.view.update(&Key::new(Kind::Pod, "default", "p"), None, None);
    assert_eq!(world.fitting(&cpu(1)), "");
    let bound = Plan::Bind { node: "a1".parse().unwrap(), replaces: None };
    assert_eq!(world.ask(&key, |_, plan| plan), bound);

    nominee(&mut world, "higher", &spec.replace("10,", "20,"), "a1", "");
    assert!(matches!(world.ask(&key, |_, plan| plan), Plan::Wait(_)));
}

#[test]
fn nobody_goes_for_a_nominee_that_is_not_staged_beside_one_that_is() {
    let mut world = crowded(&[("p", "a1", 1, 500), ("q", "a1", 2, 500), ("full", "a2", 99, 1000)]);
    let spec = format!("{URGENT}, {}", cpu(500));
    nominee(&mut world, "slow", &spec, "a1", "");
    assert_eq!(displaced(&mut world, &spec), "a1: p");
}
