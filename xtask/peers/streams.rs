//! Streams and calls between two threads over loopback TCP, by other libraries. It checks what
//! arrives, and prints the seconds.
//!
//! `peer capture|ZeroMQ|tarpc Rows|Columns|Large|Latency|Rate COUNT TEXT_BYTES`

use std::io::BufWriter;
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Instant;

use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tarpc::server::{BaseChannel, Channel};
use tarpc::tokio_serde::formats::Bincode;
use timely::dataflow::operators::capture::event::{Event, EventIterator, EventPusher};
use timely::dataflow::operators::capture::{EventReader, EventWriter};
use timely::progress::Stamp;

type Result<T = Instant> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    a: u64,
    b: u64,
    c: u64,
    text: String,
}

fn digest(a: u64, b: u64, c: u64, text: &[u8]) -> u64 {
    a + b + c + text.len() as u64 + u64::from(text[text.len() - 1])
}

fn check(sum: u64, count: u64, text: &str) {
    assert_eq!(sum, 3 * count * (count - 1) + count * digest(0, 0, 0, text.as_bytes()));
}

/// Timely's wire format alone, buffered, and without a dataflow to slow it down.
fn capture(count: u64, text: &'static str) -> Result {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let socket = BufWriter::with_capacity(256 << 10, TcpStream::connect(listener.local_addr()?)?);
    let mut reader = EventReader::<u64, Vec<Record>, _>::new(listener.accept()?.0);
    let (started, batch) = (Instant::now(), (64 << 10) / (48 + text.len() as u64));
    thread::spawn(move || {
        let mut writer = EventWriter::<u64, Vec<Record>, _>::new(socket);
        for first in (0..count).step_by(batch as usize) {
            let record = |a| Record { a, b: 2 * a, c: 3 * a, text: text.to_owned() };
            writer.push(Event::Messages(
                Stamp::from_elem(0),
                (first..count.min(first + batch)).map(record).collect(),
            ));
        }
    });
    let (mut seen, mut sum) = (0, 0);
    while seen < count {
        if let Some(Event::Messages(_, records)) = reader.next().as_deref() {
            seen += records.len() as u64;
            sum +=
                records.iter().map(|it| digest(it.a, it.b, it.c, it.text.as_bytes())).sum::<u64>();
        }
    }
    check(sum, count, text);
    Ok(started)
}

fn pack(a: u64, text: &str, out: &mut Vec<u8>) {
    out.clear();
    out.extend_from_slice([a, 2 * a, 3 * a].map(u64::to_le_bytes).as_flattened());
    out.extend_from_slice(text.as_bytes());
}

fn unpack(bytes: &[u8]) -> u64 {
    let word = |at: usize| u64::from_le_bytes(bytes[8 * at..][..8].try_into().unwrap());
    digest(word(0), word(1), word(2), &bytes[24..])
}

/// One way, or there and back with 64 in flight.
fn zeromq(count: u64, text: &'static str, echoes: bool) -> Result {
    let kinds = if echoes { [zmq::DEALER; 2] } else { [zmq::PULL, zmq::PUSH] };
    let [near, far] = kinds.map(|kind| {
        let socket = zmq::Context::new().socket(kind).unwrap();
        socket.set_sndhwm(100_000).and(socket.set_rcvhwm(100_000)).unwrap();
        socket
    });
    near.bind("tcp://127.0.0.1:*")?;
    far.connect(&near.get_last_endpoint()?.map_err(|_| "no endpoint")?)?;
    let (started, mut out, mut bytes) = (Instant::now(), Vec::new(), [0; 64]);
    thread::spawn(move || {
        let mut out = Vec::new();
        for a in 0..count {
            if echoes {
                let len = far.recv_into(&mut bytes, 0)?;
                far.send(&bytes[..len], 0)?;
            } else {
                pack(a, text, &mut out);
                far.send(&out[..], 0)?;
            }
        }
        Result::Ok(())
    });
    let (mut sent, mut sum) = (0, 0);
    for received in 0..count {
        while echoes && sent < count.min(received + 64) {
            pack(sent, text, &mut out);
            near.send(&out[..], 0)?;
            sent += 1;
        }
        let len = near.recv_into(&mut bytes, 0)?;
        sum += unpack(&bytes[..len]);
    }
    check(sum, count, text);
    Ok(started)
}

#[tarpc::service]
trait Echo {
    async fn echo(record: Record) -> Record;
}

#[derive(Clone)]
struct Server;

impl Echo for Server {
    async fn echo(self, _: tarpc::context::Context, record: Record) -> Record {
        record
    }
}

fn tarpc(count: u64, text: &'static str) -> Result {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (near, far) = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0);
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let adopt = |socket: TcpStream| {
        socket.set_nodelay(true).and(socket.set_nonblocking(true)).unwrap();
        tokio::net::TcpStream::from_std(socket).unwrap()
    };
    thread::spawn(move || {
        runtime().block_on(async {
            let transport =
                tarpc::serde_transport::Transport::from((adopt(far), Bincode::default()));
            BaseChannel::with_defaults(transport)
                .execute(Server.serve())
                .for_each_concurrent(None, |call| call)
                .await;
        })
    });
    runtime().block_on(async {
        let transport = tarpc::serde_transport::Transport::from((adopt(near), Bincode::default()));
        let (client, started) =
            (EchoClient::new(Default::default(), transport).spawn(), Instant::now());
        for a in 0..count {
            let record = Record { a, b: 2, c: 3, text: text.to_owned() };
            assert_eq!(client.echo(tarpc::context::current(), record).await?.a, a);
        }
        Ok(started)
    })
}

fn main() -> Result<()> {
    let args = Vec::from_iter(std::env::args());
    let (count, text) = (args[3].parse()?, "x".repeat(args[4].parse()?).leak());
    let started = match &*args[1] {
        "capture" => capture(count, text),
        "ZeroMQ" => zeromq(count, text, args[2] == "Rate"),
        _ => tarpc(count, text),
    };
    println!("{}", started?.elapsed().as_secs_f64());
    Ok(())
}
