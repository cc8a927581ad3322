//! A recoverable job over a struct and a saw of your own: which kinds of status each host gave in each
//! minute. It follows its files, and writes each line once, whatever crashes.
//!
//! `cargo run --example typed -- 'logs/*.jsonl' kinds.jsonl kinds.state`

use tidemill_core::saw::{Datum, Export, Finish, Merge, Saw, SawError};
use tidemill_pipeline::commit::{Location, State};
use tidemill_pipeline::format::ReadOptions;
use tidemill_pipeline::sink::GrowingFile;
use tidemill_pipeline::source::{FileSource, Mode, Timing};
use tidemill_pipeline::time::{TimeZone, WindowSize, Windowing};
use tidemill_pipeline::{Job, Keyed};

#[derive(serde::Deserialize)]
struct Request {
    micros: i64,
    host: String,
    status: u16,
}

/// A bit for each hundred of status codes.
#[derive(Default)]
struct Kinds(u8);

impl Saw<(), u16> for Kinds {
    fn emit(&mut self, datum: Datum<(), u16>) -> Result<(), SawError> {
        self.merge(1 << (datum.value / 100).min(7))
    }
}

impl Export for Kinds {
    type Snapshot = u8;

    fn export(&self) -> u8 {
        self.0
    }
}

impl Merge for Kinds {
    fn merge(&mut self, snapshot: u8) -> Result<(), SawError> {
        self.0 |= snapshot;
        Ok(())
    }
}

impl Finish for Kinds {
    type Output = Vec<u16>;

    fn result(self) -> Result<Vec<u16>, SawError> {
        Ok((0..8).filter(|kind| self.0 >> kind & 1 == 1).map(|kind| 100 * kind).collect())
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, pattern, output, state] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("give a glob, an output file and a state folder".into());
    };
    let logic = Keyed::<_, Kinds, _, _>::new(
        Windowing::Tumble(WindowSize::Micros(60_000_000)),
        TimeZone::UTC,
        |request: Request| Some((request.micros, request.host, request.status)),
        |window, host, kinds| (window.start, host.to_owned(), kinds),
    )?;
    let (state, timing) =
        (Location::parse(state)?, Timing { mode: Mode::Follow, ..Timing::default() });
    let source = FileSource::new(pattern, Vec::new(), ReadOptions::default(), timing);
    let job = Job::new(
        source.ignoring(state.files()).excluding([output.into()]),
        GrowingFile::new(output)?,
    );
    job.state(State::open(&state)?, "kinds of status").run(move || logic.clone())?;
    Ok(())
}
