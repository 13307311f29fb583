//! Registers a device's keys with the controller that a token names.

use std::time::Duration;

use skerry_io::{BrokerUrl, Client, Credentials, Event, LinkError};
use skerry_protocol::enrol::{Join, JoinToken};
use skerry_protocol::{Backoff, Down, NodeName, Rejection, Up};
use tokio::time::{sleep, timeout};

use crate::AgentError;
use crate::identity::Keys;
use crate::link::{CONNECT_WITHIN, Health, NO_CONTROLLER, RECONNECT, keep_alive};
use crate::task::Complaint;

const RESEND: Backoff = Backoff::new(Duration::from_secs(3), Duration::from_secs(300));
/// A token may outlast a captive portal or a name that was taken. A wrong one costs little data.
const AFTER_REFUSAL: Backoff = Backoff::new(Duration::from_secs(10), Duration::from_secs(4 * 3600));
/// How long a person waits for the controller, once the broker has answered.
pub(crate) const ANSWER_WITHIN: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    OneTry,
    UntilRefused,
    /// For a service, which nobody is there to start again.
    Endless,
}

/// Returns the node's certificate.
pub(crate) async fn join(
    token: &JoinToken,
    name: &NodeName,
    keys: &Keys,
    health: &Health,
    patience: Patience,
) -> Result<Vec<u8>, AgentError> {
    let broker = token.broker.url.parse::<BrokerUrl>()?.to_string();
    let credentials = Credentials::joiner(token, keys.session.clone());
    let request = Join {
        secret: token.secret.clone(),
        name: name.clone(),
        tls_public_key: keys.tls.public()?,
    };
    let (mut retry, mut refused, mut complaint) = (RECONNECT, AFTER_REFUSAL, Complaint::default());
    loop {
        health.connecting(&broker, keep_alive::USUAL);
        let answer = tokio::select! {
            answer = ask(&credentials, &request, health, &mut complaint) => answer,
            () = sleep(CONNECT_WITHIN + ANSWER_WITHIN), if patience == Patience::OneTry => {
                return Err(AgentError::NoController(broker));
            }
        };
        let error = match answer {
            Ok(Ok(certificate)) => return Ok(certificate),
            Ok(Err(refusal)) => refusal,
            Err(error) => broker_error(&broker, error),
        };
        let backoff = match (&error, patience) {
            (AgentError::Unreachable(..), Patience::UntilRefused | Patience::Endless) => &mut retry,
            (_, Patience::Endless) => &mut refused,
            _ => return Err(error),
        };
        complaint.raise(format!("{error} (still trying to join)"));
        let wait = backoff.jittered(fastrand::u64(..));
        health.down(error, Some(wait));
        sleep(wait).await;
    }
}

pub(crate) fn broker_error(broker: &str, error: LinkError) -> AgentError {
    match error {
        LinkError::Unreachable(_) | LinkError::Lost(_) | LinkError::Unanswered { .. } => {
            AgentError::Unreachable(broker.to_owned(), error)
        }
        _ => AgentError::Broker(broker.to_owned(), error),
    }
}

/// The outer error is the connection's, and the inner one is the controller's answer.
async fn ask(
    credentials: &Credentials,
    request: &Join,
    health: &Health,
    complaint: &mut Complaint,
) -> Result<Result<Vec<u8>, AgentError>, LinkError> {
    let traffic = health.traffic.clone();
    let mut client =
        Client::connect_counted(credentials, keep_alive::USUAL, CONNECT_WITHIN, traffic).await?;
    health.down(NO_CONTROLLER, None);
    let mut resend = RESEND;
    let mut wait = resend.wait();
    loop {
        match timeout(wait, client.next()).await.ok().transpose()? {
            Some(Event::Message(Down::Joined(joined))) => return Ok(Ok(joined.certificate)),
            Some(Event::Message(Down::Refused(why))) => {
                return Ok(Err(AgentError::Refused(request.name.clone(), why)));
            }
            Some(Event::Rejected(why @ (Rejection::UnknownKey | Rejection::WrongController))) => {
                return Ok(Err(AgentError::Rejected(why)));
            }
            Some(Event::Established) => resend.reset(),
            Some(_) => continue,
            None => complaint.raise(format!("{NO_CONTROLLER} Still trying to join")),
        }
        client.sender().send(&Up::Join(request.clone()))?;
        wait = resend.wait();
    }
}
