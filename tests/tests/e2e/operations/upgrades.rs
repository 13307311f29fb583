//! Upgrades of agents over MQTT.

use std::fs;
use std::path::Path;
use std::process::Command;

use skerry_tests::{Agent, Cluster, binary, ensure, eventually, program, run};

use crate::support::web;

/// Starts the agent again as another program.
fn reinstall(cluster: &Cluster, agent: &mut Agent, program: &Path) {
    agent.process.kill();
    let mut command = cluster.scratch.isolate(Command::new(program));
    command
        .args(["run", "--host-address", &agent.address.to_string(), "--data-dir"])
        .arg(&agent.data_dir);
    agent.process = cluster.scratch.spawn(&agent.name, command);
    agent.process.wait_for_log("connected to the controller");
}

fn runs(agent: &Agent, program: &Path) -> Result<(), String> {
    let running =
        fs::read(format!("/proc/{}/exe", agent.process.id())).map_err(|it| it.to_string())?;
    ensure(running == fs::read(program).unwrap(), "another program")
}

fn states(cluster: &Cluster) -> Vec<String> {
    let status = cluster.skerry("upgrade status -o json").json();
    status["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["state"].as_str().unwrap().into())
        .collect()
}

/// One that the faulty release can have compile for it.
fn agent_for_faults(cluster: &Cluster, name: &str, fault: &str) -> Agent {
    let mut agent = cluster.add_agent(name);
    agent.process.set_env("REAL_AGENT", binary("skerry-agent"));
    agent.process.set_env("FAULT", fault);
    agent.process.restart();
    agent.process.wait_for_log("connected to the controller");
    agent
}

#[test]
fn a_good_agent_arrives_as_a_delta_and_outlasts_a_power_cut() {
    let Some(mut strip) = program("strip") else { return };
    let (cluster, mut first) = web::one_node();
    // Two releases that differ in a few bytes, and are of about the size of real ones.
    let old = cluster.scratch.path("old");
    run(strip.arg("-o").arg(&old).arg(binary("skerry-agent")), "").success();
    let new = cluster.scratch.write("new", [fs::read(&old).unwrap(), b"next".into()].concat());
    let (mut away, fixed) =
        (cluster.add_agent("away"), cluster.add_agent_with("fixed", &["--no-upgrades"]));
    reinstall(&cluster, &mut first, &old);
    reinstall(&cluster, &mut away, &old);
    let server = web::start_server(&cluster, &first, "web", 8080);
    away.process.kill();
    cluster.wait_for_node("away", false);

    let command =
        format!("upgrade {} --all --base {} --soak 2s --no-wait", new.display(), old.display());
    let begun = cluster.skerry(&command);
    assert!(begun.stderr.contains("node fixed is left out"), "{}", begun.stderr);
    begun.success();
    cluster.skerry(&command).failure(&["under way"]);
    eventually("the first is done", || {
        ensure(states(&cluster) == ["Offline", "Done"], states(&cluster))
    });
    runs(&first, &new).unwrap();
    web::instance(server);
    let log = first.process.log();
    assert!(log.contains("fetched the new agent as a delta") && log.contains("KiB"), "{log}");
    first.process.restart();
    eventually("it starts as the new agent", || runs(&first, &new));
    web::instance(server);

    // The installed program passes over a setting that may be the new one's.
    let later = cluster.scratch.write("later.toml", "of-a-later-release = true");
    first.process.set_env("SKERRY_SETTINGS", later);
    first.process.restart();
    first.process.wait_for_log("connected to the controller");
    runs(&first, &new).unwrap();
    // It also steps in for an upgraded agent that keeps ending.
    eventually("the installed agent runs", || {
        first.process.restart();
        first.process.wait_for_log("started; pods in the cache");
        runs(&first, &old)
    });
    web::instance(server);

    away.process.restart();
    eventually("the other follows", || {
        ensure(states(&cluster) == ["Done", "Done"], states(&cluster))
    });
    assert!(cluster.skerry("upgrade status").success().starts_with("Finished\n"));
    runs(&away, &new).and(runs(&fixed, &binary("skerry-agent"))).unwrap();
}

#[test]
fn a_crashing_agent_undoes_itself_and_stops_the_rollout() {
    let cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    let [first, second] = ["a", "b"].map(|name| agent_for_faults(&cluster, name, "crash"));
    let [server, other] =
        [&first, &second].map(|it| web::start_server(&cluster, it, &it.name, 8080));
    let untouched = web::instance(other);

    let faulty = env!("CARGO_BIN_EXE_faulty-agent");
    cluster.skerry(&format!("upgrade {faulty} --all")).failure(&["failed on node a", "SIGABRT"]);
    assert_eq!(states(&cluster), ["Failed", "Untouched"]);
    runs(&first, &binary("skerry-agent")).unwrap();
    web::instance(server);
    let log = first.process.log();
    for line in ["finds code for 2 engines", "the cache is put back", "pods in the cache: 1"] {
        assert_eq!(log.matches(line).count(), 1, "{line}: {log}");
    }
    assert_eq!(web::instance(other), untouched);
    cluster.event("a", "UpgradeFailed");
}

#[test]
fn an_agent_that_hangs_is_given_up_also_across_a_power_cut() {
    let mut cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    let mut agent = agent_for_faults(&cluster, "pi", "hang");
    let server = web::start_server(&cluster, &agent, "web", 8080);
    let upgrade = format!("upgrade {} --all", env!("CARGO_BIN_EXE_faulty-agent"));
    cluster.skerry(&format!("{upgrade} --within 2s")).failure(&["after 2 s"]);
    web::instance(server);

    cluster.skerry(&format!("{upgrade} --no-wait")).success();
    // The first cut is put down to the power, and the second to the new agent.
    for earlier_trials in [1, 0] {
        eventually("a trial has begun", || {
            let log = agent.process.log();
            ensure(log.matches("the faulty agent hangs").count() > earlier_trials, log)
        });
        cluster.controller.kill();
        agent.process.restart();
        web::instance(server);
        cluster.restart_controller();
    }
    eventually("it has failed", || ensure(states(&cluster) == ["Failed"], states(&cluster)));
}

#[test]
fn a_program_for_another_architecture_or_a_damaged_one_is_refused_before_the_swap() {
    let (cluster, agent) = web::one_node();
    let server = web::start_server(&cluster, &agent, "web", 8080);
    let instance = web::instance(server);
    let whole = fs::read(env!("CARGO_BIN_EXE_faulty-agent")).unwrap();
    let changed =
        |at: usize, bytes: &[u8]| [&whole[..at], bytes, &whole[at + bytes.len()..]].concat();
    let other = if cfg!(target_arch = "aarch64") { 62 } else { 183 };
    for (bytes, phrases) in [
        (changed(18, &[other]), ["node solo is", "and the agent is for"]),
        (whole[..whole.len() / 2].to_vec(), ["cannot use", "cut short"]),
        (b"\x1f\x8b".to_vec(), ["cannot use", "not a Linux program"]),
        // Its entry point.
        (changed(24, &[0; 8]), ["failed on node solo", "it is damaged"]),
    ] {
        let file = cluster.scratch.write("agent", bytes);
        cluster.skerry(&format!("upgrade {} --all", file.display())).failure(&phrases);
    }
    assert_eq!(web::instance(server), instance);
}
