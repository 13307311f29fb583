//! A fleet of three architectures, two of them under qemu.

use std::net::SocketAddr;
use std::process::{Command, Stdio};

use skerry_tests::manifest::deployment;
use skerry_tests::{Cluster, Pod, Scratch, binary, ensure, eventually, program};

use super::{cross_built, start};
use crate::support::pods::ask;
use crate::support::{files, web};

const PORT: u16 = 8080;

/// The agents for 64-bit and 32-bit ARM, on the oldest processors that they are for. The first
/// is told that pages have 16 KiB, as on a Pi 5.
fn arm_agents() -> Option<[Command; 2]> {
    let emulated = |qemu, cpu, page, triple| {
        let mut command = program(qemu)?;
        command
            .args(["-cpu", cpu, "-p", page])
            .arg(cross_built(&format!("{triple}/emulated/skerry-agent"))?);
        Some(command)
    };
    Some([
        emulated("qemu-aarch64", "cortex-a53", "16384", "aarch64-unknown-linux-gnu")?,
        emulated("qemu-arm", "cortex-a7", "4096", "armv7-unknown-linux-gnueabihf")?,
    ])
}

/// `doors` has the host port of each of `pods`.
fn all_call_each_other(doors: &[SocketAddr], pods: &[&Pod]) {
    for (door, caller) in doors.iter().zip(pods) {
        for called in pods.iter().filter(|pod| pod.name() != caller.name()) {
            eventually(
                &format!("the pod on {} reaches that on {}", caller.node(), called.node()),
                || {
                    let url = format!("http://{}/env+POD_NAME+then+peer", called.ip());
                    let answer = web::get_through(*door, &url)?;
                    ensure(answer.split_whitespace().eq([called.name(), caller.ip()]), answer)
                },
            );
        }
    }
}

#[test]
fn one_image_runs_on_three_architectures_that_call_each_other_and_restart_offline() {
    let Some([arm64, arm]) = arm_agents() else { return };
    let mut cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    let native = Command::new(binary("skerry-agent"));
    let nodes = [("amd64", "cranelift"), ("arm64", "cranelift"), ("arm", "pulley")];
    // qemu does not follow a program into its children, so the agents cannot start their compilers.
    let (mut agents, doors): (Vec<_>, Vec<_>) = ([native, arm64, arm].into_iter().zip(nodes))
        .map(|(agent, (name, _))| start(&cluster, agent, name, &["--compile", "controller"]))
        .map(|(process, address)| (process, SocketAddr::from((address, PORT))))
        .unzip();
    cluster.wait_for_ready_nodes(3);
    for (name, engine) in nodes {
        let selector = format!("kubernetes.io/arch={name},skerry.dev/engine={engine}");
        assert_eq!(cluster.names(&format!("nodes -l {selector}")), [name]);
    }

    cluster.apply(deployment("web", 3, web::on_host_port(PORT)));
    let pods = cluster.ready_pods("web", 3);
    let pods = nodes.map(|(name, _)| pods.iter().find(|pod| pod.node() == name).unwrap());
    let image = |pod: &Pod| pod.container("main")["imageID"].as_str().unwrap().to_owned();
    assert!(pods.iter().all(|pod| image(pod) == image(pods[0])), "{pods:?}");
    all_call_each_other(&doors, &pods);

    // Growing past its reservation, and catching a crash, each take another way on each processor.
    for (door, pod) in doors.iter().zip(pods) {
        let before = web::instance(*door);
        assert_eq!(ask(*door, "alloc 12 then id").unwrap().lines().last(), before.lines().last());
        assert!(ask(*door, "trap").is_err());
        cluster.log_with(&format!("{} --previous", pod.name()), "crash");
    }
    let before: Vec<_> = doors.iter().map(|door| web::instance(*door)).collect();
    all_call_each_other(&doors, &pods);

    cluster.controller.kill();
    agents.iter_mut().for_each(|agent| agent.restart());
    for (door, before) in doors.iter().zip(before) {
        assert_ne!(web::instance(*door), before);
    }
    all_call_each_other(&doors, &pods);
}

#[test]
fn the_arm_agents_own_compilers_make_code_that_they_can_load() {
    let scratch = Scratch::default();
    // local.get 0, i32.load, local.set 0
    scratch.write("wasm", files::module(&[0], &[1, 0, 1], &[0x20, 0, 0x28, 2, 0, 0x21, 0]));
    for (index, agent) in arm_agents().into_iter().flatten().enumerate() {
        let (mut command, code) = (scratch.isolate(agent), format!("code-{index}"));
        command.args(["compile", "--memory=2000000000", "wasm", &code]).stdin(Stdio::piped());
        let mut child = command.spawn().unwrap();
        // The compiler ends when its standard input does, and succeeds only if its code loads.
        let _lifeline = child.stdin.take();
        assert!(child.wait().unwrap().success());
        assert!(std::fs::read(scratch.path(code)).unwrap().starts_with(b"\x7fELF"));
    }
}
