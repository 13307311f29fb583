//! Steady HTTP requests, for showing that none fails while something else happens.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::{ensure, eventually, http};

const CLIENTS: usize = 2;
/// Between one client's requests. It leaves the cores to the programs under test.
const PAUSE: Duration = Duration::from_millis(10);

type Outcomes = BTreeMap<Result<String, String>, usize>;

pub struct Load {
    stop: Arc<AtomicBool>,
    outcomes: Arc<Mutex<Outcomes>>,
    clients: Vec<JoinHandle<()>>,
}

impl Load {
    /// Each request has a connection of its own. Returns once requests are being made.
    pub fn start(address: SocketAddr, path: &str) -> Self {
        let mut load = Self { stop: Arc::default(), outcomes: Arc::default(), clients: Vec::new() };
        for _ in 0..CLIENTS {
            let (stop, outcomes, path) =
                (load.stop.clone(), load.outcomes.clone(), path.to_owned());
            load.clients.push(thread::spawn(move || {
                while !stop.load(Ordering::Relaxed) {
                    let outcome = http::get(address, &path);
                    *outcomes.lock().unwrap().entry(outcome).or_default() += 1;
                    thread::sleep(PAUSE);
                }
            }));
        }
        load.await_more();
        load
    }

    fn count(&self) -> usize {
        self.outcomes.lock().unwrap().values().sum()
    }

    fn await_more(&self) {
        let enough = self.count() + 10 * CLIENTS;
        eventually("requests are made", || ensure(self.count() >= enough, "too few"));
    }

    /// Panics if any request failed. Returns how often each body was answered.
    pub fn finish(mut self) -> BTreeMap<String, usize> {
        self.await_more();
        self.stop.store(true, Ordering::Relaxed);
        self.clients.drain(..).for_each(|client| client.join().unwrap());
        let (total, outcomes) = (self.count(), self.outcomes.lock().unwrap());
        let failed: Vec<_> = outcomes.iter().filter(|(outcome, _)| outcome.is_err()).collect();
        assert!(failed.is_empty(), "of {total} requests, these failed: {failed:#?}");
        outcomes.iter().filter_map(|(body, count)| Some((body.clone().ok()?, *count))).collect()
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}
