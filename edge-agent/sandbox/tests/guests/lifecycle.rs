use std::time::Duration;

use skerry_podnet::NetError;
use skerry_sandbox::{Exit, Stream};

use crate::rig::*;

#[tokio::test]
async fn arguments_environment_output_and_exit_code_pass_through() {
    for program in [&*TOOLBOX, &*TOOLBOX_P1] {
        let line = "echo a b then env then warn oops then exit 200";
        let guest = Pod::alone().start(program, line, |c| c.env = vec![("K".into(), "v".into())]);
        assert_eq!(guest.exit().await, Exit::Code(200));
        assert_eq!(guest.text(Stream::Stdout), "a b\nK=v\n");
        assert_eq!(guest.text(Stream::Stderr), "oops\n");

        let flood = Pod::alone().start(program, "flood 5000", |_| {}).result().await;
        assert_eq!(flood.unwrap().lines().count(), 5000);
    }
}

#[tokio::test]
async fn a_crash_comes_with_its_backtrace() {
    for program in [&*TOOLBOX, &*TOOLBOX_P1] {
        for (line, cause, frame) in
            [("trap", "unreachable", "toolbox::crash"), ("recurse", "stack", "toolbox::recurse")]
        {
            let exit = Pod::alone().start(program, line, |_| {}).exit().await;
            let Exit::Trap { message, backtrace } = &exit else { panic!("{exit}") };
            assert!(message.contains(cause) && backtrace.contains(frame), "{exit}");
        }
    }
}

#[tokio::test]
async fn kill_stops_a_guest_whatever_it_is_doing() {
    for (program, line) in [
        (&*TOOLBOX, "spin"),
        (&*TOOLBOX, "sleep"),
        (&*TOOLBOX, "tcp-echo 80"),
        (&*TOOLBOX_P1, "spin"),
        (&*TOOLBOX_P1, "sleep"),
    ] {
        let guest = Pod::alone().start(program, &format!("echo go then {line}"), |_| {});
        let guest = guest.printed("go").await;
        guest.running.kill();
        assert_eq!(guest.exit().await, Exit::Killed, "{line}");
        assert_eq!(guest.running.usage().memory_bytes, 0);
    }
}

#[tokio::test]
async fn an_ended_guest_has_let_go_of_its_port() {
    let pod = Pod::alone();
    let first = pod.toolbox("serve 80").printed("listening").await;
    pod.toolbox("serve 80").fails_with("Address in use").await;
    let first_id = pod.get("/id").await;
    first.running.kill();
    first.exit().await;

    let second = pod.toolbox("serve 80").printed("listening").await;
    assert_ne!(pod.get("/id").await, first_id);
    drop(second);
    until(async || pod.network.dial(pod.port(80)).await.is_err()).await;
}

#[tokio::test]
async fn a_graceful_stop_waits_for_open_connections_up_to_the_grace_period() {
    let pod = Pod::alone();
    let server = pod.toolbox("serve 80");
    let open = pod.dial().await;
    let (exit, answer) = tokio::join!(biased; soon(server.running.stop(Duration::from_secs(600))), async {
        assert_eq!(pod.network.dial(pod.port(80)).await.unwrap_err(), NetError::Refused);
        get(open, "/sleep+0.05+then+echo+late").await
    });
    assert_eq!((exit, answer), (Exit::Killed, (200, "late\n".into())));

    let server = pod.toolbox("serve 80");
    let _silent = pod.dial().await;
    assert_eq!(soon(server.running.stop(Duration::from_millis(20))).await, Exit::Killed);
}
