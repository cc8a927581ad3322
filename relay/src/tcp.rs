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

#[derive(Serialize, Deserialize)]
enum Header {
    Ticket(Ticket),
    Batch { start: Position, more: bool },
    Refusal(GetError),
}

impl Outbox {
    /// Lets holders of the cluster key read from the outbox, until the server is dropped.
    pub fn serve(&self, address: impl ToSocketAddrs, config: &Config) -> io::Result<Server> {
        Server::bind(address, config, self.service())
    }

    /// What [`serve`](Self::serve) runs, for a server that has other duties too. It does not keep
    /// the outbox open.
    pub fn service(&self) -> impl Service + use<> {
        let shared = self.shared().clone();
        move |request: Vec<u8>, responder| answer(&shared, &request, responder)
    }
}

fn answer(shared: &Arc<Shared>, request: &[u8], responder: Responder) {
    match request.strip_prefix(MAGIC).map(postcard::take_from_bytes) {
        Some(Ok(((reader, ask), []))) => responder.reply_when(shared.ask(reader, ask).map(encode)),
        _ => responder.reject("a request is none of this version of the relay".to_owned()),
    }
}

fn encode(reply: Reply) -> (Vec<u8>, Vec<Bytes>) {
    let (header, pieces) = match reply {
        Ok(Answer::Ticket(ticket)) => (Header::Ticket(ticket), Vec::new()),
        Ok(Answer::Batch { batch, more }) => {
            (Header::Batch { start: batch.position(), more }, batch.pieces.into())
        }
        Err(refusal) => (Header::Refusal(refusal), Vec::new()),
    };
    (append(&header, Vec::new()), pieces)
}

fn append(body: &impl Serialize, bytes: Vec<u8>) -> Vec<u8> {
    postcard::to_extend(body, bytes).expect("the protocol's types have known lengths")
}

fn decode(reply: Bytes) -> Option<Reply> {
    Some(match postcard::take_from_bytes(&reply).ok()? {
        (Header::Ticket(ticket), []) => Ok(Answer::Ticket(ticket)),
        (Header::Refusal(refusal), []) => Err(refusal),
        (Header::Batch { start: Position { epoch, number }, more }, messages) => {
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
            decode([&append(&header, Vec::new()), messages].concat().into())
        };
        assert!(reply(0, b"\x02\0\0\0ab").is_some());
        assert_eq!(reply(0, b"\x03\0\0\0ab"), None);
        assert_eq!(reply(u64::MAX, b"\x02\0\0\0ab"), None);
    }
}
