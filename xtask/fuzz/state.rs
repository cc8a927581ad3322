//! A journal whose entries pass their checksums, and may hold anything.

use std::num::NonZeroUsize;

use tidemill_core::journal::{Journal, MemoryJournal};
use tidemill_pipeline::commit::State;
use tidemill_pipeline::job::Meaning;
use tidemill_pipeline::query::QueryOptions;
use tidemill_pipeline::sink::Stream;
use tidemill_pipeline::source::{Mode, Timing};
use tidemill_pipeline::{Job, Query};

use crate::Seeds;

pub const QUERY: &str = "SELECT window_start, a, n, count(*), sum(x), avg(x), min(a), max(x), stddev(x), arg_max(a, x), \
    quantile(x, 0.5), count(DISTINCT a), approx_count_distinct(a) FROM tumble('in.jsonl', t, INTERVAL '10 s') GROUP BY ALL";

const ROWS: &str = r#"{"t":1,"a":"one","n":1,"x":1.5}
{"t":12,"a":"a value of over sixteen bytes","n":2.5,"x":1e30}
{"t":13,"a":null,"n":true,"x":-7}
{"t":35,"a":"2026-01-01","n":1,"x":0}
"#;

/// Keeps the query's text out of the bytes that are mutated.
struct Any;

impl Meaning for Any {
    fn describe(&self) -> String {
        String::new()
    }
}

fn run(journal: MemoryJournal, mode: Mode) {
    thread_local!(static COMPILED: Query = Query::compile(QUERY, QueryOptions::default()).unwrap());
    let query = COMPILED.with(Query::clone);
    let source = query.source(Timing { mode, ..Timing::default() });
    let job = Job::new(source, query.output(Box::new(Stream::new("out", std::io::sink()))));
    let _ = job.state(State::new(journal), Any).workers(NonZeroUsize::MIN).run(move || query.logic());
}

/// A forged state names the file to read, and only this folder's are the fuzzer's to read.
fn names_no_other_path(bytes: &[u8]) -> bool {
    let own = std::path::absolute("in.jsonl").unwrap().into_os_string().into_encoded_bytes();
    let is_folder = |it: &&[u8]| it[0] == b'/' && it[1..].iter().all(u8::is_ascii_lowercase);
    let folders = |bytes: &[u8]| bytes.windows(4).filter(is_folder).count();
    folders(bytes) <= folders(&own) * bytes.windows(own.len()).filter(|it| *it == own).count()
}

/// The job goes on to its end, or stops with an error.
pub fn resume(bytes: &[u8]) {
    let entries = postcard::from_bytes::<Vec<&[u8]>>(bytes).ok();
    let Some(entries) = entries.filter(|_| names_no_other_path(bytes)) else { return };
    let mut journal = MemoryJournal::default();
    let _ = journal.compare_and_append(0, &entries);
    run(journal, Mode::ToEnd);
}

pub fn seeds() -> Seeds {
    std::fs::write("in.jsonl", ROWS).unwrap();
    let mut journal = MemoryJournal::default();
    let mut seeds = Seeds::new();
    for more in ["", "{\"t\":36,\"a\":\"one\",\"n\":1,\"x\":2}\n"] {
        std::fs::write("in.jsonl", [ROWS, more].concat()).unwrap();
        run(journal.clone(), Mode::CatchUp);
        seeds.push(postcard::to_vec(&journal.read(0, usize::MAX).unwrap().entries).unwrap());
    }
    assert!(seeds.iter().all(|seed| names_no_other_path(seed)));
    seeds
}
