//! Which files a confined process may use.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Unconfined;
use crate::RunArgs;
use crate::data_dir::entries;

/// Names, root certificates and figures. Resolvers keep their files in /run, and replace them.
const SYSTEM: [&str; 7] =
    ["/etc", "/run", "/usr", "/proc", "/sys", "/var/lib/ca-certificates", "/dev/urandom"];
const LIBRARIES: [&str; 6] =
    ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/nix/store", "/gnu/store"];
/// Memory volumes, and the standard streams of children.
const SCRATCH: [&str; 2] = ["/dev/shm", "/dev/null"];
/// Each lists files or directories that a library reads.
const VARIABLES: [&str; 5] =
    ["SSL_CERT_FILE", "SSL_CERT_DIR", "LD_LIBRARY_PATH", "LD_PRELOAD", "FAKETIME_TIMESTAMP_FILE"];

/// Each path stands for all that is beneath it. One that is not there is passed over.
#[derive(Default)]
pub(super) struct Reach {
    pub(super) read: Vec<PathBuf>,
    /// To read and to run.
    pub(super) run: Vec<PathBuf>,
    /// To write to the files that are there, and no more.
    pub(super) adjust: Vec<PathBuf>,
    /// For everything but running programs and making devices.
    pub(super) own: Vec<PathBuf>,
    /// To read, write and control the files that are there.
    pub(super) devices: Vec<PathBuf>,
    pub(super) tcp: bool,
}

impl Reach {
    pub(super) fn of_compiler() -> Self {
        Self { read: vec!["/proc/cpuinfo".into()], ..Self::default() }
    }

    pub(super) fn of_agent(args: &RunArgs) -> Result<Self, Unconfined> {
        let named = VARIABLES.iter().filter_map(std::env::var_os);
        let named = named.flat_map(|list| std::env::split_paths(&list).collect::<Vec<_>>());
        let outer = named.chain(["/etc/resolv.conf".into()]).filter_map(|path| directory_of(&path));
        // People move images or logs to another disk, and leave a link.
        let moved = entries(&args.data_dir).map(|(_, path)| path).filter(|path| path.is_symlink());
        let moved: Vec<_> = moved.filter_map(|link| link.read_link().ok()).collect();
        let moved = moved.into_iter().map(|target| args.data_dir.join(target));
        let allowed = args.allow_paths.iter().map(|path| match anchor(path) {
            anchor if anchor == Path::new("/") => Err(Unconfined::TooWide(path.clone())),
            anchor => Ok(anchor),
        });
        // What an upgrade brings runs within these same rules, so writing it there gains nothing.
        let upgrades = (!args.no_upgrades).then(|| args.data_dir.join(crate::upgrade::DIR));
        let own =
            SCRATCH.map(PathBuf::from).into_iter().chain([args.data_dir.clone()]).chain(moved);
        Ok(Self {
            read: SYSTEM
                .map(PathBuf::from)
                .into_iter()
                .chain(outer)
                .chain(
                    [&args.join_file, &args.settings_file, &args.extra_ca]
                        .into_iter()
                        .flatten()
                        .cloned(),
                )
                .collect(),
            run: LIBRARIES
                .map(PathBuf::from)
                .into_iter()
                .chain(mapped_code())
                .chain(upgrades)
                .collect(),
            // The compiler offers itself to the OOM killer there, and inherits these rules.
            adjust: vec!["/proc".into()],
            own: own.map(Ok).chain(allowed).collect::<Result<_, _>>()?,
            // A device that is plugged in again is a new file, which a rule on the old one would miss.
            devices: Vec::from_iter((!args.devices.is_empty()).then(|| "/dev".into())),
            tcp: true,
        })
    }
}

/// This program, its loader and its libraries, wherever they are: the compiler is started from them.
fn mapped_code() -> Vec<PathBuf> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let code = maps.lines().filter(|line| line.contains(" r-xp "));
    let files = code.filter_map(|line| Some(PathBuf::from(&line[line.find('/')?..])));
    files.chain(["/proc/self/exe".into()]).collect()
}

/// A rule is tied to the very file, so one on a file would not outlast its replacement.
fn directory_of(path: &Path) -> Option<PathBuf> {
    let path = path.canonicalize().ok()?;
    if path.is_dir() { Some(path) } else { path.parent().map(Path::to_owned) }
}

/// Where to tie the rule for an allowed path. A rule does not reach into a disk that is later
/// mounted over its directory, so where that may happen it goes on the directory above.
fn anchor(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let nearest = path.ancestors().find_map(directory_of).unwrap_or_default();
    let device = |dir: &Path| dir.metadata().ok().map(|found| found.dev());
    let above_mount = nearest.ancestors().find(|dir| device(dir) != device(&nearest));
    // Those directly under the root, such as /home, and the kernel's own stay where they are.
    let is_removable =
        |dir: &&Path| ["/", "/dev", "/sys", "/run"].iter().all(|it| *dir != Path::new(it));
    let above_empty = nearest.parent().filter(|_| entries(&nearest).next().is_none());
    above_mount.filter(is_removable).or(above_empty).unwrap_or(&nearest).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_goes_above_what_may_yet_be_mounted_or_replaced() {
        let root = tempfile::tempdir().unwrap();
        let path = |name: &str| root.path().canonicalize().unwrap().join(name);
        std::fs::create_dir_all(path("mnt/empty")).unwrap();
        std::fs::write(path("mnt/file"), "").unwrap();
        for allowed in ["mnt", "mnt/empty", "mnt/empty/data", "mnt/missing/data", "mnt/file"] {
            assert_eq!(anchor(&path(allowed)), path("mnt"), "{allowed}");
        }
        let args = RunArgs { allow_paths: vec!["/no-such-disk".into()], ..RunArgs::new("") };
        assert!(matches!(Reach::of_agent(&args), Err(Unconfined::TooWide(_))));
    }
}
