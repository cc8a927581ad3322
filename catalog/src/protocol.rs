//! What jobs and the coordinator say to each other.
//!
//! Each entry of the catalog is a call that its job keeps open, so an entry goes when its job does,
//! and a coordinator that restarts is told everything again. Notices come as that call's notes.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidemill_relay::Epoch;

use crate::{Description, Kind};

/// Begins each request, and names the protocol's version.
pub(crate) const MAGIC: &[u8] = b"catalog1";

/// Postcard names a cause as it would to a programmer, so this says what it is the cause of.
pub(crate) fn undecodable(why: impl std::fmt::Debug) -> String {
    format!("the bytes do not decode as this type: {why:?}")
}

pub(crate) fn encode(prefix: &[u8], body: &impl Serialize) -> Vec<u8> {
    postcard::serialize_with_flavor(body, prefix.to_vec())
        .expect("the protocol's types have known lengths")
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::from_bytes_exact(bytes).ok()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// A renewal is a claim that an earlier coordinator, or link, had granted.
    Claim {
        job: Job,
        entry: Entry,
        is_renewal: bool,
    },
    /// Is answered by a `Result<(), Option<String>>`, whose error is the owner if there is one.
    Withdraw {
        job: u64,
        name: Name,
    },
    Abandon {
        name: Name,
        abandoned: Abandoned,
    },
    /// Is answered by the catalog, once its version is another.
    Watch {
        unless: Option<u64>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) id: u64,
    pub(crate) name: String,
}

pub(crate) type Name = (Kind, String);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Entry {
    Job,
    Offer(Box<Offer>),
    Use { name: Name, reader: String },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Offer {
    pub(crate) name: Name,
    pub(crate) address: String,
    /// Tells it from all else at that address, and from all that was there before.
    pub(crate) route: u64,
    /// A later offer with the same identity takes the name over.
    pub(crate) identity: Option<String>,
    pub(crate) terms: Terms,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Terms {
    Topic(TopicTerms),
    Service(Vec<MethodTerms>),
    Host,
    /// One of so many.
    Process(usize),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TopicTerms {
    pub(crate) epoch: Epoch,
    pub(crate) is_durable: bool,
    pub(crate) types: TopicTypes,
    pub(crate) about: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TopicTypes {
    pub(crate) time: Description,
    pub(crate) data: Layout,
}

/// How a topic's batches are laid out.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[doc(hidden)]
pub enum Layout {
    Rows(Description),
    Columns(Description),
    Json,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct MethodTerms {
    pub(crate) name: String,
    /// Of the request, the reply and the error.
    pub(crate) types: [Description; 3],
}

/// A topic has ended before its subscribers had all of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Abandoned {
    pub(crate) epoch: Epoch,
    pub(crate) why: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Notice {
    /// To a job or an offer, with the readers that are waiting for it.
    Granted(Vec<String>),
    /// To an offer, with the name's owner.
    Taken(String),
    /// To an offer that was withdrawn or taken over. It is not to be renewed.
    Ended,
    /// To a use: what has its name now.
    Target(Option<Box<Offer>>),
    Abandoned(Abandoned),
}

impl Notice {
    pub(crate) fn is_last(&self) -> bool {
        matches!(self, Notice::Taken(_) | Notice::Ended)
    }
}
