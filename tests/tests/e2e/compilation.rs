//! Who compiles an image, how often, and within what.

use std::fs;

use serde_json::json;
use skerry_tests::manifest::{deployment, pod_spec};
use skerry_tests::{Agent, Cluster, prebuilt_guest};

use crate::support::files::{self, push_bytes};
use crate::support::pods::{ask, launch, server, toolbox, waits, warned};
use crate::support::web;

/// How often the agent has compiled since its latest start.
fn compilations(agent: &Agent) -> usize {
    let log = agent.process.log();
    log.matches("compiled the image").count() - log.matches("controller compiled the image").count()
}

#[test]
fn a_digest_is_compiled_once_unless_its_code_is_damaged() {
    let (cluster, mut agent) = web::one_node();
    cluster.push(&prebuilt_guest("toolbox"), "alias:v7");
    cluster.apply(deployment(
        "many",
        5,
        pod_spec(toolbox("sleep", json!({ "image": "alias:v7" }))),
    ));
    let single = web::start_server(&cluster, &agent, "single", 8080);
    cluster.ready_pods("many", 5);
    assert_eq!(compilations(&agent), 1);

    agent.process.restart();
    web::instance(single);
    assert_eq!(compilations(&agent), 0);

    agent.process.kill();
    let [code] = &files::with_extension(&agent.data_dir, "code")[..] else {
        panic!("not one file")
    };
    let mut bytes = fs::read(code).unwrap();
    bytes[10_000] ^= 1;
    fs::write(code, bytes).unwrap();
    agent.process.restart();
    web::instance(single);
    assert_eq!(compilations(&agent), 1);
}

/// A valid module whose `_start` is one enormous function.
fn hungry_module() -> Vec<u8> {
    // local.get 0, i32.load, local.set 0
    let step = [0x20, 0, 0x28, 2, 0, 0x21, 0];
    files::module(&[0], &[1, 0, 1], &step.repeat(1_000_000))
}

#[test]
fn a_module_that_blows_the_compile_cap_harms_nothing_else() {
    let cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    cluster.push_prebuilt("toolbox-p1");
    push_bytes(&cluster, "hungry:v1", &hungry_module());
    let agent =
        cluster.add_agent_with("solo", &["--compile", "device", "--compile-memory", "64Mi"]);
    let neighbour = web::start_server(&cluster, &agent, "neighbour", 8080);
    let before = web::instance(neighbour);

    launch(&cluster, "hungry", toolbox("", json!({ "image": "hungry:v1" })), json!({}));
    waits(&cluster, "hungry", "CreateContainerError", "more than the 64 MiB");
    warned(&cluster, "hungry", "Failed", "--compile-memory");
    assert_eq!(ask(neighbour, "id").unwrap(), before);
    launch(&cluster, "next", toolbox("sleep", json!({ "image": "toolbox-p1:v1" })), json!({}));
    cluster.ready_pods("next", 1);
}

#[test]
fn the_controller_compiles_for_a_node_that_asks_and_the_code_then_needs_no_link() {
    let mut cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    let start = |who: &str| {
        let agent = cluster.add_agent_with(who, &["--compile", who, "--compile-memory", "1Mi"]);
        launch(&cluster, who, server(8080, json!({})), json!({ "nodeName": who }));
        agent
    };
    // Neither node has the memory to compile anything.
    let (_device, mut asker) = (start("device"), start("controller"));
    waits(&cluster, "device", "CreateContainerError", "--compile controller");
    let first = web::instance(asker.port(8080));
    assert_eq!(compilations(&asker), 0);

    cluster.controller.kill();
    asker.process.restart();
    assert_ne!(web::instance(asker.port(8080)), first);
}

#[test]
fn the_controllers_compiler_emits_code_for_either_architecture() {
    let scratch = skerry_tests::Scratch::default();
    for (target, elf_machine) in
        [("aarch64-unknown-linux-gnu", 183), ("x86_64-unknown-linux-gnu", 62)]
    {
        let mut command = scratch.command("skerry");
        command.args(["compile", "--memory=2000000000", "--target", target]);
        command
            .arg(skerry_tests::prebuilt_guest("hello"))
            .arg("code")
            .stdin(std::process::Stdio::piped());
        let mut child = command.spawn().unwrap();
        // The compiler ends when its standard input does.
        let _lifeline = child.stdin.take();
        assert!(child.wait().unwrap().success());
        assert_eq!(std::fs::read(scratch.path("code")).unwrap()[18..20], [elf_machine, 0]);
    }
}
