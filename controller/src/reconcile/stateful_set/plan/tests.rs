use super::*;

/// A pod for each ordinal from zero, or `-`. Its version is `n`ew, `o`ld or `x` for abandoned. It is
/// available unless `p`ending, `u`nready, `a`way or `f`inished, and may be `l`eaving or `s`taged.
fn members(text: &str) -> Members {
    let member = |word: &str| {
        let versions = [('n', Version::Latest), ('o', Version::Current), ('x', Version::Abandoned)];
        let healths = [
            ('p', Health::Pending),
            ('u', Health::Unready),
            ('a', Health::Away),
            ('f', Health::Finished),
        ];
        let health = healths.into_iter().find(|(letter, _)| word.contains(*letter));
        Some(Member {
            version: versions.into_iter().find(|(letter, _)| word.contains(*letter))?.1,
            health: health.map_or(Health::Available, |(_, health)| health),
            leaving: word.contains('l'),
            staged: word.contains('s'),
        })
    };
    (0..).zip(text.split_whitespace()).filter_map(|(at, word)| Some((at, member(word)?))).collect()
}

/// `+` makes a pod, with `o` if of the old version, `-` deletes one, and `?` stages it.
fn steps(plan: &Plan) -> String {
    let old = |version| if version == Version::Current { "o" } else { "" };
    let create = plan.create.iter().map(|(at, version)| format!("+{at}{}", old(*version)));
    let delete = plan.delete.iter().map(|at| format!("-{at}"));
    let stage = plan.stage.iter().map(|at| format!("?{at}"));
    create.chain(delete).chain(stage).collect::<Vec<_>>().join(" ")
}

#[test]
fn plans() {
    let three = Goal { ordinals: 0..3, ordered: true, update_from: 0, rolls: true };
    let with = |change: fn(&mut Goal)| {
        let mut goal = three.clone();
        change(&mut goal);
        goal
    };
    let (parallel, one) = (with(|it| it.ordered = false), with(|it| it.ordinals = 0..1));
    let (canary, on_delete) = (with(|it| it.update_from = 2), with(|it| it.rolls = false));
    let shifted = with(|it| it.ordinals = 1..4);
    let rows = [
        ("one pod at a time", &three, "", "+0"),
        ("when those before it are available", &three, "n nu", ""),
        ("and then the next", &three, "n n", "+2"),
        ("or all at once", &parallel, "- nu", "+0 +2"),
        ("a name is free only when its pod is gone", &parallel, "nl n n", ""),
        ("also on a silent node", &three, "nal n n", ""),
        ("which holds up no other pod", &three, "nal na", "+2"),
        ("a pod that has ended makes way", &three, "n nf n", "-1"),
        ("the highest goes first", &one, "n n n", "-2"),
        ("and is waited for", &one, "n n nl", ""),
        ("while the others are available", &one, "nu n n", ""),
        ("or all go at once", &parallel, "nu n n n n", "-4 -3"),
        ("a later start adds before it removes", &shifted, "n n n", "+3"),
        ("and then removes", &shifted, "n n n n", "-0"),
        ("an update begins with the highest pod's images", &three, "o o o", "?2"),
        ("and then replaces it", &three, "o o os", "-2"),
        ("waits until that is available", &three, "o os nu", ""),
        ("and goes on", &three, "o o n", "?1"),
        ("any pod that is down holds it up", &three, "ou o os", ""),
        ("but not one that is away", &three, "oa os oa", "-1"),
        ("unless that was told to stop", &three, "o os oal", ""),
        ("scaling down comes first", &three, "o o os o", "-3"),
        ("a partition stops it", &canary, "o o n", ""),
        ("and keeps its pods at the old version", &canary, "o - n", "+1o"),
        ("OnDelete replaces nothing", &on_delete, "os os xp", ""),
        ("and makes the latest", &on_delete, "o - o", "+1"),
        ("an undo replaces the pod that failed", &three, "n n xus", "-2"),
        ("so does a fix of a first version", &three, "ops", "-0"),
        ("a pod that may recover runs until its successor can", &three, "o o ou", "?2"),
    ];
    for (name, goal, pods, expected) in rows {
        assert_eq!(steps(&plan(goal, &members(pods))), expected, "{name}");
    }
}

