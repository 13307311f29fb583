//! One address on an I2C bus.

use std::io;
use std::sync::{Arc, Mutex};

use i2cdev::core::{I2CDevice, I2CMessage, I2CTransfer};
use i2cdev::linux::{LinuxI2CDevice, LinuxI2CError, LinuxI2CMessage};
use rustix::io::Errno;
use skerry_protocol::edge::{Code, Fault};

use crate::{Claim, Hardware, blocking, lock};

/// The kernel's limits.
const MAX_OPERATIONS: usize = 42;
const MAX_BYTES: usize = 8192;
const MAX_SMBUS_BYTES: usize = 32;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Operation {
    Read(usize),
    Write(Vec<u8>),
}

pub struct Device(Arc<Mutex<Bus>>);

struct Bus {
    /// `None` after an error.
    device: Option<LinuxI2CDevice>,
    claim: Claim,
    address: u16,
}

impl Device {
    pub async fn open(claim: Claim) -> Result<Self, Fault> {
        let Hardware::I2c { address } = claim.0.hardware else {
            return Err(claim.mismatch("an I2C address"));
        };
        let device = Self(Arc::new(Mutex::new(Bus { device: None, claim, address })));
        device.transaction(Vec::new()).await.map(|_| device)
    }

    /// With a repeated start at each turn of direction, and one stop. Returns what each read has brought.
    pub async fn transaction(&self, operations: Vec<Operation>) -> Result<Vec<Vec<u8>>, Fault> {
        let size = |it: &Operation| match it {
            Operation::Read(count) => *count,
            Operation::Write(bytes) => bytes.len(),
        };
        if operations.len() > MAX_OPERATIONS
            || operations.iter().map(size).fold(0, usize::saturating_add) > MAX_BYTES
        {
            let why = format!(
                "an I2C transaction has at most {MAX_OPERATIONS} operations and {MAX_BYTES} bytes"
            );
            return Err(Code::TooLarge.with(why));
        }
        let bus = self.0.clone();
        blocking(move || {
            let mut bus = lock(&bus);
            let read = bus.perform(&joined(&operations)).map_err(|error| bus.fail(error))?;
            let mut bytes = read.into_iter().flatten();
            Ok(counts(&operations).map(|count| bytes.by_ref().take(count).collect()).collect())
        })
        .await
    }
}

fn counts(operations: &[Operation]) -> impl Iterator<Item = usize> {
    operations
        .iter()
        .filter_map(|it| if let Operation::Read(count) = it { Some(*count) } else { None })
}

/// Neighbours of one kind as one, since adapters differ in what they make of those.
fn joined(operations: &[Operation]) -> Vec<Operation> {
    let mut joined = Vec::new();
    for operation in operations {
        match (joined.last_mut(), operation) {
            (Some(Operation::Read(count)), Operation::Read(more)) => *count += more,
            (Some(Operation::Write(bytes)), Operation::Write(more)) => bytes.extend(more),
            _ => joined.push(operation.clone()),
        }
    }
    joined
}

impl Bus {
    fn perform(&mut self, operations: &[Operation]) -> io::Result<Vec<Vec<u8>>> {
        let device = match self.device.take() {
            Some(device) => device,
            None => LinuxI2CDevice::new(self.claim.path(), self.address)?,
        };
        let device = self.device.insert(device);
        if operations.is_empty() {
            return Ok(Vec::new());
        }
        match transfer(device, operations).map_err(io::Error::from) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::OPNOTSUPP) => {
                Ok(as_smbus(device, operations).ok_or(error)??)
            }
            outcome => outcome,
        }
    }

    fn fail(&mut self, error: io::Error) -> Fault {
        let (was_open, name) = (self.device.take().is_some(), &self.claim.0.name);
        match Errno::from_io_error(&error) {
            // Drivers differ in how they say so.
            Some(Errno::NXIO | Errno::REMOTEIO | Errno::NODEV) if was_open && self.claim.path().exists() => {
                Code::NoAcknowledge.with(format!("the device {name} does not answer at {:#04x}", self.address))
            }
            Some(Errno::OPNOTSUPP) => Code::Invalid.with(format!(
                "the bus of the device {name} cannot do that: a Pi's reads only at the end, and an SMBus takes a \
                 register and up to {MAX_SMBUS_BYTES} bytes"
            )),
            _ => self.claim.fault(error),
        }
    }
}

fn transfer(
    device: &mut LinuxI2CDevice,
    operations: &[Operation],
) -> Result<Vec<Vec<u8>>, LinuxI2CError> {
    let mut reads = Vec::from_iter(counts(operations).map(|count| vec![0; count]));
    let mut buffers = reads.iter_mut();
    let mut messages = Vec::from_iter(operations.iter().filter_map(|operation| match operation {
        Operation::Read(_) => buffers.next().map(|buffer| LinuxI2CMessage::read(buffer)),
        Operation::Write(bytes) => Some(LinuxI2CMessage::write(bytes)),
    }));
    device.transfer(&mut messages)?;
    Ok(reads)
}

/// A PC's controller knows only these shapes, which are those of most sensors.
fn as_smbus(
    device: &mut LinuxI2CDevice,
    operations: &[Operation],
) -> Option<Result<Vec<Vec<u8>>, LinuxI2CError>> {
    let nothing = |()| Vec::new();
    Some(match operations {
        [Operation::Read(1)] => device.smbus_read_byte().map(|byte| vec![vec![byte]]),
        [Operation::Write(bytes)] => match bytes[..] {
            [byte] => device.smbus_write_byte(byte).map(nothing),
            [register, ref data @ ..] if data.len() <= MAX_SMBUS_BYTES => {
                device.smbus_write_i2c_block_data(register, data).map(nothing)
            }
            _ => return None,
        },
        [Operation::Write(register), Operation::Read(count @ 1..=MAX_SMBUS_BYTES)]
            if register.len() == 1 =>
        {
            device.smbus_read_i2c_block_data(register[0], *count as u8).map(|bytes| vec![bytes])
        }
        _ => return None,
    })
}
