//! Debian's PostgreSQL, as a store that controllers share.

use std::net::SocketAddr;
use std::process::Command;

use rustix::process::Signal;

use crate::{Process, Scratch, eventually, program, run};

pub struct Postgres {
    pub process: Process,
    pub address: SocketAddr,
}

/// It refuses to run as root. In a user namespace it has another id, and still reaches root's files.
fn unprivileged(name: &str) -> Option<Command> {
    let plain = program(name)?;
    if !rustix::process::geteuid().is_root() {
        return Some(plain);
    }
    let mut command = Command::new("unshare");
    command.args(["--user", "--map-user=65534", "--map-group=65534"]).arg(plain.get_program());
    Some(command)
}

impl Postgres {
    pub const PASSWORD: &str = "petrel";

    /// `settings` are as in `postgresql.conf`. Paths in them are relative to the scratch directory `postgres`.
    pub fn start(scratch: &Scratch, settings: &[&str]) -> Option<Self> {
        Self::start_at((scratch.new_address(), 15432).into(), scratch, settings)
    }

    pub fn start_at(address: SocketAddr, scratch: &Scratch, settings: &[&str]) -> Option<Self> {
        let (initdb, postgres, _) =
            (unprivileged("initdb")?, unprivileged("postgres")?, program("psql")?);
        scratch.write("postgres-password", Self::PASSWORD);
        let options = "-D postgres -U skerry -A scram-sha-256 --pwfile postgres-password --no-sync --no-locale -E UTF8";
        run(scratch.isolate(initdb).args(options.split(' ')), "").success();
        scratch.write("postgres/pg_hba.conf", "host all all 127.0.0.0/8 scram-sha-256\n");
        let mut postgres = scratch.isolate(postgres);
        postgres.args([
            "-D",
            "postgres",
            "-k",
            "",
            "-h",
            &address.ip().to_string(),
            "-p",
            &address.port().to_string(),
        ]);
        postgres.args(
            settings.iter().chain(&["dynamic_shared_memory_type=mmap"]).flat_map(|it| ["-c", it]),
        );
        let server = Self { process: scratch.spawn("postgres", postgres), address };
        eventually("PostgreSQL answers", || server.try_sql("SELECT 1"));
        Some(server)
    }

    pub fn url(&self) -> String {
        format!("postgres://skerry:{}@{}/postgres", Self::PASSWORD, self.address)
    }

    fn try_sql(&self, statement: &str) -> Result<String, String> {
        run(program("psql").unwrap().args(["-XAt", "-c", statement, &self.url()]), "").result()
    }

    /// Its rows, a line each.
    #[track_caller]
    pub fn sql(&self, statement: &str) -> String {
        self.try_sql(statement).unwrap().trim_end().to_owned()
    }

    /// As in a crash, but its children end with it.
    pub fn halt(&mut self) {
        if self.process.is_running() {
            self.process.signal(Signal::QUIT);
            self.process.wait();
        }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.halt();
    }
}
