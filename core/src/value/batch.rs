//! Rows stored by column.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use super::{Column, compare_by_ord};

/// Columns of one length. A batch without columns still has a number of rows.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    rows: usize,
    columns: Arc<[Arc<Column>]>,
}

impl Batch {
    /// A batch of `rows` rows.
    pub fn new(
        rows: usize,
        columns: impl IntoIterator<Item = impl Into<Arc<Column>>>,
    ) -> Result<Batch, LengthMismatch> {
        let columns: Arc<[Arc<Column>]> = columns.into_iter().map(Into::into).collect();
        match columns.iter().position(|column| column.len() != rows) {
            Some(column) => Err(LengthMismatch { column, cells: columns[column].len(), rows }),
            None => Ok(Batch { rows, columns }),
        }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The columns, in order.
    pub fn columns(&self) -> &[Arc<Column>] {
        &self.columns
    }

    /// The batch with only `rows`, in that order.
    pub fn take(&self, rows: &[u32]) -> Batch {
        let columns = self.columns.iter().map(|column| Arc::new(column.take(rows))).collect();
        Batch { rows: rows.len(), columns }
    }
}

impl Ord for Batch {
    fn cmp(&self, other: &Self) -> Ordering {
        let shape = |batch: &Batch| (batch.rows, batch.columns.len());
        shape(self).cmp(&shape(other)).then_with(|| {
            let theirs = other.columns.iter().flat_map(|column| column.iter());
            self.columns.iter().flat_map(|column| column.iter()).cmp(theirs)
        })
    }
}

compare_by_ord!(Batch);

/// A column's length differs from its batch's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LengthMismatch {
    /// The column's index.
    pub column: usize,
    /// Its length.
    pub cells: usize,
    /// The batch's.
    pub rows: usize,
}

impl fmt::Display for LengthMismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let LengthMismatch { column, cells, rows } = self;
        write!(f, "column {column} has {cells} cells in a batch of {rows} rows")
    }
}

impl std::error::Error for LengthMismatch {}
