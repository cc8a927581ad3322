//! The protocol as calls on a link. A request is postcard. A reply is a header in postcard and then
//! the messages, straight from the queue's memory. A request that waits holds no thread.

use std::io;
use std::net::ToSocketAddrs;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tidemill_transport_tcp::{Client, Config, LinkError, Responder, Server, Service};

use crate::protocol::{Answer, Ask, Reply, Ticket};
use crate::shared::Shared;
use crate::{GetError, MessageBatch, Outbox, Position, ReaderId, Upstream, batch};

/// Begins each request, and names the protocol's version.
const MAGIC: &[u8] = b"relay1";

/// The first message then starts on a multiple of eight, for readers that use it in place.
const BATCH_HEADER_BYTES: usize = 28;
/// How much larger than its largest message a batch can be.
const BATCH_SLACK_BYTES: usize = 2 << 20;

#[derive(Serialize, Deserialize)]
enum Header {
    Ticket(Ticket),
    Batch { start: Position, more: bool },
    Refusal(GetError),
}

impl Outbox {
    /// Lets holders of the cluster key read from the outbox, until the server is dropped.
    pub fn serve(&self, address: impl ToSocketAddrs, config: &Config) -> io::Result<Server> {
        let needed =
            self.shared().with(|queues| queues.limits.message_bytes_max) + BATCH_SLACK_BYTES;
        if config.message_bytes_max < needed {
            let why =
                format!("the link must allow messages of {needed} bytes to carry this outbox's");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        Server::bind(address, config, self.service())
    }

    /// What [`serve`](Self::serve) runs, for a server that has other duties too. It does not keep
    /// the outbox open.
    pub fn service(&self) -> impl Service + use<> {
        Serving { shared: self.shared().clone(), translate: None }
    }

    /// As [`service`](Self::service), but its readers get what `translate` makes of each message.
    pub fn translating_service(&self, translate: fn(&[u8]) -> Vec<u8>) -> impl Service + use<> {
        Serving { shared: self.shared().clone(), translate: Some(translate) }
    }
}

type Translate = Option<fn(&[u8]) -> Vec<u8>>;

struct Serving {
    shared: Arc<Shared>,
    translate: Translate,
}

impl Service for Serving {
    fn call(&self, request: Vec<u8>, responder: Responder) {
        let (request, translate) =
            (request.strip_prefix(MAGIC).map(postcard::take_from_bytes), self.translate);
        let Some(Ok(((reader, ask), []))) = request else {
            let why = "the request is none of this version of the relay".to_owned();
            return responder.reply(encode(Err(GetError::Refused(why)), None).0);
        };
        responder
            .reply_when(self.shared.ask(reader, ask).map(move |reply| encode(reply, translate)));
    }
}

fn encode(reply: Reply, translate: Translate) -> (Vec<u8>, Vec<Bytes>) {
    let (batch, more) = match reply {
        Ok(Answer::Batch { batch, more }) => (batch, more),
        Ok(Answer::Ticket(ticket)) => {
            return (append(&Header::Ticket(ticket), Vec::new()), Vec::new());
        }
        Err(refusal) => return (append(&Header::Refusal(refusal), Vec::new()), Vec::new()),
    };
    let mut body = append(&Header::Batch { start: batch.position(), more }, Vec::new());
    body.resize(BATCH_HEADER_BYTES, 0);
    let Some(translate) = translate else { return (body, batch.pieces.into()) };
    batch.messages().for_each(|message| batch::frame(&translate(message), &mut body));
    (body, Vec::new())
}

fn append(body: &impl Serialize, bytes: Vec<u8>) -> Vec<u8> {
    postcard::serialize_with_flavor(body, bytes).expect("the protocol's types have known lengths")
}

fn decode(reply: Bytes) -> Option<Reply> {
    Some(match postcard::take_from_bytes(&reply).ok()? {
        (Header::Ticket(ticket), []) => Ok(Answer::Ticket(ticket)),
        (Header::Refusal(refusal), []) => Err(refusal),
        (Header::Batch { start: Position { epoch, number }, more }, _) => {
            let messages = reply.get(BATCH_HEADER_BYTES..)?;
            let count =
                batch::count(messages).filter(|count| count.checked_add(number).is_some())?;
            let pieces = (count > 0).then(|| reply.slice_ref(messages)).into_iter().collect();
            Ok(Answer::Batch { batch: MessageBatch { epoch, start: number, count, pieces }, more })
        }
        _ => return None,
    })
}

impl Upstream {
    /// The outbox that is served at `address`, which is `host:port`. It is connected to when it is
    /// first read from, and again after each loss.
    pub fn tcp(address: impl ToString, config: &Config) -> Upstream {
        Upstream::routed(Arc::new(Client::new(address, config)), &[])
    }

    /// An outbox on a server that has other duties too. Each request begins with `route`, which
    /// the server takes off before it calls the outbox's [`service`](Outbox::service).
    pub fn routed(client: Arc<Client>, route: &[u8]) -> Upstream {
        let prefix = [route, MAGIC].concat();
        Upstream::new(move |reader: &ReaderId, ask: Ask| {
            attempt(client.clone(), append(&(reader, ask), prefix.clone())).boxed()
        })
    }
}

async fn attempt(client: Arc<Client>, request: Vec<u8>) -> Result<Reply, String> {
    let at_server = |why: &dyn std::fmt::Display| format!("{}: {why}", client.address());
    let refused = |why| Ok(Err(GetError::Refused(at_server(why))));
    match client.ask(request).await.map(|reply| decode(reply.into())) {
        // The server may open its outbox again.
        Ok(Some(Err(GetError::Closed(why)))) => Err(at_server(&why)),
        Ok(Some(reply)) => Ok(reply),
        Ok(None) => refused(&"its answer is none of this version of the relay"),
        Err(
            ref error @ (LinkError::WrongKey
            | LinkError::Version(_)
            | LinkError::Malformed(_)
            | LinkError::TooLarge(_)),
        ) => refused(error),
        Err(error) => Err(at_server(&error)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_that_is_cut_short_or_numbered_past_the_end_is_refused() {
        let reply = |number, messages: &[u8]| {
            let header =
                Header::Batch { start: Position { number, ..Position::default() }, more: false };
            let mut body = append(&header, Vec::new());
            body.resize(BATCH_HEADER_BYTES, 0);
            decode([&body, messages].concat().into())
        };
        assert!(reply(0, b"\x02\0\0\0ab").is_some());
        assert_eq!(reply(0, b"\x03\0\0\0ab"), None);
        assert_eq!(reply(u64::MAX, b"\x02\0\0\0ab"), None);
    }
}
