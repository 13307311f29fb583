//! A small file system that a test can fill.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::programs::found_or_skipped;

/// A tmpfs. It is unmounted when dropped, or as soon after as nothing uses it.
pub struct SmallDisk(PathBuf);

impl SmallDisk {
    /// Mounting needs root. `None` means that the test is to be skipped.
    pub fn mount(path: &Path, bytes: u64) -> Option<Self> {
        fs::create_dir_all(path).unwrap();
        let mut mount = Command::new("mount");
        mount
            .args(["-t", "tmpfs", "-o", &format!("size={bytes},mode=700"), "skerry-test"])
            .arg(path);
        let mounted = mount.output().is_ok_and(|output| output.status.success());
        found_or_skipped("the right to mount a tmpfs", mounted.then(|| path.to_owned())).map(Self)
    }

    /// Takes every free byte.
    pub fn fill(&self) {
        let mut ballast =
            File::options().create(true).append(true).open(self.0.join("ballast")).unwrap();
        while ballast.write_all(&[0; 4096]).is_ok() {}
    }

    pub fn free(&self) {
        fs::remove_file(self.0.join("ballast")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}
