//! The dashboard of a large fleet, in a browser on the same cores.

use std::time::Duration;

use skerry_tests::{Browser, Cluster, Herd};

use crate::meter::{cpu_percent, millis, until};

/// The time to draw, the time to search, and the controller's load. The herd is left offline.
pub(crate) fn measure(cluster: &Cluster, herd: &mut Herd, nodes: usize) -> [f64; 3] {
    let (browser, link) =
        (Browser::start(&cluster.scratch).unwrap(), cluster.skerry("dashboard").success());
    let painted = "new Promise((then) => requestAnimationFrame(() => setTimeout(then))).then(() => document.querySelectorAll('.tile').length)";
    let until_tiles = |count: usize| until(|| browser.evaluate(painted) == count);
    let drawn = millis(|| {
        browser.open(link.trim());
        until_tiles(nodes);
    });
    let load = cpu_percent(&cluster.controller, Duration::from_secs(25));
    let searched = millis(|| {
        browser.fill("search", "topology.kubernetes.io/zone=site-7");
        until_tiles(10);
    });
    browser.fill("search", "");
    for (view, sign) in [
        ("workloads", "app-0"),
        ("workload/daemonsets/default/gateway", "Running"),
        ("device/herd-7", "Running"),
    ] {
        browser.go(view);
        browser.see("tr", sign);
        browser.picture(&format!("{}-{nodes}", view.split('/').next().unwrap()));
    }
    browser.go("fleet");
    herd.disconnect();
    browser.see("[aria-label=Offline]", "more.");
    browser.picture(&format!("fleet-{nodes}"));
    browser.resize(390, 1300);
    browser.picture(&format!("fleet-{nodes}-phone"));
    [drawn, searched, load]
}
