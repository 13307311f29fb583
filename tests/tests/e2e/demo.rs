//! `skerry dev --demo`, for someone who has set nothing up.

use std::collections::BTreeSet;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use skerry_tests::{Client, Pod, Process, http};

/// Waits until the demo has said all that it says, and returns that with the addresses of its URLs.
fn welcome(demo: &mut Process) -> (String, Vec<SocketAddr>) {
    let said = demo.wait_for_log("Ctrl-C");
    let urls = said.split_whitespace().filter_map(|word| word.strip_prefix("http://"));
    let urls = urls.filter(|url| !url.contains("/dashboard/"));
    let addresses = urls.map(|url| url.trim_end_matches('/').parse().unwrap()).collect();
    (said, addresses)
}

/// Each URL must answer at the first try, and for a pod of its own.
fn each_pod_answers(addresses: &[SocketAddr], pods: &[Pod]) {
    let answers: Vec<String> =
        addresses.iter().map(|address| http::get(*address, "/").unwrap()).collect();
    for pod in pods {
        let facts = format!("pod: {}\nip: {}\nnode: {}\n", pod.name(), pod.ip(), pod.node());
        assert!(answers.iter().any(|answer| answer.contains(&facts)), "{facts} {answers:?}");
    }
}

#[test]
fn the_demo_answers_stops_cleanly_and_resumes() {
    let client = Client { scratch: Arc::default(), config: None };
    let mut demo = client.scratch.spawn("demo", client.command("dev --demo"));
    let (_, addresses) = welcome(&mut demo);
    let pods = client.ready_pods("hello", 3);
    assert_eq!(pods.iter().map(Pod::node).collect::<BTreeSet<_>>().len(), 3, "{pods:?}");
    each_pod_answers(&addresses, &pods);
    client.skerry("dev").failure(&["already running"]);

    assert_eq!(demo.interrupt().code(), Some(0));
    assert!(addresses.iter().all(|address| TcpStream::connect(address).is_err()));
    let said = demo.log();
    assert!(!["WARN", "ERROR", "Warning"].iter().any(|word| said.contains(word)), "{said}");

    demo.restart();
    let (said, addresses) = welcome(&mut demo);
    each_pod_answers(&addresses, &pods);

    let suggested = said.lines().skip_while(|line| !line.starts_with("Try")).skip(1);
    let suggested: Vec<&str> = suggested.take_while(|line| !line.is_empty()).collect();
    assert!(!suggested.is_empty(), "{said}");
    for line in suggested {
        let (_program, arguments) = line.split_once("skerry ").unwrap();
        assert_ne!(client.skerry(arguments).success(), "", "{line}");
    }
    assert_eq!(demo.interrupt().code(), Some(0));
}
