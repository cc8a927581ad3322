//! Payments from one process to another, each booked once, whichever of them is killed.
//!
//! ```sh
//! ledger send FOLDER ADDRESS COUNT   # prints its address, and ends once all are acknowledged
//! ledger book FOLDER ADDRESS         # prints how many it has booked, as that grows
//! ```

use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension};
use tidemill_relay::{
    Cancel, ClusterKey, Config, Delivery, Epoch, Limits, Listener, ListenerError, MessageRelay,
    Outbox, Position, Upstream,
};
use tidemill_store::SqliteJournal;

type Result<T> = std::result::Result<T, ListenerError>;

/// After a crash it sends everything again, and the outbox knows what it already has.
fn send(folder: &Path, address: &str, count: u64, config: &Config) -> Result<()> {
    let journal = SqliteJournal::open(folder.join("outbox.sqlite"), "payments")?;
    let outbox = Outbox::open(journal, Limits::default())?;
    let server = outbox.serve(address, config)?;
    println!("{}", server.address());
    let mut last = None;
    for number in 0..count {
        let (position, amount) = (Position { epoch: Epoch::INIT, number }, number + 1);
        last = Some(outbox.send_numbered("books", position, amount.to_string().as_bytes())?);
    }
    Ok(last.map_or(Ok(()), |receipt| receipt.wait(Duration::MAX))?)
}

/// Keeps its watermark in the same transaction as its bookings.
struct Books(Connection);

impl Listener for Books {
    fn resume(&mut self) -> Result<Option<Position>> {
        self.0.execute_batch(
            "CREATE TABLE IF NOT EXISTS bookings (amount);
             CREATE TABLE IF NOT EXISTS watermark (id PRIMARY KEY, epoch, number);
             BEGIN",
        )?;
        let stored =
            self.0.query_row("SELECT epoch, number FROM watermark", [], |row| row.try_into());
        let position = |(epoch, number): (i64, i64)| Position {
            epoch: Epoch(epoch as u64),
            number: number as u64,
        };
        Ok(stored.optional()?.map(position))
    }

    fn hear(&mut self, delivery: Delivery<'_>) -> Result<()> {
        let Delivery::Message(_, amount) = delivery else {
            return Err("payments are missing".into());
        };
        let amount: i64 = str::from_utf8(amount)?.parse()?;
        Ok(self.0.prepare_cached("INSERT INTO bookings VALUES (?)")?.execute([amount]).map(drop)?)
    }

    fn commit(&mut self, Position { epoch, number }: Position) -> Result<()> {
        self.0
            .execute("REPLACE INTO watermark VALUES (0, ?, ?)", [epoch.0 as i64, number as i64])?;
        self.0.execute_batch("COMMIT; BEGIN")?;
        println!("{number}");
        Ok(())
    }
}

fn main() -> Result<()> {
    let (args, config) =
        (Vec::from_iter(std::env::args()), Config::new(ClusterKey::load_default()?));
    match Vec::from_iter(args.iter().map(String::as_str))[1..] {
        ["send", folder, address, count] => send(folder.as_ref(), address, count.parse()?, &config),
        ["book", folder, address] => {
            let books = Books(Connection::open(Path::new(folder).join("books.sqlite"))?);
            let mut relay = MessageRelay::new(Upstream::tcp(address, &config), "books", books);
            Ok(relay.run(&Cancel::default())?)
        }
        _ => Err("usage: ledger send FOLDER ADDRESS COUNT, or ledger book FOLDER ADDRESS".into()),
    }
}
