//! Child processes that cannot hang a test or outlive it.

use std::fmt;
use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::{PATIENCE, ensure, eventually};

/// The end of a log is what explains a failure.
const LOG_LINES_SHOWN: usize = 80;

/// Kills its process when dropped.
struct Guard(Child);

impl Guard {
    #[track_caller]
    fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")))
    }

    /// Looks often, because benchmarks time commands.
    fn wait(&mut self) -> Option<ExitStatus> {
        let start = Instant::now();
        while start.elapsed() < 2 * PATIENCE {
            if let Some(status) = self.0.try_wait().unwrap() {
                return Some(status);
            }
            std::thread::sleep(
                (start.elapsed() / 50).clamp(Duration::from_millis(1), Duration::from_millis(50)),
            );
        }
        None
    }

    fn kill(&mut self) {
        // Both fail only if the process is gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A process in the background. Standard output and standard error go to one log.
pub struct Process {
    child: Guard,
    command: Command,
    log: PathBuf,
    /// Where the output of the latest start begins.
    log_start: usize,
}

impl Process {
    pub(crate) fn spawn(mut command: Command, log: PathBuf) -> Self {
        let file = File::options().create(true).append(true).open(&log).unwrap();
        let log_start = file.metadata().unwrap().len() as usize;
        command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);
        Self { child: Guard::spawn(&mut command), command, log, log_start }
    }

    pub fn id(&self) -> u32 {
        self.child.0.id()
    }

    /// Takes effect at the next [`Self::restart`].
    pub fn set_env(&mut self, name: &str, value: impl AsRef<std::ffi::OsStr>) {
        self.command.env(name, value);
    }

    /// The number after `name` in one of its files under `/proc` that has `name: number` lines.
    pub fn figure(&self, file: &str, name: &str) -> u64 {
        let text = fs::read_to_string(format!("/proc/{}/{file}", self.id())).unwrap();
        let line =
            text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap();
        line.split_whitespace().next().unwrap().parse().unwrap()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.0.try_wait().unwrap().is_none()
    }

    /// Sends SIGKILL, and waits until the process is gone.
    pub fn kill(&mut self) {
        self.child.kill();
    }

    /// Kills the process if it is running, and starts the same command again.
    pub fn restart(&mut self) {
        self.kill();
        self.log_start = fs::metadata(&self.log).unwrap().len() as usize;
        self.child = Guard::spawn(&mut self.command);
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        // Once a process has been waited for, its id may be another's.
        assert!(self.is_running(), "{:?} has ended", self.command);
        kill_process(Pid::from_child(&self.child.0), signal).unwrap();
    }

    /// Does what Ctrl-C does, and waits for the end.
    #[track_caller]
    pub fn interrupt(&mut self) -> ExitStatus {
        self.signal(Signal::INT);
        self.wait()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        self.child.wait().unwrap_or_else(|| panic!("{:?} did not end", self.command))
    }

    /// What the process has printed since its latest start.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()[self.log_start..]).into_owned()
    }

    /// Waits until the process has printed `text`, and returns all that it has printed.
    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) -> String {
        eventually(&format!("{} has {text:?}", self.log.display()), || {
            let (running, log) = (self.is_running(), self.log());
            assert!(
                running || log.contains(text),
                "{:?} ended without printing {text:?}",
                self.command
            );
            ensure(log.contains(text), "the log below").map(|()| log)
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = fs::read(&self.log).unwrap_or_default();
            let log = String::from_utf8_lossy(&log);
            let lines: Vec<&str> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
            eprintln!(
                "\n--- {} (ended: {:?})\n{tail}",
                self.log.display(),
                self.child.0.try_wait().ok().flatten()
            );
        }
    }
}

/// Runs a command to its end, with `input` as its standard input.
#[track_caller]
pub fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Output {
    // Files, unlike pipes, never fill up and block either side.
    let [mut stdin, stdout, stderr] = [(); 3].map(|()| tempfile::tempfile().unwrap());
    stdin.write_all(input.as_ref()).unwrap();
    stdin.rewind().unwrap();
    command.stdin(stdin).stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
    let status = Guard::spawn(command).wait();
    let [stdout, stderr] = [stdout, stderr].map(|mut file| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    });
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let command = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    let Some(status) = status else { panic!("`{command}` did not end\n{stdout}{stderr}") };
    Output { command, status, stdout, stderr }
}

/// What a command did.
pub struct Output {
    command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Demands success, and returns standard output.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.status.success(), "{self}");
        self.stdout
    }

    /// Demands an orderly failure whose message has all of `phrases`, and returns the message.
    #[track_caller]
    pub fn failure(self, phrases: &[&str]) -> String {
        const PANIC: i32 = 101;
        assert!(!matches!(self.status.code(), None | Some(0 | PANIC)), "expected an error: {self}");
        for phrase in phrases {
            assert!(self.stderr.contains(phrase), "expected {phrase:?} in the error: {self}");
        }
        self.stderr
    }

    /// Standard output, or the whole story as an error: for use in a polled check.
    pub fn result(self) -> Result<String, String> {
        if self.status.success() { Ok(self.stdout) } else { Err(self.to_string()) }
    }

    /// Demands success, and parses standard output.
    #[track_caller]
    pub fn json(self) -> Value {
        assert!(self.status.success(), "{self}");
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("not JSON ({error}): {self}"))
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command, status, stdout, stderr } = self;
        write!(f, "`{command}` ended with {status}\n[stdout]\n{stdout}[stderr]\n{stderr}")
    }
}
