//! What the differential test cannot show: times, limits, and long random histories.

use std::collections::BTreeMap;

use super::*;
use crate::Resource;

fn config_map(data: Value) -> Value {
    json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "a" }, "data": data })
}

fn applied(live: Option<&Value>, manager: &str, now: &str, data: Value) -> Value {
    let schema = Resource::from(Kind::ConfigMap).schema();
    let writer = Writer { manager, subresource: "", now };
    let (mut object, ledger) = apply(&schema, writer, live, &config_map(data), true).unwrap();
    object["metadata"].as_object_mut().unwrap().remove("managedFields");
    ledger.record(&mut object, live);
    object
}

#[test]
fn applying_the_same_later_changes_nothing() {
    let first = applied(None, "a", "1", json!({ "j": "1" }));
    let both = applied(Some(&first), "b", "2", json!({ "k": "1" }));
    assert_eq!(applied(Some(&both), "a", "3", json!({ "j": "1" })), both);
    let changed = applied(Some(&both), "a", "3", json!({ "j": "2" }));
    assert_eq!(changed["metadata"]["managedFields"][1]["time"], "3");
}

#[test]
fn old_updaters_fold_into_one_and_lose_no_field() {
    let (schema, mut old) = (Resource::from(Kind::ConfigMap).schema(), None);
    let mut data = json!({});
    for step in 10..30 {
        let name = step.to_string();
        data[&name] = "v".into();
        let (writer, mut new) =
            (Writer { manager: &name, subresource: "", now: &name }, config_map(data.clone()));
        Ledger::after_update(&schema, writer, &Value::Null, old.as_ref(), &new)
            .record(&mut new, old.as_ref());
        old = Some(new);
    }
    let Ledger(entries) = Ledger::of(&old.unwrap());
    assert_eq!((entries.len(), entries[0].manager.as_str()), (MAX_UPDATERS, ANCIENT));
    assert_eq!(
        entries.iter().map(|it| it.fields.children["f:data"].children.len()).sum::<usize>(),
        20
    );
}

/// The model: a key lives while someone holds it, and a forced change takes it from the others.
#[test]
fn a_key_lasts_as_long_as_one_of_its_managers_wants_it() {
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut live, mut model) = (None, BTreeMap::<String, (String, Vec<String>)>::new());
        for _ in 0..20 {
            let manager = random.char('a'..='c').to_string();
            let wanted: BTreeMap<_, _> = (0..random.u8(1..4))
                .map(|_| (random.char('p'..='t').to_string(), random.u8(..2).to_string()))
                .collect();
            model.values_mut().for_each(|(_, holders)| holders.retain(|it| *it != manager));
            for (key, value) in &wanted {
                let held = model.entry(key.clone()).or_default();
                if held.0 != *value {
                    *held = (value.clone(), Vec::new());
                }
                held.1.push(manager.clone());
            }
            model.retain(|_, (_, holders)| !holders.is_empty());
            let object = applied(live.as_ref(), &manager, "now", json!(wanted));
            let expected: Value = model.iter().map(|(key, (value, _))| (key, &**value)).collect();
            assert_eq!(object["data"], expected, "seed {seed}");
            live = Some(object);
        }
    }
}

#[test]
fn dropping_the_last_applied_label_spares_those_of_the_controller() {
    let schema = Resource::from(Kind::Node).schema();
    let writer = Writer { manager: "a", subresource: "", now: "1" };
    let labelled = json!({ "metadata": { "name": "n", "labels": { "mine": "a" } } });
    let (mut node, ledger) = apply(&schema, writer, None, &labelled, false).unwrap();
    ledger.record(&mut node, None);
    node["metadata"]["labels"]["arch"] = "arm".into();
    let bare = json!({ "metadata": { "name": "n" } });
    let (node, _) = apply(&schema, writer, Some(&node), &bare, false).unwrap();
    assert_eq!(node["metadata"]["labels"], json!({ "arch": "arm" }));
}

#[test]
fn a_record_deeper_than_any_object_is_ignored() {
    let deep = (0..120).fold(json!({}), |inner, _| json!({ "f:a": inner }));
    let claims =
        json!([{ "manager": "deep", "operation": "Update", "apiVersion": "v1", "fieldsV1": deep }]);
    let schema = Resource::from(Kind::ConfigMap).schema();
    let writer = Writer { manager: "a", subresource: "", now: "1" };
    let Ledger(entries) =
        Ledger::after_update(&schema, writer, &claims, None, &config_map(json!({ "k": "v" })));
    assert!(matches!(&entries[..], [only] if only.manager == "a"), "{entries:?}");
}
