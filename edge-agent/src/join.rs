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

/// Returns the node's certificate. It keeps trying until it has that, or a refusal.
pub(crate) async fn join(
    token: &JoinToken,
    name: &NodeName,
    keys: &Keys,
    health: &Health,
) -> Result<Vec<u8>, AgentError> {
    let broker = token.broker.url.parse::<BrokerUrl>()?.to_string();
    let credentials = Credentials::joiner(token, keys.session.clone());
    let request = Join {
        secret: token.secret.clone(),
        name: name.clone(),
        tls_public_key: keys.tls.public()?,
    };
    let (mut retry, mut complaint) = (RECONNECT, Complaint::default());
    loop {
        health.connecting(&broker, keep_alive::USUAL);
        match ask(&credentials, &request, health, &mut complaint).await {
            Ok(answer) => return answer,
            Err(
                error @ (LinkError::Unreachable(_)
                | LinkError::Lost(_)
                | LinkError::Unanswered { .. }),
            ) => {
                complaint.raise(format!("cannot reach {broker} to join: {error}; still trying"));
                let wait = retry.jittered(fastrand::u64(..));
                health.down(error, Some(wait));
                sleep(wait).await;
            }
            Err(error) => return Err(AgentError::Broker(broker, error)),
        }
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
