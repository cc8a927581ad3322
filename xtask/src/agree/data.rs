//! Windowed queries over public data sets, whose results must equal DuckDB's.
//!
//! DuckDB is told each file's quirks. Tidemill gets only the options that it asks for.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::compare::same_rows;
use crate::duckdb::DuckDb;
use crate::project;

struct Case {
    file: &'static str,
    /// Options for DuckDB's reader, and for `tidemill run`.
    options: (&'static str, &'static [&'static str]),
    /// The row's time, for Tidemill and for DuckDB.
    time: (&'static str, &'static str),
    size: &'static str,
    keys: &'static str,
    aggregates: &'static str,
    filter: &'static str,
}

const CASES: [Case; 10] = [
    Case {
        file: "nyc-taxi-2019-01.csv",
        options: (", types = {'payment_type': 'VARCHAR'}", &[]),
        time: ("pickup_datetime", "pickup_datetime"),
        size: "6 hours",
        keys: "payment_type, passenger_count > 1 AS shared",
        aggregates: "sum(total_amount) AS total, avg(trip_distance) AS miles, min(fare_amount) AS least, \
            count(congestion_surcharge) AS charged, max(round(tip_amount / fare_amount, 3)) AS tip",
        filter: "fare_amount <> 0 AND store_and_fwd_flag IN ('N', 'Y')",
    },
    Case {
        file: "usgs-earthquakes-2018.csv",
        options: ("", &[]),
        time: ("time", "epoch_ms(time)"),
        size: "1 day",
        keys: "net, magType",
        aggregates: "avg(mag) AS mag, max(sig) AS sig, min(place) AS place, count(felt) AS felt, \
            sum(CASE WHEN place LIKE '%, CA' THEN 1 ELSE 0 END) AS californian, sum(updated - time) AS delay",
        filter: "mag IS NULL OR mag BETWEEN -1 AND 7",
    },
    Case {
        file: "earthquakes-1965-2016.csv",
        options: (", types = {'Date': 'VARCHAR'}", &["--time-format", "%m/%d/%Y"]),
        time: ("Date", "coalesce(try_strptime(Date, '%m/%d/%Y'), try_cast(Date AS TIMESTAMP))"),
        size: "1 week",
        keys: "Latitude >= 0 AS northern",
        aggregates: "max(Magnitude) AS strongest, sum(Longitude) AS longitudes, avg(abs(Latitude)) AS latitude",
        filter: "true",
    },
    Case {
        file: "earthquakes-1965-2016.csv",
        options: (
            ", types = {'Date': 'VARCHAR'}",
            &["--time-format", "%m/%d/%Y", "--disorder", "3h"],
        ),
        time: ("Date", "coalesce(try_strptime(Date, '%m/%d/%Y'), try_cast(Date AS TIMESTAMP))"),
        size: "3 months",
        keys: "CAST(floor(Magnitude) AS INTEGER) AS class",
        aggregates: "min(Latitude) AS southmost, count(*) FILTER (WHERE Longitude < 0) AS western",
        filter: "Magnitude >= 5.6",
    },
    Case {
        file: "nyc-airport-weather-2013.csv",
        options: (", nullstr = 'NA'", &[]),
        time: ("time_hour", "time_hour"),
        size: "1 day",
        keys: "origin",
        aggregates: "avg(temp) AS temp, max(wind_gust) AS gust, sum(precip) AS rain, min(pressure) AS pressure, \
            avg((temp - 32) * 5 / 9) AS celsius",
        filter: "NOT (wind_speed > 100)",
    },
    Case {
        file: "nyc-airport-weather-2013.csv",
        options: (", nullstr = 'NA'", &["--null", "NA"]),
        time: ("time_hour", "time_hour"),
        size: "1 month",
        keys: "lower(origin) || '!' AS airport, wind_gust IS NULL AS calm",
        aggregates: "count(pressure) AS readings, avg(coalesce(wind_dir, 0) % 90) AS direction",
        filter: "origin <> 'LGA'",
    },
    Case {
        file: "machine-temperature.csv",
        options: ("", &["--disorder", "1h"]),
        time: ("timestamp", "timestamp"),
        size: "1 hour",
        keys: "",
        aggregates: "avg(value) AS mean, max(value) - min(value) AS spread, sum(value * value) AS squares",
        filter: "timestamp >= '2013-12-03 00:30:00'",
    },
    Case {
        file: "go-test-events.jsonl",
        options: (
            ", columns = {Time: 'TIMESTAMPTZ', Action: 'VARCHAR', Package: 'VARCHAR', Output: 'VARCHAR', Elapsed: 'DOUBLE'}",
            &[],
        ),
        time: ("Time", "Time"),
        size: "10 milliseconds",
        keys: "Package, Action",
        aggregates: "sum(Elapsed) AS seconds, max(Output) AS output, sum(length(Output)) AS characters",
        filter: "Action <> 'pause'",
    },
    Case {
        file: "flight-events.jsonl",
        options: ("", &[]),
        time: ("EVENT_TIME", "EVENT_TIME::TIMESTAMP"),
        size: "30 minutes",
        keys: "UNIQUE_CARRIER, ORIGIN_AIRPORT_SEQ_ID",
        aggregates: "avg(DEP_DELAY) AS delay, max(TAXI_OUT) AS taxi, min(DEST) AS destination",
        filter: "NOT CANCELLED",
    },
    Case {
        file: "spark-task-events.jsonl",
        options: ("", &[]),
        time: (r#""Task Info"."Launch Time""#, r#"epoch_ms("Task Info"."Launch Time")"#),
        size: "1 second",
        keys: r#"Event, "Stage ID""#,
        aggregates: r#"sum("Task Metrics"."Executor CPU Time") AS cpu, max("Task Info"."Task ID") AS last,
            avg("Task Metrics"."Shuffle Read Metrics"."Local Bytes Read") AS shuffled"#,
        filter: r#""Task Info"."Launch Time" IS NOT NULL"#,
    },
];

pub(super) fn run(folder: &Path) -> Result<()> {
    let (binary, duckdb, scratch) = (project::binary()?, DuckDb::install()?, tempfile::tempdir()?);
    let (ours, theirs) = (scratch.path().join("ours.jsonl"), scratch.path().join("theirs.jsonl"));
    for Case { file, options, time, size, keys, aggregates, filter } in CASES {
        let columns =
            format!("{keys}{} count(*) AS n, {aggregates}", if keys.is_empty() { "" } else { "," });
        let rest = format!("WHERE {filter} GROUP BY ALL");
        let query = format!(
            "SELECT window_start, {columns} FROM tumble('{file}', {}, INTERVAL '{size}') {rest}",
            time.0
        );
        project::succeed(
            Command::new(&binary)
                .current_dir(folder)
                .args(["run", &query, "--output"])
                .arg(&ours)
                .args(options.1),
        )?;

        let reader = if file.ends_with(".csv") { "read_csv" } else { "read_json" };
        let window =
            format!("time_bucket(INTERVAL '{size}', {})::TIMESTAMP AS window_start", time.1);
        let query = format!(
            "SELECT {window}, {columns} FROM {reader}('{file}'{}) {rest} ORDER BY ALL",
            options.0
        );
        duckdb.run(folder, &query, &theirs)?;
        let rows = same_rows(&ours, &theirs).context(file)?;
        println!("{file}: {rows} rows in windows of {size} equal {}'s", DuckDb::name());
    }
    Ok(())
}
