use serde_json::json;

use super::*;
use crate::Kind;

#[test]
fn label_selectors_match_and_print_as_they_parse() {
    let labels = labels_of(
        &json!({"metadata": {"labels": {"app": "web", "example.com/rank": "3", "blank": ""}}}),
    );
    for (text, want) in [
        ("", true),
        ("app=web", true),
        ("app == web, blank=", true),
        ("app!=web", false),
        ("absent!=web", true),
        ("app in (db, web),!absent", true),
        ("app notin (db,web)", false),
        ("absent notin (a,b)", true),
        ("app,absent", false),
        ("example.com/rank>2,example.com/rank<4", true),
        ("app>2", false),
    ] {
        let selector = LabelSelector::parse(text).unwrap();
        assert_eq!(selector.matches(&labels), want, "{text}");
        assert_eq!(LabelSelector::parse(&selector.to_string()), Ok(selector));
    }
}

#[test]
fn malformed_label_selectors_are_refused() {
    for text in
        ["=a", "a=b,", "a in (b", "a on (b)", "a b", "app: web", "a=b c", "!a=b", "a>b", "a===b"]
    {
        assert!(LabelSelector::parse(text).is_err(), "{text}");
    }
}

#[test]
fn an_unknown_operator_selects_nothing() {
    let selector = |operator| {
        let expression = json!({"key": "b", "operator": operator, "values": ["x"]});
        LabelSelector::from_value(
            &json!({"matchLabels": {"a": "1"}, "matchExpressions": [expression]}),
        )
    };
    let labels = string_map(&json!({"a": "1"}));
    assert!(selector("NotIn").matches(&labels));
    assert!(!selector("In").matches(&labels));
    assert!(!selector("Near").matches(&labels));
}

#[test]
fn field_selectors_read_the_fields_of_their_kind() {
    let pod = json!({"metadata": {"name": "a,b"}, "status": {"phase": "Running"}});
    let selector =
        FieldSelector::parse(Kind::Pod, r"metadata.name==a\,b,spec.nodeName=,status.phase!=Failed")
            .unwrap();
    assert!(selector.matches(&pod));
    assert_eq!(
        (selector.exact("metadata.name"), selector.exact("status.phase")),
        (Some("a,b"), None)
    );
    assert!(!FieldSelector::parse(Kind::Pod, "status.phase=Failed").unwrap().matches(&pod));
    assert!(
        FieldSelector::parse(Kind::Node, "spec.unschedulable=false").unwrap().matches(&json!({}))
    );
    let error = FieldSelector::parse(Kind::Deployment, "spec.nodeName=a").unwrap_err().to_string();
    assert!(error.contains("field label not supported: \"spec.nodeName\""), "{error}");
}
