//! GPIO, against `tests/fixtures/devices/gpio_chip.c`. Debian's kernel has neither gpio-sim nor gpio-mockup.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use skerry_tests::{Agent, Cluster, PATIENCE, checkout, eventually, program, run};

use super::{Console, console_pod, example, with_console};

const BUTTON: &str =
    "line 17 INPUT ACTIVE_LOW BIAS_PULL_UP EDGE_RISING EDGE_FALLING, debounce 20000, value 0";

struct Chip(UnixListener);

/// The kernel's end of a request.
struct Line(BufReader<UnixStream>);

impl Chip {
    /// With an agent that offers two of its lines.
    fn with_agent(cluster: &Cluster) -> Option<(Self, Agent)> {
        let (scratch, mut cc) = (&cluster.scratch, program("cc")?);
        cc.args(["-shared", "-fPIC", "-o"]).arg(scratch.path("chip.so"));
        run(cc.arg(checkout().join("tests/fixtures/devices/gpio_chip.c")), "").success();
        let (chip, lines) =
            (scratch.write("chip", ""), UnixListener::bind(scratch.path("lines")).unwrap());
        lines.set_nonblocking(true).unwrap();
        let offers = [("button", 17), ("led", 27)]
            .map(|(name, line)| format!("--device={name}=gpio:{}:{line}", chip.display()));
        let mut agent = cluster.add_agent_with("pi", &offers.each_ref().map(String::as_str));
        agent.process.set_env("GPIO_CHIP", chip.parent().unwrap());
        agent.process.set_env("LD_PRELOAD", scratch.path("chip.so"));
        agent.process.restart();
        Some((Self(lines), agent))
    }

    #[track_caller]
    fn expect(&self, request: &str) -> Line {
        let (stream, _) =
            eventually("a line is requested", || self.0.accept().map_err(|it| it.to_string()));
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut line = Line(BufReader::new(stream));
        assert_eq!(line.next(), request);
        line
    }
}

impl Line {
    /// Empty once the line has been given back.
    fn next(&mut self) -> String {
        let mut text = String::new();
        self.0.read_line(&mut text).unwrap();
        text.trim_end().to_owned()
    }

    /// A `gpio_v2_line_event`.
    fn edge(&mut self, is_rising: bool, nanoseconds: u64) {
        let fields =
            [if is_rising { 1u32 } else { 2 }, 17, 1, 1, 0, 0, 0, 0, 0, 0].map(u32::to_ne_bytes);
        self.0
            .get_mut()
            .write_all(&[&nanoseconds.to_ne_bytes(), fields.as_flattened()].concat())
            .unwrap();
    }
}

#[test]
fn the_button_example_drives_its_led_and_gives_both_lines_back() {
    let (cluster, Some(example)) = (Cluster::start(), example("button")) else { return };
    let Some((chip, _agent)) = Chip::with_agent(&cluster) else { return };
    cluster.scratch.write("active-17", "");
    cluster.apply(example);
    let (mut button, mut led) =
        (chip.expect(BUTTON), chip.expect("line 27 OUTPUT, debounce 0, value 1"));
    [false, true, false].into_iter().for_each(|is_pressed| button.edge(is_pressed, 0));
    assert_eq!([(); 3].map(|()| led.next()), ["value 0", "value 1", "value 0"]);
    cluster.skerry("delete pod button").success();
    assert_eq!([button.next(), led.next()], ["", ""]);
}

#[test]
fn lines_fail_while_their_chip_is_away_and_work_when_it_is_back() {
    let Some(cluster) = with_console(Cluster::start()) else { return };
    let Some((chip, agent)) = Chip::with_agent(&cluster) else { return };
    cluster.apply(console_pod("app", 8080, &[], &["button", "led"]));
    let mut app = Console::at(agent.port(8080));
    app.ok("input button");
    app.ok("output led");
    let lines = [chip.expect(BUTTON), chip.expect("line 27 OUTPUT, debounce 0, value 0")];
    assert_eq!(app.ok("edge 10"), "");

    fs::remove_file(cluster.scratch.path("chip")).unwrap();
    drop(lines);
    for call in ["edge 60000", "edge 0", "set 1", "set 1"] {
        app.fails(call, "Gone", "is not there");
    }
    cluster.scratch.write("chip", "");
    app.ok("set 1");
    let _led = chip.expect("line 27 OUTPUT, debounce 0, value 1");
    app.send("edge 60000");
    let mut button = chip.expect(BUTTON);
    button.edge(true, 1234);
    assert_eq!(app.answer(), "ok true 1234");
}
