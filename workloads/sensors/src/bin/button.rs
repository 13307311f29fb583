//! Lights an LED for as long as a button is pressed.

use std::io;

use skerry_edge::gpio::{DigitalInPin, DigitalOutPin, InputSettings};

fn main() -> io::Result<()> {
    let button = DigitalInPin::open("button", InputSettings::BUTTON)?;
    let led = DigitalOutPin::open("led", false, button.is_active()?)?;
    while let Some(edge) = button.next_edge(None)? {
        led.set_active(edge.rising)?;
    }
    Ok(())
}
