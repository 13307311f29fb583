//! Serial ports, GPIO lines and I2C addresses, as an agent offers them.
//!
//! A [`Claim`] is the sole right to one device. Each driver keeps its claim while the hardware is away,
//! and opens that again at the next call.

mod offer;

pub mod gpio;
pub mod i2c;
pub mod serial;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use skerry_protocol::edge::{Code, Fault};
use tokio::sync::{Mutex, OwnedMutexGuard};

pub use offer::{Hardware, Offer};

/// For the last holder to let go, as a serial port does only when it has sent what it was given.
const FREE_WITHIN: Duration = Duration::from_secs(5);

/// All that a node offers, by name.
pub struct Devices(BTreeMap<String, Arc<Mutex<Offer>>>);

pub struct Claim(OwnedMutexGuard<Offer>);

impl Devices {
    pub fn new(offers: &[Offer]) -> Result<Self, String> {
        offer::check_all(offers)?;
        Ok(Self(
            offers.iter().map(|it| (it.name.clone(), Arc::new(Mutex::new(it.clone())))).collect(),
        ))
    }

    pub async fn claim(&self, name: &str) -> Result<Claim, Fault> {
        let gone = || Code::Gone.with(format!("the agent no longer offers the device {name}"));
        let claim = self.0.get(name).ok_or_else(gone)?.clone().lock_owned();
        let busy = |_| Code::Busy.with(format!("the device {name} is open already"));
        tokio::time::timeout(FREE_WITHIN, claim).await.map(Claim).map_err(busy)
    }
}

impl Claim {
    fn path(&self) -> &Path {
        &self.0.path
    }

    fn mismatch(&self, wanted: &str) -> Fault {
        Code::Invalid.with(format!(
            "the device {} is {}, not {wanted}",
            self.0.name,
            self.0.hardware.kind()
        ))
    }

    fn fault(&self, error: io::Error) -> Fault {
        let (name, path) = (&self.0.name, self.path().display());
        let is_gone =
            matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::BrokenPipe);
        match Errno::from_io_error(&error) {
            _ if is_gone || !self.path().exists() => {
                Code::Gone.with(format!("the device {name} ({path}) is not there"))
            }
            Some(Errno::NODEV) => {
                Code::Gone.with(format!("the device {name} ({path}) is not there"))
            }
            Some(Errno::BUSY) => Code::Busy
                .with(format!("a driver or another program has the device {name} ({path})")),
            _ if error.kind() == io::ErrorKind::PermissionDenied => Code::Io.with(format!(
                "the agent may not open {path}, the device {name}; see its groups and its unit"
            )),
            _ => Code::Io.with(format!("the device {name} ({path}): {error}")),
        }
    }
}

/// `None` if the time runs out first.
async fn within<T>(timeout: Option<Duration>, work: impl Future<Output = T>) -> Option<T> {
    match timeout {
        Some(timeout) => tokio::time::timeout(timeout, work).await.ok(),
        None => Some(work.await),
    }
}

/// For a call that may take as long as a bus does, which must not keep a thread of the guests.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Code::Io.with("the agent is stopping"))?
}

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
