//! A recoverable job over a struct of your own: bytes per host and minute, without SQL.
//!
//! `cargo run --example typed -- 'logs/*.jsonl' traffic.txt traffic.state`

use std::io::Write;

use tidemill_core::saw::Sum;
use tidemill_core::value::Fault;
use tidemill_core::{Datum, Finish, Saw};
use tidemill_pipeline::commit::{Location, State};
use tidemill_pipeline::format::{Chunk, ReadOptions};
use tidemill_pipeline::job::{Fold, Notes};
use tidemill_pipeline::sink::GrowingFile;
use tidemill_pipeline::source::{FileSource, Timing};
use tidemill_pipeline::window::{Aggregation, Groups, Lines};
use tidemill_pipeline::{Job, JobError};

const MINUTE: i64 = 60_000_000;

#[derive(serde::Deserialize)]
struct Request {
    micros: i64,
    host: String,
    bytes: u64,
}

struct Traffic;

impl Fold<Chunk> for Traffic {
    fn fold(
        &mut self,
        chunk: Chunk,
        groups: &mut Groups<Vec<Sum>>,
        notes: &mut Notes,
    ) -> Result<(), JobError> {
        let (mut times, mut bad) = (Vec::new(), Vec::new());
        for record in chunk.records() {
            match serde_json::from_slice::<Request>(&chunk.bytes()[record.clone()]) {
                Err(error) => bad.push((record, Fault::Invalid, error.to_string())),
                Ok(Request { micros, host, bytes }) => {
                    times.push(micros);
                    let end = (micros.div_euclid(MINUTE) + 1).saturating_mul(MINUTE);
                    if end <= notes.watermark {
                        bad.push((record, Fault::Invalid, "late".to_owned()));
                        continue;
                    }
                    let slot = groups.slot(end, host.as_bytes());
                    groups.saws()[slot].emit(Datum::of(bytes))?;
                    notes.tally.counted += 1;
                }
            }
        }
        notes.clock = times.into_iter().collect();
        notes.set_aside_records(&chunk, bad);
        Ok(())
    }
}

impl Aggregation for Traffic {
    type Saws = Vec<Sum>;

    fn saws(&self) -> Vec<Sum> {
        Vec::new()
    }

    fn write(
        &mut self,
        groups: &mut Groups<Vec<Sum>>,
        order: &[u32],
        lines: &mut Lines,
    ) -> Result<(), JobError> {
        for &slot in order {
            let bytes =
                std::mem::take(&mut groups.saws()[slot as usize]).result()?.unwrap_or(0.into());
            let (end, host) = groups.group(slot as usize);
            lines.push(slot, |out| drop(writeln!(out, "{end} {} {bytes}", host.escape_ascii())));
        }
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, pattern, output, state] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("give a glob, an output file and a state folder".into());
    };
    let state = Location::parse(state)?;
    let source = FileSource::new(pattern, Vec::new(), ReadOptions::default(), Timing::default());
    let job = Job::new(
        source.ignoring(state.files()).excluding([output.into()]),
        GrowingFile::new(output)?,
    );
    let outcome = job.state(State::open(&state)?, "bytes per host and minute").run(|| Traffic)?;
    println!("{:?}", outcome.total);
    Ok(())
}
