use super::*;

pub(super) fn limits(items: &str) -> Value {
    object(Kind::LimitRange, &format!("spec: {{limits: [{items}]}}"))
}

fn quota(spec: &str) -> Value {
    object(Kind::ResourceQuota, &format!("spec: {{{spec}}}"))
}

#[test]
fn a_containers_defaults_follow_from_its_bounds() {
    let range = stored(limits("{type: Container, max: {cpu: 2}, min: {cpu: 1, memory: 1Mi}}"));
    let item = &range["spec"]["limits"][0];
    assert_eq!(item["default"], json!({ "cpu": "2" }));
    assert_eq!(item["defaultRequest"], json!({ "cpu": "2", "memory": "1Mi" }));
}

#[test]
fn bounds_that_make_no_sense_are_refused() {
    stored(quota(
        "hard: {count/jobs.batch: 1, a.storageclass.storage.k8s.io/requests.storage: 1Gi}",
    ));
    assert_refused([
        (quota("hard: {limits.memroy: 1Gi}"), "[limits.memroy]", "\"limits.memory\"?"),
        (quota("hard: {pods: 1.5}"), "[pods]", "integer"),
        (quota("hard: {cpu: -1}"), "[cpu]", "greater"),
        (quota("hard: {cpu: 1}, scopes: [BestEffort]"), "scopes[0]", "does not apply to cpu"),
        (quota("scopes: [Terminating, NotTerminating]"), "scopes[1]", "conflicts"),
        (
            quota("scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In}]}"),
            "values",
            "need values",
        ),
        (limits("{type: Pod, default: {cpu: 1}}"), "default", "Pod"),
        (limits("{type: Pod, min: {cpu: 2}, max: {cpu: 1}}"), "min[cpu]", "max of 1"),
        (limits("{type: Container, default: {cpu: 2}, max: {cpu: 1}}"), "default[cpu]", "max of 1"),
        (limits("{type: Container, maxLimitRequestRatio: {cpu: 0.5}}"), "[cpu]", "less than 1"),
        (limits("{type: Pod, max: {memroy: 1}}"), "[memroy]", "\"memory\"?"),
        (limits("{type: PersistentVolumeClaim}"), "limits[0]", "minimum or maximum"),
        (limits("{type: Pod}, {type: Pod}"), "[1].type", "Duplicate"),
    ]);
    assert_fixed([(quota(""), "spec: {scopes: [BestEffort]}", "scopes")]);
}
