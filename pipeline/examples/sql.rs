//! Runs a query from Rust: `sql QUERY OUTPUT`.

use tidemill_pipeline::query::QueryOptions;
use tidemill_pipeline::sink::ReplacedFile;
use tidemill_pipeline::source::Timing;
use tidemill_pipeline::{Job, Query};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, sql, output] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: sql QUERY OUTPUT".into());
    };
    let query = Query::compile(sql, QueryOptions::default())?;
    let output = query.output(Box::new(ReplacedFile::new(output)?));
    let outcome = Job::new(query.source(Timing::default()), output).run(move || query.logic())?;
    eprintln!("{:?}", outcome.total);
    Ok(())
}
