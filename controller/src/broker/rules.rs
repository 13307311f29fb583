//! Who is admitted to the embedded broker, and to which topics.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;

use mqtt5::broker::auth::{AuthProvider, AuthResult};
use mqtt5::packet::connect::ConnectPacket;
use mqtt5::protocol::v5::reason_codes::ReasonCode;
use skerry_protocol::{Digest, Identity, Route, Topics};
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;

use super::post::Post;
use super::seats::Seats;
use crate::access::topics::Verb;
use crate::directory::{Directory, Pass};

pub(crate) struct Rules {
    pub topics: Topics,
    pub directory: Directory,
    /// The digest of the controller's own client certificate.
    pub controller: Digest,
}

/// Set once a connection has shown who it is.
pub(super) type Admission = SetOnce<Holder>;

pub(super) enum Holder {
    Controller,
    Member {
        identity: Identity,
        client_id: String,
        /// Cancelled when the connection is to end.
        seat: CancellationToken,
        /// As the post knows it.
        connection: u64,
    },
}

impl Rules {
    /// TLS has proved that the client holds the certificate's key. A device that joins has no
    /// certificate yet, and gives its token's password.
    fn admit(&self, certificate: Option<Digest>, connect: &ConnectPacket) -> Option<Pass> {
        let pass = match certificate {
            Some(certificate) => self.directory.by_certificate(&certificate)?,
            None => {
                let named: Identity = connect.username.as_ref()?.parse().ok()?;
                let pass = self.directory.by_password(connect.password.as_ref()?);
                pass.filter(|pass| pass.identity == named)?
            }
        };
        // A client id takes over an earlier connection with the same, so nobody may use another's.
        // The broker draws an `auto-` id for a client that sends none, and no one can guess that.
        let own = connect
            .client_id
            .strip_prefix(&pass.identity.to_string())
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('_'));
        (own || connect.client_id.starts_with("auto-")).then_some(pass)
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
    pub rules: Arc<Rules>,
    pub seats: Arc<Seats>,
    pub post: Arc<Post>,
    pub certificate: Option<Digest>,
    pub admission: Arc<Admission>,
}

impl Guard {
    async fn holder(&self, connect: &ConnectPacket) -> Option<Holder> {
        if self.certificate == Some(self.rules.controller) {
            return Some(Holder::Controller);
        }
        let pass = self.rules.admit(self.certificate, connect)?;
        let (seat, client_id) = (self.seats.take(&pass), connect.client_id.clone());
        let connection = self.post.arrive(&pass.identity, connect, seat.clone()).await;
        Some(Holder::Member { identity: pass.identity, client_id, seat, connection })
    }

    fn allows(&self, topic: &str, rule: fn(&Identity, Route) -> bool) -> bool {
        match self.admission.get() {
            Some(Holder::Controller) => true,
            Some(Holder::Member { identity, .. }) => {
                self.rules.topics.route(topic).is_some_and(|route| rule(identity, route))
            }
            None => false,
        }
    }

    async fn paced(&self, topic: &str, verb: Verb) -> bool {
        if let Some(Holder::Member { identity, client_id, .. }) = self.admission.get() {
            let wait = self.seats.pace(identity);
            if !wait.is_zero() {
                tokio::time::sleep(wait).await;
            }
            match (self.rules.topics.of_pods(topic), verb) {
                (Some(topic), Verb::Publish) => {
                    return self.post.may_publish((client_id, identity), topic).await;
                }
                (Some(filter), Verb::Subscribe) => {
                    return self.post.may_subscribe((client_id, identity), filter).await;
                }
                (None, _) => {}
            }
        }
        self.allows(topic, if verb == Verb::Publish { may_publish } else { may_subscribe })
    }
}

type Verdict<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

impl AuthProvider for Guard {
    fn authenticate<'a>(
        &'a self,
        connect: &'a ConnectPacket,
        _: SocketAddr,
    ) -> Verdict<'a, mqtt5::error::Result<AuthResult>> {
        Box::pin(async move {
            let admitted =
                self.holder(connect).await.is_some_and(|it| self.admission.set(it).is_ok());
            Ok(if admitted {
                AuthResult::success()
            } else {
                AuthResult::fail(ReasonCode::NotAuthorized)
            })
        })
    }

    fn authorize_publish<'a>(
        &'a self,
        _: &str,
        _: Option<&'a str>,
        topic: &'a str,
    ) -> Verdict<'a, bool> {
        Box::pin(self.paced(topic, Verb::Publish))
    }

    fn authorize_subscribe<'a>(
        &'a self,
        _: &str,
        _: Option<&'a str>,
        filter: &'a str,
    ) -> Verdict<'a, bool> {
        Box::pin(self.paced(filter, Verb::Subscribe))
    }
}
