//! Enrolment, approval, revocation and new keys, as the core decides them.

use skerry_protocol::enrol::{BrokerAccess, Join, JoinToken, TokenSecret, Trust};
use skerry_protocol::keys::PublicKey;
use skerry_protocol::rotation::DeviceKeys;
use skerry_protocol::{Hello, Identity, capability};

use super::*;
use crate::directory::{self, Credential};
use crate::gateway::Peer;
use crate::store::Key;
use crate::trust::standing::Standing;
use crate::trust::{Record, tokens};

/// What the controller answers this session.
fn say(bench: &mut Bench, peer: &Peer, message: Up) -> Vec<Down> {
    bench.spilled.clear();
    bench.core.receive(Input::Message(peer.clone(), message));
    bench.run();
    let answers = bench.spilled.iter().filter_map(|output| match output {
        Output::Send(to, message) if to == peer => Some(message.clone()),
        _ => None,
    });
    answers.collect()
}

/// Its terms are written as they are stored. It lasts for a minute.
fn token(bench: &mut Bench, id: &str, terms: Value) -> JoinToken {
    let broker = BrokerAccess { url: String::new(), trust: Trust::System };
    let (cluster, secret) =
        (bench.core.authority.cluster.clone(), TokenSecret([id.as_bytes()[0]; 16]));
    let token = JoinToken { cluster, broker, id: id.parse().unwrap(), secret };
    tokens::issue(&mut bench.core.state, &token, serde_json::from_value(terms).unwrap(), 60)
        .unwrap();
    bench.run();
    token
}

/// `key` stands for a device's keys.
fn join(bench: &mut Bench, token: &JoinToken, name: &str, key: u8) -> Result<Vec<u8>, String> {
    let identity = Identity::Joiner(token.id.clone());
    let peer = Peer { identity, key: PublicKey([key; 32]), ..bench.peer(name) };
    let (secret, name) = (token.secret.clone(), name.parse().unwrap());
    match &say(bench, &peer, Up::Join(Join { secret, name, tls_public_key: vec![key; 65] }))[..] {
        [Down::Joined(joined)] => Ok(joined.certificate.clone()),
        [Down::Refused(why)] => Err(why.to_string()),
        other => panic!("{other:?}"),
    }
}

/// In a new session and a new run. `labels` is like `a=1 b=2`.
fn hello(bench: &mut Bench, name: &str, key: u8, labels: &str) -> (Peer, Vec<Down>) {
    if let Some(earlier) = bench.core.fleet.peer(&name.parse().unwrap()).cloned() {
        bench.core.receive(Input::Closed(earlier));
    }
    let peer = Peer { key: PublicKey([key; 32]), ..bench.peer(name) };
    let Up::Hello(plain) = Bench::hello(None, peer.connection.0) else { panic!() };
    let pairs = labels.split_whitespace().filter_map(|pair| pair.split_once('='));
    let labels = pairs.map(|(key, value)| (key.into(), value.into())).collect();
    let capabilities = [capability::PODS, capability::TRUST].map(String::from).into();
    let answers = say(bench, &peer, Up::Hello(Box::new(Hello { labels, capabilities, ..*plain })));
    (peer, answers)
}

fn node(bench: &Bench, name: &str) -> Value {
    bench.core.state.store.require(&Key::cluster(Kind::Node, name)).unwrap()
}

fn labels(bench: &Bench, name: &str) -> String {
    let all = node(bench, name)["metadata"]["labels"].string_map().into_iter();
    let chosen = all.filter(|(key, _)| !key.starts_with("kubernetes.io/"));
    Vec::from_iter(chosen.map(|(key, value)| format!("{key}={value}"))).join(" ")
}

#[track_caller]
fn refused(outcome: Result<Vec<u8>, String>, phrase: &str) {
    assert!(outcome.as_ref().is_err_and(|why| why.contains(phrase)), "{outcome:?}");
}

#[test]
fn a_token_is_held_to_its_terms_and_a_repeated_join_gains_nothing() {
    let mut bench = Bench::with_nodes(&[]);
    let twice = token(&mut bench, "twice", json!({ "maxUses": 2 }));
    let first = join(&mut bench, &twice, "a", 1).unwrap();
    assert_eq!(join(&mut bench, &twice, "a", 1), Ok(first.clone()));
    refused(join(&mut bench, &twice, "a", 2), "another device has this name");
    join(&mut bench, &twice, "b", 2).unwrap();
    refused(join(&mut bench, &twice, "c", 3), "used up");

    let named = token(&mut bench, "named", json!({ "node": "d" }));
    refused(join(&mut bench, &named, "c", 3), "only for the node d");
    bench.wait(60);
    refused(join(&mut bench, &named, "d", 4), "expired");
    assert_eq!(join(&mut bench, &twice, "a", 1), Ok(first));
    tokens::revoke(&mut bench.core.state, &twice.id).unwrap();
    refused(join(&mut bench, &twice, "a", 1), "does not know this join token");
    assert_eq!(names(&bench.list(Kind::Node)), ["a", "b"]);
}

