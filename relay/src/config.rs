//! An outbox's limits.

use std::time::Duration;

/// What an [`Outbox`](crate::Outbox) allows. An empty queue takes one message of any size up to the
/// limit on messages.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The largest message. The default is 16 MiB, and more than 128 MiB counts as that.
    pub message_bytes_max: usize,
    /// How much of each queue is in memory. Without a journal, that makes it full. The default is
    /// 16 MiB.
    pub memory_bytes_max: usize,
    /// How much makes a queue full, with a journal. The default is 10 GiB.
    pub backlog_bytes_max: u64,
    /// The most messages in a batch. A batch also ends once it has 1 MiB. The default is 65,536.
    pub batch_messages_max: u64,
    /// How long [`send_message`](crate::Outbox::send_message) waits for room. The default is a
    /// minute, and `Duration::MAX` is forever.
    pub send_wait_max: Duration,
    /// How long a reader may be gone before it is dropped, with whatever only it still wanted. The
    /// default is to wait for it, so that nothing is lost.
    pub grace: Option<Duration>,
}

impl Default for Limits {
    fn default() -> Self {
        Limits {
            message_bytes_max: 16 << 20,
            memory_bytes_max: 16 << 20,
            backlog_bytes_max: 10 << 30,
            batch_messages_max: 1 << 16,
            send_wait_max: Duration::from_secs(60),
            grace: None,
        }
    }
}

impl Limits {
    /// The nearest limits under which every message can be delivered.
    pub(crate) fn workable(self) -> Limits {
        Limits {
            message_bytes_max: self.message_bytes_max.min(128 << 20),
            batch_messages_max: self.batch_messages_max.max(1),
            ..self
        }
    }
}
