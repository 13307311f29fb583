//! Budgets, evictions and taints.

use super::absence::settled;
use super::scheduling::{layout, pod, sized, workload};
use super::*;
use crate::api::{Route, mutate};

/// For the app of the same name.
pub(super) fn budget(name: &str, fields: &str) -> String {
    format!(
        "---\n{{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {{name: {name}}}, \
         spec: {{selector: {{matchLabels: {{app: {name}}}}}, {fields}}}}}\n"
    )
}

fn eviction(pod: &str) -> Request {
    let path = format!("{}/eviction", Kind::Pod.path(Some("default"), Some(pod)));
    Request::new(Method::Post, path)
        .with_body("", to_bytes(&json!({ "metadata": { "name": pod } })))
}

pub(super) fn evict(bench: &mut Bench, pod: &str) -> (u16, Value) {
    bench.call(eviction(pod))
}

/// Expected, desired, healthy and allowed, and the condition's reason.
fn standing(bench: &mut Bench) -> String {
    let status = bench.list(Kind::PodDisruptionBudget)[0]["status"].take();
    let [expected, desired, healthy, allowed] =
        ["expectedPods", "desiredHealthy", "currentHealthy", "disruptionsAllowed"]
            .map(|it| &status[it]);
    let reason = status.condition("DisruptionAllowed")["reason"].text();
    format!("{expected} {desired} {healthy} {allowed} {reason}")
}

fn taint(bench: &mut Bench, node: &str, keys: &[&str]) {
    let taints =
        Vec::from_iter(keys.iter().map(|key| json!({ "key": key, "effect": "NoExecute" })));
    bench.patch(Kind::Node, node, json!({ "spec": { "taints": taints } }));
}

#[test]
fn a_budget_follows_its_pods_and_their_workload_and_is_then_quiet() {
    let mut bench = settled(&["a", "b"]);
    bench.apply(&budget("web", "maxUnavailable: 25%"));
    assert_eq!(standing(&mut bench), "0 0 0 0 InsufficientPods");
    bench.apply(&(workload("web", 4, &sized(400)) + &pod("other", &sized(1))));
    assert_eq!(standing(&mut bench), "4 3 4 1 SufficientPods");
    bench.apply(&workload("web", 8, &sized(400)));
    assert_eq!(standing(&mut bench), "8 6 4 0 InsufficientPods");
    bench.apply(&budget("web", "minAvailable: 1"));
    assert_eq!(standing(&mut bench), "8 1 4 3 SufficientPods");

    let commits = bench.commits;
    let mut bench = bench.restart();
    assert_eq!((standing(&mut bench).as_str(), bench.commits), ("8 1 4 3 SufficientPods", commits));
    bench.connect("a");
    bench.unplug("a");
    assert_eq!(standing(&mut bench), "8 1 2 1 SufficientPods");
}

#[test]
fn evictions_in_one_turn_take_no_more_than_the_budget_spares() {
    let mut bench = settled(&["a"]);
    bench.apply(&(workload("web", 3, &sized(1)) + &budget("web", "minAvailable: 2")));
    let pods = names(&bench.list(Kind::Pod));
    assert_eq!(bench.call(eviction(&pods[2]).with_param("dryRun", "All")).0, 201);
    bench.device("a").deaf = true;
    let codes = [&pods[0], &pods[1], &pods[0]].map(|pod| {
        let (state, request) = (&mut bench.core.state, eviction(pod));
        let reply = mutate(state, Route::parse(&request.path).unwrap(), &request);
        state.settle();
        reply.map_or_else(|status| status.code, |reply| reply.code)
    });
    assert_eq!(codes, [201, 429, 201]);
    bench.run();
    assert_eq!(layout(&mut bench), "web@a web@a web@a web@a!");

    let (_, refusal) = evict(&mut bench, &pods[1]);
    let cause = &refusal["details"]["causes"][0];
    assert_eq!([&refusal["reason"], &cause["reason"]], ["TooManyRequests", "DisruptionBudget"]);
    assert_eq!(
        cause["message"],
        "The disruption budget web needs 2 healthy pods and has 2 currently"
    );
    bench.connect("a");
    assert_eq!(evict(&mut bench, &pods[1]).0, 201);
}

#[test]
fn a_pending_pod_can_always_be_evicted_and_one_with_two_budgets_never() {
    let mut bench = settled(&[]);
    let second = budget("web", "minAvailable: 0").replace("name: web", "name: second");
    bench.apply(&(pod("web", &sized(1)) + &budget("web", "minAvailable: 1") + &second));
    assert_eq!(evict(&mut bench, "web").0, 201);
    bench.connect("a");
    bench.apply(&pod("web", &sized(1)));
    assert_eq!(evict(&mut bench, "web").0, 500);
    bench.delete(Kind::PodDisruptionBudget, "web");
    assert_eq!(evict(&mut bench, "web").0, 201);
}

#[test]
fn a_no_execute_taint_evicts_each_pod_when_its_own_time_is_up() {
    let mut bench = settled(&["a"]);
    let bearing = |name, seconds: &str| {
        pod(
            name,
            &format!(
                "tolerations: [{{operator: Exists, effect: NoExecute{seconds}}}], {}",
                sized(1)
            ),
        )
    };
    let minute = ", tolerationSeconds: 60";
    bench.apply(&(pod("none", &sized(1)) + &bearing("ever", "") + &bearing("early", minute)));
    bench.apply(&budget("none", "minAvailable: 1"));
    taint(&mut bench, "a", &["heat"]);
    assert_eq!(layout(&mut bench), "early@a ever@a");

    // Taking the taint off stops the clock, and the wall clock has no say.
    bench.wait(59);
    taint(&mut bench, "a", &[]);
    taint(&mut bench, "a", &["heat"]);
    bench.core.state.now.wall += std::time::Duration::from_secs(86_400);
    bench.wait(30);
    bench.apply(&bearing("late", minute));
    bench.wait(29);
    assert_eq!(layout(&mut bench), "early@a ever@a late@a");
    bench.wait(1);
    assert_eq!(layout(&mut bench), "ever@a late@a");

    let mut bench = bench.restart();
    bench.connect("a");
    bench.wait(59);
    assert_eq!(layout(&mut bench), "ever@a late@a");
    bench.wait(1);
    assert_eq!(layout(&mut bench), "ever@a");
}
