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

#[cfg(feature = "postgres")]
mod postgres {
    use std::sync::mpsc;

    use tidemill_store::{PostgresConfig, PostgresJournal, PostgresLease};

    use super::*;

    fn config(parameters: &str) -> PostgresConfig {
        let url = std::env::var("TIDEMILL_TEST_POSTGRES").expect("run this under .ci/postgres");
        let authority = std::env::var("TIDEMILL_TEST_POSTGRES_CA").unwrap();
        format!("{url}?{}", parameters.replace("CA", &authority)).parse().unwrap()
    }

    /// Runs `statement` as another client.
    fn meddle(statement: &str) {
        let url = std::env::var("TIDEMILL_TEST_POSTGRES").unwrap();
        ::postgres::Client::connect(&url, ::postgres::NoTls)
            .unwrap()
            .batch_execute(statement)
            .unwrap();
    }

    #[test]
    #[ignore = "needs PostgreSQL"]
    fn passes_the_suite_over_tls() {
        let config = config("sslmode=verify-full&sslrootcert=CA");
        suite(|name| PostgresJournal::open(&config.with_journal(name)).unwrap());
    }

    #[test]
    #[ignore = "needs PostgreSQL"]
    fn a_server_that_cannot_prove_itself_is_refused() {
        let error = PostgresJournal::open(&config("sslmode=verify-full")).err().unwrap();
        assert!(error.cause.contains("certificate"), "{error}");
        let _encrypted =
            PostgresJournal::open(&config("sslmode=require&application_name=sealed")).unwrap();
        meddle(
            "DO $$ BEGIN ASSERT (SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
             WHERE application_name = 'sealed'); END $$",
        );
    }

    #[test]
    #[ignore = "needs PostgreSQL"]
    fn a_lost_connection_is_opened_again_and_a_changed_entry_is_damage() {
        let mut journal =
            PostgresJournal::open(&config("journal=meddled&application_name=meddled")).unwrap();
        assert_eq!(journal.compare_and_append(0, &[b"a", b"b"]), Ok(Appended::Done));
        meddle(
            "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE application_name = 'meddled'",
        );
        assert_eq!(journal.read(0, 9).unwrap().entries, [b"a", b"b"]);
        for change in ["UPDATE tidemill1_entries SET bytes = 'c'", "DELETE FROM tidemill1_entries"]
        {
            meddle(&format!("{change} WHERE name = 'meddled' AND number = 1"));
            assert!(journal.read(0, 9).unwrap_err().damaged);
        }
    }

    #[test]
    #[ignore = "needs PostgreSQL"]
    fn a_silent_holder_loses_its_lease_and_learns_of_it() {
        let config = config("journal=leased&lease=1");
        let (mut silent, mut rival) = (PostgresLease::new(&config), PostgresLease::new(&config));
        assert_eq!([silent.try_take(), rival.try_take()], [Ok(true), Ok(false)]);
        while !rival.try_take().unwrap() {
            thread::yield_now();
        }
        let kept = rival.keep(|| panic!("a holder that renews keeps its lease")).unwrap();
        let (tell, told) = mpsc::channel();
        let _woken = silent.keep(move || tell.send(()).unwrap()).unwrap();
        told.recv().unwrap();
        drop(kept);
        assert_eq!(PostgresLease::new(&config).try_take(), Ok(true));
    }
}

#[test]
fn a_file_shrinks_once_most_of_it_is_trimmed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("journals");
    let mut journal = SqliteJournal::open(&path, "log").unwrap();
    assert_eq!(journal.compare_and_append(0, &[&vec![1; 8 << 20], b"kept"]), Ok(Appended::Done));
    journal.trim(1).unwrap();
    assert!(path.metadata().unwrap().len() < 200_000);
    assert_eq!(journal.read(0, 0).unwrap().entries, [b"kept"]);
}
