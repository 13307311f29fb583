use std::time::{Duration, Instant};

use skerry_sandbox::{Cpu, Exit, Program};

use crate::rig::*;

fn limited(pod: &Pod, program: &Program, mib: u64, line: &str) -> Guest {
    pod.start(program, line, |config| config.memory_limit = Some(mib * MIB))
}

#[tokio::test]
async fn passing_the_memory_limit_ends_the_guest() {
    let pod = Pod::alone();
    for program in [&*TOOLBOX, &*TOOLBOX_P1] {
        let guest =
            limited(&pod, program, 16, "alloc 12 then echo ok then sleep").printed("ok").await;
        assert!((12 * MIB..16 * MIB).contains(&guest.running.usage().memory_bytes));
        let too_much = limited(&pod, program, 16, "alloc 12 then alloc 4");
        assert_eq!(too_much.exit().await, Exit::OutOfMemory);
        assert_eq!(limited(&pod, program, 1, "echo").exit().await, Exit::OutOfMemory);
    }
}

#[tokio::test]
async fn what_the_host_holds_counts_too() {
    let pod = Pod::alone();
    for (fits, too_much) in [("handles 500", "handles 12000"), ("headers 10", "headers 200")] {
        let run = |line| limited(&pod, &TOOLBOX, 4, &format!("{line} then spin 0.05"));
        assert_eq!(run(fits).exit().await, Exit::Code(0), "{fits}");
        let hoarder = limited(&pod, &TOOLBOX, 4, &format!("{too_much} then spin"));
        assert_eq!(hoarder.exit().await, Exit::OutOfMemory, "{too_much}");
    }
}

#[tokio::test]
async fn socket_buffers_count_as_memory() {
    let pod = Pod::alone();
    let _never_reads = pod.net.listen(pod.port(9).into()).unwrap();
    let guest = pod.toolbox("tcp-send 240.0.0.1:9 1000");
    until(async || pod.net.buffered_bytes() >= 100 << 10).await;
    let with_buffers = guest.running.usage().memory_bytes;
    pod.net.detach();
    guest.exit().await;
    let idle = Pod::alone().toolbox("echo up then sleep").printed("up").await;
    assert!(with_buffers >= idle.running.usage().memory_bytes + (100 << 10));
}

#[tokio::test]
async fn without_a_memory_limit_handles_and_host_calls_are_still_bounded() {
    let pod = Pod::alone();
    assert_eq!(pod.toolbox("random 4096").result().await.unwrap(), "4096\n");
    pod.toolbox("random 2000000000").fails_with("exceeds limit").await;
    pod.toolbox("handles 100000").fails_with("resource table").await;
}

#[tokio::test]
async fn a_cpu_limit_is_never_exceeded() {
    let (pod, cpu) = (Pod::alone(), Cpu { request_millis: 100, limit_millis: Some(100) });
    let program = &*TOOLBOX;
    let started = Instant::now();
    let guest = pod.start(program, "spin", |config| config.cpu = cpu);
    until(async || guest.running.usage().cpu_time >= Duration::from_millis(200)).await;
    // About two seconds at a tenth of a core. A busy machine only makes it longer.
    assert!(started.elapsed() >= Duration::from_secs(1));
}

#[tokio::test]
async fn spinners_on_every_thread_stop_neither_each_other_nor_a_server() {
    let pod = Pod::alone();
    let spinners = [(); 4].map(|()| pod.toolbox("spin"));
    let spun = |guest: &Guest| guest.running.usage().cpu_time > Duration::from_millis(30);
    until(async || spinners.iter().all(spun)).await;
    let _server = pod.toolbox("serve 80");
    assert_eq!(pod.get("/echo+alive").await, (200, "alive\n".into()));
}

#[tokio::test]
async fn an_exec_shares_its_containers_memory_and_fails_alone() {
    let pod = Pod::alone();
    let guest = limited(&pod, &TOOLBOX, 16, "alloc 12 then echo ok then sleep").printed("ok").await;
    let alone = guest.running.usage().memory_bytes;
    assert_eq!(pod.exec(&guest, "alloc 12").exit().await, Exit::OutOfMemory);
    for _ in 0..10 {
        assert_eq!(pod.exec(&guest, "echo well").result().await.unwrap(), "well\n");
    }
    let exec = pod.exec(&guest, "echo up then sleep").printed("up").await;
    assert!(guest.running.usage().memory_bytes >= alone + MIB);
    guest.running.kill();
    assert_eq!((guest.exit().await, exec.exit().await), (Exit::Killed, Exit::Killed));
}

#[tokio::test]
async fn an_exec_shares_its_containers_cpu_limit_and_leaves_it_in_force() {
    let (pod, cpu) = (Pod::alone(), Cpu { request_millis: 100, limit_millis: Some(100) });
    let program = &*TOOLBOX;
    let started = Instant::now();
    let guest = pod.start(program, "sleep", |config| config.cpu = cpu);
    assert_eq!(pod.exec(&guest, "echo").exit().await, Exit::Code(0));
    let _spinner = pod.exec(&guest, "spin");
    until(async || guest.running.usage().cpu_time >= Duration::from_millis(200)).await;
    assert!(started.elapsed() >= Duration::from_secs(1));
}
