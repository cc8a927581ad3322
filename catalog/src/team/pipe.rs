//! Two calls, one each way, as the socket that timely wants. Its bytes are the calls' notes.
//!
//! Timely panics at any error, and at an end that it has not announced itself. So writes never fail,
//! only whole messages are read, and however the other end goes, the announcement is read last.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidemill_core::wait::{sleep_until, spawn_inline};
use tidemill_transport_tcp::{Answer, Call, Client, LinkError, Responder};
use timely::communication::allocator::zero_copy::stream::Stream;
use timely::communication::networking::MessageHeader;

use super::{Board, Farewell};
use crate::protocol::decode;

const NOTE_BYTES_MAX: usize = 1 << 20;
/// Heartbeats watch the link, so this only has to be long.
const READ_PATIENCE: Duration = Duration::from_secs(3600);
/// The other direction may have more to say about why a process has stopped listening.
const REASON_PATIENCE: Duration = Duration::from_secs(1);
/// Timely's last message: a header that gives a length of zero.
const END: MessageHeader =
    MessageHeader { channel: 0, source: 0, target_lower: 0, target_upper: 0, length: 0, seqno: 0 };

#[derive(Clone)]
pub(super) struct Pipe(Arc<Ends>);

struct Ends {
    peer: usize,
    board: Arc<Board>,
    inbound: Mutex<(Option<Call>, Messages)>,
    outbound: Mutex<Option<Responder>>,
    _client: Arc<Client>,
}

/// Holds bytes back until they make a whole message.
#[derive(Default)]
struct Messages {
    whole: VecDeque<u8>,
    rest: Vec<u8>,
}

impl Messages {
    fn take_in(&mut self, bytes: &[u8]) {
        self.rest.extend_from_slice(bytes);
        let mut at = 0;
        while let Some(header) = MessageHeader::try_read(&self.rest[at..]) {
            let message = &self.rest[at..][..header.required_bytes()];
            // Workers that have failed end the stream too. Only a farewell says which it is.
            self.whole.extend(if header.length > 0 { message } else { &[] });
            at += message.len();
        }
        self.rest.drain(..at);
    }
}

impl Pipe {
    pub(super) fn new(
        peer: usize,
        (client, inbound): (Arc<Client>, Call),
        outbound: Responder,
        board: Arc<Board>,
    ) -> Pipe {
        let (inbound, outbound) =
            ((Some(inbound), Messages::default()).into(), Some(outbound).into());
        Pipe(Arc::new(Ends { peer, board, inbound, outbound, _client: client }))
    }

    /// Raises the alarm if the other end stops listening, though it can still be heard.
    pub(super) fn watch(&self) {
        let Some(deaf) = self.0.outbound.lock().as_ref().map(|it| it.cancel().clone()) else {
            return;
        };
        let (board, peer) = (self.0.board.clone(), self.0.peer);
        spawn_inline(async move {
            let is_deaf = async {
                poll_fn(|context| deaf.poll_cancelled(context)).await;
                sleep_until(Instant::now() + REASON_PATIENCE).await;
            };
            if board.closing.unless_cancelled(is_deaf).await.is_some() {
                let alarm = board.news.lock().alarm.take();
                alarm.into_iter().for_each(|alarm| alarm(lost(peer, &LinkError::Closed)));
            }
        });
    }

    pub(super) fn end(&self, farewell: Vec<u8>) {
        self.0.outbound.lock().take().into_iter().for_each(|it| it.reply(farewell.clone()));
    }
}

fn lost(process: usize, why: &LinkError) -> Farewell {
    Farewell::Lost(match why {
        LinkError::Silent => format!("process {process} has gone silent"),
        LinkError::Dropped => format!("process {process} has left"),
        why => format!("process {process} is out of reach: {why}"),
    })
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Ends { peer, board, inbound, .. } = &*self.0;
        let (call, messages) = &mut *inbound.lock();
        while let Some(open) = call.as_mut().filter(|_| messages.whole.is_empty()) {
            let farewell = match open.next(Instant::now() + READ_PATIENCE, Some(&board.closing)) {
                Ok(Answer::Note(bytes)) => {
                    messages.take_in(&bytes);
                    continue;
                }
                Err(LinkError::TimedOut) => continue,
                Ok(Answer::Reply(bytes)) => {
                    decode(&bytes).unwrap_or_else(|| lost(*peer, &LinkError::Dropped))
                }
                Err(why) => lost(*peer, &why),
            };
            board.hear(*peer, farewell);
            *call = None;
            END.write_to(&mut messages.whole)?;
        }
        messages.whole.read(buffer)
    }
}

impl Write for Pipe {
    /// A link that cannot take the bytes is closed, which raises the alarm at both ends.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (bytes, mut outbound) =
            (&bytes[..bytes.len().min(NOTE_BYTES_MAX)], self.0.outbound.lock());
        if let Some(Err(why)) = outbound.as_ref().map(|it| it.note_now(bytes.to_vec())) {
            outbound.take().into_iter().for_each(|it| it.reject(why.to_string()));
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream for Pipe {
    fn try_clone(&self) -> io::Result<Pipe> {
        Ok(self.clone())
    }

    fn set_nonblocking(&self, _: bool) -> io::Result<()> {
        Ok(())
    }

    fn shutdown(&self, _: Shutdown) -> io::Result<()> {
        self.0.board.news.lock().flushed += 1;
        self.0.board.changed.notify_all();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_that_is_cut_anywhere_gives_whole_messages_alone() {
        let message = |length: usize| {
            let mut bytes = Vec::new();
            MessageHeader { length, ..END }.write_to(&mut bytes).unwrap();
            [bytes, vec![7; length]].concat()
        };
        let (first, second) = (message(8), message(24));
        let stream = [&first[..], &second, &message(0)].concat();
        for cut in 0..=stream.len() {
            let mut messages = Messages::default();
            stream[..cut].chunks(5).for_each(|part| messages.take_in(part));
            let ends = [0, first.len(), first.len() + second.len()];
            let whole = ends.into_iter().rfind(|&end| end <= cut).unwrap();
            assert_eq!(messages.whole, &stream[..whole]);
        }
    }
}
