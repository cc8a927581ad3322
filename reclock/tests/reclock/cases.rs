//! Worked cases, each from the mints (50, {a:3}), (70, {a:7}) and (90, {a:7, b:2}).

use std::assert_matches;

use tidemill_core::journal::Journal;
use tidemill_reclock::{Minted, Partitioned, ReclockError, ReclockOperator, RemapHandle};

use crate::stores::{Store, on_every_store};

type Position = Partitioned<char, u64>;
type Minter = ReclockOperator<Position, u64, Box<dyn Journal>>;

fn at(offsets: &[(char, u64)]) -> Vec<Position> {
    Partitioned::frontier(offsets.iter().copied())
}

fn mint(minter: &mut Minter, time: u64, offsets: &[(char, u64)]) -> (Minted, usize) {
    let (minted, batch) = minter.mint(time, &[time + 1], &at(offsets)).unwrap();
    (minted, batch.updates.len())
}

fn time(minter: &Minter, partition: char, offset: u64) -> Option<u64> {
    minter.remap().reclock(&Partitioned::single(partition, offset)).copied()
}

/// Runs `case` with a way to start a minter on the three bindings.
fn after_three_mints(store: Store, case: impl Fn(&dyn Fn() -> Minter)) {
    let journal = store.new_journal();
    let start = || ReclockOperator::new(RemapHandle::new(journal())).unwrap().0;
    let mut first = start();
    mint(&mut first, 50, &[('a', 3)]);
    mint(&mut first, 70, &[('a', 7)]);
    mint(&mut first, 90, &[('a', 7), ('b', 2)]);
    assert_eq!(first.remap(), start().remap());
    case(&start);
}

fn a_record_gets_the_first_time_that_passed_it(store: Store) {
    after_three_mints(store, |start| {
        let minter = start();
        let times =
            [('a', 2), ('a', 3), ('a', 6), ('b', 0), ('a', 7)].map(|(p, o)| time(&minter, p, o));
        assert_eq!(times, [Some(0), Some(70), Some(70), Some(90), None]);
    });
}

fn frontiers_translate_both_ways(store: Store) {
    after_three_mints(store, |start| {
        let minter = start();
        let remap = minter.remap();
        let forth = |a, b| remap.reclock_frontier(&at(&[('a', a), ('b', b)])).into_option();
        assert_eq!([forth(5, 0), forth(7, 1), forth(7, 2)], [Some(70), Some(90), Some(91)]);
        assert_eq!(remap.resume_from(&[70]).unwrap(), at(&[('a', 3)]));
        assert_eq!(remap.resume_from(&[71]).unwrap(), at(&[('a', 7)]));
        assert_eq!(remap.resume_from(&[0]).unwrap(), at(&[]));
        assert_matches!(remap.resume_from(&[92]), Err(ReclockError::NotMinted { .. }));
    });
}

fn compaction_respects_the_oldest_hold(store: Store) {
    after_three_mints(store, |start| {
        let mut compactor = start();
        start().handle_mut().hold("reader", &[60]).unwrap();
        compactor.handle_mut().compact(&[80]).unwrap();
        assert_eq!([time(&start(), 'a', 2), time(&start(), 'a', 6)], [Some(60), Some(70)]);

        start().handle_mut().release("reader").unwrap();
        compactor.handle_mut().compact(&[80]).unwrap();
        let mut after = start();
        assert_eq!([time(&after, 'a', 2), time(&after, 'b', 0)], [Some(80), Some(90)]);
        assert_eq!(after.handle_mut().journal_mut().bounds().unwrap().count(), 1);
        assert_matches!(after.remap().resume_from(&[71]), Err(ReclockError::Compacted { .. }));
        assert_matches!(after.handle_mut().hold("r", &[79]), Err(ReclockError::Compacted { .. }));
    });
}

fn racing_minters_agree(store: Store) {
    after_three_mints(store, |start| {
        let (mut x, mut y) = (start(), start());
        assert_eq!(mint(&mut x, 100, &[('a', 9), ('b', 2)]), (Minted::Written, 2));
        assert_eq!(mint(&mut y, 110, &[('a', 12), ('b', 2)]), (Minted::Written, 4));
        assert_eq!(mint(&mut x, 105, &[('a', 10), ('b', 2)]), (Minted::Overtaken, 2));
        for minter in [&x, &y] {
            assert_eq!([time(minter, 'a', 8), time(minter, 'a', 9)], [Some(100), Some(110)]);
        }
    });
}

fn only_what_moved_is_written(store: Store) {
    after_three_mints(store, |start| {
        let mut minter = start();
        assert_eq!(mint(&mut minter, 130, &[('a', 7), ('b', 2)]), (Minted::Written, 0));
        assert_eq!(mint(&mut minter, 140, &[('a', 6), ('b', 9)]), (Minted::StaleSource, 0));
        assert_eq!(start().remap().upper(), [131]);
    });
}

fn only_an_empty_source_frontier_closes_the_log(store: Store) {
    after_three_mints(store, |start| {
        let mut minter = start();
        assert_matches!(minter.mint(95, &[], &at(&[('a', 9)])), Err(ReclockError::Invalid(_)));
        assert_eq!(minter.mint(100, &[101], &[]).unwrap().0, Minted::Written);
        assert_eq!(mint(&mut start(), 110, &[('a', 9), ('b', 2)]), (Minted::Overtaken, 0));
        assert_eq!(time(&start(), 'z', 99), Some(100));
    });
}

fn a_handle_refuses_what_would_break_the_invariant(store: Store) {
    after_three_mints(store, |start| {
        let mut minter = start();
        let handle = minter.handle_mut();
        assert_eq!(handle.compare_and_append(&[], &[80], &[95]).unwrap().unwrap_err().actual, [91]);
        let a = |offset, time, diff| (Partitioned::single('a', offset), time, diff);
        let (unbalanced, absent) = ([a(9, 92, 1)].to_vec(), [a(5, 92, -1)].to_vec());
        let (back, complete) = ([a(7, 92, -1), a(6, 92, 1)], [a(7, 90, -1), a(9, 90, 1)]);
        for updates in [unbalanced, absent, back.to_vec(), complete.to_vec()] {
            let refused = handle.compare_and_append(&updates, &[91], &[95]);
            assert_matches!(refused, Err(ReclockError::Invalid(_)), "{updates:?}");
        }
        assert_eq!(start().remap().upper(), [91]);
    });
}

on_every_store!(
    a_record_gets_the_first_time_that_passed_it,
    frontiers_translate_both_ways,
    compaction_respects_the_oldest_hold,
    racing_minters_agree,
    only_what_moved_is_written,
    only_an_empty_source_frontier_closes_the_log,
    a_handle_refuses_what_would_break_the_invariant
);