#[test]
fn no_token_takes_over_a_revoked_node_or_the_labels_of_one_made_ahead() {
    let mut bench = Bench::with_nodes(&["a"]);
    let plain = token(&mut bench, "plain", json!({}));
    bench.core.fleet.revoke(&mut bench.core.state, &"a".parse().unwrap()).unwrap();
    refused(join(&mut bench, &plain, "a", 1), "another device has this name");
    bench.delete(Kind::Node, "a");
    join(&mut bench, &plain, "a", 1).unwrap();
    assert!(matches!(hello(&mut bench, "a", 1, "").1[0], Down::Welcome { .. }));

    bench.apply("{apiVersion: v1, kind: Node, metadata: {name: safe, labels: {tier: bank}}}");
    let closed = token(&mut bench, "closed", json!({ "allowLabels": [] }));
    refused(join(&mut bench, &closed, "safe", 2), "--node safe");
    join(&mut bench, &plain, "safe", 2).unwrap();
    hello(&mut bench, "safe", 2, "tier=other");
    assert_eq!(labels(&bench, "safe"), "tier=bank");
}

#[test]
fn labels_are_chosen_once_and_only_as_far_as_the_token_allows() {
    let mut bench = Bench::with_nodes(&[]);
    let plain = token(&mut bench, "plain", json!({}));
    let terms = json!({ "labels": { "zone": "north" }, "allowLabels": ["shelf"] });
    let closed = token(&mut bench, "closed", terms);
    let asked = "zone=south shelf=top tier=bank node-restriction.kubernetes.io/x=y";
    for (token, name, key, settled) in [
        (&plain, "a", 1, "shelf=top tier=bank zone=south"),
        (&closed, "b", 2, "shelf=top zone=north"),
    ] {
        join(&mut bench, token, name, key).unwrap();
        hello(&mut bench, name, key, asked);
        assert_eq!(labels(&bench, name), settled);

        // Neither another token, a later start nor a new Node object opens the choice again.
        join(&mut bench, &plain, name, key).unwrap();
        bench.delete(Kind::Node, name);
        let (_, answers) = hello(&mut bench, name, key, "shelf=low more=1");
        assert_eq!(labels(&bench, name), settled);
        let advice = format!("skerry label node {name} --overwrite more=1 shelf=low");
        assert!(
            matches!(&answers[1], Down::Notice(text) if text.ends_with(&advice)),
            "{answers:?}"
        );
    }
    bench.patch(
        Kind::Node,
        "a",
        json!({ "metadata": { "labels": { "more": "1", "tier": null } } }),
    );
    let (_, answers) = hello(&mut bench, "a", 1, "more=1 tier=bank");
    assert!(!answers.iter().any(|answer| matches!(answer, Down::Notice(_))));
    assert_eq!(labels(&bench, "a"), "more=1 shelf=top zone=south");
}

#[test]
fn a_node_from_before_there_were_records_keeps_its_labels_and_its_ingress() {
    let mut bench = Bench::with_nodes(&["a"]);
    let earlier = |node: &mut Value| {
        node["metadata"]["labels"].set("shelf", "top".into());
        node.annotate("skerry.dev/agent-labels", Some(json!({ "shelf": "top" }).to_string()));
        node.annotate("skerry.dev/capabilities", Some("pods,ingress".into()));
    };
    bench.core.state.edit(&Key::cluster(Kind::Node, "a"), earlier).unwrap();
    Standing::remove(&mut bench.core.state.store, "a");
    bench.run();
    let mut bench = bench.restart();
    assert!(bench.core.state.view.node(&"a".parse().unwrap()).unwrap().can(capability::INGRESS));
    hello(&mut bench, "a", 0, "shelf=top tier=bank");
    assert_eq!(labels(&bench, "a"), "shelf=top skerry.dev/ingress=true");
}

