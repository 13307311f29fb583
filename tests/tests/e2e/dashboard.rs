//! The dashboard, in a real browser.

use std::sync::Arc;

use serde_json::{Value, json};
use skerry_tests::manifest::{container, deployment, pod_spec};
use skerry_tests::{Browser, Client, Cluster, Process, ensure, eventually, netns, program, run};

const TAB: char = '\u{e004}';
const ENTER: char = '\u{e007}';
const RIGHT: char = '\u{e014}';
const MARKUP: &str = "<img src=x onerror=document.title='ran'><b>bold</b> &amp;";

/// `skerry dev --demo`, with the link that it prints.
fn demo() -> (Client, Process, String) {
    let client = Client { scratch: Arc::default(), config: None };
    let mut dev = client.scratch.spawn("dev", client.command("dev --demo"));
    let said = dev.wait_for_log("Ctrl-C");
    let link = said
        .split_whitespace()
        .find(|word| word.contains("/dashboard/#login="))
        .unwrap()
        .to_owned();
    (client, dev, link)
}

/// The view that is open fits a phone. It is left in the light theme, on a desk.
fn look(browser: &Browser, name: &str) {
    browser.picture(name);
    browser.resize(390, 1300);
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), 390, "{name}");
    let colour = || browser.evaluate("getComputedStyle(document.body).backgroundColor");
    let light = colour();
    browser.click("◐");
    assert_ne!(colour(), light);
    browser.picture(&format!("{name}-phone"));
    browser.click("◐");
    browser.resize(1280, 1100);
}

#[test]
fn a_link_logs_in_once_and_a_node_is_seen_to_go_and_come_back() {
    let Some(_apart) = netns::apart() else { return };
    let (client, _dev, link) = demo();
    let Some(browser) = Browser::start(&client.scratch) else { return };
    browser.open(&link);
    browser.see(".chip", "3 online");
    assert!(!browser.evaluate("location.href").to_string().contains("login"));

    client.skerry("dev cut dev-3").success();
    browser.see(".tile.offline", "dev-3");
    browser.see("[aria-label=Offline] tr", "dev-3");
    client.skerry("scale deploy hello --replicas 0").success();
    browser.see("[aria-label^=Behind] tr", "dev-3");
    client.skerry("scale deploy hello --replicas 3").success();
    look(&browser, "fleet");
    client.skerry("dev restore dev-3").success();
    browser.see(".chip", "3 online");
    browser.see("[aria-label^=Behind]", "Every device has its assignment");

    client.skerry("label node dev-2 ring=canary").success();
    browser.fill("search", "ring=canary");
    browser.see("main", "1 device in 1 site");
    browser.see(".tile", "dev-2");
    browser.fill("search", "");
    browser.see("main", "3 devices in 1 site");
    // Past the five filters, and along the tiles.
    browser.press(&String::from_iter([TAB, TAB, TAB, TAB, TAB, TAB, RIGHT, RIGHT, ENTER]));
    browser.see("h1", "dev-3");
    browser.see("[aria-label='Link history'] tr:nth-child(2)", "Offline");
    browser.see("[aria-label=Events]", "NodeNotReady");
    browser.see("[aria-label=Memory]", "iB of ");
    browser.see("[aria-label^=Data]", "KiB");
    client.skerry("scale deploy hello --replicas 6").success();
    browser.see("[aria-label=Pods] tbody tr", "Running");
    browser.resize(1280, 1300);
    look(&browser, "device");

    client.skerry("annotate node dev-3 skerry.dev/last-stop=<b>bold</b> --overwrite").success();
    browser.see("dd", "<b>bold</b>");
    let foreign = "performance.getEntries().map((it) => it.name).filter((it) => /^http/.test(it) && !it.startsWith(origin))";
    assert_eq!(browser.evaluate(foreign), json!([]));
    assert_eq!(browser.complaints(), [Value::Null; 0]);

    let token = browser.evaluate("JSON.parse(localStorage['skerry-session']).token");
    let code = |method: &str, path: &str| {
        let options = json!({ "method": method, "headers": { "Authorization": format!("Bearer {}", token.as_str().unwrap()) } });
        browser.evaluate(&format!("fetch('{path}', {options}).then((it) => it.status)"))
    };
    assert_eq!(
        [code("GET", "/api/v1/nodes"), code("POST", "/apis/skerry.dev/v1/logins")],
        [200, 403]
    );
    browser.click("Log out");
    browser.see("h1", "Log in");
    assert_eq!(code("GET", "/api/v1/nodes"), 401);
    browser.open(&link);
    browser.see("main", "This link has been used");
    browser.picture("login");
}

