use serde_json::json;

use super::*;

fn judge(spec: Value) -> Vec<Finding> {
    let object = json!({
        "metadata": { "name": "web", "namespace": "shop", "labels": { "team": "red" } },
        "spec": { "replicas": 3, "containers": [{ "image": "r.example/a:1" }, { "image": "b:2" }] },
        "many": Vec::from_iter(0..2000),
        "long": "a".repeat(200_000),
    });
    let null = &Value::Null;
    Checks::compile(&json!({ "spec": spec })).unwrap().judge(Inputs {
        object: &object,
        old_object: null,
        request: null,
        namespace: null,
        params: null,
    })
}

fn only(expression: &str) -> Value {
    json!({ "validations": [{ "expression": expression }] })
}

fn assert_error(findings: Vec<Finding>, words: &str) {
    assert!(matches!(&findings[..], [Finding::Error(why)] if why.contains(words)), "{findings:?}");
}

#[test]
fn an_error_never_quotes_a_secret() {
    let checks = Checks::compile(&json!({ "spec": only("object.data.a - 1 > 0") })).unwrap();
    for (kind, is_shown) in [("ConfigMap", true), ("Secret", false)] {
        let object = &json!({ "apiVersion": "v1", "kind": kind, "data": { "a": "hunter2" } });
        let null = &Value::Null;
        let inputs =
            Inputs { object, old_object: null, request: null, namespace: null, params: null };
        assert_eq!(format!("{:?}", checks.judge(inputs)).contains("hunter2"), is_shown);
    }
}

#[test]
fn metering_changes_no_answer() {
    for truth in [
        "has(object.metadata.labels) && 'team' in object.metadata.labels",
        "object.metadata.namespace == 'shop' && oldObject == null && !has(object.status)",
        "object.spec.replicas * 2 - 1 <= 5 && -object.spec.replicas < 0",
        "object.spec.containers.exists_one(c, c.image.startsWith('r.example/'))",
        "object.spec.containers.map(c, c.image.split(':')[1]).join('+') == '1+2'",
        "object.spec.containers.filter(c, !has(c.args)).size() == 2",
        "object.metadata.?annotations[?'a'].orValue('none') == 'none'",
        "object.?spec.optMap(s, s.replicas) == optional.of(3)",
        r"object.metadata.name.matches('^[\\w-]{1,63}$') && !'é'.matches('\\w') && 'É'.matches('(?i)é')",
        "'a.b'.replace('.', '-').upperAscii().indexOf('B') == 2",
        "[1].all(object, object == 1) && type(object.spec.replicas) == int",
        "object.missing == 1 || {'a': [1]}['a'][0] == 1",
        "object.many.all(n, object.many[n] == n) && object.many.map(n, n).size() == 2000",
    ] {
        assert_eq!(judge(only(truth)), [], "{truth}");
        let lie = format!("!({truth})");
        let message = format!("failed expression: {lie}");
        assert_eq!(judge(only(&lie)), [Finding::Violation { message, reason: None }]);
    }
}

#[test]
fn what_cannot_run_is_refused_by_name() {
    for (expression, words) in [
        ("object.spec.replicas <".into(), "1:23"),
        ("objcet.spec == 1".into(), "did you mean \"object\""),
        ("quantity('1Gi').isInteger()".into(), "\"isInteger\""),
        ("'a'.startswith('a')".into(), "did you mean \"startsWith\""),
        ("authorizer == null".into(), "`authorizer`"),
        ("params.x".into(), "paramKind"),
        ("variables.x".into(), "no variable \"x\""),
        ("Pod{a: 1} == 1".into(), "message literals"),
        (format!("'{}' == ''", "a".repeat(5000)), "longer than 4096"),
        (format!("{}1{}", "(".repeat(2000), ")".repeat(2000)), "compilation failed"),
        (format!("1{}", "+1".repeat(2000)), "compilation failed"),
        (format!("object{}", ".a".repeat(2000)), "compilation failed"),
        (format!("{}true", "true?true:".repeat(400)), "compilation failed"),
    ] {
        let expression: String = expression;
        let problems = Checks::compile(&json!({ "spec": only(&expression) })).unwrap_err();
        assert_eq!(problems[0].field, "spec.validations[0].expression");
        assert!(problems[0].message.contains(words), "{}", problems[0]);
    }
}

#[test]
fn every_way_to_run_long_or_grow_large_ends_at_the_budget() {
    for costly in [
        "object.many.all(a, object.many.all(b, object.many.all(c, true))) || true".to_owned(),
        "object.many.all(a, object.many.all(b, object.missing))".to_owned(),
        "object.many.map(n, object.long).size() > 0".to_owned(),
        "object.long.replace('a', object.long) != ''".to_owned(),
        "object.long.indexOf(object.long.substring(100000) + 'b') < 0".to_owned(),
        "object.long.matches('(a?){500}b')".to_owned(),
        "[optional.of(object)].all(o, object.many.all(n, o.many[0].hasValue()))".to_owned(),
        format!("['ab']{}.size() > 0", ".map(s, s + s + s + s)".repeat(20)),
    ] {
        assert_error(judge(only(&costly)), "cost passed its limit");
    }
}

#[test]
fn a_variable_fails_only_what_reads_it() {
    let spec = |expression: &str| {
        json!({
            "variables": [
                { "name": "n", "expression": "object.spec.replicas" },
                { "name": "twice", "expression": "variables.n * 2" },
                { "name": "broken", "expression": "object.missing" },
            ],
            "validations": [{
                "expression": expression,
                "reason": "Forbidden",
                "messageExpression": "'not ' + string(variables.twice)",
            }],
        })
    };
    let violation =
        Finding::Violation { message: "not 6".into(), reason: Some("Forbidden".into()) };
    assert_eq!(judge(spec("variables.twice < 6")), [violation]);
    assert_error(judge(spec("variables.broken")), "variables.broken: no such key: missing");
    assert_error(judge(spec("variables.n")), "not a bool");
}

#[test]
fn a_false_condition_outweighs_a_broken_one() {
    let spec = |second: &str| {
        let conditions = json!([{ "expression": "object.missing" }, { "expression": second }]);
        json!({ "matchConditions": conditions, "validations": [{ "expression": "false" }] })
    };
    assert_eq!(judge(spec("false")), []);
    assert_error(judge(spec("true")), "no such key: missing");
}
