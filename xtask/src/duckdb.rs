//! DuckDB, which checks results as well as setting the pace.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::project;
use crate::python::Python;

const VERSION: &str = "2.0.1";

pub(crate) struct DuckDb(Python);

impl DuckDb {
    pub(crate) fn name() -> String {
        format!("DuckDB {VERSION}")
    }

    pub(crate) fn install() -> Result<DuckDb> {
        Python::with(&format!("duckdb=={VERSION}")).map(DuckDb)
    }

    /// Runs `query` in `folder` and writes its result to `output` as JSON Lines.
    pub(crate) fn run(&self, folder: &Path, query: &str, output: &Path) -> Result<Duration> {
        let seconds =
            project::output(&mut self.command(folder, &[(query.to_owned(), output.to_owned())]))
                .with_context(|| format!("DuckDB failed on: {query}"))?;
        Ok(Duration::from_secs_f64(seconds.trim().parse()?))
    }

    /// What runs several queries, each with its output, in one process.
    pub(crate) fn command(&self, folder: &Path, queries: &[(String, PathBuf)]) -> Command {
        let statement = String::from_iter(queries.iter().map(|(query, output)| {
            let output = output.display().to_string().replace('\'', "''");
            format!("COPY ({query}) TO '{output}' (FORMAT json);\n")
        }));
        let mut python = self.0.script();
        python.current_dir(folder).arg(statement);
        python
    }
}
