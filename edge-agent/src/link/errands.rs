//! What a welcome may ask of the device: to fetch the cluster's keys, and to make new ones of its own.

use std::time::Duration;

use skerry_protocol::keys::PublicKey;
use skerry_protocol::rotation::DeviceKeys;
use skerry_protocol::{Backoff, Digest, Up, capability};

use crate::identity::Keys;

const RESEND: Backoff = Backoff::new(Duration::from_secs(3), Duration::from_secs(3600));

#[derive(Default)]
pub(super) struct Errands {
    fetches_keys: bool,
    sends_keys: bool,
    /// The same for the whole run, so that the answer to any copy of the question will do.
    next: Option<(Keys, DeviceKeys)>,
    resend: Option<(Duration, Backoff)>,
}

impl Errands {
    /// From the capabilities of a welcome. Those of an earlier one no longer count.
    pub(super) fn set(&mut self, capabilities: &[String], now: Duration) {
        let lists = |name| capabilities.iter().any(|listed| listed == name);
        (self.fetches_keys, self.sends_keys) = (lists(capability::KEYS), lists(capability::REKEY));
        self.resend = Some((now, RESEND));
        if self.sends_keys && self.next.is_none() {
            let made = Keys::generate().and_then(|keys| {
                let (session_key, tls_public_key) = (keys.session.public()?, keys.tls.public()?);
                Ok((keys, DeviceKeys { session_key, tls_public_key }))
            });
            self.next = made.inspect_err(|error| tracing::warn!("no new keys: {error}")).ok();
        }
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.resend.as_ref().filter(|_| self.fetches_keys || self.sends_keys).map(|(at, _)| *at)
    }

    /// `held` is that of [`Up::AskKeys`].
    pub(super) fn due(&mut self, now: Duration, held: impl FnOnce() -> Digest) -> Vec<Up> {
        let Some((at, backoff)) = self.resend.as_mut().filter(|(at, _)| *at <= now) else {
            return Vec::new();
        };
        *at = now + backoff.wait();
        let ask = self.fetches_keys.then(|| Up::AskKeys { held: held() });
        let offer = self.next.iter().filter(|_| self.sends_keys);
        ask.into_iter().chain(offer.map(|(_, public)| Up::Rekey(public.clone()))).collect()
    }

    pub(super) fn keys_are_fetched(&mut self) {
        self.fetches_keys = false;
    }

    /// The keys that were offered, if these are they.
    pub(super) fn offered(&self, session_key: PublicKey) -> Option<Keys> {
        let next = self.next.as_ref().filter(|(_, public)| public.session_key == session_key);
        next.map(|(keys, _)| keys.clone())
    }

    pub(super) fn keys_are_replaced(&mut self) {
        (self.sends_keys, self.next) = (false, None);
    }
}
