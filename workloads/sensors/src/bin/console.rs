//! Makes one call of `skerry:edge` for each line that comes on port 8080, and answers with a line: `ok` and
//! the result, or the error. It is for tests, and for trying out a device by hand.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpListener;

use skerry_edge::gpio::{DigitalInPin, DigitalOutPin, InputSettings};
use skerry_edge::serial::{Port, Settings};
use skerry_edge::{Error, ErrorCode, Subscription, i2c, poll, publish, publish_durable};

/// The latest of each kind.
#[derive(Default)]
struct Open {
    subscription: Option<Subscription>,
    port: Option<Port>,
    input: Option<DigitalInPin>,
    output: Option<DigitalOutPin>,
    i2c: Option<i2c::Device>,
}

fn mistake(message: &str) -> Error {
    Error { code: ErrorCode::Invalid, message: message.into() }
}

fn opened<T>(handle: &Option<T>) -> Result<&T, Error> {
    handle.as_ref().ok_or_else(|| mistake("open one first"))
}

fn number<T: std::str::FromStr>(word: &str) -> Result<T, Error> {
    word.parse().map_err(|_| mistake("that is no number"))
}

impl Open {
    fn call(&mut self, words: &[&str]) -> Result<String, Error> {
        match *words {
            ["publish", topic, text] => publish(topic, text)?,
            ["durable", topic, text] => publish_durable(topic, text)?,
            ["subscribe", filter] => self.subscription = Some(Subscription::open(filter)?),
            ["receive", time] => {
                let message = opened(&self.subscription)?.receive(Some(number(time)?));
                let shown =
                    message.map(|it| format!("{} {}", it.topic, String::from_utf8_lossy(&it.data)));
                return Ok(shown.unwrap_or_default());
            }
            ["serial", name] => self.port = Some(Port::open(name, Settings::new(9600))?),
            ["write", text] => opened(&self.port)?.write(text.as_bytes())?,
            ["read", count, time] => {
                let bytes = opened(&self.port)?.read_up_to(number(count)?, number(time)?)?;
                return Ok(String::from_utf8_lossy(&bytes).into_owned());
            }
            ["either"] => {
                let sources =
                    [opened(&self.subscription)?.subscribe(), opened(&self.port)?.subscribe()];
                return Ok(format!("{:?}", poll(&sources.each_ref())));
            }
            ["input", name] => self.input = Some(DigitalInPin::open(name, InputSettings::BUTTON)?),
            ["edge", time] => {
                let edge = opened(&self.input)?.next_edge(Some(number(time)?))?;
                return Ok(edge
                    .map(|it| format!("{} {}", it.rising, it.nanoseconds))
                    .unwrap_or_default());
            }
            ["output", name] => self.output = Some(DigitalOutPin::open(name, false, false)?),
            ["set", value] => opened(&self.output)?.set_active(value == "1")?,
            ["i2c", name] => self.i2c = Some(i2c::Device::open(name)?),
            ["poke", register, text] => {
                opened(&self.i2c)?.write_register(number(register)?, text.as_bytes())?
            }
            ["peek", register] => {
                let bytes: [u8; 2] = opened(&self.i2c)?.read_register(number(register)?)?;
                return Ok(String::from_utf8_lossy(&bytes).into_owned());
            }
            ["close"] => *self = Self::default(),
            _ => return Err(mistake("no such call")),
        }
        Ok(String::new())
    }
}

fn main() -> io::Result<()> {
    let mut open = Open::default();
    for stream in TcpListener::bind("0.0.0.0:8080")?.incoming() {
        let stream = stream?;
        for line in BufReader::new(&stream).lines().map_while(Result::ok) {
            let answer = match open.call(&Vec::from_iter(line.split_whitespace())) {
                Ok(result) => format!("ok {result}\n"),
                Err(Error { code, message }) => {
                    format!("{code:?} {message}\n").replace("ErrorCode::", "")
                }
            };
            if (&stream).write_all(answer.as_bytes()).is_err() {
                break;
            }
        }
    }
    Ok(())
}
