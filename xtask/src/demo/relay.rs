//! Each end of a relay is killed in turn, and every payment is booked once.

use std::io::{BufRead, BufReader, Lines};
use std::process::{ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::project::{self, Background};

const PAYMENTS: i64 = 3_000_000;
const KILLS: i64 = 6;

pub(super) fn run() -> Result<()> {
    let (example, folder) = (project::example("tidemill-relay", "ledger")?, tempfile::tempdir()?);
    let ledger = |role: &str, address: &str| {
        let mut command = Command::new(&example);
        command.current_dir(&folder).env("TIDEMILL_KEY", "key").args([role, ".", address]);
        command
    };
    let send =
        |address: &str| Background::serving(ledger("send", address).arg(PAYMENTS.to_string()));
    let (mut sender, address) = send("127.0.0.1:0")?;
    let book = || -> Result<(Background, Lines<BufReader<ChildStdout>>)> {
        let mut bookkeeper = Background(ledger("book", &address).stdout(Stdio::piped()).spawn()?);
        let counts = BufReader::new(bookkeeper.0.stdout.take().context("no stdout")?).lines();
        Ok((bookkeeper, counts))
    };
    let (mut bookkeeper, mut counts) = book()?;

    println!("One process sends {PAYMENTS} payments from {address}, and another books them.");
    for kill in 1..=KILLS + 1 {
        let mut booked = 0;
        while booked < kill * PAYMENTS / (KILLS + 1) {
            booked = counts.next().context("the bookkeeper has ended")??.parse()?;
        }
        if kill > KILLS {
            ensure!(sender.0.wait()?.success(), "the sender has failed");
        } else if kill % 2 == 1 {
            println!(
                "{booked:>9} booked: kill -9 of the sender, which starts again from payment 1"
            );
            drop(sender);
            sender = send(&address)?.0;
        } else {
            println!("{booked:>9} booked: kill -9 of the bookkeeper");
            drop(bookkeeper);
            (bookkeeper, counts) = book()?;
        }
    }
    drop(bookkeeper);

    let query = "SELECT count(*), count(*) FILTER (WHERE amount = rowid) FROM bookings";
    let books = rusqlite::Connection::open(folder.path().join("books.sqlite"))?;
    let found: (i64, i64) = books.query_row(query, [], |row| row.try_into())?;
    ensure!(
        found == (PAYMENTS, PAYMENTS),
        "{} are booked, and {} in their place",
        found.0,
        found.1
    );
    println!("All {PAYMENTS} are acknowledged, and the books hold each of them once, in order.");
    Ok(())
}
