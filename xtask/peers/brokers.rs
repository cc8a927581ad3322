//! Sends small records through a broker, to a consumer that checks and acknowledges them, and prints
//! the seconds to the last acknowledgement.
//!
//! `peer Redis|Nats ADDRESS DURABLE RECORDS RECORDS_PER_MESSAGE`

#[path = "../src/bench/record.rs"]
mod record;

use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use async_nats::jetstream::{self, consumer, stream};
use futures_util::StreamExt;
use record::{RECORD_BYTES, check, record};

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

/// A client that speaks RESP itself: the `redis` crate would be the slowest part of the run.
struct Redis {
    input: BufReader<TcpStream>,
    output: BufWriter<TcpStream>,
    line: Vec<u8>,
}

impl Redis {
    fn connect(address: &str) -> Result<Redis> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        let input = BufReader::with_capacity(1 << 20, socket.try_clone()?);
        Ok(Redis { input, output: BufWriter::with_capacity(1 << 20, socket), line: Vec::new() })
    }

    fn send<'a>(&mut self, words: &'a str, last: &'a [Vec<u8>]) -> Result {
        write!(self.output, "*{}\r\n", words.split(' ').count() + last.len())?;
        for part in words.split(' ').map(str::as_bytes).chain(last.iter().map(Vec::as_slice)) {
            write!(self.output, "${}\r\n", part.len())?;
            self.output.write_all(part)?;
            self.output.write_all(b"\r\n")?;
        }
        Ok(())
    }

    /// Reads one reply, and shows each string in it.
    fn receive(&mut self, show: &mut impl FnMut(&[u8])) -> Result {
        self.output.flush()?;
        self.line.clear();
        self.input.read_until(b'\n', &mut self.line)?;
        let text = str::from_utf8(&self.line)?.trim_end();
        match text.split_at(1) {
            ("+" | ":", _) => Ok(()),
            ("*", count) => (0..count.parse::<usize>()?).try_for_each(|_| self.receive(show)),
            ("$", len) => {
                let len: usize = len.parse()?;
                self.line.resize(len + 2, 0);
                self.input.read_exact(&mut self.line)?;
                Ok(show(&self.line[..len]))
            }
            _ => Err(text.into()),
        }
    }
}

fn redis(address: &str, work: Work) -> Result<Instant> {
    let (mut producer, mut consumer) = (Redis::connect(address)?, Redis::connect(address)?);
    producer.send("XGROUP CREATE s g 0 MKSTREAM", &[])?;
    producer.receive(&mut |_| {})?;
    let started = Instant::now();
    let producing = std::thread::spawn(move || {
        let mut messages = work.messages().peekable();
        while messages.peek().is_some() {
            let pipeline = messages.by_ref().take(work.pipeline());
            let sent = pipeline.map(|message| producer.send("XADD s * m", &[message]));
            (0..sent.collect::<Result<Vec<()>>>()?.len())
                .try_for_each(|_| producer.receive(&mut |_| {}))?;
        }
        Result::Ok(())
    });
    let read = format!("XREADGROUP GROUP g c BLOCK 0 COUNT {} STREAMS s >", work.pipeline());
    let mut next = 0;
    while next < work.records {
        // The stream's name, and then for each entry its id, a field's name and the message.
        let (mut ids, mut strings) = (Vec::new(), 0..);
        consumer.send(&read, &[])?;
        consumer.receive(&mut |string| match strings.next() {
            Some(index) if index % 3 == 1 => ids.push(string.to_vec()),
            Some(index) if index % 3 == 0 && index > 0 => consume(string, &mut next),
            _ => {}
        })?;
        consumer.send("XACK s g", &ids)?;
        consumer.receive(&mut |_| {})?;
    }
    producing.join().map_err(|_| "the producer panicked")?.map(|()| started)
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