#[test]
fn a_rollout_is_followed_and_steered_and_a_log_stays_text() {
    let Some(_apart) = netns::apart() else { return };
    let (client, _dev, link) = demo();
    let Some(browser) = Browser::start(&client.scratch) else { return };
    client.push_prebuilt("toolbox");
    let apply = |arguments: &[&str]| {
        let mut sign = deployment("sign", 3, pod_spec(container("toolbox:v1", arguments)));
        sign["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 1.into();
        sign["metadata"]["annotations"] =
            json!({ "skerry.dev/waves": "1, approve, 100%", "skerry.dev/wave-soak": "3s" });
        client.apply(sign);
    };
    let word = || {
        client.get("deploy sign")["spec"]["template"]["spec"]["containers"][0]["args"][1].clone()
    };
    apply(&["echo", MARKUP, "then", "tick", "0.5"]);
    browser.open(&link);
    browser.click("Workloads");
    browser.see("tr", "hello");
    browser.see("tbody tr:last-child", "Up to date");
    look(&browser, "workloads");
    browser.click("sign");
    client.ready_pods("sign", 3);
    browser.see(".log", MARKUP);
    let lines = browser.evaluate("document.querySelector('.log').innerText.split('\\n').length");
    browser.see(".log", &format!("tick {}", lines.as_u64().unwrap() + 2));
    assert_eq!(
        browser.evaluate("[document.querySelector('.log').childElementCount, document.title]"),
        json!([0, "sign · Skerry"])
    );

    apply(&["echo", "second", "then", "sleep"]);
    browser.see(".title", "Waits for approval");
    browser.see(".waves li.good", "Wave 1: up to 1");
    browser.see(".waves li.warn", "Wave 2: the rest");
    browser.see(".gauge", "1 of 3 updated");
    look(&browser, "workload");
    browser.click("Approve");
    browser.see(".title", "Up to date");
    browser.see(".log", "second");

    apply(&["echo", "broken", "then", "exit", "1"]);
    browser.see(".waves li.bad", "Wave 1: up to 1");
    browser.click("Undo");
    browser.confirm();
    browser.see("main", "Rolled back");
    assert_eq!(word(), "second");
    browser.see(".title", "Up to date");

    browser.go("workload/deployments/default/hello");
    browser.see(".gauge", "3 of 3 ready");
    browser.fill("number", &format!("2{ENTER}"));
    let before = client.ready_pods("hello", 2);
    let restarted =
        || client.get("deploy hello")["spec"]["template"]["metadata"]["annotations"].is_object();
    browser.click("Restart");
    browser.confirm();
    client.pod_that("hello", "is new", |pod| before.iter().all(|old| old.name() != pod.name()));
    assert!(restarted());
    browser.click("Undo");
    browser.confirm();
    eventually("the restart is undone", || ensure(!restarted(), "it is not"));

    browser.go(&format!("pod/default/{}", client.ready_pods("sign", 3)[0].name()));
    browser.see(".log", "second");
    look(&browser, "pod");
    assert_eq!(browser.complaints(), [Value::Null; 0]);
}

#[test]
fn over_https_a_user_sees_and_does_only_what_the_roles_allow_until_revoked() {
    let Some(_apart) = netns::apart() else { return };
    let cluster = Cluster::start();
    let (Some(browser), Some(kubectl)) = (Browser::start(&cluster.scratch), program("kubectl"))
    else {
        return;
    };
    cluster.push_prebuilt("hello");
    cluster.apply(deployment("web", 1, pod_spec(container("hello:v1", &[]))));
    cluster.skerry("user create ann -o ann.conf").success();
    let mut kubectl = cluster.scratch.isolate(kubectl);
    let bind =
        "--kubeconfig controller/admin.conf create rolebinding ann --clusterrole view --user ann";
    run(kubectl.args(bind.split(' ')), "").success();
    cluster.skerry("dashboard --as ann").failure(&["cannot be made as another"]);

    let link = cluster.skerry("--config ann.conf dashboard").success();
    assert!(link.starts_with("https://"), "{link}");
    let door = link["https://".len()..].split('/').next().unwrap();
    assert!(skerry_tests::http::get(door.parse().unwrap(), "/dashboard/").is_err());
    browser.open(link.trim());
    browser.see("#trouble", r#"User "ann" cannot list resource "nodes""#);
    browser.go("workloads/deployments/default");
    browser.click("web");
    browser.fill("number", &format!("5{ENTER}"));
    browser.see("main", r#"User "ann" cannot patch resource "deployments/scale""#);
    assert_eq!(cluster.get("deploy web")["spec"]["replicas"], 1);

    cluster.skerry("user revoke ann").success();
    browser.see("h1", "Log in");
    // By the address alone, a browser finds the page.
    browser.open(&format!("https://{door}/"));
    browser.see("main", "skerry dashboard");
}
