//! Random pods, judged by a second statement of the rules that shares no code with the first.

use fastrand::Rng;

use super::*;

const NODES: [&str; 6] = ["a1", "a2", "b1", "b2", "c1", "x"];
const APPS: [&str; 3] = ["web", "db", "job"];

/// An app, and a topology key.
type Term = Option<(&'static str, &'static str)>;

#[derive(Debug, Clone)]
struct Model {
    app: &'static str,
    millicores: u32,
    port: bool,
    priority: i32,
    zone: Option<&'static str>,
    tolerant: bool,
    near: Term,
    apart: Term,
    max_skew: Option<usize>,
}

type Placed = Vec<(Key, &'static str, Model)>;

fn domain(node: &'static str, topology: &str) -> Option<&'static str> {
    if topology == "host" { Some(node) } else { (node != "x").then(|| &node[..1]) }
}

impl Model {
    fn random(rng: &mut Rng) -> Self {
        let mut term =
            || (rng.u8(..5) == 0).then(|| (APPS[rng.usize(..3)], ["host", "zone"][rng.usize(..2)]));
        Self {
            near: term(),
            apart: term(),
            app: APPS[rng.usize(..3)],
            millicores: 100 * rng.u32(..7),
            port: rng.u8(..5) == 0,
            priority: rng.i32(0..3),
            zone: (rng.u8(..5) == 0).then(|| ["a", "b"][rng.usize(..2)]),
            tolerant: rng.bool(),
            max_skew: (rng.u8(..4) == 0).then(|| rng.usize(1..3)),
        }
    }

    fn spec(&self) -> String {
        let selector = |app| json!({ "matchLabels": { "app": app } });
        let terms = |term: Term| {
            let term = term
                .map(|(app, key)| json!({ "labelSelector": selector(app), "topologyKey": key }));
            json!({ REQUIRED: Vec::from_iter(term) })
        };
        let spread = self.max_skew.map(|skew| json!({
            "maxSkew": skew, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector(self.app),
        }));
        let spec = json!({
            "priority": self.priority,
            "priorityClassName": "some",
            "nodeSelector": self.zone.map(|zone| json!({ "zone": zone })),
            "tolerations": self.tolerant.then(|| [json!({ "key": "gpu" })]),
            "affinity": { "podAffinity": terms(self.near), "podAntiAffinity": terms(self.apart) },
            "topologySpreadConstraints": Vec::from_iter(spread),
            "containers": [{
                "name": "c", "image": "app",
                "resources": { "requests": { "cpu": format!("{}m", self.millicores) } },
                "ports": self.port.then(|| [json!({ "containerPort": 1, "hostPort": 80 })]),
            }],
        });
        let text = spec.to_string();
        text[1..text.len() - 1].to_owned()
    }

    fn fits(&self, node: &'static str, placed: &Placed) -> bool {
        let here = || placed.iter().filter(|it| it.1 == node).map(|it| &it.2);
        let shares =
            |other, key| domain(node, key).is_some() && domain(node, key) == domain(other, key);
        let of_app = |app| placed.iter().filter(move |it| it.2.app == app).map(|it| it.1);
        let is_near = |(app, key)| {
            let is_first = app == self.app && of_app(app).all(|other| domain(other, key).is_none());
            of_app(app).any(|other| shares(other, key)) || (is_first && shares(node, key))
        };
        let is_level = |skew| {
            let count =
                |zone| of_app(self.app).filter(|it| domain(it, "zone") == Some(zone)).count();
            let zones = self.zone.map_or(vec!["a", "b", "c"], |zone| vec![zone]);
            let least = zones.into_iter().map(count).min().unwrap();
            domain(node, "zone").is_some_and(|zone| count(zone) < least + skew)
        };
        let repels = |it: &(Key, &'static str, Model)| {
            it.2.apart.is_some_and(|(app, key)| app == self.app && shares(it.1, key))
        };
        here().map(|it| it.millicores).sum::<u32>() + self.millicores <= 1000
            && !(self.port && here().any(|it| it.port))
            && self.zone.is_none_or(|zone| domain(node, "zone") == Some(zone))
            && (self.tolerant || node != "b2")
            && self.near.is_none_or(is_near)
            && self.apart.is_none_or(|(app, key)| !of_app(app).any(|other| shares(other, key)))
            && !placed.iter().any(repels)
            && self.max_skew.is_none_or(is_level)
    }
}

fn without(placed: &Placed, goes: impl Fn(&(Key, &str, Model)) -> bool) -> Placed {
    placed.iter().filter(|it| !goes(it)).cloned().collect()
}

#[test]
fn a_pod_is_placed_exactly_where_the_rules_allow_and_displaces_no_more_than_it_must() {
    let (mut bound, mut preempted, mut waited) = (0, 0, 0);
    for seed in 0..40 {
        let (mut rng, mut world, mut placed) = (Rng::with_seed(seed), World::new(), Placed::new());
        world.node("c1", "");
        world.node("b2", "spec: {taints: [{key: gpu, effect: NoSchedule}]}");
        for step in 0..40 {
            let model = Model::random(&mut rng);
            let (name, spec) = (format!("{}-{step}", model.app), model.spec());
            let (key, context) =
                (world.pod(&name, "", &spec, ""), format!("seed {seed}, step {step}"));
            let known = |node: NodeName| NODES.into_iter().find(|it| *it == node.as_str()).unwrap();
            let has_room = NODES.iter().any(|node| model.fits(node, &placed));
            let plan = world.ask(&key, |_, plan| plan);
            assert_eq!(matches!(plan, Plan::Bind { .. }), has_room, "{context}: {plan:?}");
            let node = match plan {
                Plan::Bind { node, .. } => {
                    bound += 1;
                    known(node)
                }
                Plan::Nominate { node, .. } => {
                    preempted += 1;
                    let node = known(node);
                    nominee(&mut world, &name, &spec, node, "Staged");
                    let Plan::Displace(victims) = world.ask(&key, |_, plan| plan) else {
                        panic!("{context}: it moved")
                    };
                    for victim in &victims {
                        let (_, at, other) = placed.iter().find(|it| it.0 == *victim).unwrap();
                        assert!(*at == node && other.priority < model.priority, "{context}");
                        let spared =
                            without(&placed, |it| it.0 != *victim && victims.contains(&it.0));
                        assert!(
                            !model.fits(node, &spared),
                            "{context}: {victim} could have stayed"
                        );
                        world.view.update(victim, None, None);
                    }
                    placed = without(&placed, |it| victims.contains(&it.0));
                    node
                }
                _ => {
                    waited += 1;
                    for node in NODES {
                        let rest =
                            without(&placed, |it| it.1 == node && it.2.priority < model.priority);
                        assert!(!model.fits(node, &rest), "{context}: it could have had {node}");
                    }
                    continue;
                }
            };
            assert!(model.fits(node, &placed), "{context}: {model:?} on {node}");
            world.running(&name, node, &spec);
            placed.push((key, node, model));
        }
    }
    assert!(bound.min(preempted).min(waited) > 100, "{bound} {preempted} {waited}");
}
