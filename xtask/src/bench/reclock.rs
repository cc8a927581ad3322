//! A million records of four partitions, through the timely operator.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tidemill_core::journal::MemoryJournal;
use tidemill_reclock::{Bridge, Partitioned, ReclockOperator, RemapHandle, Ticker};
use timely::dataflow::operators::Inspect;
use timely::dataflow::operators::vec::UnorderedInput;

use super::{Measured, ROUNDS, median};

const RECORDS: u64 = 1_000_000;
const PARTITIONS: u64 = 4;
/// How many records of each partition one binding covers, and one batch holds.
const RUN: u64 = 1000;
const LIMIT: Duration = Duration::from_millis(10);

type Position = Partitioned<u64, u64>;

pub(super) fn measure() -> Result<Measured> {
    let [short, long] = [250, 100_000].map(|bindings| {
        median((0..ROUNDS).map(|_| time(bindings)).collect::<Result<_>>()?).context("no rounds")
    });
    let (short, long) = (short?, long?);
    let nanos = |time: Duration| (time.as_secs_f64() * 1e10 / RECORDS as f64).round() / 10.0;
    let also = json!({ "ns_a_record_250_bindings": nanos(short), "ns_a_record_100000_bindings": nanos(long) });
    Ok(Measured::against(LIMIT, short.max(long), also))
}

/// The records are those of the last bindings in a log of `bindings`.
fn time(bindings: u64) -> Result<Duration> {
    let journal = MemoryJournal::default();
    let frontier = |binding: u64| {
        Position::frontier((0..PARTITIONS).map(|partition| (partition, (binding + 1) * RUN)))
    };
    let (mut minter, _) = ReclockOperator::new(RemapHandle::new(journal.clone()))?;
    for binding in 0..bindings {
        minter.mint(binding, &[binding + 1], &frontier(binding))?;
    }
    timely::execute_directly(move |worker| {
        let (bridge, right) =
            (Bridge::<Position, u64>::new(RECORDS as usize), Rc::new(Cell::new(0)));
        let (mut input, start) = worker.dataflow::<Position, _, _>(|scope| {
            let (input, records) = scope.new_unordered_input();
            bridge.collect(records);
            input
        });
        worker.dataflow::<u64, _, _>(|scope| {
            let (ticker, right) = (Ticker::counting(Duration::from_secs(3600)), right.clone());
            let bindings = ticker.mint(scope, || Ok(journal), move || frontier(bindings - 1))?;
            bridge.reclock(bindings).inspect_core(move |event| {
                let Ok((stamp, offsets)) = event else { return };
                let time = *stamp.expect_singleton();
                right.set(
                    right.get()
                        + offsets.iter().filter(|&offset| offset / RUN == time).count() as u64,
                );
            });
            anyhow::Ok(())
        })?;
        // Reading the log is part of starting, and not of reclocking.
        for _ in 0..10 {
            worker.step();
        }

        // Making the records is the source's work, so only the steps are timed.
        let mut elapsed = Duration::ZERO;
        for binding in bindings - RECORDS / PARTITIONS / RUN..bindings {
            for partition in 0..PARTITIONS {
                let offsets = binding * RUN..(binding + 1) * RUN;
                input.activate().session(&start).give_container(
                    &mut offsets
                        .map(|offset| (Position::single(partition, offset), offset))
                        .collect(),
                );
            }
            let (started, goal) = (Instant::now(), right.get() + PARTITIONS * RUN);
            while right.get() < goal && started.elapsed().as_secs() < 5 {
                worker.step();
            }
            elapsed += started.elapsed();
        }
        worker
            .installed_dataflows()
            .into_iter()
            .for_each(|dataflow| worker.drop_dataflow(dataflow));
        ensure!(right.get() == RECORDS, "only {} records got their right time", right.get());
        Ok(elapsed)
    })
}
