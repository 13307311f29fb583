//! A test guest that does what its arguments say. `then` joins commands, as in
//! `echo hi then sleep 0.5 then exit 3`. A command that fails prints `error: ...` to standard
//! error, and the program exits with 1.
//!
//! | Command               | What it does                                                      |
//! |-----------------------|-------------------------------------------------------------------|
//! | `echo WORD...`        | Prints the words                                                  |
//! | `warn WORD...`        | Prints the words to standard error                                |
//! | `log WORD...`         | Prints the words to standard output, even under `serve`           |
//! | `env [NAME]`          | Prints one variable's value, or all as `NAME=value`               |
//! | `id`                  | Prints a random number chosen at start, which a restart changes   |
//! | `exit CODE`           | Exits                                                             |
//! | `trap`                | Crashes in a function named `crash`                               |
//! | `recurse`             | Overflows the stack                                               |
//! | `sleep [SECONDS]`     | Sleeps, by default for ever. Fractions are allowed                |
//! | `spin [SECONDS]`      | Computes, by default for ever and without any host call           |
//! | `primes LIMIT`        | Counts those below it, and prints how many microseconds that took |
//! | `alloc MIB`           | Takes memory, fills it and keeps it                               |
//! | `flood [LINES]`       | Prints `line 1`, `line 2` and so on, by default for ever          |
//! | `tick SECONDS`        | Prints `tick 1`, `tick 2` and so on at that interval, for ever    |
//! | `cat PATH`            | Prints a file, or with `-` the input                              |
//! | `ls PATH`             | Prints a directory's names, sorted                                |
//! | `write PATH WORD...`  | Replaces a file with the words and a newline                      |
//! | `append PATH WORD...` | Adds the words and a newline to a file                            |
//! | `fill PATH KIB`       | Replaces a file with that many zeros                              |
//! | `rm PATH`             | Removes a file                                                    |
//! | `mv OLD NEW`          | Renames a file                                                    |
//! | `resize PATH KIB`     | Sets a file's size, and writes nothing                            |
//! | `hold PATH COUNT`     | Opens a file that many times and keeps it open                    |
//! | `nest PATH HUNDREDS`  | Makes that many hundreds of directories, each within the last     |
//!
//! The following need WASI 0.2, so `toolbox-p1.wasm` lacks them.
//!
//! | Command               | What it does                                                      |
//! |-----------------------|-------------------------------------------------------------------|
//! | `serve PORT`          | Serves HTTP; see below. `ADDRESS:PORT` also works                 |
//! | `get URL`             | Prints the body of an `http://` URL, using sockets. Needs a 200   |
//! | `fetch URL`           | The same using `wasi:http`, which also has `https://`             |
//! | `resolve NAME`        | Prints the name's addresses                                       |
//! | `tcp-echo PORT`       | Sends each client's bytes back, one client at a time              |
//! | `tcp-send ADDR KIB`   | Sends that much, half-closes, and prints how many bytes came back |
//! | `udp-echo PORT`       | Sends each datagram back                                          |
//! | `udp-send ADDR WORD`  | Sends a datagram and prints the answer                            |
//! | `handles COUNT`       | Makes that many host handles and keeps them                       |
//! | `headers COUNT`       | Makes the host keep that many HTTP header sets of 32 KiB          |
//! | `random BYTES`        | Asks for that many random bytes in one call                       |
//! | `methods COUNT`       | Makes the host keep that many requests with a method of 256 KiB   |
//! | `bodies COUNT`        | The same with requests whose body is written, but never sent      |
//! | `poll COUNT`          | Polls a list of that length                                       |
//! | `shout KIB`           | Prints that many zeros in one call, whatever there is room for    |
//!
//! These take paths within the first mount, and pass them to the host as they are.
//!
//! | Command               | What it does                                                      |
//! |-----------------------|-------------------------------------------------------------------|
//! | `symlink OLD NEW`     | Makes a symbolic link. `link` and `rename` take the same words    |
//! | `readers PATH COUNT`  | Keeps that many streams of a file, each with a read begun         |
//! | `writers PATH COUNT`  | The same, each with a write of 64 KiB begun                       |
//! | `listings COUNT`      | Keeps that many listings of the mount                             |
//!
//! `serve` prints `listening on PORT`, then runs the commands in each request's path, one request
//! at a time. Words are joined by `+` and may be percent-encoded: `GET /cat+/etc/app.conf`. The
//! answer is their output with status 200, or the error with 500. There `peer` prints the
//! client's IP address, and `/` is short for `/id`.

#[cfg(target_env = "p2")]
mod host;
#[cfg(target_env = "p2")]
mod net;

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::str::FromStr;
use std::time::{Duration, Instant};
use std::{env, thread};

/// Where commands run: from the arguments, or for a request.
struct Shell<'a> {
    id: u64,
    peer: Option<SocketAddr>,
    out: &'a mut dyn Write,
}

fn main() {
    let args: Vec<String> = env::args().skip(1).collect();
    let words: Vec<&str> = args.iter().map(String::as_str).collect();
    let mut shell =
        Shell { id: RandomState::new().hash_one(0), peer: None, out: &mut io::stdout() };
    if let Err(error) = shell.run(&words).and_then(|()| shell.out.flush()) {
        eprintln!("error: {error}");
        exit(1);
    }
}

