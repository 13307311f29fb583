//! Why a connection to a broker fails, in words that say what to do.

use std::time::Duration;

use rumqttc::v5::mqttbytes::Error::Io;
use rumqttc::v5::mqttbytes::v5::ConnectReturnCode;
use rumqttc::v5::{ConnectionError, StateError};

use crate::url::UrlError;

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error(transparent)]
    Url(#[from] UrlError),
    #[error("cannot set up TLS: {0}")]
    TlsSetup(#[from] rustls::Error),
    #[error("{0}")]
    Unreachable(String),
    #[error(
        "the broker's certificate is not the trusted one, so it may be another cluster's ({0})"
    )]
    Untrusted(String),
    #[error(
        "the HTTPS certificate is not trusted ({0}); behind a proxy that inspects TLS, give its CA with --extra-ca"
    )]
    Intercepted(String),
    #[error("the broker refused {0}")]
    Refused(String),
    #[error("the connection was lost: {0}")]
    Lost(String),
    /// `idle` is how long nothing had arrived when the keep-alive was sent.
    #[error("the connection was lost: the broker did not answer the keep-alive")]
    Unanswered { idle: Duration },
    #[error(transparent)]
    Session(#[from] skerry_protocol::session::SessionError),
}

/// A gateway that has forgotten a connection drops its next packet, or answers with a reset.
pub(crate) fn is_silence(error: &ConnectionError) -> bool {
    match error {
        ConnectionError::MqttState(StateError::AwaitPingResp) => true,
        ConnectionError::MqttState(StateError::Io(io) | StateError::Deserialization(Io(io))) => {
            io.kind() == std::io::ErrorKind::ConnectionReset
        }
        _ => false,
    }
}

pub(crate) fn connect_error(error: ConnectionError) -> LinkError {
    match &error {
        ConnectionError::ConnectionRefused(
            code @ (ConnectReturnCode::NotAuthorized | ConnectReturnCode::BadUserNamePassword),
        ) => LinkError::Refused(format!("the credentials ({code:?})")),
        ConnectionError::Tls(rumqttc::TlsError::Io(io)) => tls_error(io),
        ConnectionError::Io(io) if io.kind() != std::io::ErrorKind::UnexpectedEof => dial_error(io),
        _ => LinkError::Unreachable(describe(&error)),
    }
}

pub(crate) fn tls_error(error: &std::io::Error) -> LinkError {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(why)) => LinkError::Untrusted(why.to_string()),
        _ => LinkError::Unreachable(format!("TLS failed: {error}")),
    }
}

pub(crate) fn dial_error(error: &std::io::Error) -> LinkError {
    // The standard library gives a failed look-up no kind of its own.
    LinkError::Unreachable(match error.to_string() {
        text if text.contains("lookup address") => {
            format!("DNS does not give the broker's address: {text}")
        }
        text => text,
    })
}

pub(crate) fn describe(error: &ConnectionError) -> String {
    match error {
        ConnectionError::Io(error)
        | ConnectionError::MqttState(
            StateError::Io(error) | StateError::Deserialization(Io(error)),
        ) => {
            match error.kind() {
                // TLS's own words for this are a link to its manual.
                std::io::ErrorKind::UnexpectedEof => "the broker closed the connection".into(),
                _ => error.to_string(),
            }
        }
        ConnectionError::MqttState(StateError::ConnectionAborted) => {
            "the broker closed the connection".into()
        }
        ConnectionError::MqttState(StateError::Deserialization(error)) => error.to_string(),
        other => other.to_string(),
    }
}
