//! Why a link or a call failed.

use std::io;

/// Why a link closed, or a call has no reply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LinkError {
    /// The system's reason.
    #[error("{0}")]
    Io(String),
    /// The other end closed the link, or this end did.
    #[error("the link was closed")]
    Closed,
    /// Nothing came from the other end for too long, not even a heartbeat.
    #[error("the other end has gone silent")]
    Silent,
    /// The other end did not finish its handshake in time.
    #[error("the handshake stalled")]
    Stalled,
    /// The two ends do not hold the same cluster key.
    #[error("the two ends hold different cluster keys")]
    WrongKey,
    /// The other end speaks another version of the protocol.
    #[error("the other end speaks protocol version {0}, and this end {ours}", ours = crate::handshake::VERSION)]
    Version(u16),
    /// The other end sent something that makes no sense.
    #[error("malformed input: {0}")]
    Malformed(String),
    /// A message of this many bytes is over the limit.
    #[error("a message of {0} bytes is over the limit")]
    TooLarge(usize),
    /// Too much is waiting, at this end or the other. The call did not start.
    #[error("too many calls or bytes are waiting")]
    Busy,
    /// The service dropped the call without a reply.
    #[error("the call was dropped without a reply")]
    Dropped,
    /// The server no longer has what the call was for. It did not start.
    #[error("what was called is no longer there")]
    TurnedAway,
    /// The deadline passed.
    #[error("the deadline passed")]
    TimedOut,
    /// The call was cancelled.
    #[error("the call was cancelled")]
    Cancelled,
}

impl From<io::Error> for LinkError {
    fn from(error: io::Error) -> Self {
        match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(
                rustls::Error::InvalidCertificate(_)
                | rustls::Error::AlertReceived(rustls::AlertDescription::AccessDenied),
            ) => LinkError::WrongKey,
            _ if error.kind() == io::ErrorKind::UnexpectedEof => LinkError::Closed,
            _ => LinkError::Io(error.to_string()),
        }
    }
}