impl Shell<'_> {
    fn run(&mut self, words: &[&str]) -> io::Result<()> {
        words.split(|word| *word == "then").try_for_each(|command| self.command(command))
    }

    fn command(&mut self, words: &[&str]) -> io::Result<()> {
        let out = &mut *self.out;
        match *words {
            ["echo", ref text @ ..] => writeln!(out, "{}", text.join(" "))?,
            ["warn", ref text @ ..] => eprintln!("{}", text.join(" ")),
            ["log", ref text @ ..] => println!("{}", text.join(" ")),
            ["env"] => env::vars().try_for_each(|(name, value)| writeln!(out, "{name}={value}"))?,
            ["env", name] => writeln!(out, "{}", env::var(name).map_err(io::Error::other)?)?,
            ["id"] => writeln!(out, "{:016x}", self.id)?,
            ["peer"] if let Some(peer) = self.peer => writeln!(out, "{}", peer.ip())?,
            ["exit", code] => out.flush().and(parse(code)).map(exit)?,
            ["trap"] => crash(),
            ["recurse"] => recurse(),
            ["sleep"] => loop {
                thread::sleep(Duration::from_secs(86400));
            },
            ["sleep", time] => thread::sleep(seconds(time)?),
            ["spin"] => loop {
                black_box(());
            },
            ["spin", time] => {
                let end = Instant::now() + seconds(time)?;
                while Instant::now() < end {
                    (0..10_000).for_each(|step| _ = black_box(step));
                }
            }
            ["primes", limit] => {
                let start = Instant::now();
                let is_prime = |n: &u32| (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor));
                let count = (2..parse(limit)?).filter(is_prime).count();
                writeln!(out, "{count} primes in {}", start.elapsed().as_micros())?
            }
            ["alloc", mib] => _ = black_box(vec![1_u8; parse::<usize>(mib)? << 20].leak()),
            ["flood"] => (1_u64..).try_for_each(|n| writeln!(out, "line {n}"))?,
            ["flood", lines] => {
                (1..=parse(lines)?).try_for_each(|n: u64| writeln!(out, "line {n}"))?
            }
            ["tick", time] => (1_u64..).try_for_each(|n| {
                writeln!(out, "tick {n}").and(seconds(time)).map(thread::sleep)
            })?,
            ["cat", "-"] => _ = io::copy(&mut io::stdin(), out)?,
            ["cat", path] => out.write_all(&fs::read(path)?)?,
            ["ls", path] => {
                let names = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name()));
                let mut names = names.collect::<io::Result<Vec<_>>>()?;
                names.sort_unstable();
                names.iter().try_for_each(|name| writeln!(out, "{}", name.display()))?;
            }
            ["write", path, ref text @ ..] => fs::write(path, text.join(" ") + "\n")?,
            ["append", path, ref text @ ..] => {
                let mut file = File::options().create(true).append(true).open(path)?;
                file.write_all((text.join(" ") + "\n").as_bytes())?;
            }
            ["fill", path, kib] => {
                let mut zeros = io::repeat(0).take(parse::<u64>(kib)? << 10);
                io::copy(&mut zeros, &mut File::create(path)?)?;
            }
            ["rm", path] => fs::remove_file(path)?,
            ["mv", old, new] => fs::rename(old, new)?,
            ["resize", path, kib] => File::create(path)?.set_len(parse::<u64>(kib)? << 10)?,
            ["hold", path, count] => {
                (0..parse(count)?).try_for_each(|_: u32| File::open(path).map(std::mem::forget))?;
            }
            ["nest", path, hundreds] => {
                // The tree grows at its top, so no path gets long.
                let [top, next] = ["a", "b"].map(|name| format!("{path}/{name}"));
                fs::create_dir(&top)?;
                for _ in 0..parse::<u32>(hundreds)? {
                    let mut inner = next.clone();
                    for _ in 0..100 {
                        fs::create_dir(&inner)?;
                        inner += "/a";
                    }
                    fs::rename(&top, inner)?;
                    fs::rename(&next, &top)?;
                }
            }
            #[cfg(target_env = "p2")]
            _ if self.network_command(words)? || host::command(words, self.out)? => {}
            _ => return Err(io::Error::other(format!("unknown command: {}", words.join(" ")))),
        }
        Ok(())
    }
}

fn parse<T: FromStr>(word: &str) -> io::Result<T> {
    word.parse().map_err(|_| io::Error::other(format!("bad argument: {word}")))
}

/// Read by hand, since parsing floats would add a tenth to the file.
fn seconds(word: &str) -> io::Result<Duration> {
    let (whole, fraction) = word.split_once('.').unwrap_or((word, ""));
    Ok(Duration::new(parse(whole)?, parse(&format!("{fraction:0<9.9}"))?))
}

fn exit(code: u8) {
    // On WASI 0.2 the standard library can only tell success from failure.
    #[cfg(target_env = "p2")]
    wasip2::cli::exit::exit_with_code(code);
    std::process::exit(code.into());
}

#[inline(never)]
fn crash() {
    // Not a bare trap, which the linker would merge with others under another name.
    if black_box(true) {
        core::arch::wasm32::unreachable()
    }
}

#[inline(never)]
fn recurse() {
    if black_box(true) {
        recurse();
        black_box(());
    }
}
