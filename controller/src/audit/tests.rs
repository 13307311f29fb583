use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};
use skerry_protocol::api::Method::{self, Delete, Get, Post, Put};

use super::*;
use crate::api::APPLY_PATH;
use crate::json::{Json, to_bytes};

const PODS: &str = "/api/v1/namespaces/a/pods";

fn call(request: Request, code: u16, answer: Value) -> Call {
    Call { origin: Origin::Mqtt, user: "ann".into(), request, code, answer: to_bytes(&answer) }
}

fn deletion(name: impl std::fmt::Display, code: u16) -> Call {
    call(Request::new(Delete, format!("{PODS}/{name}")), code, Value::Null)
}

fn brief(call: &Call) -> Vec<String> {
    let brief = |it: Entry| {
        let dry = if it.dry_run { " (dry)" } else { "" };
        format!("{} {}|{}|{}|{}{dry}", it.verb, it.resource, it.namespace, it.name, it.detail)
    };
    Entry::of(call).into_iter().map(brief).collect()
}

fn read(audit: &Audit, wanted: &Wanted) -> Vec<Value> {
    let mut bytes = Vec::new();
    let keep = |piece| {
        bytes.extend(piece);
        Ok(())
    };
    audit.copy(wanted, keep).unwrap();
    String::from_utf8(bytes).unwrap().lines().map(|line| line.parse().unwrap()).collect()
}

fn names(entries: &[Value]) -> Vec<&str> {
    entries.iter().map(|entry| entry["name"].text()).collect()
}

#[test]
fn what_is_recorded_and_how_it_reads() {
    let request = |method: Method, target: &str| {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let params = query.split('&').filter_map(|pair| pair.split_once('='));
        params.fold(Request::new(method, path), |it, (name, value)| it.with_param(name, value))
    };
    for (method, target, want) in [
        (Get, "/api/v1/namespaces/a/pods/p/log", None),
        (Post, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", None),
        (Post, PODS, Some("create pods|a|made|")),
        (Delete, "/api/v1/namespaces/a/pods?labelSelector=x", Some("deletecollection pods|a||x")),
        (
            Put,
            "/apis/apps/v1/namespaces/a/deployments/d/scale?dryRun=All",
            Some("update deployments.apps/scale|a|d| (dry)"),
        ),
        (
            Get,
            "/api/v1/namespaces/a/pods/p/exec?command=login&command=hunter2&dryRun=All",
            Some("create pods/exec|a|p|login"),
        ),
        (
            Post,
            "/api/v1/namespaces/a/pods/p/portforward?port=80",
            Some("create pods/portforward|a|p|80"),
        ),
        (
            Post,
            "/api/v1/namespaces/a/serviceaccounts/s/token?dryRun=All",
            Some("create serviceaccounts/token|a|s|"),
        ),
        (
            Post,
            "/apis/skerry.dev/v1/restore/resume?dryRun=All",
            Some("create restore.skerry.dev||resume|"),
        ),
        (Get, "/apis/skerry.dev/v1/backup", Some("export backup.skerry.dev|||")),
        (Put, "/api/v1/../\x1b[2J", Some(r"put /api/v1/../\u{1b}[2J|||")),
    ] {
        let call = call(request(method, target), 200, json!({ "metadata": { "name": "made" } }));
        let entries = concerns(&call.request).then(|| brief(&call).join("\n"));
        assert_eq!(entries.as_deref(), want, "{target}");
    }
    assert!(Entry::of(&deletion("\u{9b}".repeat(1 << 20), 404))[0].line().len() < 2048);
}

#[test]
fn an_apply_names_what_it_changed() {
    let object = |name: usize| json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": name.to_string() } });
    let apply = |count, code, answer| {
        let body = to_bytes(&json!({ "items": Value::from_iter((0..count).map(object)) }));
        brief(&call(Request::new(Post, APPLY_PATH).with_body("", body), code, answer))
    };
    let results = |actions: &[&str]| {
        let results = actions.iter().map(|action| json!({ "action": action, "namespace": "a" }));
        json!({ "results": Value::from_iter(results) })
    };
    assert_eq!(apply(2, 200, results(&["unchanged", "created"])), ["apply secrets|a|1|created"]);
    assert_eq!(apply(2, 200, results(&["unchanged"; 2])), ["apply |||unchanged"]);
    assert_eq!(apply(100, 200, results(&["configured"; 100])).len(), 100);
    let refused = apply(100, 422, json!({ "errors": [{ "document": 70 }] }));
    assert_eq!((&*refused[0], &*refused[20]), ("apply secrets|default|70|", "apply |||80 more"));
    assert_eq!(apply(0, 400, Value::Null), ["apply |||"]);
}

#[test]
fn the_log_is_bounded_and_refusals_push_out_nothing_that_was_done() {
    const BYTES: u64 = 32 << 10;
    let dir = tempfile::tempdir().unwrap();
    let audit = Audit::new(dir.path(), BYTES);
    (0..1000).for_each(|name| audit.write(&deletion(name, 200)));
    let done = read(&audit, &Wanted::default());
    let kept: Vec<_> = (1000 - done.len()..1000).map(|name| name.to_string()).collect();
    assert!(names(&done) == kept && done.len() > 100, "{done:?}");

    (0..1000).for_each(|_| audit.write(&deletion("refused", 403)));
    audit.write(&deletion("last", 200));
    let all = read(&audit, &Wanted::default());
    assert!(all.contains(&done[done.len() / 2]));
    let tail = read(&audit, &Wanted { tail: Some(2), ..Wanted::default() });
    assert_eq!(names(&tail), ["refused", "last"]);
    assert_eq!(read(&audit, &Wanted { user: Some("bob".into()), ..Wanted::default() }).len(), 0);

    let files: Vec<_> =
        dir.path().read_dir().unwrap().map(|it| it.unwrap().metadata().unwrap()).collect();
    assert!(files.iter().map(|file| file.len()).sum::<u64>() <= BYTES);
    assert!(files.iter().all(|file| file.mode() & 0o777 == 0o600));
}

#[test]
fn a_torn_line_costs_no_other_and_lines_that_are_left_out_are_counted() {
    let dir = tempfile::tempdir().unwrap();
    let (audit, path) = (Audit::new(dir.path(), 1 << 20), dir.path().join("accepted.log"));
    fs::create_dir(&path).unwrap();
    (0..3).for_each(|_| audit.write(&deletion("lost", 200)));
    fs::remove_dir(&path).unwrap();
    fs::write(&path, "{\"version\":1,\"ti\0\0").unwrap();
    audit.write(&deletion("kept", 200));
    let entries = read(&audit, &Wanted::default());
    assert_eq!((names(&entries), entries[0]["omitted"].count()), (vec!["kept"], 3));

    (0..5000).for_each(|_| audit.write(&deletion("stranger", 401)));
    audit.write(&deletion("known", 403));
    let entries = read(&audit, &Wanted::default());
    let omitted: u32 = entries[1..].iter().map(|entry| entry["omitted"].count()).sum();
    assert!(entries.len() < 500 && entries.len() - 2 + omitted as usize == 5000);
}
