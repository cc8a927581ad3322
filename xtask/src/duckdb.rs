//! DuckDB from PyPI, in a virtual environment under the target folder.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::project::{self, succeed, target};

const VERSION: &str = "2.0.1";

/// Times the statement alone: starting Python and loading DuckDB are not held against it.
const TIMER: &str = "
import duckdb, sys, time
connection = duckdb.connect()
connection.execute(\"SET TimeZone = 'UTC'; SET enable_progress_bar = false\")
started = time.perf_counter()
connection.execute(sys.argv[1])
print(time.perf_counter() - started)
";

pub(crate) struct DuckDb {
    python: PathBuf,
}

impl DuckDb {
    pub(crate) fn name() -> String {
        format!("DuckDB {VERSION}")
    }

    pub(crate) fn install() -> Result<DuckDb> {
        let environment = target()?.join(format!("peers/duckdb-{VERSION}"));
        let python = environment.join("bin/python");
        let present =
            Command::new(&python).args(["-c", "import duckdb"]).stderr(Stdio::null()).status();
        if !present.is_ok_and(|status| status.success()) {
            succeed(Command::new("python3").args(["-m", "venv"]).arg(&environment))?;
            let mut pip = Command::new(&python);
            pip.args(["-m", "pip", "install", "--quiet", &format!("duckdb=={VERSION}")]);
            succeed(pip.stdout(std::io::stderr()))?;
        }
        Ok(DuckDb { python })
    }

    /// Runs `query` in `folder` and writes its result to `output` as JSON Lines.
    pub(crate) fn run(&self, folder: &Path, query: &str, output: &Path) -> Result<Duration> {
        self.run_all(folder, &[(query.to_owned(), output.to_owned())])
    }

    /// As [`run`](Self::run), for several queries in one process.
    pub(crate) fn run_all(&self, folder: &Path, queries: &[(String, PathBuf)]) -> Result<Duration> {
        let statement = String::from_iter(queries.iter().map(|(query, output)| {
            let output = output.display().to_string().replace('\'', "''");
            format!("COPY ({query}) TO '{output}' (FORMAT json);\n")
        }));
        let mut python = Command::new(&self.python);
        let seconds = project::output(python.current_dir(folder).args(["-c", TIMER, &statement]))
            .with_context(|| format!("DuckDB failed on: {statement:.2000}"))?;
        Ok(Duration::from_secs_f64(seconds.trim().parse()?))
    }
}
