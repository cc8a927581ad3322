//! Why something could not be published, found or called. Each error says the way out.

use tidemill_relay::Closed;

use crate::{Kind, Undescribable};

/// The coordinator cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CoordinatorError {
    /// Nothing answers at its address.
    #[error(
        "no coordinator answers at {address} ({why}): start `tidemill coordinator`, or give the address of one"
    )]
    Absent {
        /// Where it was looked for.
        address: String,
        /// What the link said.
        why: String,
    },
    /// It holds another cluster key.
    #[error("the coordinator at {0} holds another cluster key: copy its key file to this machine")]
    WrongKey(String),
    /// What answers is not a coordinator of this version.
    #[error("what answers at {0} is not a coordinator of this version")]
    Foreign(String),
    /// The cluster key cannot be read.
    #[error("{0}")]
    NoKey(String),
}

/// Why a topic, a service or a host could not be offered, or could not go on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PublicationError {
    /// The coordinator cannot be used.
    #[error(transparent)]
    Coordinator(#[from] CoordinatorError),
    /// The name belongs to something else.
    #[error(
        "the {kind} {name:?} belongs to the job {job:?}: choose another name, or stop that job"
    )]
    Taken {
        /// What the name is for.
        kind: Kind,
        /// The name.
        name: String,
        /// Its owner.
        job: String,
    },
    /// The name is empty, or over 256 bytes.
    #[error("a name must have from 1 to 256 bytes")]
    BadName,
    /// Nothing has the name.
    #[error("there is no {0} called {1:?}")]
    UnknownName(Kind, String),
    /// The type cannot be sent.
    #[error(transparent)]
    Undescribable(#[from] Undescribable),
    /// The job cannot listen.
    #[error("cannot listen at {0}")]
    Listen(String),
    /// The journal holds a topic of another type.
    #[error(
        "the journal holds a topic of another type ({0}): give this topic a journal of its own"
    )]
    OtherType(String),
    /// The topic's journal has failed, or was taken over.
    #[error(transparent)]
    Journal(#[from] Closed),
    /// Nothing more fits until this subscriber catches up. Nothing is lost: try again.
    #[error("the topic is full, because its subscriber {0:?} is behind")]
    Full(String),
    /// A row, or the time of one, cannot be sent.
    #[error("{0}")]
    Refused(String),
    /// A durable topic was suspended with data at this time, which its frontier had not passed.
    #[error(
        "the data at {0} is not published, because that time was not complete: advance past it first, or send it again"
    )]
    Incomplete(String),
    /// These subscribers did not take all of the topic in time.
    #[error("the topic ended before {} had all of it", .0.join(", "))]
    Undrained(Vec<String>),
    /// The time is up.
    #[error("the time is up")]
    TimedOut,
}

/// Why a topic, a service or a host could not be found, or a topic cannot be read on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SubscriptionError {
    /// The coordinator cannot be used.
    #[error(transparent)]
    Coordinator(#[from] CoordinatorError),
    /// Nothing has the name.
    #[error("there is no {0} called {1:?}: start the job that has it, or wait for it")]
    UnknownName(Kind, String),
    /// The name is empty or over 256 bytes, or a group names a topic twice.
    #[error("a name must have from 1 to 256 bytes, and be given once")]
    BadName,
    /// The two ends' types differ.
    #[error("{name:?} has another type: {difference}; use the type that its job uses")]
    WrongType {
        /// The topic.
        name: String,
        /// Where they differ.
        difference: String,
    },
    /// The type cannot be received.
    #[error(transparent)]
    Undescribable(#[from] Undescribable),
    /// The publisher cannot be reached, or refuses.
    #[error("the topic {0:?} cannot be read: {1}")]
    Unreadable(String, String),
    /// The publisher has lost what the subscriber was to read next.
    #[error(
        "the topic {0:?} has begun afresh, so there is nothing to resume from: start this reader afresh too"
    )]
    BeganAfresh(String),
    /// The publisher no longer keeps anything for this subscriber.
    #[error(
        "the topic {0:?} has dropped this subscriber, which was too slow, gone too long or forgotten: start it afresh"
    )]
    CutOff(String),
    /// The topic has ended without being complete.
    #[error("the topic {0:?} is incomplete: {1}")]
    Abandoned(String, String),
    /// A stream would lack the topic's history.
    #[error(
        "the topic {0:?} began before this subscription: subscribe first, or ask for `from_now`"
    )]
    MissingHistory(String),
    /// The time is up. It can be waited for again.
    #[error("the time is up")]
    TimedOut,
}

/// Why a call has no reply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CallError<E> {
    /// The method ran, and gave its own error.
    #[error("the service answered with an error: {0:?}")]
    Service(E),
    /// The service has no such method.
    #[error("there is no method {0:?}: there are {known}", known = .1.join(", "))]
    UnknownMethod(String, Vec<String>),
    /// The two ends' types differ, or the request does not fit them. The method did not run.
    #[error("the method has another type: {0}")]
    WrongType(String),
    /// The service could not be reached. The method did not run.
    #[error("the service cannot be reached: {0}")]
    Unreachable(String),
    /// The link was lost, or the method panicked. It may have run.
    #[error("the call was interrupted: {0}")]
    Interrupted(String),
    /// The deadline passed. It may have run.
    #[error("the deadline passed")]
    TimedOut,
}
