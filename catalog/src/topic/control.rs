//! What others ask of a topic's publisher, besides its messages.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidemill_core::wait::{deadline, timeout_at};
use tidemill_relay::{Epoch, Position};
use tidemill_transport_tcp::{Client, LinkError};

use super::message::Times;
use crate::claim::PATIENCE;
use crate::coordinator::finish;
use crate::protocol::{Offer, decode, encode};
use crate::{Coordinator, Kind, SubscriptionError};

/// The relay's queue. No reader has this name, so none is its owner.
pub(super) const QUEUE: &str = "\0topic";

/// The byte after a topic's route.
#[derive(Clone, Copy)]
pub(super) enum Door {
    Control,
    Messages,
    MessagesAsRows,
}

pub(super) fn path(offer: &Offer, door: Door) -> Vec<u8> {
    [&offer.route.to_le_bytes()[..], &[door as u8]].concat()
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Control {
    /// Is answered by an `Option<Joined>`. A reader that `resumes` must be known already.
    Join { reader: String, is_named: bool, resumes: bool },
    /// Removes a reader that has no name, or any if it is to be `forgotten`. The answer, whether it was
    /// removed, comes once all acknowledgements are durable.
    Leave { reader: String, forgotten: bool },
    /// Is answered by a list of `Subscriber`.
    Subscribers,
}

/// Where a reader came in. **A durable topic stores this**, as the reader's note.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Entrance {
    pub(super) number: u64,
    pub(super) frontier: Times,
    /// It passes over all times up to these.
    pub(super) sent: Times,
    /// Whether it came in at the oldest message that was kept, which may be within a time.
    pub(super) is_at_oldest: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Joined {
    pub(super) entrance: Entrance,
    pub(super) acknowledged: Position,
    /// The frontier holds for a reader that has read up to this number.
    pub(super) present: (u64, Times),
}

/// One subscriber, as its topic's publisher sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Subscriber {
    /// What it is known by.
    pub reader: String,
    /// Whether the publisher waits for it to come back.
    pub is_named: bool,
    /// Whether it is there now.
    pub is_connected: bool,
    /// How many batches and changes of the frontier it has yet to acknowledge.
    pub lag: u64,
}

pub(super) async fn ask<T: DeserializeOwned>(
    link: &Client,
    offer: &Offer,
    control: &Control,
) -> Result<T, LinkError> {
    let reply = link.ask(encode(&path(offer, Door::Control), control)).await?;
    decode(&reply).ok_or_else(|| LinkError::Malformed("the publisher's answer".to_owned()))
}

pub(super) fn epoch_identity(epoch: Epoch) -> String {
    format!("epoch {epoch}")
}

impl Coordinator {
    /// Asks a topic's publisher for its subscribers.
    pub fn subscribers(&self, topic: &str) -> Result<Vec<Subscriber>, SubscriptionError> {
        finish(self.subscribers_async(topic))
    }

    /// The async form of [`subscribers`](Self::subscribers).
    pub async fn subscribers_async(
        &self,
        topic: &str,
    ) -> Result<Vec<Subscriber>, SubscriptionError> {
        self.control(topic, Control::Subscribers).await
    }

    /// Has a topic's publisher stop keeping anything for `reader`. False if it knows none by that name.
    pub fn forget(&self, topic: &str, reader: &str) -> Result<bool, SubscriptionError> {
        finish(self.forget_async(topic, reader))
    }

    /// The async form of [`forget`](Self::forget).
    pub async fn forget_async(&self, topic: &str, reader: &str) -> Result<bool, SubscriptionError> {
        self.control(topic, Control::Leave { reader: reader.to_owned(), forgotten: true }).await
    }

    async fn control<T: DeserializeOwned>(
        &self,
        topic: &str,
        control: Control,
    ) -> Result<T, SubscriptionError> {
        let (_, offer) = self.find(Kind::Topic, topic, false.into()).await?;
        let answer =
            timeout_at(ask(&self.peer(&offer.address), &offer, &control), deadline(PATIENCE)).await;
        let answer = answer.unwrap_or(Err(LinkError::TimedOut));
        answer.map_err(|why| {
            SubscriptionError::Unreadable(topic.to_owned(), format!("{}: {why}", offer.address))
        })
    }
}
