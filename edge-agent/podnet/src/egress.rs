//! What one pod may reach outside the cluster.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::grant::{covers, is_for_everywhere, port_for, reserved_prefix};
use crate::{Grant, NetError, is_virtual, lock};

/// Addresses remembered for granted names. A name behind a CDN yields new ones for ever, so the
/// oldest go; they return with the next lookup.
const MAX_LEARNED: usize = 256;
/// Each lookup blocks a thread until the host's resolver answers, and cannot be cancelled.
const MAX_LOOKUPS: usize = 2;
/// A pod that retries or scans must not fill a metered link with events. Within this time, each
/// denial is told once,
const DENIAL_SPACING: Duration = Duration::from_secs(600);
/// and so many in all.
const MAX_DENIALS: usize = 3;

/// What a pod lacked a grant for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Denial {
    Address(SocketAddr),
    Name(String),
}

/// It is called on the pod's thread, and must not block.
pub type OnDenial = Arc<dyn Fn(&Denial) + Send + Sync>;

pub(crate) struct Egress {
    grants: Vec<Grant>,
    learned: Mutex<VecDeque<SocketAddr>>,
    lookups: Arc<Semaphore>,
    on_denial: Option<OnDenial>,
    told: Mutex<Vec<(Denial, Instant)>>,
}

impl Egress {
    pub(crate) fn new(grants: Vec<Grant>, on_denial: Option<OnDenial>) -> Self {
        let lookups = Arc::new(Semaphore::new(MAX_LOOKUPS));
        Self { grants, learned: Mutex::default(), lookups, on_denial, told: Mutex::default() }
    }

    pub(crate) fn deny(&self, denial: Denial) {
        let Some(on_denial) = &self.on_denial else { return };
        let mut told = lock(&self.told);
        told.retain(|(_, at)| at.elapsed() < DENIAL_SPACING);
        if told.len() < MAX_DENIALS && told.iter().all(|(other, _)| *other != denial) {
            on_denial(&denial);
            told.push((denial, Instant::now()));
        }
    }

    pub(crate) fn allows(&self, to: SocketAddr) -> bool {
        self.grants.iter().any(|grant| covers(grant, to)) || lock(&self.learned).contains(&to)
    }

    /// For a name that someone else looks up.
    pub(crate) fn allows_name(&self, name: &str, port: u16) -> bool {
        let covers = |grant: &&Grant| is_for_everywhere(grant) || port_for(grant, name).is_some();
        self.grants.iter().filter(covers).any(|grant| grant.port == port)
    }

    /// Only granted names are looked up, since a query itself can carry data out. A pod that may
    /// dial every address may also look up every name.
    pub(crate) fn may_look_up(&self, name: &str) -> bool {
        self.grants.iter().any(|grant| is_for_everywhere(grant) || port_for(grant, name).is_some())
    }

    pub(crate) async fn resolve(&self, name: String) -> Result<Vec<IpAddr>, NetError> {
        let turn = self.lookups.clone().acquire_owned().await;
        let query = (name.clone(), 0);
        let answer = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            query.to_socket_addrs()
        });
        // std does not tell an unknown name from an uplink that is down.
        let Ok(Ok(found)) = answer.await else { return Err(NetError::LookupFailed) };
        Ok(self.learn(&name, found.map(|address| address.ip())))
    }

    /// Opens the granted ports of `name` at `ips`, and returns the addresses to tell the pod.
    fn learn(&self, name: &str, ips: impl Iterator<Item = IpAddr>) -> Vec<IpAddr> {
        let ips: Vec<_> = ips.map(|ip| ip.to_canonical()).filter(|&ip| !is_virtual(ip)).collect();
        let mut learned = lock(&self.learned);
        for port in self.grants.iter().filter_map(|grant| port_for(grant, name)) {
            // Whoever answers for the name must not be able to point it at the host itself.
            for &ip in ips.iter().filter(|&&ip| reserved_prefix(ip).is_none()) {
                let address = SocketAddr::new(ip, port);
                learned.retain(|&known| known != address);
                learned.push_front(address);
                learned.truncate(MAX_LEARNED);
            }
        }
        ips
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_opens_only_its_own_port_at_the_addresses_it_resolved_to() {
        let egress =
            Egress::new(Grant::parse_list("API.example.com.:443, b.example:80").unwrap(), None);
        let allows = |to: &str| egress.allows(to.parse().unwrap());
        assert!(egress.may_look_up("api.example.com") && !egress.may_look_up("example.com"));
        assert!(!allows("192.0.2.1:443"));

        let answer = ["192.0.2.1", "127.0.0.1", "::ffff:127.0.0.2", "240.0.0.1"];
        let told = egress.learn("api.example.com", answer.iter().map(|ip| ip.parse().unwrap()));

        assert!(allows("192.0.2.1:443"));
        for to in ["192.0.2.1:80", "192.0.2.2:443", "127.0.0.1:443", "127.0.0.2:443"] {
            assert!(!allows(to), "{to}");
        }
        assert!(!told.into_iter().any(is_virtual));
    }

    #[tokio::test(start_paused = true)]
    async fn denials_are_told_once_and_few_at_a_time() {
        let heard = Arc::new(Mutex::new(Vec::new()));
        let sink = heard.clone();
        let egress = Egress::new(vec![], Some(Arc::new(move |it| lock(&sink).push(it.clone()))));
        let denial = |port| Denial::Address(([192, 0, 2, 1], port).into());
        [1, 1, 2, 1, 3, 4, 5].into_iter().for_each(|port| egress.deny(denial(port)));
        tokio::time::advance(DENIAL_SPACING).await;
        egress.deny(denial(1));
        assert_eq!(*lock(&heard), [1, 2, 3, 1].map(denial));
    }
}
