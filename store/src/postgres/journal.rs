//! Journals in two tables. The `1` in their names is the version of their format.

use std::ops::Range;

use postgres::error::{Severity, SqlState};
use postgres::types::{ToSql, Type};
use postgres::{Client, Row};
use tidemill_core::journal::{AppendError, Appended, Journal, JournalError, Page};

use super::PostgresConfig;
use crate::seal::{Damage, PageBuilder, seal};

/// Creating a table is not safe against a rival who does the same, hence the lock.
const SCHEMA: &str = "
    SELECT pg_advisory_xact_lock(1416193125, 1);
    CREATE TABLE IF NOT EXISTS tidemill1_journals (
        name text PRIMARY KEY, first bigint NOT NULL, next bigint NOT NULL);
    CREATE TABLE IF NOT EXISTS tidemill1_entries (
        name text, number bigint, checksum bigint NOT NULL, bytes bytea NOT NULL,
        PRIMARY KEY (name, number))";

/// Whatever the server's defaults, an append is synced and a lost race is not an error.
const SESSION: &str = "
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off';
    SET default_transaction_isolation = 'read committed'";

const BOUNDS: &str = "SELECT first, next FROM tidemill1_journals WHERE name = $1";

const READ: &str = "
    WITH RECURSIVE bounds AS (SELECT first, next FROM tidemill1_journals WHERE name = $1),
    page AS (
        SELECT number, checksum, bytes, length(bytes)::bigint AS total
        FROM tidemill1_entries WHERE name = $1 AND number = (SELECT greatest(first, $2) FROM bounds)
        UNION ALL
        SELECT e.number, e.checksum, e.bytes, total + length(e.bytes)
        FROM page JOIN tidemill1_entries e ON e.name = $1 AND e.number = page.number + 1
        WHERE total < $3)
    SELECT first, next, bytes, checksum FROM bounds LEFT JOIN page ON true ORDER BY number";

const APPEND: &str = "
    WITH moved AS (
        INSERT INTO tidemill1_journals AS j SELECT $1, 0, $2 + cardinality($3)
        WHERE $2 = 0 OR EXISTS (SELECT FROM tidemill1_journals WHERE name = $1)
        ON CONFLICT (name) DO UPDATE SET next = excluded.next WHERE j.next = $2
        RETURNING 1),
    added AS (
        INSERT INTO tidemill1_entries SELECT $1, $2 + place - 1, checksum, bytes
        FROM moved, unnest($3, $4) WITH ORDINALITY AS new (checksum, bytes, place))
    SELECT FROM moved";

const TRIM: &str = "
    WITH moved AS (
        UPDATE tidemill1_journals SET first = least($2, next) WHERE name = $1 AND first < $2
        RETURNING first)
    DELETE FROM tidemill1_entries WHERE name = $1 AND number < (SELECT first FROM moved)";

/// A [`Journal`] in PostgreSQL. Its tables are made at the first append, and a lost connection is
/// opened again at the next call.
pub struct PostgresJournal {
    config: PostgresConfig,
    client: Option<Client>,
}

type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

impl PostgresJournal {
    /// Connects to the journal that `config` names.
    pub fn open(config: &PostgresConfig) -> Result<PostgresJournal, JournalError> {
        let mut journal = PostgresJournal { config: config.clone(), client: None };
        journal.bounds().map(|_| journal)
    }

    /// Runs `statement` on the journal's name and `parameters`. No tables are no rows.
    fn query(
        &mut self,
        statement: &str,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<Row>, AppendError> {
        let config = &self.config;
        let mut client = match self.client.take() {
            Some(client) => client,
            None => {
                let mut client = config.connect().map_err(AppendError::NotWritten)?;
                client
                    .batch_execute(SESSION)
                    .map_err(|e| AppendError::NotWritten(config.error(&e)))?;
                client
            }
        };
        let all = [&[(&config.name as _, Type::TEXT)], parameters].concat();
        let mut rows = client.query_typed(statement, &all);
        if rows.as_ref().is_err_and(|error| error.code() == Some(&SqlState::UNDEFINED_TABLE)) {
            rows = match statement {
                APPEND => {
                    client.batch_execute(SCHEMA).and_then(|()| client.query_typed(statement, &all))
                }
                _ => Ok(Vec::new()),
            };
        }
        // A plain error undoes its statement. Anything worse may have come after the commit.
        let undone = |error: &postgres::Error| {
            error.as_db_error().and_then(|e| e.parsed_severity()) == Some(Severity::Error)
        };
        self.client = rows.as_ref().err().is_none_or(undone).then_some(client);
        rows.map_err(|error| {
            if undone(&error) {
                AppendError::NotWritten(config.error(&error))
            } else {
                AppendError::Unknown(config.error(&error))
            }
        })
    }

    /// As [`query`](Self::query), for a statement that is safe to send twice: a connection that
    /// broke while it was idle shows only when it is used.
    fn ask(
        &mut self,
        statement: &str,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<Row>, JournalError> {
        match self.query(statement, parameters) {
            Err(AppendError::Unknown(_)) => Ok(self.query(statement, parameters)?),
            rows => Ok(rows?),
        }
    }
}

fn bigint(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn bounds_in(rows: &[Row]) -> Range<u64> {
    rows.first().map_or(0..0, |row| row.get::<_, i64>(0) as u64..row.get::<_, i64>(1) as u64)
}

impl Journal for PostgresJournal {
    fn location(&self) -> String {
        self.config.to_string()
    }

    fn bounds(&mut self) -> Result<Range<u64>, JournalError> {
        Ok(bounds_in(&self.ask(BOUNDS, &[])?))
    }

    fn read(&mut self, from: u64, bytes_max: usize) -> Result<Page, JournalError> {
        let rows = self
            .ask(READ, &[(&bigint(from), Type::INT8), (&bigint(bytes_max as u64), Type::INT8)])?;
        let mut page = PageBuilder::new(&self.config.name, bounds_in(&rows), from, bytes_max);
        let mut entries = rows.iter().filter_map(|row| row.get::<_, Option<_>>(2).zip(row.get(3)));
        while page.wanted().is_some() {
            page.add(entries.next())
                .map_err(|Damage(cause)| JournalError::damaged(&self.config, cause))?;
        }
        Ok(page.finish())
    }

    fn compare_and_append(
        &mut self,
        expected: u64,
        entries: &[&[u8]],
    ) -> Result<Appended, AppendError> {
        let checksums = seal(&self.config.name, expected, entries);
        let parameters: [Parameter<'_>; 3] = [
            (&bigint(expected), Type::INT8),
            (&checksums, Type::INT8_ARRAY),
            (&entries, Type::BYTEA_ARRAY),
        ];
        if !self.query(APPEND, &parameters)?.is_empty() {
            return Ok(Appended::Done);
        }
        Ok(Appended::Lost { end: self.bounds().map_err(AppendError::NotWritten)?.end })
    }

    fn trim(&mut self, below: u64) -> Result<(), JournalError> {
        self.ask(TRIM, &[(&bigint(below), Type::INT8)]).map(drop)
    }
}
