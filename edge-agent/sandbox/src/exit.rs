//! How a container ended.

use std::fmt;

use wasmtime::{Trap, WasmBacktrace};
use wasmtime_wasi::I32Exit;

use crate::memory::OutOfMemory;

/// Function names come from the guest, and can be of any length.
const MAX_BACKTRACE: usize = 8 << 10;

/// `Display` gives a line for a status or a log, followed by the backtrace if there is one.
/// Nothing of it is written to the container's [`Output`](crate::Output).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The guest exited. A component that uses plain `exit`, as Rust's and C's standard libraries
    /// do, can only say 0 or 1; `exit-with-code` and modules give any code.
    Code(u8),
    OutOfMemory,
    /// The guest crashed. The backtrace has a line for each Wasm frame, and may be empty.
    Trap {
        message: String,
        backtrace: String,
    },
    /// None of the guest's code ran.
    FailedToStart(String),
    Killed,
}

impl Exit {
    /// The code that a Linux container would show: SIGKILL's 137, SIGABRT's 134, or the 128 of a
    /// runtime's start error.
    pub fn code(&self) -> u8 {
        match self {
            Self::Code(code) => *code,
            Self::OutOfMemory | Self::Killed => 137,
            Self::Trap { .. } => 134,
            Self::FailedToStart(_) => 128,
        }
    }

    pub(crate) fn from_run(error: wasmtime::Error) -> Self {
        if let Some(I32Exit(code)) = error.downcast_ref() {
            return Self::Code(u8::try_from(*code).unwrap_or(u8::MAX));
        }
        if error.is::<OutOfMemory>() {
            return Self::OutOfMemory;
        }
        let frames = error.downcast_ref::<WasmBacktrace>().map(ToString::to_string);
        let frames = frames.unwrap_or_default();
        // The first line is a heading.
        let frames = frames.split_once('\n').map_or("", |(_, frames)| frames);
        Self::Trap {
            message: error.root_cause().to_string(),
            backtrace: frames[..frames.floor_char_boundary(MAX_BACKTRACE)].to_owned(),
        }
    }

    /// Instantiation can run guest code too.
    pub(crate) fn from_start(error: wasmtime::Error) -> Self {
        if error.is::<Trap>() || error.is::<I32Exit>() || error.is::<OutOfMemory>() {
            Self::from_run(error)
        } else {
            Self::FailedToStart(format!("{error:#}"))
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with code {code}"),
            Self::OutOfMemory => OutOfMemory.fmt(f),
            Self::Trap { message, backtrace } if backtrace.is_empty() => f.write_str(message),
            Self::Trap { message, backtrace } => {
                write!(f, "{message}\nwasm backtrace:\n{backtrace}")
            }
            Self::FailedToStart(reason) => write!(f, "failed to start: {reason}"),
            Self::Killed => f.write_str("killed"),
        }
    }
}
