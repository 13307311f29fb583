use std::io::{self, ErrorKind};

/// Why a socket operation or a name lookup failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NetError {
    #[error("the address is already in use")]
    AddressInUse,
    #[error("the address does not belong to this pod")]
    AddressNotLocal,
    #[error("the address or port is not valid here")]
    InvalidAddress,
    #[error("connection refused")]
    Refused,
    #[error("connection reset")]
    Reset,
    #[error("the connection is closed for writing")]
    BrokenPipe,
    #[error("no route to the address")]
    Unreachable,
    #[error("denied by a NetworkPolicy, or for lack of an egress grant")]
    Denied,
    #[error("timed out")]
    TimedOut,
    #[error("the pod has too many sockets open")]
    TooManySockets,
    #[error("the datagram is too large")]
    DatagramTooLarge,
    #[error("no such host")]
    NameNotFound,
    #[error("the name could not be looked up just now")]
    LookupFailed,
    #[error("the pod has left the network")]
    Detached,
}

impl NetError {
    /// The nearest equivalent of a failure on the host's own network.
    pub(crate) fn from_host(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::ConnectionRefused => Self::Refused,
            ErrorKind::ConnectionReset => Self::Reset,
            ErrorKind::TimedOut => Self::TimedOut,
            _ => Self::Unreachable,
        }
    }
}

impl From<NetError> for io::Error {
    fn from(error: NetError) -> Self {
        let kind = match error {
            NetError::AddressInUse => ErrorKind::AddrInUse,
            NetError::AddressNotLocal => ErrorKind::AddrNotAvailable,
            NetError::InvalidAddress | NetError::DatagramTooLarge => ErrorKind::InvalidInput,
            NetError::Refused => ErrorKind::ConnectionRefused,
            NetError::Reset => ErrorKind::ConnectionReset,
            NetError::BrokenPipe => ErrorKind::BrokenPipe,
            NetError::Unreachable => ErrorKind::HostUnreachable,
            NetError::Denied => ErrorKind::PermissionDenied,
            NetError::TimedOut => ErrorKind::TimedOut,
            NetError::TooManySockets => ErrorKind::QuotaExceeded,
            NetError::NameNotFound => ErrorKind::NotFound,
            NetError::LookupFailed => ErrorKind::Other,
            NetError::Detached => ErrorKind::ConnectionAborted,
        };
        Self::new(kind, error)
    }
}
