//! One suite, which every journal passes.

use std::thread;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use tidemill_core::journal::{Appended, Journal, MemoryJournal};
use tidemill_core::laws::{JournalCall, check_journal};
use tidemill_store::SqliteJournal;

fn call() -> impl Strategy<Value = JournalCall> {
    let entries = prop::collection::vec(prop::collection::vec(any::<u8>(), 0..20), 0..4);
    let error = prop_oneof![4 => Just(0), 1 => -2..3i8];
    prop_oneof![
        4 => (error, entries).prop_map(|(error, entries)| JournalCall::Append { error, entries }),
        3 => (0..20u64, 0..60usize).prop_map(|(from, bytes_max)| JournalCall::Read { from, bytes_max }),
        1 => Just(JournalCall::Read { from: u64::MAX, bytes_max: usize::MAX }),
        1 => prop_oneof![0..12u64, Just(u64::MAX)].prop_map(JournalCall::Trim),
        1 => Just(JournalCall::Reopen),
    ]
}

/// `open` gives a handle on the journal with a name.
fn suite<J: Journal>(open: impl Fn(&str) -> J + Sync) {
    let config = ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), ..Default::default() };
    let cases = std::cell::Cell::new(0);
    let law = |calls: Vec<JournalCall>| {
        let name = format!("it's case {}", cases.replace(cases.get() + 1));
        Ok(check_journal(|| open(&name), &calls)?)
    };
    TestRunner::new(config).run(&prop::collection::vec(call(), 0..24), law).unwrap();

    let racer = |id: u8| {
        let mut journal = open("race");
        let won = |&at: &u64| journal.compare_and_append(at, &[&[id]]).unwrap() == Appended::Done;
        (0..40).filter(won).map(|at| (at, vec![id])).collect::<Vec<_>>()
    };
    let mut wins = thread::scope(|scope| {
        [0, 1, 2].map(|id| scope.spawn(move || racer(id))).map(|t| t.join().unwrap()).concat()
    });
    wins.sort();
    let stored = open("race").read(0, usize::MAX).unwrap().entries;
    assert_eq!(wins.len(), 40);
    assert_eq!(wins, (0..).zip(stored).collect::<Vec<_>>());
}

#[test]
fn memory() {
    let journals = std::sync::Mutex::new(std::collections::HashMap::<_, MemoryJournal>::new());
    suite(|name| journals.lock().unwrap().entry(name.to_owned()).or_default().clone());
}

#[test]
fn sqlite() {
    let folder = tempfile::tempdir().unwrap();
    suite(|name| SqliteJournal::open(folder.path().join("journals"), name).unwrap());
}
