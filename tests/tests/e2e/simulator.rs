//! The simulator's quick seeds. `cargo xtask simulate` runs more.

use std::process::Command;

fn simulate(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_simulate")).args(arguments).output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success(), "{out}{errors}");
    out
}

#[test]
fn the_quick_seeds_keep_every_invariant() {
    assert_eq!(simulate(&[]), "");
}

#[test]
fn a_seed_gives_the_same_run_each_time() {
    let trace = simulate(&["--replay", "4"]);
    assert!(trace.contains("fault") && trace.contains("has converged"), "{trace}");
    assert!(trace == simulate(&["--replay", "4"]));
    assert!(trace != simulate(&["--replay", "5"]));
}
