//! What the core believes of a device.
