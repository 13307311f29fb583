//! Messages and devices for pods on Skerry. Build for `wasm32-wasip2`.
//!
//! ```no_run
//! use skerry_edge::{i2c, publish};
//!
//! let [high, low] = i2c::Device::open("thermometer")?.read_register(0)?;
//! publish("readings/raw", u16::from_be_bytes([high, low]).to_string())?;
//! # Ok::<(), skerry_edge::Error>(())
//! ```
//!
//! The modules are those of `wit/edge.wit`, with a few methods added. A time is in milliseconds, and `None`
//! is for ever. To wait for several things at once, give what their `subscribe` returns to [`poll`].

mod bindings {
    wit_bindgen::generate!({
        world: "skerry:edge/imports",
        with: { "wasi:io/poll@0.2.0": wasip2::io::poll },
    });
}

use std::io;

pub use bindings::skerry::edge::messaging::{Message, Subscription};
pub use bindings::skerry::edge::types::{Error, ErrorCode};
pub use bindings::skerry::edge::{gpio, i2c, serial};
pub use wasip2::io::poll::{Pollable, poll};

use bindings::skerry::edge::messaging;

/// Returns once the message is in the outbox. A power cut may lose those of the last 30 s.
pub fn publish(topic: &str, data: impl AsRef<[u8]>) -> Result<(), Error> {
    messaging::publish(topic, data.as_ref())
}

/// Returns once this message, and every one before it, is on the disk.
pub fn publish_durable(topic: &str, data: impl AsRef<[u8]>) -> Result<(), Error> {
    messaging::publish_durable(topic, data.as_ref())
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.code {
            ErrorCode::Denied => io::ErrorKind::PermissionDenied,
            ErrorCode::Invalid | ErrorCode::TooLarge => io::ErrorKind::InvalidInput,
            ErrorCode::Full => io::ErrorKind::StorageFull,
            ErrorCode::Busy => io::ErrorKind::ResourceBusy,
            ErrorCode::Gone | ErrorCode::NoAcknowledge => io::ErrorKind::NotConnected,
            ErrorCode::Io => io::ErrorKind::Other,
        };
        Self::new(kind, error.message)
    }
}

impl serial::Settings {
    /// Eight data bits, no parity, one stop bit.
    pub fn new(baud: u32) -> Self {
        Self { baud, data_bits: 8, parity: serial::Parity::None, stop_bits: 1 }
    }
}

impl serial::Port {
    /// `count` bytes, or fewer if the line is silent for `patience` before they are all there.
    pub fn read_up_to(&self, count: usize, patience: u32) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        while bytes.len() < count {
            let more =
                self.read(u32::try_from(count - bytes.len()).unwrap_or(u32::MAX), Some(patience))?;
            if more.is_empty() {
                break;
            }
            bytes.extend(more);
        }
        Ok(bytes)
    }
}

impl gpio::InputSettings {
    /// For a switch between the line and ground: it is active while it is pressed.
    pub const BUTTON: Self = Self { pull: gpio::Pull::Up, active_low: true, debounce: 20 };
}

impl i2c::Device {
    /// Writes the register's number, and reads from there on.
    pub fn read_register<const N: usize>(&self, register: u8) -> Result<[u8; N], Error> {
        let count = u32::try_from(N).unwrap_or(u32::MAX);
        let reads = self
            .transaction(&[i2c::Operation::Write(vec![register]), i2c::Operation::Read(count)])?;
        let short =
            |_| Error { code: ErrorCode::Io, message: "the device has sent too few bytes".into() };
        reads.concat().try_into().map_err(short)
    }

    pub fn write_register(&self, register: u8, data: &[u8]) -> Result<(), Error> {
        self.transaction(&[vec![register], data.to_vec()].map(i2c::Operation::Write)).map(drop)
    }
}
