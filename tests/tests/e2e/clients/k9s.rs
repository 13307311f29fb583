//! k9s, on a terminal that `script` gives it.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Child, Stdio};

use skerry_tests::{Cluster, ensure, eventually, manifest, program};

use super::tool;

/// When `script` ends, its terminal hangs up on k9s.
struct Session(Child);

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn k9s_lists_pods_and_shows_a_log() {
    let cluster = Cluster::start();
    let (Some(k9s), Some(mut script)) = (program("k9s"), tool(&cluster, "script")) else { return };
    let _agent = cluster.add_agent("lighthouse");
    cluster.push_prebuilt("toolbox");
    let container =
        manifest::container("toolbox:v1", &["echo", "words-of-the-keeper", "then", "sleep"]);
    cluster.apply(manifest::pod("beacon", manifest::pod_spec(container)));
    cluster.ready_pods("beacon", 1);

    let scratch = &cluster.scratch;
    scratch.write("k9s/config.yaml", "k9s:\n  skipLatestRevCheck: true\n");
    let screen = scratch.path("screen");
    script.env("K9S_CONFIG_DIR", scratch.path("k9s")).env("K9S_LOGS_DIR", scratch.path("k9s"));
    script.env("K9S", k9s.get_program()).env("TERM", "xterm-256color").env("USER", "tester");
    let start = r#"stty cols 200 rows 40; exec "$K9S" --splashless -n default -c pods"#;
    script.args(["--quiet", "--flush", "--command", start, "/dev/null"]);
    script.stdin(Stdio::piped()).stdout(File::create(&screen).unwrap());
    let mut session = Session(script.spawn().unwrap());
    let shows = |words: &[&str]| {
        eventually(&format!("k9s shows {words:?}"), || {
            let drawn = String::from_utf8_lossy(&fs::read(&screen).unwrap()).into_owned();
            let log = fs::read_to_string(scratch.path("k9s/k9s.log"));
            ensure(words.iter().all(|word| drawn.contains(word)), (log, &drawn))
        });
    };
    shows(&["beacon", "Running", "lighthouse"]);
    session.0.stdin.as_mut().unwrap().write_all(b"l").unwrap();
    shows(&["words-of-the-keeper"]);
}
