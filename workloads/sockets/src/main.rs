//! A test guest for `wasi:sockets`, which runs alike on Skerry's sockets and on wasmtime's own.
//!
//! | Command                 | What it does                                                       |
//! |-------------------------|--------------------------------------------------------------------|
//! | `probe IP`              | Talks to itself at that IPv4 address, and prints what it observes  |
//! | `probe-ipv6`            | The same at `::1`                                                  |
//! | `hoard tcp`, `hoard udp`| Makes sockets until it is refused, says so, and keeps them         |
//! | `hoard ADDRESS`         | The same with connections, which it never reads                    |
//! | `deaf ADDRESS`          | Accepts connections, and never reads them                          |
//! | `sink ADDRESS`          | Reads all that each client sends, and answers with its length      |
//! | `pour ADDRESS SECONDS`  | Sends to a `sink`, and prints `rate` and the bytes a second        |
//! | `echo ADDRESS`          | Sends each client's bytes back                                     |
//! | `ping ADDRESS SECONDS`  | Prints `rate` and the round trips a second to an `echo`            |
//! | `http ADDRESS`          | Answers every HTTP request with a short text, with keep-alive      |
//!
//! A server prints `listening` once it is.

mod hog;
mod load;
mod probe;
mod raw;

use std::str::FromStr;
use std::time::Duration;

fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let seconds = |word| Duration::from_secs(parse(word));
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["probe", ip] => probe::ipv4(parse(ip)),
        ["probe-ipv6"] => probe::ipv6(),
        ["hoard", "tcp"] => hog::hoard(|| raw::create_tcp_socket(raw::V4)),
        ["hoard", "udp"] => hog::hoard(|| raw::create_udp_socket(raw::V4)),
        ["hoard", to] => hog::hoard(|| raw::connect(raw::create_tcp_socket(raw::V4)?, parse(to))),
        ["deaf", at] => hog::deaf(parse(at)),
        ["sink", at] => load::sink(parse(at)),
        ["pour", to, time] => load::pour(parse(to), seconds(time)),
        ["echo", at] => load::echo(parse(at)),
        ["ping", to, time] => load::ping(parse(to), seconds(time)),
        ["http", at] => load::http(parse(at)),
        _ => panic!("unknown command"),
    }
}

fn parse<T: FromStr>(word: &str) -> T {
    word.parse().unwrap_or_else(|_| panic!("bad argument: {word}"))
}
