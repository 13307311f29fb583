//! Polls holding registers of a Modbus RTU device on a serial port, and publishes them.

use std::time::Duration;
use std::{io, thread};

use sensors::setting;
use skerry_edge::serial::{Parity, Port, Settings};

const READ_HOLDING_REGISTERS: u8 = 3;
const EXCEPTION: u8 = 0x80;
/// What fits one answer.
const MAX_REGISTERS: u8 = 125;
const PATIENCE_MS: u32 = 1000;

fn main() -> io::Result<()> {
    let device: String = setting("DEVICE", "meter")?;
    let topic: String = setting("TOPIC", "meter")?;
    let (unit, first, count) =
        (setting("UNIT", "1")?, setting("REGISTER", "0")?, setting("COUNT", "2")?);
    let interval = Duration::from_millis(setting("INTERVAL_MS", "10000")?);
    let parity = match setting::<String>("PARITY", "none")?.as_str() {
        "none" => Parity::None,
        "even" => Parity::Even,
        "odd" => Parity::Odd,
        _ => return Err(io::Error::other("PARITY is none, even or odd")),
    };
    if !(1..=MAX_REGISTERS).contains(&count) {
        return Err(io::Error::other(format!("COUNT is from 1 to {MAX_REGISTERS}")));
    }
    let port = Port::open(&device, Settings { parity, ..Settings::new(setting("BAUD", "9600")?) })?;
    loop {
        // The same port works again when an adapter that was pulled out is back.
        match read_registers(&port, unit, first, count) {
            Ok(registers) => skerry_edge::publish(
                &topic,
                format!(r#"{{"unit":{unit},"registers":{registers:?}}}"#),
            )?,
            Err(error) => eprintln!("no reading: {error}"),
        }
        thread::sleep(interval);
    }
}

fn read_registers(port: &Port, unit: u8, first: u16, count: u8) -> io::Result<Vec<u16>> {
    let [high, low] = first.to_be_bytes();
    let request = [unit, READ_HOLDING_REGISTERS, high, low, 0, count];
    // A late answer to the last request would pass for this one's.
    port.discard_input()?;
    port.write(&[&request[..], &crc(&request).to_le_bytes()].concat())?;

    let mut answer = port.read_up_to(3, PATIENCE_MS)?;
    let [from, function, size] = answer[..] else { return Err(io::Error::other("no answer")) };
    let data_bytes = if function & EXCEPTION == 0 { usize::from(size) } else { 0 };
    answer.extend(port.read_up_to(data_bytes + 2, PATIENCE_MS)?);
    // A frame with its own check at the end sums to zero.
    if answer.len() != data_bytes + 5 || crc(&answer) != 0 {
        Err(io::Error::other("a damaged answer"))
    } else if function & EXCEPTION != 0 {
        Err(io::Error::other(format!("the device answers with exception {size}")))
    } else if (from, function, size) != (unit, READ_HOLDING_REGISTERS, 2 * count) {
        Err(io::Error::other("an answer to something else"))
    } else {
        Ok(answer[3..][..data_bytes]
            .chunks(2)
            .map(|it| u16::from_be_bytes([it[0], it[1]]))
            .collect())
    }
}

fn crc(bytes: &[u8]) -> u16 {
    let shift = |sum: u16, _| if sum & 1 == 1 { (sum >> 1) ^ 0xa001 } else { sum >> 1 };
    bytes.iter().fold(0xffff, |sum, byte| (0..8).fold(sum ^ u16::from(*byte), shift))
}
