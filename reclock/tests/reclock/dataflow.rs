//! The ticker and the bridge, in real dataflows.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tidemill_reclock::{Bridge, ReclockOperator, Remap, RemapHandle, Ticker};
use timely::dataflow::operators::{Input, Inspect, Probe};

use crate::stores::{Opener, Store, on_every_store};

const RECORDS: u64 = 400;
const ROOM: usize = 16;

/// Reclocks the offsets below `RECORDS` on two workers, each its share, and gives their times.
fn run(journal: Opener, finish: bool) -> BTreeMap<u64, u64> {
    let done = AtomicUsize::new(0);
    let guards = timely::execute(timely::Config::process(2), move |worker| {
        let (bridge, times) =
            (Bridge::<u64, u64>::new(ROOM), Rc::new(RefCell::new(BTreeMap::new())));
        let frontier = Rc::new(RefCell::new(BTreeMap::<u64, i64>::new()));
        let mut input = worker.dataflow::<u64, _, _>(|scope| {
            let (input, records) = scope.new_input::<Vec<_>>();
            bridge.collect(records);
            input
        });
        let probe = worker.dataflow::<u64, _, _>(|scope| {
            let (source, times, frontier) = (bridge.clone(), times.clone(), frontier.clone());
            let ticker = Ticker::counting(Duration::from_millis(1));
            let bindings =
                ticker.mint(scope, || Ok(journal()), move || source.source_upper()).unwrap();
            let collection = bindings.clone().collection();
            collection.inspect(move |(position, _, diff)| {
                *frontier.borrow_mut().entry(*position).or_default() += diff
            });
            let reclocked = bridge.reclock(bindings).inspect_core(move |event| {
                let Ok((stamp, offsets)) = event else { return };
                for offset in offsets {
                    assert_eq!(times.borrow_mut().insert(*offset, *stamp.expect_singleton()), None);
                }
            });
            reclocked.probe().0
        });

        let mut sent = 0;
        for offset in (worker.index() as u64..RECORDS).step_by(2) {
            worker.step_or_park_while(None, || bridge.room() == 0);
            input.send((offset, offset));
            input.advance_to((offset + 2).min(RECORDS));
            worker.step();
            sent += 1;
            assert!(sent - times.borrow().len() <= ROOM + 2, "the bridge holds more than it may");
        }
        worker.step_or_park_while(None, || times.borrow().len() < sent);
        if finish {
            bridge.finish();
        }
        drop(input);
        let last = *times.borrow().values().max().unwrap();
        worker.step_or_park_while(None, || {
            if finish { !probe.done() } else { probe.less_equal(&(last + 20)) }
        });
        assert_eq!(probe.done(), finish);
        frontier.borrow_mut().retain(|_, count| *count != 0);
        let open = !finish && worker.index() == 0;
        assert_eq!(frontier.borrow().values().sum::<i64>(), i64::from(open));
        // Neither worker may stop stepping while the other still waits for its progress.
        done.fetch_add(1, Ordering::SeqCst);
        worker
            .step_or_park_while(Some(Duration::from_millis(1)), || done.load(Ordering::SeqCst) < 2);
        worker
            .installed_dataflows()
            .into_iter()
            .for_each(|dataflow| worker.drop_dataflow(dataflow));
        times.take()
    });
    guards.unwrap().join().into_iter().flat_map(|times| times.unwrap()).collect()
}

fn remap(journal: &Opener) -> Remap<u64, u64> {
    ReclockOperator::new(RemapHandle::new(journal())).unwrap().0.remap().clone()
}

fn records_keep_their_times_and_only_a_finish_ends_the_stream(store: Store) {
    let journal = store.new_journal();
    let times = run(journal.clone(), false);
    let after_shutdown = remap(&journal);
    assert!(!after_shutdown.upper().is_empty() && after_shutdown.bindings().len() > 5);
    assert_eq!(
        times,
        (0..RECORDS).map(|offset| (offset, *after_shutdown.reclock(&offset).unwrap())).collect()
    );
    assert_eq!(run(journal.clone(), true), times);
    assert!(remap(&journal).upper().is_empty());
}

on_every_store!(records_keep_their_times_and_only_a_finish_ends_the_stream);
