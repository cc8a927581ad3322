//! Under any interleaving of minters, crashes, lost replies and compactions: the remap is an
//! antichain at every time, a record's time never changes, and compacting commutes with reclocking.
//!
//! Target times are pairs, which are only partially ordered.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use differential_dataflow::lattice::Lattice;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use tidemill_core::journal::{AppendError, Appended, Journal, JournalError, Page};
use tidemill_reclock::{Minted, Partitioned, ReclockOperator, Remap, RemapHandle};
use timely::PartialOrder;
use timely::order::Product;
use timely::progress::frontier::AntichainRef;

use crate::stores::{Store, on_every_store};

type Position = Partitioned<u8, u64>;
type Time = Product<u64, u64>;

#[derive(Clone, Copy, Debug)]
enum Mishap {
    RequestLost,
    ReplyLost,
}

/// A journal whose next appends go wrong.
struct Flaky(Box<dyn Journal>, Arc<Mutex<Vec<Mishap>>>);

impl Journal for Flaky {
    fn location(&self) -> String {
        self.0.location()
    }

    fn bounds(&mut self) -> Result<Range<u64>, JournalError> {
        self.0.bounds()
    }

    fn read(&mut self, from: u64, bytes_max: usize) -> Result<Page, JournalError> {
        self.0.read(from, bytes_max)
    }

    fn compare_and_append(
        &mut self,
        expected: u64,
        entries: &[&[u8]],
    ) -> Result<Appended, AppendError> {
        let unknown = Err(AppendError::Unknown(JournalError::unavailable("flaky", "no reply")));
        match self.1.lock().unwrap().pop() {
            None => self.0.compare_and_append(expected, entries),
            Some(Mishap::RequestLost) => unknown,
            Some(Mishap::ReplyLost) => self.0.compare_and_append(expected, entries).and(unknown),
        }
    }

    fn trim(&mut self, below: u64) -> Result<(), JournalError> {
        self.0.trim(below)
    }
}

#[derive(Clone, Debug)]
enum Action {
    /// The source grows, and a minter binds a view of it that may be stale, at a time near its upper.
    Mint {
        growth: [u64; 3],
        stale: [u64; 3],
        pick: usize,
        ahead: (u64, u64),
    },
    Compact(u64, u64),
    Crash,
}

fn step() -> impl Strategy<Value = (usize, Action, Vec<Mishap>)> {
    let stale = prop_oneof![4 => Just([0; 3]), 1 => [0..3u64, 0..3, 0..3]];
    let mint = ([0..3u64, 0..3, 0..2], stale, 0..4usize, (0..2u64, 0..2u64));
    let action = prop_oneof![
        6 => mint.prop_map(|(growth, stale, pick, ahead)| Action::Mint { growth, stale, pick, ahead }),
        1 => (0..12u64, 0..12u64).prop_map(|(a, b)| Action::Compact(a, b)),
        1 => Just(Action::Crash),
    ];
    let mishaps = prop::collection::vec(
        prop_oneof![Just(Mishap::RequestLost), Just(Mishap::ReplyLost)],
        1..3,
    );
    (0..3usize, action, prop_oneof![3 => Just(Vec::new()), 1 => mishaps])
}

/// The antichain at `time`, summed from the updates.
fn antichain_at(
    remap: &Remap<Position, Time>,
    time: &Time,
) -> Result<Vec<Position>, TestCaseError> {
    let mut counts = BTreeMap::<Position, i64>::new();
    for (position, _, diff) in
        remap.to_batch().updates.into_iter().filter(|update| update.1.less_equal(time))
    {
        *counts.entry(position).or_default() += diff;
    }
    counts.retain(|_, count| *count != 0);
    prop_assert!(counts.values().all(|&count| count == 1));
    prop_assert!(counts.keys().all(|a| counts.keys().all(|b| !a.less_than(b))));
    Ok(counts.into_keys().collect())
}

