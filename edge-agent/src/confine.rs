//! Has the kernel keep the agent and its compiler to the files that they need, so that a guest or
//! an image that broke out of wasmtime would not have the rest of the device.
//!
//! Landlock binds the calling thread and those that it starts, so these come before any thread.

mod kernel;
mod reach;

use std::io;

use skerry_io::files::create_private_dir;

use crate::RunArgs;
use reach::Reach;

/// Why the agent is not confined.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unconfined {
    #[error("--unconfined is set")]
    Asked,
    #[error(
        "the kernel has no Landlock; that takes Linux 5.19 or later, with `landlock` in its lsm= list"
    )]
    Unsupported,
    #[error(
        "{0:?} may yet be mounted or replaced, which a rule cannot follow directly under /; allow a directory in /mnt or /srv instead"
    )]
    TooWide(std::path::PathBuf),
    #[error("Landlock failed: {0}")]
    Failed(#[from] io::Error),
}

/// Confines a process that is about to run one agent, and logs how that went.
pub fn confine(args: &RunArgs) {
    // A rule needs its directory. Without it, the start is about to fail with the real cause.
    if create_private_dir(&args.data_dir).is_ok() {
        if !args.no_upgrades {
            let _ = create_private_dir(&args.data_dir.join(crate::upgrade::DIR));
        }
        match agent(args) {
            Ok(()) => tracing::info!("confined by Landlock"),
            Err(why) => tracing::warn!("not confined: {why}"),
        }
    }
}

/// What [`confine`] would achieve, as tried on a thread that then ends.
pub(crate) fn trial(args: &RunArgs) -> Result<(), Unconfined> {
    let outcome = std::thread::scope(|threads| threads.spawn(|| agent(args)).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn agent(args: &RunArgs) -> Result<(), Unconfined> {
    if args.unconfined {
        return Err(Unconfined::Asked);
    }
    kernel::restrict(&Reach::of_agent(args)?)
}

/// Leaves the calling thread with the files that it has open, and no other file or TCP connection.
pub(crate) fn compiler() {
    // The agent has said at its start whether this kernel can.
    let _ = kernel::restrict(&Reach::of_compiler());
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::net::{TcpListener, TcpStream};

    use super::*;

    fn is_denied<T>(outcome: io::Result<T>) -> bool {
        outcome.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
    }

    /// Runs `work` on a thread of its own, unless the kernel has no Landlock.
    fn apart(work: impl FnOnce() + Send) {
        if let Err(Unconfined::Unsupported) = trial(&RunArgs::new("")) {
            assert!(std::env::var_os("CI").is_none(), "this kernel has no Landlock");
            return eprintln!("SKIPPED: this kernel has no Landlock");
        }
        std::thread::scope(|threads| threads.spawn(work).join().unwrap());
    }

    #[test]
    fn the_agent_reaches_its_own_files_and_no_others() {
        let root = tempfile::tempdir().unwrap();
        let path = |name: &str| root.path().join(name);
        for dir in ["data/a", "allowed/inner", "media", "disk", "home"] {
            fs::create_dir_all(path(dir)).unwrap();
        }
        fs::write(path("home/private"), "").and(fs::write(path("token"), "")).unwrap();
        std::os::unix::fs::symlink(path("disk"), path("data/logs-v1")).unwrap();
        fs::write(path("media/other"), "").unwrap();
        let args = RunArgs {
            allow_paths: vec![path("allowed"), path("media/later")],
            join_file: Some(path("token")),
            ..RunArgs::new(path("data"))
        };
        apart(|| {
            agent(&args).unwrap();
            fs::create_dir(path("media/later")).unwrap();
            for file in ["data/a/file", "data/logs-v1/file", "allowed/file", "media/later/file"] {
                fs::write(path(file), "text").unwrap();
            }
            fs::rename(path("data/a/file"), path("data/file")).unwrap();
            fs::hard_link(path("allowed/file"), path("data/view")).unwrap();
            fs::read(path("token")).and(fs::read("/proc/meminfo")).unwrap();

            assert!(is_denied(fs::read(path("home/private"))));
            assert!(is_denied(fs::write(path("home/new"), "")));
            assert!(is_denied(fs::write(path("token"), "")));
            fs::copy("/bin/sh", path("data/sh")).ok();
            for program in ["/bin/sh".into(), path("data/sh")].iter().filter(|it| it.exists()) {
                assert!(is_denied(std::process::Command::new(program).arg("-c:").status()));
            }
        });
    }

    #[test]
    fn the_compiler_opens_no_file_and_no_connection() {
        let (file, listener) =
            (tempfile::NamedTempFile::new().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        apart(|| {
            compiler();
            assert!(is_denied(fs::read(&file)) && is_denied(fs::write(&file, "")));
            file.as_file().set_len(1).unwrap();
            let release = crate::machine::kernel();
            let version: Vec<u32> = release.split('.').map_while(|n| n.parse().ok()).collect();
            let has_tcp_rules = version >= vec![6, 7];
            let connected = TcpStream::connect(listener.local_addr().unwrap());
            assert!(is_denied(connected) || !has_tcp_rules);
        });
    }
}
