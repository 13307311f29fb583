//! Socket options. A virtual socket has no use for them, so they are checked and remembered.

use wasmtime_wasi::p2::SocketResult;
use wasmtime_wasi::p2::bindings::sockets::network::ErrorCode;

const SECOND: u64 = 1_000_000_000;

#[derive(Clone, Copy)]
pub(super) struct Options {
    pub(super) keep_alive: bool,
    pub(super) keep_alive_idle: u64,
    pub(super) keep_alive_interval: u64,
    pub(super) keep_alive_count: u32,
    pub(super) hop_limit: u8,
    pub(super) receive_buffer: u64,
    pub(super) send_buffer: u64,
}

impl Default for Options {
    /// As on Linux.
    fn default() -> Self {
        Self {
            keep_alive: false,
            keep_alive_idle: 7200 * SECOND,
            keep_alive_interval: 75 * SECOND,
            keep_alive_count: 9,
            hop_limit: 64,
            receive_buffer: 128 << 10,
            send_buffer: 128 << 10,
        }
    }
}

/// No numeric option takes zero.
pub(super) fn set<T: Copy + Into<u64>>(option: &mut T, value: T) -> SocketResult<()> {
    if value.into() == 0 {
        return Err(ErrorCode::InvalidArgument.into());
    }
    *option = value;
    Ok(())
}

/// Writes the getter and the setter of each numeric option.
macro_rules! accessors {
    ($socket:ty; $($get:ident, $set:ident: $field:ident as $type:ty;)*) => {$(
        fn $get(&mut self, this: Resource<$socket>) -> SocketResult<$type> {
            Ok(self.get(&this)?.options.$field)
        }

        fn $set(&mut self, this: Resource<$socket>, value: $type) -> SocketResult<()> {
            super::options::set(&mut self.get(&this)?.options.$field, value)
        }
    )*};
}

pub(super) use accessors;
