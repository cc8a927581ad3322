//! The three kinds of journal.

use std::sync::Arc;

use tidemill_core::journal::{Journal, MemoryJournal};
use tidemill_store::{PostgresConfig, PostgresJournal, SqliteJournal};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Store {
    Memory,
    Sqlite,
    Postgres,
}

/// Gives handles on one journal.
pub(crate) type Opener = Arc<dyn Fn() -> Box<dyn Journal> + Send + Sync>;

impl Store {
    pub(crate) fn new_journal(self) -> Opener {
        let (memory, folder) = (MemoryJournal::default(), tempfile::tempdir().unwrap());
        Arc::new(move || match self {
            Store::Memory => Box::new(memory.clone()),
            Store::Sqlite => {
                Box::new(SqliteJournal::open(folder.path().join("remap"), "remap").unwrap())
            }
            Store::Postgres => {
                let url =
                    std::env::var("TIDEMILL_TEST_POSTGRES").expect("run this under .ci/postgres");
                let config = url
                    .parse::<PostgresConfig>()
                    .unwrap()
                    .with_journal(folder.path().to_str().unwrap());
                Box::new(PostgresJournal::open(&config).unwrap())
            }
        })
    }
}

/// Makes a test for each store of each function.
macro_rules! on_every_store {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::stores::Store;

            #[test]
            fn memory() {
                super::$test(Store::Memory);
            }

            #[test]
            fn sqlite() {
                super::$test(Store::Sqlite);
            }

            #[test]
            #[ignore = "needs PostgreSQL"]
            fn postgres() {
                super::$test(Store::Postgres);
            }
        }
    )*};
}
pub(crate) use on_every_store;
