//! How a command ends: its exit status, and for a failure, its cause and the way out.

use std::fmt;
use std::io::{self, Write};

use tidemill_catalog::TeamError;
use tidemill_pipeline::JobError;
use tidemill_pipeline::query::{QueryError, printable};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    RowsSetAside = 3,
}

/// Arguments that cannot work together.
#[derive(Debug)]
pub(crate) struct Usage(pub(crate) String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// Writes a line to stderr. Text from the input cannot act on the terminal, and a closed stderr
/// does not stop a job.
pub(crate) fn tell(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}

pub(crate) fn report(error: anyhow::Error) -> Exit {
    let job = error.downcast_ref::<JobError>();
    let broken_pipe =
        error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe);
    if broken_pipe || matches!(job, Some(JobError::OutputClosed)) {
        return Exit::Done;
    }
    match error.downcast_ref::<QueryError>() {
        Some(underlined) => format!("error: {underlined}").lines().for_each(tell),
        None => tell(&format!("error: {error:#}")),
    }
    job.and_then(help).into_iter().for_each(|help| tell(&format!("  help: {help}")));
    let usage = error.is::<Usage>()
        || error.is::<QueryError>()
        || matches!(
            job,
            Some(
                JobError::OutputIsInput(_)
                    | JobError::Team(TeamError::Refused(_) | TeamError::BadSeat)
            )
        );
    if usage { Exit::Usage } else { Exit::Failed }
}

fn help(error: &JobError) -> Option<&'static str> {
    Some(match error {
        JobError::NoInput(path) if path.starts_with('~') => {
            "no shell expands ~ here: write the whole path"
        }
        JobError::NoInput(_) => "for the files in a folder, write 'folder/*'",
        JobError::InputChanged(_) => {
            "put it back, start again on a new state, or accept the change by a run with --catch-up"
        }
        JobError::OutputIsInput(_) => "write the output where the query's pattern does not reach",
        JobError::ForeignOutput(_) => "move it away, or pass another --output; nothing was changed",
        JobError::OtherJob(_) => "pass another --state, or remove it and its output to start again",
        JobError::StateInUse(_) => {
            "stop its owner or, in a job of one process, pass --standby to take over when that dies"
        }
        JobError::Disrupted(_) => "with --state, a job starts again from its last commit and waits",
        JobError::Team(TeamError::Refused(_)) => {
            "give every process the same command and joined tables, but for --process"
        }
        JobError::Final(_) => {
            "for input that grows, run with --catch-up or --follow on a new state"
        }
        JobError::Journal(error) if error.damaged => {
            "restore the state from a backup; nothing was deleted"
        }
        _ => return None,
    })
}
