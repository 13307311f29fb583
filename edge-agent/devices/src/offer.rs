//! One `--device` of the agent.

use std::path::PathBuf;
use std::str::FromStr;

use skerry_protocol::edge::{MAX_DEVICES, check_device_name};

const FORM: &str =
    "write NAME=serial:/dev/ttyUSB0, NAME=gpio:/dev/gpiochip0:17 or NAME=i2c:/dev/i2c-1:0x48";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Offer {
    pub name: String,
    pub path: PathBuf,
    pub hardware: Hardware,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hardware {
    Serial,
    Gpio { line: u32 },
    I2c { address: u16 },
}

impl Hardware {
    pub(crate) fn kind(self) -> &'static str {
        match self {
            Self::Serial => "a serial port",
            Self::Gpio { .. } => "a GPIO line",
            Self::I2c { .. } => "an I2C address",
        }
    }
}

impl FromStr for Offer {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, rest) = text.split_once('=').ok_or(FORM)?;
        let (name, (kind, place)) = (name.trim(), rest.trim().split_once(':').ok_or(FORM)?);
        check_device_name(name)?;
        // The names under /dev/serial/by-path have colons of their own.
        let (path, hardware) = match (kind, place.rsplit_once(':')) {
            ("serial", _) => (place, Hardware::Serial),
            ("gpio", Some((path, line))) => (
                path,
                Hardware::Gpio {
                    line: line.parse().map_err(|_| "a GPIO line is its number on the chip")?,
                },
            ),
            ("i2c", Some((path, address))) => {
                // A bare 48 could be either, and data sheets mean hexadecimal.
                let address = address
                    .to_lowercase()
                    .strip_prefix("0x")
                    .and_then(|it| u16::from_str_radix(it, 16).ok());
                let address = address.filter(|it| (0x03..=0x77).contains(it));
                (
                    path,
                    Hardware::I2c {
                        address: address
                            .ok_or("an I2C address is from 0x03 to 0x77, with the 0x")?,
                    },
                )
            }
            _ => return Err(FORM),
        };
        path.starts_with('/')
            .then(|| Self { name: name.into(), path: path.into(), hardware })
            .ok_or(FORM)
    }
}

pub(crate) fn check_all(offers: &[Offer]) -> Result<(), String> {
    if offers.len() > MAX_DEVICES {
        return Err(format!("a node offers at most {MAX_DEVICES} devices"));
    }
    let place =
        |it: &Offer| (it.path.canonicalize().unwrap_or_else(|_| it.path.clone()), it.hardware);
    for (at, offer) in offers.iter().enumerate() {
        match offers[..at].iter().find(|it| it.name == offer.name || place(it) == place(offer)) {
            Some(twin) if twin.name == offer.name => {
                return Err(format!("two devices have the name {}", twin.name));
            }
            Some(twin) => {
                return Err(format!(
                    "{} and {} are one device, which only one pod may have",
                    twin.name, offer.name
                ));
            }
            None => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offers_are_read_and_mistakes_named() {
        let read =
            |text: &str| text.parse().map(|it: Offer| (it.path.display().to_string(), it.hardware));
        let by_path = "/dev/serial/by-path/usb-0:1.2:1.0";
        assert_eq!(read(&format!("m = serial:{by_path}")), Ok((by_path.into(), Hardware::Serial)));
        assert_eq!(
            read("led=gpio:/dev/gpiochip0:17"),
            Ok(("/dev/gpiochip0".into(), Hardware::Gpio { line: 17 }))
        );
        assert_eq!(
            read("t=i2c:/dev/i2c-1:0X4a"),
            Ok(("/dev/i2c-1".into(), Hardware::I2c { address: 0x4a }))
        );
        for (text, why) in [
            ("/dev/ttyUSB0", "write NAME="),
            ("m=serial:ttyUSB0", "write NAME="),
            ("m=spi:/dev/spidev0.0", "write NAME="),
            ("Meter=serial:/dev/ttyS0", "small letters"),
            ("led=gpio:/dev/gpiochip0", "write NAME="),
            ("led=gpio:/dev/gpiochip0:GPIO17", "its number"),
            ("t=i2c:/dev/i2c-1:48", "with the 0x"),
            ("t=i2c:/dev/i2c-1:0x90", "0x77"),
        ] {
            assert!(read(text).unwrap_err().contains(why), "{text}");
        }
    }

    #[test]
    fn no_device_is_offered_twice() {
        let check = |texts: [&str; 2]| check_all(&texts.map(|it| it.parse().unwrap()));
        assert_eq!(check(["a=gpio:/c:1", "b=gpio:/c:2"]), Ok(()));
        assert!(check(["a=gpio:/c:1", "a=gpio:/c:2"]).unwrap_err().contains("the name a"));
        assert!(
            check(["a=serial:/dev/null", "b=serial:/dev/../dev/null"])
                .unwrap_err()
                .contains("one device")
        );
    }
}
