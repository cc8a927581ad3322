//! The way to an outbox.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tidemill_core::wait::{block_on, deadline};

use crate::protocol::{Answer, Ask, Get, Reply};
use crate::{Epoch, GetError, MessageBatch, Outbox, ReaderId};

/// The reply, or why there is none for now.
pub(crate) type Attempt = BoxFuture<'static, Result<Reply, String>>;

type Asker = dyn Fn(&ReaderId, Ask) -> Attempt + Send + Sync;

/// The way from a reader to an outbox: `(&outbox).into()` within a process, or over TCP. Clones
/// share a connection.
#[derive(Clone)]
pub struct Upstream(Arc<Asker>);

impl Upstream {
    pub(crate) fn new(ask: impl Fn(&ReaderId, Ask) -> Attempt + Send + Sync + 'static) -> Upstream {
        Upstream(Arc::new(ask))
    }

    pub(crate) fn ask(&self, reader: &ReaderId, ask: Ask) -> Attempt {
        (self.0)(reader, ask)
    }

    /// [`Outbox::get_messages`], from afar.
    pub fn get_messages(
        &self,
        client: impl Into<ReaderId>,
        epoch: Epoch,
        start_watermark: u64,
        timeout: Duration,
    ) -> Result<MessageBatch, GetError> {
        block_on(self.get_messages_async(client, epoch, start_watermark), deadline(timeout))
            .unwrap_or(Err(GetError::TimedOut))
    }

    /// The async form of [`get_messages`](Self::get_messages).
    pub async fn get_messages_async(
        &self,
        client: impl Into<ReaderId>,
        epoch: Epoch,
        start_watermark: u64,
    ) -> Result<MessageBatch, GetError> {
        let from = Some(start_watermark);
        let get = Ask::Get(Get { ticket: None, epoch, acknowledged: from, from });
        match self.ask(&client.into(), get).await.map_err(GetError::Unreachable)?? {
            Answer::Batch { batch, .. } => Ok(batch),
            Answer::Ticket(_) => Err(GetError::misfit()),
        }
    }
}

/// It does not keep the outbox open.
impl From<&Outbox> for Upstream {
    fn from(outbox: &Outbox) -> Self {
        let shared = outbox.shared().clone();
        Upstream::new(move |reader, ask| shared.ask(reader.clone(), ask).map(Ok).boxed())
    }
}
