//! A throwaway copy of this machine's system, to install things into.

use std::path::Path;
use std::process::Command;

use skerry_tests::{Output, Process, Scratch, eventually, found_or_skipped, program, run};

/// Lays an overlay over the root file system, whose changes go to memory. The mounts and the host
/// name are in namespaces that end with the process.
const BOOT: &str = r#"
    mount -t tmpfs card "$0" && cd "$0" && mkdir changes work root
    mount -t overlay card -o lowerdir=/,upperdir=changes,workdir=work root
    mount -t proc proc root/proc
    mount --rbind /dev root/dev
    for dir in boot media run sys tmp; do mkdir -p root/$dir && mount -t tmpfs card root/$dir; done
    mount -o bind,ro "$1" root/media
    hostname raspberrypi
    exec chroot root sh -c 'echo booted && exec sleep infinity'
"#;

/// It has a stock host name, an empty `/boot` and `/sys`, the packages in `/media`, and no systemd
/// running.
pub(super) struct Card<'a> {
    holder: Process,
    scratch: &'a Scratch,
}

impl<'a> Card<'a> {
    /// Needs root. `None` means that the test is to be skipped.
    pub(super) fn boot(scratch: &'a Scratch, packages: &Path) -> Option<Self> {
        ["dpkg", "systemctl", "systemd-analyze", "curl"]
            .iter()
            .try_for_each(|it| program(it).map(drop))?;
        let mut command = program("unshare")?;
        std::fs::create_dir(scratch.path("card")).unwrap();
        command.args(["--mount", "--uts", "--propagation=private", "sh", "-ec", BOOT]);
        command.arg(scratch.path("card")).arg(packages);
        let mut holder = scratch.spawn("card", command);
        let has_booted = eventually("the card boots or fails to", || match holder.is_running() {
            true if !holder.log().contains("booted") => Err(holder.log()),
            is_running => Ok(is_running),
        });
        let need = format!("the right to mount an overlay ({})", holder.log().trim());
        found_or_skipped(&need, has_booted.then(|| packages.to_owned()))?;
        Some(Self { holder, scratch })
    }

    fn enter(&self, flags: &[&str]) -> Command {
        let mut command = Command::new("nsenter");
        command.env_clear().env("PATH", "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
        command.args(["--target", &self.holder.id().to_string(), "--mount", "--uts"]).args(flags);
        command
    }

    fn shell(&self, script: &str) -> Command {
        let mut command = self.enter(&["--root", "--wd"]);
        command.args(["sh", "-ec", script]);
        command
    }

    /// Runs a script as the card's root.
    #[track_caller]
    pub(super) fn sh(&self, script: &str) -> Output {
        run(&mut self.shell(script), "")
    }

    #[track_caller]
    pub(super) fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        run(&mut self.shell(&format!("mkdir -p $(dirname {path}); cat >{path}")), bytes).success();
    }

    /// Runs the commands of an installed unit, as the user that it names. `settings` are variables.
    pub(super) fn start(&self, unit: &str, settings: &[(&str, String)]) -> Process {
        let text =
            self.sh(&format!("cat /etc/systemd/system/multi-user.target.wants/{unit}")).success();
        let value = |key: &str| text.lines().find_map(|line| line.strip_prefix(key));
        if let Some(as_root) = value("ExecStartPre=-+") {
            self.sh(as_root).success();
        }
        let [user, group, start] = ["User=", "Group=", "ExecStart="].map(|key| value(key).unwrap());
        let script = format!("exec setpriv --reuid={user} --regid={group} --clear-groups {start}");
        let mut command = self.shell(&script);
        command.envs(settings.iter().cloned());
        self.scratch.spawn(unit, command)
    }

    /// Every file, user and group that has been added and has Skerry's name.
    pub(super) fn traces(&self) -> String {
        let mut find = self.enter(&["find"]);
        find.arg(self.scratch.path("card/changes")).args(["-iname", "*skerry*", "-printf", "%P\n"]);
        run(&mut find, "").success()
            + &self.sh("grep skerry /etc/passwd /etc/group || true").success()
    }
}
