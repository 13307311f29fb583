//! Bad neighbours.

use std::mem::forget;
use std::net::SocketAddr;
use std::time::Duration;

use wasip2::sockets::network::ErrorCode;

use crate::raw;

pub(crate) fn hoard<T>(open: impl Fn() -> Result<T, ErrorCode>) {
    let refusal = (0..).find_map(|count: u32| Some((count, open().map(forget).err()?)));
    let (count, error) = refusal.unwrap();
    println!("refused after {count}: {}", error.name());
    loop {
        std::thread::sleep(Duration::from_secs(86400));
    }
}

pub(crate) fn deaf(at: SocketAddr) {
    let listener = raw::listen(at).unwrap();
    println!("listening");
    loop {
        listener.subscribe().block();
        forget(raw::accept(&listener));
    }
}
