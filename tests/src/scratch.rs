//! What one test has to itself.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::addresses::Block;
use crate::{Process, binary};

/// A temporary directory, a home directory within it, and a block of loopback addresses.
pub struct Scratch {
    directory: TempDir,
    addresses: Block,
}

impl Default for Scratch {
    fn default() -> Self {
        let directory = TempDir::with_prefix("skerry-test-").unwrap();
        fs::create_dir(directory.path().join("home")).unwrap();
        Self { directory, addresses: Block::claim() }
    }
}

impl Scratch {
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Writes a file, with the directories above it.
    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// A loopback address that nothing else uses.
    pub fn new_address(&self) -> Ipv4Addr {
        self.addresses.next()
    }

    /// One of Skerry's programs, run in this directory and blind to the user's own settings.
    pub fn command(&self, name: &str) -> Command {
        self.isolate(Command::new(binary(name)))
    }

    /// The same, for a command that leads to one of them.
    pub fn isolate(&self, mut command: Command) -> Command {
        command.current_dir(self.directory.path()).env_clear().env("HOME", self.path("home"));
        command.env("SKERRY_SETTINGS", "/dev/null").env("SKERRY_CONTROLLER_SETTINGS", "/dev/null");
        command.env("SKERRY_JOIN_FILE", self.path("join-token"));
        for variable in ["PATH", "RUST_BACKTRACE"] {
            command.envs(std::env::var_os(variable).map(|value| (variable, value)));
        }
        command
    }

    /// An outside program, [isolated](Self::isolate), with arguments that are split at spaces.
    pub fn spawn_with(&self, name: &str, command: Command, arguments: &str) -> Process {
        let mut command = self.isolate(command);
        command.args(arguments.split_whitespace());
        self.spawn(name, command)
    }

    /// Starts a process whose output goes to `NAME.log` here.
    pub fn spawn(&self, name: &str, command: Command) -> Process {
        Process::spawn(command, self.path(format!("{name}.log")))
    }
}
