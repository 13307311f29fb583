//! Publishes the board's temperature, which the kernel keeps in a file, in thousandths of a degree.

use std::time::Duration;
use std::{fs, io, thread};

use sensors::setting;

fn main() -> io::Result<()> {
    let file: String = setting("FILE", "/thermal/temp")?;
    let topic: String = setting("TOPIC", "temperature")?;
    let interval = Duration::from_millis(setting("INTERVAL_MS", "10000")?);
    loop {
        let millidegrees: i32 =
            fs::read_to_string(&file)?.trim().parse().map_err(io::Error::other)?;
        let reading = format!(r#"{{"celsius":{}}}"#, f64::from(millidegrees) / 1000.0);
        skerry_edge::publish(&topic, reading)?;
        thread::sleep(interval);
    }
}