#[test]
fn a_mistyped_number_of_replicas_is_bounded() {
    let goal = Goal { ordinals: 0..u32::MAX, ordered: false, update_from: 0, rolls: true };
    assert_eq!(plan(&goal, &Members::new()).create.len(), BURST);
    assert_eq!(plan(&goal, &members(&"np ".repeat(MAX_UNPLACED))), Plan::default());
}

fn random_goal(rng: &mut fastrand::Rng, ordered: bool) -> Goal {
    let start = rng.u32(0..2);
    let ordinals = start..start + rng.u32(0..7);
    Goal { ordinals, ordered, update_from: rng.u32(0..4), rolls: rng.u8(..5) > 0 }
}

/// Carries out a plan, and checks each step against the pods as they are by then.
fn carry_out(goal: &Goal, pods: &mut Members, seed: u64) {
    let plan = plan(goal, pods);
    let about = format!("seed {seed}: {goal:?} {pods:?} {plan:?}");
    let passes = |pods: &Members, at| pods.get(&at).is_some_and(Member::lets_pass);
    for (at, version) in plan.create {
        assert!(goal.ordinals.contains(&at), "{about}");
        assert!(!goal.ordered || (goal.ordinals.start..at).all(|it| passes(pods, it)), "{about}");
        assert_eq!(version == Version::Current, at < goal.update_from, "{about}");
        let pod = Member { version, health: Health::Pending, leaving: false, staged: false };
        assert_eq!(pods.insert(at, pod), None, "two pods of one ordinal; {about}");
    }
    for at in plan.delete {
        let pod = pods[&at];
        assert!(!pod.leaving, "{about}");
        pods.insert(at, Member { leaving: true, ..pod });
        let mut above = pods.range(at + 1..);
        if pod.health == Health::Finished {
            continue;
        } else if !goal.ordinals.contains(&at) {
            let is_last = above.all(|(other, _)| goal.ordinals.contains(other));
            let rest_is_up = goal.ordinals.clone().all(|it| passes(pods, it));
            assert!(!goal.ordered || (is_last && rest_is_up), "{about}");
            continue;
        }
        assert!(pod.version != Version::Latest && at >= goal.update_from, "{about}");
        assert!(goal.rolls && pod.health != Health::Away, "{about}");
        assert!(pod.staged, "stopped too soon; {about}");
        if pod.health == Health::Available {
            let down = goal.ordinals.clone().filter(|it| !pods.get(it).is_some_and(Member::is_up));
            assert!(down.eq([at]), "another is down; {about}");
            let is_skipped = |(&other, it): (&u32, &Member)| {
                goal.replaces(other, it) && it.health == Health::Available && !it.leaving
            };
            assert!(!above.any(is_skipped), "out of order; {about}");
        }
    }
    for at in plan.stage {
        pods.entry(at).and_modify(|pod| pod.staged = true);
    }
}

#[test]
fn order_and_availability_hold_under_any_faults_and_the_set_converges() {
    let healths = [Health::Finished, Health::Unready, Health::Away];
    for seed in 0..400 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut goal, mut pods) = (random_goal(&mut rng, seed % 2 == 0), Members::new());
        for _ in 0..150 {
            carry_out(&goal, &mut pods, seed);
            pods.retain(|_, pod| !pod.leaving || pod.health == Health::Away || rng.bool());
            let is_edited = rng.u8(..20) == 0;
            for pod in pods.values_mut() {
                pod.health = match rng.usize(..40) {
                    _ if pod.health == Health::Finished => pod.health,
                    fault @ 0..3 => healths[fault],
                    3..25 => Health::Available,
                    _ => pod.health,
                };
                if is_edited && pod.version == Version::Latest {
                    pod.version = if rng.bool() { Version::Current } else { Version::Abandoned };
                }
                pod.staged &= !is_edited;
            }
            if rng.u8(..25) == 0 {
                goal = random_goal(&mut rng, goal.ordered);
            }
        }
        for _ in 0..40 {
            carry_out(&goal, &mut pods, seed);
            pods.retain(|_, pod| !pod.leaving);
            pods.values_mut().for_each(|pod| pod.health = Health::Available);
        }
        assert!(pods.keys().copied().eq(goal.ordinals.clone()), "seed {seed}: {pods:?}");
        assert!(pods.iter().all(|(at, pod)| !goal.replaces(*at, pod)), "seed {seed}: {pods:?}");
        assert_eq!(plan(&goal, &pods), Plan::default(), "seed {seed}");
    }
}
