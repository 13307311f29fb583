//! Who is admitted to the embedded broker, and to which topics.

use std::future::{Future, ready};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};

use mqtt5::broker::auth::{AuthProvider, AuthResult};
use mqtt5::packet::connect::ConnectPacket;
use mqtt5::protocol::v5::reason_codes::ReasonCode;
use skerry_protocol::{Digest, Identity, Route, Topics};

use crate::directory::{Credential, Directory};

pub(crate) struct Rules {
    pub topics: Topics,
    pub directory: Directory,
    /// The digest of the controller's own client certificate.
    pub controller: Digest,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Holder {
    Controller,
    Member(Identity),
}

impl Rules {
    /// TLS has proved that the client holds the certificate's key. A device that joins has no
    /// certificate yet, and gives its token's password.
    fn admit(&self, certificate: Option<Digest>, connect: &ConnectPacket) -> Option<Holder> {
        let identity = match certificate {
            Some(certificate) if certificate == self.controller => return Some(Holder::Controller),
            Some(certificate) => self.directory.holder(&certificate)?,
            None => {
                let identity = connect.username.as_ref()?.parse().ok()?;
                (self.directory.credential(&identity)?
                    == Credential::token(connect.password.as_ref()?))
                .then_some(identity)?
            }
        };
        // A client id takes over an earlier connection with the same, so nobody may use another's.
        // The broker draws an `auto-` id for a client that sends none, and no one can guess that.
        let own = connect
            .client_id
            .strip_prefix(&identity.to_string())
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('_'));
        (own || connect.client_id.starts_with("auto-")).then_some(Holder::Member(identity))
    }
}

fn may_publish(who: &Identity, route: Route) -> bool {
    match route {
        Route::Up(identity, _) => identity == *who,
        Route::Apply(user) => Identity::User(user) == *who,
        Route::Down(..) | Route::Controller | Route::Result(_) => false,
    }
}

fn may_subscribe(who: &Identity, route: Route) -> bool {
    match route {
        Route::Down(identity, _) => identity == *who,
        Route::Controller => true,
        Route::Result(user) => Identity::User(user) == *who,
        Route::Up(..) | Route::Apply(_) => false,
    }
}

/// The rules as they hold for one connection.
pub(super) struct Guard {
    rules: Arc<Rules>,
    certificate: Option<Digest>,
    holder: OnceLock<Holder>,
}

impl Guard {
    pub(super) fn new(rules: Arc<Rules>, certificate: Option<Digest>) -> Self {
        Self { rules, certificate, holder: OnceLock::new() }
    }

    fn allows(&self, topic: &str, rule: fn(&Identity, Route) -> bool) -> Verdict<'_, bool> {
        Box::pin(ready(match self.holder.get() {
            Some(Holder::Controller) => true,
            Some(Holder::Member(who)) => {
                self.rules.topics.route(topic).is_some_and(|route| rule(who, route))
            }
            None => false,
        }))
    }
}

type Verdict<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

impl AuthProvider for Guard {
    fn authenticate<'a>(
        &'a self,
        connect: &'a ConnectPacket,
        _: SocketAddr,
    ) -> Verdict<'a, mqtt5::error::Result<AuthResult>> {
        let admitted = self
            .rules
            .admit(self.certificate, connect)
            .is_some_and(|holder| self.holder.set(holder).is_ok());
        Box::pin(ready(Ok(if admitted {
            AuthResult::success()
        } else {
            AuthResult::fail(ReasonCode::NotAuthorized)
        })))
    }

    fn authorize_publish<'a>(
        &'a self,
        _: &str,
        _: Option<&'a str>,
        topic: &'a str,
    ) -> Verdict<'a, bool> {
        self.allows(topic, may_publish)
    }

    fn authorize_subscribe<'a>(
        &'a self,
        _: &str,
        _: Option<&'a str>,
        filter: &'a str,
    ) -> Verdict<'a, bool> {
        self.allows(filter, may_subscribe)
    }
}
