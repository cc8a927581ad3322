//! Sends small records through a broker, to a consumer that checks and acknowledges them, and prints
//! the seconds to the last acknowledgement.
//!
//! `peer Redis|Nats ADDRESS DURABLE RECORDS RECORDS_PER_MESSAGE`

#[path = "../src/bench/record.rs"]
mod record;

use std::time::Instant;

use async_nats::jetstream::{self, consumer, stream};
use futures_util::StreamExt;
use record::{RECORD_BYTES, check, record};
use redis::streams::StreamReadReply;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Clone, Copy)]
struct Work {
    records: u64,
    batch: u64,
}

impl Work {
    fn messages(self) -> impl Iterator<Item = Vec<u8>> {
        (0..self.records).step_by(self.batch as usize).map(move |first| {
            Vec::from_iter((first..first + self.batch).map(record)).into_flattened()
        })
    }

    /// How many messages are written, read and acknowledged at a time.
    fn pipeline(self) -> usize {
        if self.batch == 1 { 1000 } else { 16 }
    }
}

fn consume(message: &[u8], next: &mut u64) {
    for bytes in message.chunks(RECORD_BYTES) {
        assert!(check(bytes, *next));
        *next += 1;
    }
}

fn redis(address: &str, work: Work) -> Result<Instant> {
    let client = redis::Client::open(format!("redis://{address}"))?;
    let (mut producer, mut consumer) = (client.get_connection()?, client.get_connection()?);
    redis::cmd("XGROUP").arg(&["CREATE", "s", "g", "0", "MKSTREAM"]).exec(&mut producer)?;
    let started = Instant::now();
    let producing = std::thread::spawn(move || {
        let mut messages = work.messages().peekable();
        while messages.peek().is_some() {
            let mut pipe = redis::pipe();
            for message in messages.by_ref().take(work.pipeline()) {
                pipe.cmd("XADD").arg(&["s", "*", "m"]).arg(message).ignore();
            }
            pipe.exec(&mut producer).unwrap();
        }
    });
    let mut next = 0;
    while next < work.records {
        let mut read = redis::cmd("XREADGROUP");
        read.arg(&["GROUP", "g", "c", "BLOCK", "0", "COUNT"]).arg(work.pipeline());
        let reply: StreamReadReply = read.arg(&["STREAMS", "s", ">"]).query(&mut consumer)?;
        let mut acknowledge = redis::cmd("XACK");
        acknowledge.arg(&["s", "g"]);
        for entry in &reply.keys[0].ids {
            let redis::Value::BulkString(message) = &entry.map["m"] else { Err("no message")? };
            consume(message, &mut next);
            acknowledge.arg(&entry.id);
        }
        acknowledge.exec(&mut consumer)?;
    }
    producing.join().map_err(|_| "the producer failed")?;
    Ok(started)
}

#[tokio::main(flavor = "current_thread")]
async fn nats(address: &str, is_durable: bool, work: Work) -> Result<Instant> {
    let producer = jetstream::new(async_nats::connect(address).await?);
    let storage = if is_durable { stream::StorageType::File } else { stream::StorageType::Memory };
    let config = stream::Config { name: "s".into(), storage, ..Default::default() };
    let stream = jetstream::new(async_nats::connect(address).await?).create_stream(config).await?;
    let config = consumer::pull::Config {
        durable_name: Some("c".into()),
        ack_policy: consumer::AckPolicy::All,
        max_ack_pending: -1,
        ..Default::default()
    };
    let consumer = stream.create_consumer(config).await?;
    let started = Instant::now();
    let producing = async {
        let sent = futures_util::stream::iter(work.messages())
            .then(|message| producer.publish("s", message.into()))
            .map(|sent| async { sent.unwrap().await.unwrap() });
        sent.buffered(work.pipeline()).count().await;
        Result::Ok(())
    };
    let consuming = async {
        let batches = consumer.stream().max_messages_per_batch(2 * work.pipeline());
        let (mut messages, mut next) = (batches.messages().await?.enumerate(), 0);
        while let Some((index, message)) = messages.next().await {
            let message = message?;
            consume(&message.payload, &mut next);
            if next == work.records {
                return message.double_ack().await;
            } else if index % work.pipeline() == 0 {
                message.ack().await?;
            }
        }
        Err("the stream ended".into())
    };
    tokio::try_join!(producing, consuming)?;
    Ok(started)
}

fn main() -> Result {
    let args = Vec::from_iter(std::env::args());
    let work = Work { records: args[4].parse()?, batch: args[5].parse()? };
    let started = match &*args[1] {
        "Redis" => redis(&args[2], work)?,
        _ => nats(&args[2], args[3].parse()?, work)?,
    };
    Ok(println!("{}", started.elapsed().as_secs_f64()))
}
