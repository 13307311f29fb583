//! The dashboard's login links, and the sessions that they open. Both are only in memory.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use skerry_io::lock;
use skerry_objects::Status;
use skerry_protocol::{Digest, Identity, keys};
use tokio_util::sync::CancellationToken;

use super::Caller;
use crate::directory::Directory;

/// Any caller may post here, for a link that gives no more than that caller has.
pub(crate) const LOGINS_PATH: &str = "/apis/skerry.dev/v1/logins";
pub(crate) const LINK_LASTS: Duration = Duration::from_secs(15 * 60);
const SESSION_LASTS: Duration = Duration::from_secs(12 * 3600);
const SESSION_PREFIX: &str = "skerry-session.";
/// Links and sessions together. Past it, that user's oldest goes.
const MAX_OF_ONE_USER: usize = 32;
const MAX_IN_ALL: usize = 4096;

#[derive(Clone)]
pub(crate) struct Logins {
    directory: Directory,
    /// Oldest first.
    entries: Arc<Mutex<Vec<Entry>>>,
}

struct Entry {
    secret: Digest,
    is_session: bool,
    caller: Caller,
    /// Cancelled by logging out, and with the keys of the user.
    ended: CancellationToken,
    until: Instant,
}

fn new_secret() -> Result<String, Status> {
    let bytes =
        keys::random::<32>().map_err(|it| Status::new(500, "InternalError", it.to_string()));
    Ok(URL_SAFE_NO_PAD.encode(bytes?))
}

impl Entry {
    fn is_live(&self, now: Instant) -> bool {
        now < self.until && !self.ended.is_cancelled()
    }
}

impl Logins {
    pub(crate) fn new(directory: Directory) -> Self {
        Self { directory, entries: Arc::default() }
    }

    /// By its looks alone.
    pub(crate) fn is_session(token: &str) -> bool {
        token.starts_with(SESSION_PREFIX)
    }

    /// Returns the code of a link.
    pub(crate) fn invite(&self, caller: Caller, now: Instant) -> Result<String, Status> {
        let (code, mut entries) = (new_secret()?, lock(&self.entries));
        entries.retain(|entry| entry.is_live(now));
        let own = || entries.iter().filter(|entry| entry.caller.name == caller.name);
        if let Some(oldest) = own().rev().nth(MAX_OF_ONE_USER - 1) {
            oldest.ended.cancel();
        } else if entries.len() >= MAX_IN_ALL && !caller.is_master() {
            let why = format!("{MAX_IN_ALL} logins are open; try again later");
            return Err(Status::new(429, "TooManyRequests", why));
        }
        let user = caller.name.parse().ok().map(Identity::User);
        let keys = user.and_then(|user| self.directory.credential(&user)?.keys().next());
        let pass = keys.and_then(|(_, certificate)| self.directory.by_certificate(&certificate));
        let ended = pass.map(|pass| pass.revoked.child_token()).unwrap_or_default();
        let (secret, until) = (Digest::of(code.as_bytes()), now + LINK_LASTS);
        entries.push(Entry { secret, is_session: false, caller, ended, until });
        Ok(code)
    }

    /// Spends a link. Returns the token of its session, and the user's name.
    pub(crate) fn redeem(&self, code: &[u8], now: Instant) -> Result<(String, String), Status> {
        let (secret, token) = (Digest::of(code), SESSION_PREFIX.to_owned() + &new_secret()?);
        let mut entries = lock(&self.entries);
        let link =
            entries.iter_mut().find(|it| it.secret == secret && !it.is_session && it.is_live(now));
        let link =
            link.ok_or_else(|| Status::forbidden("This link has been used, or has expired."))?;
        (link.secret, link.is_session) = (Digest::of(token.as_bytes()), true);
        link.until = now + SESSION_LASTS;
        Ok((token, link.caller.name.clone()))
    }

    /// Whose session it is, with what ends it.
    pub(crate) fn session(&self, token: &str, now: Instant) -> Option<(Caller, CancellationToken)> {
        let (secret, entries) = (Digest::of(token.as_bytes()), lock(&self.entries));
        let entry =
            entries.iter().find(|it| it.secret == secret && it.is_session && it.is_live(now))?;
        Some((entry.caller.clone(), entry.ended.clone()))
    }
}

#[cfg(test)]
mod tests {
    use skerry_protocol::keys::PublicKey;

    use super::*;
    use crate::directory::Credential;

    #[test]
    fn a_link_works_once_and_neither_outlasts_its_time() {
        let (logins, now) = (Logins::new(Directory::default()), Instant::now());
        let code = logins.invite(Caller::admin(), now).unwrap();
        assert!(logins.session(&code, now).is_none());
        assert!(logins.redeem(code.as_bytes(), now + LINK_LASTS).is_err());
        let (token, user) = logins.redeem(code.as_bytes(), now).unwrap();
        assert_eq!(user, "admin");
        assert!([&code, &token].iter().all(|it| logins.redeem(it.as_bytes(), now).is_err()));
        assert_eq!(logins.session(&token, now + LINK_LASTS).unwrap().0, Caller::admin());
        assert!(logins.session(&token, now + SESSION_LASTS).is_none());
    }

    #[test]
    fn a_session_ends_with_its_users_keys_and_only_its_user_crowds_it_out() {
        let (directory, now) = (Directory::default(), Instant::now());
        let give_keys = |byte| {
            let keys = Credential::Keys {
                session: PublicKey([byte; 32]),
                certificate: Digest::of(&[byte]),
            };
            directory.insert(Identity::User("admin".parse().unwrap()), keys);
        };
        give_keys(1);
        let (logins, ann) = (Logins::new(directory.clone()), Caller::user("ann", "", []));
        let open = |caller: &Caller| {
            logins.redeem(logins.invite(caller.clone(), now).unwrap().as_bytes(), now).unwrap().0
        };
        let (admins, anns) =
            (open(&Caller::admin()), [(); MAX_OF_ONE_USER + 1].map(|()| open(&ann)));
        let are_live = || [&admins, &anns[0], &anns[1]].map(|it| logins.session(it, now).is_some());
        assert_eq!(are_live(), [true, false, true]);
        give_keys(2);
        assert_eq!(are_live(), [false, false, true]);
    }
}
