//! Reclocks a partitioned source of your own: three logs, one of which appears late.
//!
//! `cargo run --example partitions -- FILE` keeps the remap in FILE. Each run prints the same time
//! for each record, and so do two runs at once, which race to mint.

use std::time::{Duration, Instant};

use tidemill_reclock::{Bridge, Partitioned, ReclockError, Ticker};
use tidemill_store::SqliteJournal;
use timely::PartialOrder;
use timely::dataflow::operators::vec::UnorderedInput;
use timely::dataflow::operators::{ActivateCapability, Inspect};

type Position = Partitioned<char, u64>;

/// Each partition, and the round in which it appears.
const PARTITIONS: [(char, u64); 3] = [('a', 0), ('b', 0), ('c', 6)];
const ROUNDS: u64 = 12;

fn main() -> Result<(), ReclockError> {
    let file = std::env::args().nth(1).unwrap_or("remap.sqlite".to_owned());
    timely::execute_directly(move |worker| {
        let bridge = Bridge::<Position, String>::new(1000);
        let (mut input, start) = worker.dataflow::<Position, _, _>(|scope| {
            let (input, records) = scope.new_unordered_input();
            bridge.collect(records);
            input
        });
        let health = worker.dataflow::<u64, _, _>(|scope| {
            let (source, open) = (bridge.clone(), || Ok(SqliteJournal::open(&file, "example")?));
            let bindings =
                Ticker::wall_clock(Duration::from_millis(30))
                    .mint(scope, open, move || source.source_upper())?;
            let health = bindings.health.clone();
            bridge.reclock(bindings).inspect_core(|event| {
                if let Ok((stamp, records)) = event {
                    records
                        .iter()
                        .for_each(|record| println!("{record} {}", stamp.expect_singleton()));
                }
            });
            Ok::<_, ReclockError>(health)
        })?;

        let mut held = vec![start];
        for round in 0..ROUNDS {
            let offsets = PARTITIONS
                .iter()
                .filter_map(|&(name, since)| Some((name, round.checked_sub(since)?)));
            let at = |held: &[ActivateCapability<Position>], time: &Position| {
                held.iter()
                    .find(|capability| capability.time().less_equal(time))
                    .map(|c| c.delayed(time))
            };
            for (name, offset) in offsets.clone() {
                let position = Partitioned::single(name, offset);
                let capability = at(&held, &position).expect("the frontier has not passed it");
                input.activate().session(&capability).give((position, format!("{name}/{offset}")));
            }
            let frontier = Partitioned::frontier(offsets.map(|(name, offset)| (name, offset + 1)));
            held = frontier.iter().filter_map(|time| at(&held, time)).collect();

            // The source is slow, and waits whenever the bridge is full.
            let next_round = Instant::now() + Duration::from_millis(20);
            while Instant::now() < next_round || bridge.room() < PARTITIONS.len() {
                worker.step_or_park(Some(Duration::from_millis(5)));
                health.check()?;
            }
        }
        bridge.finish();
        Ok(())
    })
}
