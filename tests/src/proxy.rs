//! A TCP proxy that stands for a device's uplink: it counts bytes, and can stall or be cut.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

const BUFFER_BYTES: usize = 16 * 1024;

pub struct Proxy {
    address: SocketAddr,
    link: Arc<Link>,
}

#[derive(Default)]
struct Link {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    cut: bool,
    silent: bool,
    /// A connection that is idle for this long carries nothing more, and is not closed.
    idle_limit: Option<Duration>,
    closed: bool,
    up: u64,
    down: u64,
    /// The value of `down` at which the link stalls.
    down_limit: Option<u64>,
    /// Counts the cuts, so that a stalled connection knows when it has been ended.
    cuts: u64,
    sockets: Vec<TcpStream>,
}

#[derive(Clone, Copy)]
enum Direction {
    Up,
    Down,
}

impl Proxy {
    /// Listens on a free port of `address`, and passes each connection on to `target`.
    pub fn start(address: Ipv4Addr, target: SocketAddr) -> Self {
        assert!(address.is_loopback() && target.ip().is_loopback());
        let listener = TcpListener::bind((address, 0)).unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), link: Arc::default() };
        let link = proxy.link.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut state = link.state();
                if state.closed {
                    return;
                }
                if !state.cut
                    && let Ok(server) = TcpStream::connect(target)
                {
                    let last_used = Arc::new(Mutex::new(Instant::now()));
                    for (from, to, direction) in
                        [(&client, &server, Direction::Up), (&server, &client, Direction::Down)]
                    {
                        let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                        let (link, cuts, last_used) = (link.clone(), state.cuts, last_used.clone());
                        thread::spawn(move || link.carry(from, to, direction, cuts, &last_used));
                    }
                    state.sockets.extend([client, server]);
                }
            }
        });
        proxy
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Bytes carried towards the target so far.
    pub fn bytes_up(&self) -> u64 {
        self.link.state().up
    }

    /// Bytes carried from the target so far.
    pub fn bytes_down(&self) -> u64 {
        self.link.state().down
    }

    /// Carries `bytes` more from the target, then holds the rest back until [`Self::restore`].
    pub fn stall_after(&self, bytes: u64) {
        self.link.change(|state| state.down_limit = Some(state.down + bytes));
    }

    /// Whether the bytes allowed by [`Self::stall_after`] are used up.
    pub fn is_stalled(&self) -> bool {
        self.link.state().is_stalled()
    }

    /// Ends every connection, and turns new ones away until [`Self::restore`].
    pub fn cut(&self) {
        self.link.change(|state| {
            (state.cut, state.cuts) = (true, state.cuts + 1);
            for socket in state.sockets.drain(..) {
                let _ = socket.shutdown(Shutdown::Both);
            }
        });
    }

    /// Ends every connection, but takes new ones. A stall stays in force.
    pub fn hang_up(&self) {
        self.cut();
        self.link.change(|state| state.cut = false);
    }

    /// Carries nothing either way, not even a close, until [`Self::restore`].
    pub fn go_silent(&self) {
        self.link.change(|state| state.silent = true);
    }

    /// Does what a carrier's NAT does.
    pub fn forget_when_idle_for(&self, limit: Duration) {
        self.link.change(|state| state.idle_limit = Some(limit));
    }

    pub fn restore(&self) {
        self.link
            .change(|state| (state.cut, state.silent, state.down_limit) = (false, false, None));
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
        self.link.change(|state| state.closed = true);
        // Wakes the accepting thread, so that it ends.
        let _ = TcpStream::connect(self.address);
    }
}

impl State {
    fn is_stalled(&self) -> bool {
        self.down_limit.is_some_and(|limit| self.down >= limit)
    }
}

impl Link {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.changed.notify_all();
    }

    fn carry(
        &self,
        mut from: TcpStream,
        mut to: TcpStream,
        direction: Direction,
        cuts: u64,
        last_used: &Mutex<Instant>,
    ) {
        let forgotten = || {
            self.state().idle_limit.is_some_and(|limit| last_used.lock().unwrap().elapsed() > limit)
        };
        let mut buffer = [0; BUFFER_BYTES];
        let _ = to.set_nodelay(true);
        'connection: while let Ok(count @ 1..) = from.read(&mut buffer) {
            if forgotten() {
                continue;
            }
            *last_used.lock().unwrap() = Instant::now();
            let mut rest = &buffer[..count];
            while !rest.is_empty() {
                let Some(allowed) = self.admit(rest.len() as u64, direction, cuts) else {
                    break 'connection;
                };
                let (now, later) = rest.split_at(allowed as usize);
                if to.write_all(now).is_err() {
                    break 'connection;
                }
                rest = later;
            }
        }
        drop(self.changed.wait_while(self.state(), |state| state.silent && state.cuts == cuts));
        if !forgotten() {
            let _ = to.shutdown(Shutdown::Write);
        }
    }

    /// Waits until some of `count` bytes may pass, and counts those. `None` after a cut.
    fn admit(&self, count: u64, direction: Direction, cuts: u64) -> Option<u64> {
        let held = |state: &mut State| {
            (state.silent || matches!(direction, Direction::Down) && state.is_stalled())
                && state.cuts == cuts
        };
        let mut state = self.changed.wait_while(self.state(), held).unwrap();
        (state.cuts == cuts).then(|| match direction {
            Direction::Up => {
                state.up += count;
                count
            }
            Direction::Down => {
                let allowed = state.down_limit.map_or(count, |limit| count.min(limit - state.down));
                state.down += allowed;
                allowed
            }
        })
    }
}
