//! Registers a device's keys with the controller that a token names.

use std::time::Duration;

use skerry_io::{BrokerUrl, Client, Credentials, Event, LinkError};
use skerry_protocol::enrol::{Join, JoinToken};
use skerry_protocol::{Backoff, Down, NodeName, Rejection, Up};
use tokio::time::{sleep, timeout};

use crate::identity::Keys;
use crate::link::{CONNECT_WITHIN, Health, NO_CONTROLLER, RECONNECT, keep_alive};
use crate::task::Complaint;
use crate::{AgentError, RunArgs};

const RESEND: Backoff = Backoff::new(Duration::from_secs(3), Duration::from_secs(300));
/// A token may outlast a captive portal or a name that was taken. A wrong one costs little data.
const AFTER_REFUSAL: Backoff = Backoff::new(Duration::from_secs(10), Duration::from_secs(4 * 3600));
/// After so many, the controller is taken for one that is too old to know [`Up::Enrol`].
const ENROL_TRIES: u32 = 3;
/// How long a person waits for the controller, once the broker has answered.
pub(crate) const ANSWER_WITHIN: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    OneTry,
    UntilRefused,
    /// For a service, which nobody is there to start again.
    Endless,
}

pub(crate) struct Applicant<'a> {
    pub token: &'a JoinToken,
    /// Without `--name`, the controller may know it by another.
    pub name: NodeName,
    pub keys: &'a Keys,
    pub args: &'a RunArgs,
}

/// The node's name, and its certificate.
type Admission = (NodeName, Vec<u8>);

pub(crate) async fn join(
    Applicant { token, name, keys, args }: Applicant<'_>,
    health: &Health,
    patience: Patience,
) -> Result<Admission, AgentError> {
    let broker = token.broker.url.parse::<BrokerUrl>()?.to_string();
    let credentials =
        Credentials { detour: args.detour()?, ..Credentials::joiner(token, keys.session.clone()) };
    let request = Join { secret: token.secret.clone(), name, tls_public_key: keys.tls.public()? };
    let enrol =
        args.name.is_none().then(|| Up::Enrol { join: request.clone(), serial: args.serial() });
    let (mut retry, mut refused, mut complaint) = (RECONNECT, AFTER_REFUSAL, Complaint::default());
    loop {
        health.connecting(&broker, keep_alive::USUAL);
        let answer = tokio::select! {
            answer = ask(&credentials, (&request, enrol.as_ref()), health, &mut complaint) => answer,
            () = sleep(CONNECT_WITHIN + ANSWER_WITHIN), if patience == Patience::OneTry => {
                return Err(AgentError::NoController(broker));
            }
        };
        let error = match answer {
            Ok(Ok(admission)) => return Ok(admission),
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
        LinkError::Unreachable(_)
        | LinkError::Intercepted(_)
        | LinkError::Lost(_)
        | LinkError::Unanswered { .. } => AgentError::Unreachable(broker.to_owned(), error),
        _ => AgentError::Broker(broker.to_owned(), error),
    }
}

/// The outer error is the connection's, and the inner one is the controller's answer.
async fn ask(
    credentials: &Credentials,
    (request, enrol): (&Join, Option<&Up>),
    health: &Health,
    complaint: &mut Complaint,
) -> Result<Result<Admission, AgentError>, LinkError> {
    let traffic = health.traffic.clone();
    let mut client =
        Client::connect_counted(credentials, keep_alive::USUAL, CONNECT_WITHIN, traffic).await?;
    health.down(NO_CONTROLLER, None);
    let mut resend = RESEND;
    let (mut wait, mut unanswered) = (resend.wait(), None);
    loop {
        match timeout(wait, client.next()).await.ok().transpose()? {
            Some(Event::Message(Down::Joined(joined))) => {
                return Ok(Ok((request.name.clone(), joined.certificate)));
            }
            Some(Event::Message(Down::Enrolled { name, certificate })) => {
                return Ok(Ok((name, certificate)));
            }
            Some(Event::Message(Down::Refused(why))) => {
                return Ok(Err(AgentError::Refused(request.name.clone(), why)));
            }
            Some(Event::Rejected(why @ (Rejection::UnknownKey | Rejection::WrongController))) => {
                return Ok(Err(AgentError::Rejected(why)));
            }
            Some(Event::Established) => (resend, unanswered) = (RESEND, Some(0)),
            Some(_) => continue,
            None => complaint.raise(format!("{NO_CONTROLLER} Still trying to join")),
        }
        let enrol = enrol
            .filter(|_| unanswered < Some(ENROL_TRIES) || client.sender().controller_is_gone());
        client.sender().send(enrol.unwrap_or(&Up::Join(request.clone())))?;
        unanswered = unanswered.map(|count| count + 1);
        wait = resend.wait();
    }
}
