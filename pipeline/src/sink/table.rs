//! Results as a table, for people.

use comfy_table::presets::UTF8_FULL_CONDENSED;
use comfy_table::{Cell, CellAlignment, Table};
use tidemill_core::Number;

use super::Sink;
use crate::JobError;

/// Columns are as wide as their widest cell on one page.
const PAGE_ROWS: usize = 1000;

/// Lays out lines of tab-separated cells as tables, and writes those to another sink.
pub struct TableSink {
    inner: Box<dyn Sink>,
    names: Vec<String>,
    rows: Vec<String>,
    offset: u64,
}

impl TableSink {
    /// Tables under the column `names`, written to `inner`.
    pub fn new(names: Vec<String>, inner: Box<dyn Sink>) -> TableSink {
        TableSink { inner, names, rows: Vec::new(), offset: 0 }
    }

    fn write_page(&mut self) -> Result<(), JobError> {
        let cell = |text: &str| match Number::parse(text.as_bytes()) {
            Some(_) => Cell::new(text).set_alignment(CellAlignment::Right),
            None => Cell::new(text),
        };
        let mut table = Table::new();
        table.load_style(UTF8_FULL_CONDENSED).set_header(&self.names);
        table
            .add_rows(self.rows.drain(..).map(|row| row.split('\t').map(cell).collect::<Vec<_>>()));
        let page = format!("{table}\n");
        self.inner.write_at(self.offset, page.as_bytes())?;
        self.offset += page.len() as u64;
        Ok(())
    }
}

impl Sink for TableSink {
    fn write_at(&mut self, _: u64, bytes: &[u8]) -> Result<(), JobError> {
        for line in String::from_utf8_lossy(bytes).lines() {
            self.rows.push(line.to_owned());
            if self.rows.len() == PAGE_ROWS {
                self.write_page()?;
            }
        }
        Ok(())
    }

    fn sync(&mut self) -> Result<(), JobError> {
        if !self.rows.is_empty() {
            self.write_page()?;
        }
        self.inner.sync()
    }

    fn finish(&mut self) -> Result<(), JobError> {
        if !self.rows.is_empty() || self.offset == 0 {
            self.write_page()?;
        }
        self.inner.finish()
    }
}
