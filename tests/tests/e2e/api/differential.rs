//! The same requests go to Skerry and to a real kube-apiserver. Their answers, and the objects that
//! they then hold, may differ only as docs/compatibility.md says.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::{Value, json};
use skerry_tests::http::{self, Response};
use skerry_tests::{Cluster, checkout, ensure, eventually};

use super::answer::{blamed, differences, essence, parse};
use super::script::{self, Case};
use super::servers::Server;

struct Session {
    server: Server,
    /// What the latest answers said, for a later request to repeat.
    remembered: BTreeMap<&'static str, String>,
}

impl Session {
    fn send(&self, method: &str, path: &str, content_type: &str, body: &str) -> Response {
        let fill = |text: &str| {
            let remembered = self.remembered.iter();
            remembered.fold(text.to_owned(), |text, (name, value)| text.replace(name, value))
        };
        let headers = [&format!("Content-Type: {content_type}"), "User-Agent: tester/1"];
        http::request_with(self.server.address, method, &fill(path), &headers, &fill(body)).unwrap()
    }

    /// The answer, and what of it and of the stored object is compared.
    fn run(&mut self, case: &Case) -> (Response, Value) {
        let (method, content_type) = case.method_and_type();
        if case.verb == "AWAIT" {
            eventually(&case.place, || {
                let response = self.send(method, &case.path, content_type, "");
                ensure(response.body.contains(&case.body), response.body)
            });
        }
        let body = if method == "GET" { "" } else { &case.body };
        let response = self.send(method, &case.path, content_type, body);
        let metadata = &parse(&response.body)["metadata"];
        for (name, field) in
            [("$VERSION", "resourceVersion"), ("$UID", "uid"), ("$CONTINUE", "continue")]
        {
            if let Some(value) = metadata[field].as_str() {
                self.remembered.insert(name, value.to_owned());
            }
        }
        if case.verb == "GET" && case.body == "MARK" {
            self.remembered.insert("$MARK", self.remembered["$VERSION"].clone());
        }
        let mut compared = json!({ "answer": essence(&response, case.path.contains("/status")) });
        if let Some(path) = object_path(case, metadata["name"].as_str()) {
            compared["stored"] = essence(&self.send("GET", &path, content_type, ""), false);
        }
        (response, compared)
    }
}

/// Where the object is that a request wrote, or failed to.
fn object_path(case: &Case, name: Option<&str>) -> Option<String> {
    let path = case.path.split('?').next()?;
    let parent = ["/status", "/scale", "/eviction"].iter().find_map(|it| path.strip_suffix(it));
    match (case.method_and_type().0, parent) {
        ("GET", _) => None,
        // These collections hold what each server makes for itself.
        _ if ["/api/v1/configmaps", "/api/v1/namespaces"].contains(&path) && name.is_none() => None,
        // Kubernetes fills in a definition's status, and removes it, a moment later.
        _ if path.contains("/customresourcedefinitions") => None,
        ("POST", None) => Some(format!("{path}/{}", name?)),
        _ => Some(parent.unwrap_or(path).to_owned()),
    }
}

/// Where the outcomes differ. Once the codes do, the rest follows.
fn compare(
    (theirs, a): &(Response, Value),
    (ours, b): &(Response, Value),
) -> Vec<(String, String)> {
    let bodies = || format!("\n      {:.400}\n      {:.400}", theirs.body.trim(), ours.body.trim());
    if theirs.status != ours.status {
        let codes = format!("Kubernetes {}, Skerry {}{}", theirs.status, ours.status, bodies());
        return vec![(format!("{}>{}", theirs.status, ours.status), codes)];
    }
    let mut found = differences("", a, b);
    let (one, other) = (blamed(theirs), blamed(ours));
    let related = |a: &String| other.iter().any(|b| a.starts_with(b) || b.starts_with(a));
    if theirs.status == 422 && !one.is_empty() && !one.iter().any(related) {
        found.push(("blame".into(), bodies()));
    }
    found
}

/// The names in the first column of the page's table of differences.
fn listed() -> BTreeSet<String> {
    let page = fs::read_to_string(checkout().join("docs/compatibility.md")).unwrap();
    let section = page.split("\n## ").find(|it| it.starts_with("Differences that the test finds"));
    let names = section.unwrap().lines().filter_map(|row| row.strip_prefix("| `")?.split_once('`'));
    names.map(|(name, _)| name.to_owned()).collect()
}

#[test]
fn skerry_answers_as_kubernetes_does_but_for_the_listed_differences() {
    let (cases, cluster) = (script::cases(), Cluster::start());
    let Some(kubernetes) = Server::kubernetes(&cluster.scratch) else { return };
    let Some(skerry) = Server::skerry(&cluster) else { return };
    let [theirs, ours] = std::thread::scope(|scope| {
        let run = |server| {
            let mut session = Session { server, remembered: BTreeMap::new() };
            let cases = &cases;
            scope.spawn(move || cases.iter().map(|case| session.run(case)).collect::<Vec<_>>())
        };
        [kubernetes, skerry].map(run).map(|thread| thread.join().unwrap())
    });

    let mut faults = Vec::new();
    for (case, (theirs, ours)) in cases.iter().zip(theirs.iter().zip(&ours)) {
        let Case { place, verb, path, differs, .. } = case;
        let (found, expected) = (compare(theirs, ours), differs.iter().flat_map(|(_, at)| at));
        for (at, how) in &found {
            if !expected.clone().any(|part| at.contains(part)) {
                faults.push(format!("{place}: {verb} {path}: unlisted at {at}: {how}"));
            }
        }
        for part in expected.filter(|part| !found.iter().any(|(at, _)| at.contains(*part))) {
            faults.push(format!("{place}: {verb} {path}: the difference at {part} is gone"));
        }
    }
    let shown =
        cases.iter().filter_map(|case| case.differs.clone().filter(|(_, at)| !at.is_empty()));
    let (shown, listed): (BTreeSet<_>, _) = (shown.map(|(name, _)| name).collect(), listed());
    faults.extend(shown.difference(&listed).map(|name| format!("{name} is not on the page")));
    faults.extend(listed.difference(&shown).map(|name| format!("no request shows {name}")));

    let refused = theirs.iter().filter(|(response, _)| response.status >= 400).count();
    let differing = cases.iter().filter(|case| case.differs.is_some()).count();
    println!(
        "{} requests, {refused} refused by Kubernetes, {differing} with a listed difference",
        cases.len()
    );
    assert!(refused >= 100 && cases.len() - refused >= 100, "too few requests of one sort");
    assert!(faults.is_empty(), "{} faults:\n{}", faults.len(), faults.join("\n"));
}
