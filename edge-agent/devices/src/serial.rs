//! A serial port.

use std::io;
use std::time::Duration;

use rustix::io::Errno;
use skerry_protocol::edge::{Code, Fault};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_serial::{ClearBuffer, DataBits, SerialPort, SerialPortBuilder, SerialStream, StopBits};

pub use tokio_serial::Parity;

use crate::{Claim, Hardware, blocking, within};

/// What the kernel buffers for a port.
const MAX_READ_BYTES: usize = 4096;
const WRITE_MARGIN: Duration = Duration::from_secs(2);
pub const MAX_WRITE_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, Copy)]
pub struct Settings {
    pub baud: u32,
    pub data_bits: u8,
    pub parity: Parity,
    pub stop_bits: u8,
}

pub struct Port {
    /// `None` only while it is dropped.
    claim: Option<Claim>,
    builder: SerialPortBuilder,
    baud: u32,
    /// `None` after an error.
    stream: Option<SerialStream>,
    /// What has been read to learn that there was something.
    ahead: Option<Result<Vec<u8>, Fault>>,
}

impl Port {
    pub async fn open(claim: Claim, settings: Settings) -> Result<Self, Fault> {
        if claim.0.hardware != Hardware::Serial {
            return Err(claim.mismatch("a serial port"));
        }
        // A rate of zero hangs up.
        let (1.., Ok(data_bits), Ok(stop_bits)) = (
            settings.baud,
            DataBits::try_from(settings.data_bits),
            StopBits::try_from(settings.stop_bits),
        ) else {
            return Err(Code::Invalid
                .with("a serial port has a baud rate, 5 to 8 data bits, and 1 or 2 stop bits"));
        };
        let builder = tokio_serial::new(claim.path().to_string_lossy(), settings.baud);
        let builder = builder.data_bits(data_bits).parity(settings.parity).stop_bits(stop_bits);
        let mut port =
            Self { claim: Some(claim), builder, baud: settings.baud, stream: None, ahead: None };
        port.stream().await?;
        Ok(port)
    }

    async fn stream(&mut self) -> Result<&mut SerialStream, Fault> {
        let stream = match self.stream.take() {
            Some(stream) => stream,
            None => {
                let builder = self.builder.clone();
                blocking(move || Ok(SerialStream::open(&builder))).await?.map_err(|error| {
                    match error.kind() {
                        // That is how the library says that the port is locked.
                        tokio_serial::ErrorKind::NoDevice => self.fail(Errno::BUSY.into()),
                        _ => self.fail(error.into()),
                    }
                })?
            }
        };
        Ok(self.stream.insert(stream))
    }

    /// A port that was unplugged stays dead, and while it is open its successor gets another name.
    fn fail(&mut self, error: io::Error) -> Fault {
        let was_open = self.stream.take().is_some();
        let error = if was_open { io::ErrorKind::BrokenPipe.into() } else { error };
        self.claim
            .as_ref()
            .map_or_else(|| Code::Io.with("the port is closed"), |claim| claim.fault(error))
    }

    /// Resolves when [`Self::read`] would not wait. Cancel-safe.
    pub async fn ready(&mut self) {
        if self.ahead.is_none() {
            self.ahead = Some(self.fetch().await);
        }
    }

    async fn fetch(&mut self) -> Result<Vec<u8>, Fault> {
        let mut bytes = Vec::with_capacity(MAX_READ_BYTES);
        match self.stream().await?.read_buf(&mut bytes).await {
            Ok(0) => Err(self.fail(io::ErrorKind::UnexpectedEof.into())),
            Ok(_) => Ok(bytes),
            Err(error) => Err(self.fail(error)),
        }
    }

    /// Empty if nothing has come in that time.
    pub async fn read(&mut self, most: usize, timeout: Option<Duration>) -> Result<Vec<u8>, Fault> {
        if self.ahead.is_none() {
            self.stream().await?;
        }
        within(timeout, self.ready()).await;
        let mut bytes = self.ahead.take().transpose()?.unwrap_or_default();
        self.ahead = (bytes.len() > most).then(|| Ok(bytes.split_off(most)));
        Ok(bytes)
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        if bytes.len() > MAX_WRITE_BYTES {
            return Err(Code::TooLarge
                .with(format!("one write to a serial port has at most {MAX_WRITE_BYTES} bytes")));
        }
        // At up to 12 bits a byte, behind what the kernel may still hold.
        let limit = WRITE_MARGIN
            + Duration::from_secs(12 * (bytes.len() + MAX_READ_BYTES) as u64) / self.baud;
        let stream = self.stream().await?;
        let Some(written) = within(Some(limit), stream.write_all(bytes)).await else {
            let _ = stream.clear(ClearBuffer::Output);
            return Err(
                Code::Io.with("the serial port takes no more bytes, so the rest is dropped")
            );
        };
        written.map_err(|error| self.fail(error))
    }

    pub async fn discard_input(&mut self) -> Result<(), Fault> {
        self.ahead = None;
        self.stream().await?.clear(ClearBuffer::Input).map_err(|error| self.fail(error.into()))
    }
}

impl Drop for Port {
    /// Closing waits until all is sent, and the next holder must wait for that.
    fn drop(&mut self) {
        let held = (self.stream.take(), self.claim.take());
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn_blocking(move || drop(held));
        }
    }
}
