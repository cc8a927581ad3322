//! Core's containers, one datum at a time. Each counts ten thousand keys.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tidemill_core::saw::{Count, Datum, Finish, Hub, Saw, Table, Window, WindowSpec};

use super::Case;

type Row = Datum<u64, u64>;

pub(super) const CASES: [Case; 3] =
    [("hub", 2_000_000, hub), ("table", 2_000_000, table), ("window", 2_000_000, window)];

fn data(rows: u64) -> impl Iterator<Item = Row> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..rows).map(move |row| Datum::new(random.u64(..10_000), row).at(row as i64))
}

/// Times `count`, which must find all the rows.
fn timed(rows: u64, count: impl FnOnce() -> Result<u64>) -> Result<Duration> {
    let started = Instant::now();
    ensure!(count()? == rows, "the count is wrong");
    Ok(started.elapsed())
}

fn total(counts: Vec<(u64, u64)>) -> u64 {
    counts.into_iter().map(|(_, count)| count).sum()
}

fn table(rows: u64) -> Result<Duration> {
    timed(rows, || {
        let mut table = Table::new(Count::default());
        data(rows).try_for_each(|row| table.emit(row))?;
        Ok(total(table.result()?))
    })
}

fn hub(rows: u64) -> Result<Duration> {
    timed(rows, || {
        let (mut table, mut hub) = (Table::new(Count::default()), Hub::new());
        hub.subscribe("rows", |row: &Row| table.emit(*row));
        data(rows).try_for_each(|row| hub.publish("rows", row))?;
        drop(hub);
        Ok(total(table.result()?))
    })
}

fn window(rows: u64) -> Result<Duration> {
    timed(rows, || {
        let (frame, sequence) =
            (|_| Table::new(Count::default()), |row: &Row| row.order.unwrap_or(0) / 100_000);
        let (spec, mut closed) =
            (WindowSpec { name: "rows".into(), frame, sequence, size: 3, advance_max: 5 }, 0);
        let mut window =
            Window::new(spec, |_, table: Table<_, _>| table.result().map(|it| closed += total(it)));
        data(rows).try_for_each(|row| window.emit(row))?;
        let open: u64 = window.result()?.into_iter().map(|(_, counts)| total(counts)).sum();
        Ok(open + closed)
    })
}
