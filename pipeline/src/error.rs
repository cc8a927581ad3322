//! Why a job stopped.

use std::fmt::Display;
use std::io;

use tidemill_core::journal::{AppendError, JournalError};
use tidemill_core::saw::SawError;
use tidemill_reclock::ReclockError;

use crate::job::{MissingName, Reject};

/// Why a job could not start or go on. Its state and its output stay usable.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JobError {
    /// A file could not be read or written.
    #[error("{name}: {cause}")]
    Io {
        /// The file.
        name: String,
        /// What the system said.
        cause: io::Error,
    },
    /// The input ends, and there is none.
    #[error("no file matches {0:?}")]
    NoInput(String),
    /// The input ends, and is no longer what the job began to read.
    #[error("{0}")]
    InputChanged(String),
    /// A row has several readings.
    #[error("{0}")]
    Ambiguous(Reject),
    /// There are rows, and none has a name that the job asks for.
    #[error("no row has {:?}", .0.name)]
    MissingName(MissingName),
    /// There are rows, and none could be used.
    #[error("every row was set aside ({0} of them)")]
    AllSetAside(u64),
    /// Writing the output would overwrite an input.
    #[error("{0} is both an input and an output")]
    OutputIsInput(String),
    /// The output holds bytes that this state did not write, or lacks some that it did.
    #[error("{0} is not as this state left it, or is the output of another run")]
    ForeignOutput(String),
    /// Whoever read the output has stopped.
    #[error("the output was closed")]
    OutputClosed,
    /// Another process is running on the state.
    #[error("the state {0} is in use")]
    StateInUse(String),
    /// Another process has committed to the state, and now owns it.
    #[error("another instance has taken over the state {0}")]
    Fenced(String),
    /// The state was made by a job with another meaning.
    #[error("the state {0} was made by a different query, or with options that change its results")]
    OtherJob(String),
    /// The state has written its last window, so new rows have nowhere to go.
    #[error("the state {0} is from a run that read to the end, and cannot take more input")]
    Final(String),
    /// The state could not be read or written.
    #[error(transparent)]
    Journal(#[from] JournalError),
    /// The job was stopped while it waited for this.
    #[error("stopped while {0}")]
    Stopped(String),
    /// A job of several processes has to start again from its last commit, for this reason.
    #[error("{0}")]
    Disrupted(String),
    /// Another of the job's processes has failed.
    #[error("{0}")]
    PeerFailed(String),
    /// This process cannot be part of the job.
    #[cfg(feature = "catalog")]
    #[error(transparent)]
    Team(#[from] tidemill_catalog::TeamError),
    /// Its results could not be published.
    #[cfg(feature = "catalog")]
    #[error(transparent)]
    Publication(#[from] tidemill_catalog::PublicationError),
    /// A topic or a host could not be used.
    #[cfg(feature = "catalog")]
    #[error(transparent)]
    Subscription(#[from] tidemill_catalog::SubscriptionError),
    /// A result could not be computed.
    #[error("{0}")]
    Failed(String),
}

impl JobError {
    /// For `map_err`: names the file of an I/O error.
    pub(crate) fn io(name: impl Display) -> impl FnOnce(io::Error) -> JobError {
        move |cause| JobError::Io { name: name.to_string(), cause }
    }
}

impl From<AppendError> for JobError {
    fn from(error: AppendError) -> Self {
        JobError::Journal(error.into())
    }
}

impl From<ReclockError> for JobError {
    fn from(error: ReclockError) -> Self {
        match error {
            ReclockError::Journal(error) => error.into(),
            ReclockError::Append(error) => error.into(),
            other => JobError::Failed(other.to_string()),
        }
    }
}

impl From<SawError> for JobError {
    fn from(error: SawError) -> Self {
        JobError::Failed(error.to_string())
    }
}

/// Why postcard cannot read some bytes.
pub(crate) type Unreadable = postcard::DeserializerError<postcard::UnexpectedEnd, !>;
/// Why postcard cannot write a value.
pub(crate) type Unwritable = postcard::SerializerError<!, !>;

impl From<Unreadable> for JobError {
    fn from(error: Unreadable) -> Self {
        JobError::Failed(format!("saved state does not fit its type: {error:?}"))
    }
}

impl From<Unwritable> for JobError {
    fn from(error: Unwritable) -> Self {
        JobError::Failed(format!("state cannot be saved: {error}"))
    }
}
