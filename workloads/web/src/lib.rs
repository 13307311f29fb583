//! Just enough HTTP for the example guests.

#[cfg(target_env = "p2")]
mod fetch;
mod server;

#[cfg(target_env = "p2")]
pub use fetch::fetch;
pub use server::{Request, serve};
