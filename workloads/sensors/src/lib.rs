//! What the examples share.

use std::str::FromStr;
use std::{env, io};

/// An environment variable, or `default` if it is not set.
pub fn setting<T: FromStr>(name: &str, default: &str) -> io::Result<T> {
    let text = env::var(name).unwrap_or_else(|_| default.to_owned());
    text.trim().parse().map_err(|_| io::Error::other(format!("{name} cannot be {text:?}")))
}