#[test]
fn a_device_that_waits_for_approval_is_sent_nothing_and_is_no_peer() {
    let mut bench = Bench::with_nodes(&["a"]);
    let (token, name) =
        (token(&mut bench, "t", json!({ "requireApproval": true })), "w".parse().unwrap());
    join(&mut bench, &token, "w", 1).unwrap();
    assert!(bench.core.fleet.approve(&mut bench.core.state, &name).is_err());
    let (peer, answers) = hello(&mut bench, "w", 1, "shelf=top");
    assert!(matches!(answers[..], [Down::Notice(_)]), "{answers:?}");
    assert_eq!(node(&bench, "w")["status"].condition("Approved")["reason"], "AwaitingApproval");

    bench.spilled.clear();
    bench.apply(&deployment(2, "image: 'app:v1'").replace("spec: {con", "spec: {nodeName: w, con"));
    bench.wait(60);
    assert!(!bench.spilled.iter().any(|it| matches!(it, Output::Send(to, _) if *to == peer)));
    let want = Up::Want(Want { image: digest("v1"), form: Form::Wasm { base: None } });
    assert_eq!((say(&mut bench, &peer, want), bench.spilled.len()), (vec![], 0));
    assert_eq!(bench.device("a").site.as_ref().unwrap().plan.peers, []);

    bench.core.fleet.approve(&mut bench.core.state, &name).unwrap();
    bench.run();
    assert!(bench.spilled.contains(&Output::Dismiss(peer)));
    let (_, answers) = hello(&mut bench, "w", 1, "");
    assert!(answers.iter().any(|answer| matches!(answer, Down::Assignment(_))));
    assert_eq!(bench.device("a").site.as_ref().unwrap().plan.peers.len(), 1);
}

#[test]
fn a_revoked_node_leaves_its_site_and_its_secrets_are_named() {
    let mut bench = Bench::with_nodes(&["a", "b"]);
    bench.apply("{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {k: v}}");
    bench.apply(&deployment(2, "image: 'app:v1', envFrom: [{secretRef: {name: s}}]"));
    let exposed = bench.core.fleet.revoke(&mut bench.core.state, &"a".parse().unwrap()).unwrap();
    assert_eq!(exposed["secrets"], json!(["default/s"]));
    bench.run();
    assert!(bench.spilled.contains(&Output::Revoke("node_a".parse().unwrap())));
    assert_eq!(bench.device("b").site.as_ref().unwrap().plan.peers, []);
    // A hello that was already on its way.
    assert_eq!(hello(&mut bench, "a", 0, "").1, []);
    bench.wait(100);
    assert_eq!((readiness(&mut bench)[0].as_str(), bench.spread()[1]), ("Unknown", 2));
}

#[test]
fn a_devices_old_keys_hold_until_it_has_used_the_new_whatever_is_lost_between() {
    let mut bench = Bench::with_nodes(&[]);
    let token = token(&mut bench, "t", json!({}));
    join(&mut bench, &token, "a", 1).unwrap();
    let rekey = |key| {
        Up::Rekey(DeviceKeys { session_key: PublicKey([key; 32]), tls_public_key: vec![key; 65] })
    };
    let accepted = |bench: &Bench| {
        let stored = directory::stored(&bench.core.state.store, &"node_a".parse().unwrap());
        Vec::from_iter(
            stored.unwrap().into_iter().flat_map(Credential::keys).map(|(key, _)| key.0[0]),
        )
    };
    let is_asked = |answers: &[Down]| matches!(&answers[0], Down::Welcome { capabilities } if *capabilities == [capability::REKEY]);
    let (peer, _) = hello(&mut bench, "a", 1, "");
    assert_eq!((say(&mut bench, &peer, rekey(2)), accepted(&bench)), (vec![], vec![1]));

    bench.core.fleet.ask_for_keys(&mut bench.core.state, &"a".parse().unwrap()).unwrap();
    bench.run();
    let answer = say(&mut bench, &peer, rekey(2));
    assert_eq!((say(&mut bench, &peer, rekey(2)), accepted(&bench)), (answer, vec![1, 2]));
    // Both ends lose power before the device has kept its new keys.
    let mut bench = bench.restart();
    let (peer, answers) = hello(&mut bench, "a", 1, "");
    assert!(is_asked(&answers));
    let [Down::Rekeyed { certificate, .. }] = &say(&mut bench, &peer, rekey(3))[..] else {
        panic!()
    };
    // And again after it has.
    let mut bench = bench.restart();
    assert_eq!(accepted(&bench), [1, 3]);
    assert!(!is_asked(&hello(&mut bench, "a", 3, "").1));
    assert_eq!(accepted(&bench), [3]);
    let shown = skerry_protocol::Digest::of(certificate).to_string();
    assert_eq!(node(&bench, "a").annotation("skerry.dev/certificate"), Some(&*shown));
}

#[test]
fn a_node_can_have_only_a_few_forms_of_an_image_made() {
    let mut bench = Bench::with_nodes(&["a"]);
    bench.apply(&deployment(1, "image: 'app:v1'"));
    let peer = bench.device("a").peer.clone();
    let codes = (0..100).map(|n| Form::Code { target: "t".into(), engine: n.to_string() });
    for form in codes.chain([Form::Wasm { base: None }]) {
        bench
            .core
            .receive(Input::Message(peer.clone(), Up::Want(Want { image: digest("v1"), form })));
    }
    let outputs = bench.core.finish_turn().unwrap().outputs;
    assert_eq!(outputs.iter().filter(|output| matches!(output, Output::Offer(..))).count(), 5);
}
