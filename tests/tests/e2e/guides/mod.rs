//! The commands of the quick start and the guides, as they are written. They name fixed ports, so each test has
//! a network of its own.

mod page;

use std::net::SocketAddr;
use std::os::unix::fs::symlink;

use skerry_tests::{
    Client, PATIENCE, checkout, ensure, eventually, foreign_guest, http, netns, program, run,
    within,
};

use self::page::Page;

fn local(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

fn answers(port: u16, text: &str) {
    eventually(&format!("port {port} answers {text:?}"), || {
        http::get(local(port), "/").and_then(|body| ensure(body.contains(text), body))
    });
}

#[test]
fn the_quick_start() {
    let Some(_apart) = netns::apart() else { return };
    let mut page = Page::read("README.md", "# Skerry", Some("## Figures"));
    let mut demo =
        page.start(&[("cargo run --release --", "skerry"), ("\ncargo xtask test ", " #")]);
    demo.wait_for_log("Ctrl-C");
    answers(30080, "Hello from Skerry");
    let said = page.run(&[]);
    assert!(said.contains("/dashboard/#login=") && said.contains("listening on port"), "{said}");
    page.client.wait_for_node("dev-3", false);
    assert_eq!(page.client.get("deploy hello")["spec"]["replicas"], 6);
}

fn first_program(language: &str, greeting: &str) {
    let Some(_apart) = netns::apart() else { return };
    let mut page = Page::read("docs/workloads.md", "## A first program", Some("## Three kinds"));
    let _dev = page.dev("--nodes 1");
    // The compilers that `build.sh` would download are installed already.
    let python =
        skerry_tests::binary("skerry").parent().unwrap().with_file_name("tools").join("python");
    symlink(python, page.client.scratch.path(".venv")).unwrap();
    symlink(checkout().join("workloads/js/node_modules"), page.client.scratch.path("node_modules"))
        .unwrap();
    let build = "ln -s ../.venv ../node_modules . && ./build.sh";
    let edits = [
        ("--lang rust", &*format!("--lang {language}")),
        ("./build.sh", build),
        ("--wait", "--wait --timeout 20m"),
    ];
    let mut forward = page.start(&edits);
    // A debug build compiles an interpreter for minutes on a busy machine.
    within(8 * PATIENCE, "the program is built and deployed", || {
        assert!(forward.is_running(), "{}", forward.log());
        ensure(forward.log().contains("Forwarding"), forward.log())
    });
    answers(8080, greeting);
    assert!(!forward.log().contains("Warning"), "{}", forward.log());
    page.client.log_with("deployment/greeter", "GET /");
}

#[test]
fn a_first_program_in_rust() {
    first_program("rust", "Hello from greeter, in Rust");
}

#[test]
fn a_first_program_in_python() {
    let Some(_) = foreign_guest("python") else { return };
    first_program("python", "Hello from greeter, in Python");
}

#[test]
fn a_first_program_in_javascript() {
    let Some(_) = foreign_guest("js") else { return };
    first_program("js", "Hello from greeter, in JavaScript");
}

#[test]
fn a_new_project_takes_any_name_that_a_service_can_have_and_overwrites_nothing() {
    let client = Client { scratch: Default::default(), config: None };
    let kept = client.scratch.write("mine/app.yaml", "kept");
    client.skerry("new mine").failure(&["mine exists already"]);
    assert_eq!(std::fs::read_to_string(kept).unwrap(), "kept");
    for name in ["My_App", "../up", "7seas"] {
        client.skerry(&format!("new {name}")).failure(&["cannot name a Service"]);
        assert!(!client.scratch.path(name).exists());
    }
    // YAML would read this one as a boolean.
    client.skerry("new no --lang js").success();
    std::fs::copy(skerry_tests::prebuilt_guest("hello"), client.scratch.path("no/app.wasm"))
        .unwrap();
    assert!(
        client.skerry("apply --dry-run=client -f no/app.yaml").success().contains("service/no ")
    );
}

#[test]
fn bash_completes_the_commands_of_both_programs() {
    let mut page = Page::read("docs/cli.md", "## Completion", Some("## Choose"));
    let script = "\nCOMP_WORDS=(skerry rollout ap) COMP_CWORD=2; _skerry skerry ap rollout; echo $COMPREPLY\n\
        source <(skerry-agent completion bash); complete -p skerry-agent\n";
    let said = page.run(&[("bash)", &format!("bash){script}"))]);
    assert!(said.starts_with("approve\ncomplete "), "{said}");
}

#[test]
fn deploying_a_fleet() {
    let Some(_apart) = netns::apart() else { return };
    let mut page =
        Page::read("docs/fleet.md", "## Start a controller", Some("## The controller's data"));
    let here = ("/var/lib/", "");
    let mut controller = page.start(&[here, ("fleet.example.com", "127.0.0.1")]);
    controller.wait_for_log("To add a device");
    let token = page.run(&[here]);
    let _agent = page.start(&[here, ("TOKEN", token.trim())]);
    let admin = Client { config: Some("skerry/admin.conf".into()), ..page.client.clone() };
    admin.wait_for_ready_nodes(1);
    assert_eq!(admin.names("nodes -l topology.kubernetes.io/zone=north").len(), 1);
}

#[test]
fn operations() {
    let Some(_apart) = netns::apart() else { return };
    let mut page = Page::read("docs/operations.md", "# Operations", None);
    let _dev = page.dev("--demo");
    for expected in [
        "dev-3",
        "listening on port",
        "dev-2 uncordoned",
        "successfully rolled out",
        "fleet.backup",
    ] {
        let said = page.run(&[]);
        assert!(said.contains(expected), "{expected} is not in {said}");
    }
}

#[test]
fn living_beside_containers() {
    let Some(_apart) = netns::apart() else { return };
    let Some(python) = program("python") else { return };
    let mut page = Page::read("docs/containers.md", "# Living", None);
    let _dev = page.dev("--nodes 1");
    // To a pod, a published port is a port of the host like any other.
    page.client.scratch.write("site/index.html", "Welcome to the container");
    let _server = page.client.scratch.spawn_with(
        "container",
        python,
        "-m http.server -b 127.0.0.1 -d site 8081",
    );
    answers(8081, "Welcome");
    assert!(page.run(&[("docker run", "true")]).contains("Welcome to the container"));
    assert!(
        page.run(&[("docker run --rm --network host curlimages/curl", "curl")])
            .contains("Hello through a host port")
    );
}

/// No chip answers here, so it ends when the pod is placed. `sensing` has the tests that read some.
#[test]
fn from_a_sensor_to_mosquitto_sub() {
    let Some(_apart) = netns::apart() else { return };
    let (Some(_), Some(_), Some(_)) =
        (foreign_guest("modbus"), program("mosquitto_sub"), program("kubectl"))
    else {
        return;
    };
    let mut page = Page::read("docs/sensors.md", "## From a sensor", Some("## Examples"));
    let (scratch, controller) =
        (page.client.scratch.clone(), "controller --data-dir c --mqtt-listen 127.0.0.1:8883");
    let mut controller = scratch.spawn("controller", page.client.command(controller));
    controller.wait_for_log("To add a device");
    let enter =
        "export SKERRY_CONFIG=$PWD/c/admin.conf KUBECONFIG=$PWD/c/admin.conf; cd thermometer\n";

    page.run(&[("SKERRY_CHECKOUT", checkout().to_str().unwrap())]);
    scratch.write("thermometer/src/main.rs", page.listing("rust"));
    scratch.write("thermometer/pod.yaml", page.listing("yaml"));
    let said = page.run(&[("cargo build", &format!("{enter}cargo build")), (" --wait", "")]);
    assert!(said.contains("pod/thermometer created"), "{said}");
    let said =
        page.run(&[("skerry user", &format!("{enter}skerry user")), ("HOST", "127.0.0.1 -d -E")]);
    assert!(said.contains("Subscribed (mid: 1): 1"), "{said}");
    let offer = page.listing("toml").replace("/dev/i2c-1", "/nonexistent/i2c-1");
    let join = format!(
        "exec skerry-agent run --settings {} --data-dir a --join $(skerry --config c/admin.conf token create)",
        scratch.write("agent.toml", offer).display()
    );
    let _agent = scratch.spawn("agent", page.shell(&join));
    let placed = "skerry --config c/admin.conf wait pod thermometer --for condition=PodScheduled --timeout 2m";
    run(&mut page.shell(placed), "").success();
}
