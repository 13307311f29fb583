//! A wall clock that a test sets, by way of Debian's libfaketime.

use std::fs;
use std::path::PathBuf;

use crate::programs::library;
use crate::{Process, Scratch};

pub struct FakeClock {
    library: PathBuf,
    setting: PathBuf,
}

impl FakeClock {
    /// `None` means that the test is to be skipped.
    pub fn new(scratch: &Scratch, name: &str) -> Option<Self> {
        Some(Self {
            library: library("faketime/libfaketimeMT.so.1")?,
            setting: scratch.path(format!("{name}.time")),
        })
    }

    /// In faketime's terms, such as `+30y` or `@1970-01-02 00:00:00`. Running processes see it at once.
    pub fn set(&self, time: &str) {
        let next = self.setting.with_extension("next");
        fs::write(&next, time).unwrap();
        fs::rename(next, &self.setting).unwrap();
    }

    /// From the process's next start. Its monotonic clock stays true, as it does on a device.
    pub fn govern(&self, process: &mut Process) {
        process.set_env("LD_PRELOAD", &self.library);
        process.set_env("FAKETIME_TIMESTAMP_FILE", &self.setting);
        for switch in ["FAKETIME_NO_CACHE", "FAKETIME_DONT_FAKE_MONOTONIC", "NO_FAKE_STAT"] {
            process.set_env(switch, "1");
        }
    }
}