fn check(store: Store, steps: Vec<(usize, Action, Vec<Mishap>)>) -> Result<(), TestCaseError> {
    let (journal, mishaps) = (store.new_journal(), Arc::<Mutex<Vec<Mishap>>>::default());
    // Each minter, with a remap built from nothing but the batches that it returned.
    let start = || {
        let (minter, so_far) =
            ReclockOperator::new(RemapHandle::new(Flaky(journal(), mishaps.clone()))).unwrap();
        let mut mirror = Remap::<Position, Time>::default();
        mirror.apply(&so_far).unwrap();
        (minter, mirror)
    };
    let (mut minters, mut observer) =
        ([start(), start(), start()], RemapHandle::<Position, Time, _>::new(journal()));
    let (mut source, mut first_times) = ([0; 3], BTreeMap::new());
    for (who, action, planned) in steps {
        *mishaps.lock().unwrap() = planned;
        let (minter, mirror) = &mut minters[who];
        match action {
            Action::Mint { growth, stale, pick, ahead } => {
                source = std::array::from_fn(|p| source[p] + growth[p]);
                let seen = (0..3).map(|p| (p as u8, source[p].saturating_sub(stale[p])));
                let frontier = Partitioned::frontier(seen.filter(|&(_, offset)| offset > 0));
                let from = minter.remap().upper()[pick % minter.remap().upper().len()];
                let time = Product::new(from.outer + ahead.0, from.inner + ahead.1);
                let upper = [
                    Product::new(time.outer + 1, time.inner),
                    Product::new(time.outer, time.inner + 1),
                ];
                let (minted, batch) = minter.mint(time, &upper, &frontier)?;
                mirror.apply(&batch)?;
                prop_assert_eq!(&*mirror, minter.remap());
                prop_assert!(
                    minted != Minted::Written || minter.remap().source_upper() == frontier
                );
            }
            // Its outcome may be unknown, which must harm nothing.
            Action::Compact(a, b) => drop(minter.handle_mut().compact(&[Product::new(a, b)])),
            Action::Crash => minters[who] = start(),
        }

        observer.read()?;
        let remap = observer.remap();
        for position in
            (0..3).flat_map(|p| (0..source[p]).map(move |offset| Position::single(p as u8, offset)))
        {
            let now = remap.reclock(&position).copied();
            if let Some(first) = first_times.get(&position).copied().or(now) {
                let mut compacted = *first_times.entry(position).or_insert(first);
                compacted.advance_by(AntichainRef::new(remap.since()));
                prop_assert_eq!(now, Some(compacted));
            }
        }
    }
    let remap = observer.remap();
    let records: Vec<_> =
        (0..3).flat_map(|p| (0..80).map(move |offset| (Position::single(p, offset), ()))).collect();
    for rest in (0..records.len()).step_by(7).map(|from| &records[from..]) {
        let time = remap.reclock(&rest[0].0);
        let len = rest.iter().take_while(|(position, ())| remap.reclock(position) == time).count();
        prop_assert_eq!(remap.reclock_run(rest), (time, len));
    }
    for time in (0..14).flat_map(|a| (0..14).map(move |b| Product::new(a, b))) {
        let frontier = antichain_at(remap, &time)?;
        for position in first_times.keys().filter(|_| !frontier.is_empty()) {
            let passed = !frontier.iter().any(|element| element.less_equal(position));
            prop_assert_eq!(
                passed,
                remap.reclock(position).is_some_and(|first| first.less_equal(&time))
            );
        }
    }
    Ok(())
}

fn the_laws_hold(store: Store) {
    let cases = if store == Store::Memory { 200 } else { 16 };
    let mut runner = TestRunner::new(ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        ..Default::default()
    });
    runner.run(&prop::collection::vec(step(), 1..24), |steps| check(store, steps)).unwrap();
}

on_every_store!(the_laws_hold);
