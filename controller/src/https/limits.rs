//! What the HTTPS door allows, and the seats that it gives to connections.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use skerry_objects::Status;

use crate::access::Caller;

/// One seat in this many is kept for the administrators.
const RESERVED_SHARE: usize = 16;

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// Of one user or service account, through both doors together.
    pub requests_a_second: u32,
    /// Of one address, that show no valid credentials.
    pub stranger_requests_a_second: u32,
    /// That have shown credentials.
    pub connections: usize,
    pub connections_of_one_user: usize,
    /// Connections that have shown no credentials yet.
    pub strangers: usize,
    pub handshake_within: Duration,
    /// For the head of the next request.
    pub idle_for: Duration,
    /// Until a response begins. A stream then lasts as long as it likes.
    pub answer_within: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            // kubectl and k9s hold themselves to 50, and their bursts to 300.
            requests_a_second: 200,
            stranger_requests_a_second: 20,
            // Each watch takes one, so this is twice the limit on watches.
            connections: 2048,
            connections_of_one_user: 512,
            strangers: 256,
            handshake_within: Duration::from_secs(10),
            // Go's clients hang up after 90 s, and should be the first to.
            idle_for: Duration::from_secs(100),
            // As in Kubernetes.
            answer_within: Duration::from_secs(60),
        }
    }
}

/// How many connections each user has.
#[derive(Clone, Default)]
pub(super) struct Seats(Arc<Mutex<HashMap<String, usize>>>);

pub(super) struct Seat {
    seats: Seats,
    user: String,
}

impl Seats {
    pub(super) fn take(&self, caller: &Caller, limits: &Limits) -> Result<Seat, Status> {
        let mut seats = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (all, own) = (seats.values().sum::<usize>(), seats.get(&caller.name).copied());
        let reserved = if caller.is_master() { 0 } else { limits.connections / RESERVED_SHARE };
        let (who, count) = if all + reserved >= limits.connections {
            ("the API", all)
        } else if !caller.is_master() && own >= Some(limits.connections_of_one_user) {
            (&*caller.name, limits.connections_of_one_user)
        } else {
            *seats.entry(caller.name.clone()).or_default() += 1;
            return Ok(Seat { seats: self.clone(), user: caller.name.clone() });
        };
        let why = format!("{who} is at the limit of {count} open connections; close some");
        Err(Status::new(429, "TooManyRequests", why))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut seats = self.seats.0.lock().unwrap_or_else(PoisonError::into_inner);
        match seats.get_mut(&self.user) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(seats.remove(&self.user)),
        }
    }
}
