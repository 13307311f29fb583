//! Blocks of loopback addresses, each held by one test at a time.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::atomic::{AtomicU32, Ordering};

/// Whoever listens on this port of a block's first address holds the block. The kernel arbitrates
/// between test processes, and frees the claim however its holder ends.
const CLAIM_PORT: u16 = 19999;
/// Far more than there are tests running at once.
const TRIES: usize = 1000;

/// 127.x.y.0/24.
pub(crate) struct Block {
    prefix: [u8; 2],
    next_host: AtomicU32,
    _claim: TcpListener,
}

impl Block {
    pub(crate) fn claim() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let mut refusal = None;
        for _ in 0..TRIES {
            let number = std::process::id()
                .wrapping_mul(257)
                .wrapping_add(NEXT.fetch_add(1, Ordering::Relaxed));
            // 127.0.0.0/16 is left to the system.
            let prefix = [1 + (number / 256 % 250) as u8, number as u8];
            match TcpListener::bind((Ipv4Addr::new(127, prefix[0], prefix[1], 1), CLAIM_PORT)) {
                Ok(claim) => return Self { prefix, next_host: AtomicU32::new(2), _claim: claim },
                Err(error) => refusal = Some(error),
            }
        }
        panic!("these tests need all of 127.0.0.0/8 on the loopback interface: {refusal:?}");
    }

    pub(crate) fn next(&self) -> Ipv4Addr {
        let host = u8::try_from(self.next_host.fetch_add(1, Ordering::Relaxed));
        Ipv4Addr::new(127, self.prefix[0], self.prefix[1], host.expect("the block is used up"))
    }
}
