//! Queries and rows from a seed, whose results must equal DuckDB's.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use jiff::Timestamp;
use serde_json::json;

use crate::compare::{NINE_DIGITS, rows_within};
use crate::duckdb::DuckDb;
use crate::project;
use crate::traffic::START_MS;
use crate::windows::Window;

/// Cases that one DuckDB process runs.
const BATCH: usize = 25;
const COLUMNS: &str = "columns = {ts: 'TIMESTAMP', id: 'BIGINT', k: 'VARCHAR', w: 'VARCHAR', n: 'BIGINT', d: 'DECIMAL(9, 2)'}";
const TABLE: &str = "code,label,weight\nash,tree,2\nelm,tree,3\nivy,vine,\nyew,bush,5\n";
const KEYS: [&str; 5] = ["ash", "elm", "ivy", "oak", "Ash"];
const WORDS: [&str; 7] = ["mill", "Tide mill", "héllo", "a/b/c", "x%y", "ab-ab", "z"];

/// In these forms, `#` stands for any number, `$` for any text, and `?` for any condition. The forms
/// that hold none of them come first.
const NUMBERS: &[&str] = &[
    "n",
    "d",
    "n",
    "3",
    "-1.5",
    "second(ts)",
    "dayofweek(ts)",
    "(# + #)",
    "(# - #)",
    "(# * 2)",
    "(n % 4)",
    "(n // 3)",
    "(n / 8)",
    "abs(#)",
    "round(#, 1)",
    "floor(#)",
    "ceil(#)",
    "sign(#)",
    "coalesce(#, #)",
    "nullif(n, 2)",
    "length($)",
    "strpos($, 'l')",
    "CASE WHEN ? THEN # ELSE # END",
    "CAST(d AS INTEGER)",
];
const TEXTS: &[&str] = &[
    "k",
    "w",
    "'elm'",
    "strftime(ts, '%a %H')",
    "upper($)",
    "lower($)",
    "($ || $)",
    "left($, 2)",
    "right($, -1)",
    "substring($, 2, 3)",
    "replace($, 'l', 'L')",
    "split_part($, '/', 2)",
    "trim($, 'az')",
    "coalesce($, $)",
    "regexp_extract($, '([a-h]+)l', 1)",
    "regexp_replace($, '[aeiou]', '_', 'g')",
    "CASE WHEN ? THEN $ END",
];
const CONDITIONS: &[&str] = &[
    "n > 0",
    "k IS NOT NULL",
    "d BETWEEN -20 AND 30.5",
    "k IN ('ash', 'oak')",
    "(# < #)",
    "(# >= #)",
    "($ = $)",
    "($ LIKE '%l%')",
    "($ NOT ILIKE 'a%')",
    "(# IS NULL)",
    "(? AND ?)",
    "(? OR ?)",
    "(NOT ?)",
    "contains($, 'i')",
    "starts_with($, 'a')",
    "regexp_matches($, 'l+$')",
];
const AGGREGATES: &[&str] = &[
    "count(*)",
    "count(#)",
    "count(DISTINCT $)",
    "count(DISTINCT n)",
    "sum(#)",
    "avg(#)",
    "min(#)",
    "max(#)",
    "min(w)",
    "max(k)",
    "stddev(#)",
    "variance(#)",
    "arg_min($, id)",
    "arg_max(#, id)",
];

fn pick<T: Copy>(random: &mut Rng, among: &[T]) -> T {
    among[random.usize(..among.len())]
}

/// Fills each gap of `form`, to a depth of `depth` at most.
fn expand(random: &mut Rng, form: &str, depth: u32) -> String {
    let (mut text, mut is_quoted) = (String::new(), false);
    for mark in form.chars() {
        is_quoted ^= mark == '\'';
        let forms = match mark {
            '#' if !is_quoted => NUMBERS,
            '$' if !is_quoted => TEXTS,
            '?' if !is_quoted => CONDITIONS,
            _ => {
                text.push(mark);
                continue;
            }
        };
        let form = pick(random, if depth == 0 { &forms[..2] } else { forms });
        text += &expand(random, form, depth.saturating_sub(1));
    }
    text
}

/// Rows in no order, in whole seconds so that some lie on the edges of windows.
fn rows(random: &mut Rng, is_csv: bool) -> Result<String> {
    let (mut text, span) = (String::new(), pick(random, &[40, 600, 6_000_000]));
    text += if is_csv { "ts,id,k,w,n,d\n" } else { "" };
    for id in 0..random.u32(1..200) {
        let ts = Timestamp::from_second(START_MS as i64 / 1000 + random.i64(-span..span))?;
        let (k, w) = (pick(random, &KEYS), pick(random, &WORDS));
        let mut cells = [
            json!(k),
            json!(w),
            json!(random.i32(-9..30)),
            json!(f64::from(random.i32(-5000..5000)) / 100.0),
        ];
        // The first row has every name.
        cells
            .iter_mut()
            .filter(|_| id > 0 && random.u8(..8) == 0)
            .for_each(|cell| drop(cell.take()));
        let [k, w, n, d] = cells;
        text += &match is_csv {
            true => format!("{ts},{id},{k},{w},{n},{d}\n").replace("null", ""),
            false => format!(
                "{}\n",
                json!({ "ts": ts.to_string(), "id": id, "k": k, "w": w, "n": n, "d": d })
            ),
        };
    }
    Ok(text)
}

/// One query over `file`, for Tidemill and for DuckDB.
fn queries(random: &mut Rng, file: &str) -> (String, String) {
    let window = match random.u8(..9) {
        0 | 1 => None,
        2 | 3 => Some(Window::Tumble(pick(random, &[1, 7, 60, 3600]))),
        4 | 5 => Some(Window::Hop { slide: random.u32(2..8), size: random.u32(8..30) }),
        6 | 7 => Some(Window::Session(pick(random, &[1, 5, 30, 100_000]))),
        _ => Some(Window::Calendar(pick(random, &["day", "week", "month"]))),
    };
    let join = pick(random, &["", "", "JOIN", "LEFT JOIN"]);
    let join = if join.is_empty() {
        String::new()
    } else {
        format!("{join} 'table.csv' AS t ON k = t.code")
    };
    let filter = if random.bool() { expand(random, "WHERE ?", 2) } else { String::new() };
    let key = match join.is_empty() {
        true => {
            let form = pick(random, &["k", "$", "?", "n % 3"]);
            expand(random, form, 1)
        }
        false => "t.label".to_owned(),
    };
    let reader = if file.ends_with("csv") { "read_csv" } else { "read_json" };
    let source = window.map_or(format!("'{file}'"), |window| window.ours(&format!("'{file}'")));
    let ours = format!("{source} {join} {filter}");
    let theirs =
        format!("(SELECT *, {key} AS key FROM {reader}('{file}', {COLUMNS}) {join} {filter})");
    let theirs = window.map_or(theirs.clone(), |window| window.theirs(&theirs, "key"));
    let bounds = if window.is_some() { "window_start, window_end," } else { "" };

    let groups = !matches!(window, None | Some(Window::Tumble(_))) || random.u8(..3) > 0;
    let (mut columns, mut rest) = (String::new(), String::new());
    for column in 0..random.u8(1..5) {
        let form = pick(random, if groups { AGGREGATES } else { &["#", "$", "?"] });
        let filter = if groups && random.u8(..4) == 0 { " FILTER (WHERE ?)" } else { "" };
        // A bare cell of CSV is text, and so is a text's least or greatest.
        let form = format!(", {form}{filter} AS c{column}").replace('#', "(# + 0)");
        columns += &expand(random, &form, 2);
    }
    let order = if groups {
        columns += ", count(*) AS size";
        rest += pick(random, &["GROUP BY ALL", "GROUP BY ALL", "GROUP BY ALL HAVING count(n) > 1"]);
        pick(random, &["key", "size DESC, key NULLS FIRST", "key DESC"])
    } else {
        columns += ", id + 0 AS row";
        "row DESC"
    };
    let ranks = groups && !matches!(window, None | Some(Window::Session(_))) && random.u8(..3) == 0;
    if ranks {
        rest = rest.replace("ALL", "window_start, window_end, key");
        rest +=
            " QUALIFY row_number() OVER (PARTITION BY window_start ORDER BY size DESC, key) <= 2";
    }
    rest += &format!(" ORDER BY {order}{}", if window.is_some() { ", window_start" } else { "" });
    rest += pick(random, &["", "", " LIMIT 7"]);
    (
        format!("SELECT {bounds} {key} AS key{columns} FROM {ours} {rest}"),
        format!("SELECT {bounds} key{columns} FROM {theirs} {rest}"),
    )
}

pub(super) fn run(cases: u64) -> Result<()> {
    let (binary, duckdb, scratch) = (project::binary()?, DuckDb::install()?, tempfile::tempdir()?);
    let (folder, mut compared) = (scratch.path(), 0);
    fs::write(folder.join("table.csv"), TABLE)?;
    for seeds in Vec::from_iter(0..cases).chunks(BATCH) {
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for &seed in seeds {
            let (mut random, is_csv) = (Rng::with_seed(seed), seed % 2 == 0);
            let file = format!("{seed}.{}", if is_csv { "csv" } else { "jsonl" });
            fs::write(folder.join(&file), rows(&mut random, is_csv)?)?;
            let (query, peer_query) = queries(&mut random, &file);
            ours.push((seed, query));
            theirs.push((peer_query, folder.join(format!("{seed}.theirs"))));
        }
        project::output(&mut duckdb.command(folder, &theirs))?;
        for ((seed, query), (_, expected)) in ours.iter().zip(&theirs) {
            let (mut command, found) = (Command::new(&binary), folder.join("ours.jsonl"));
            command.current_dir(folder).args(["run", query, "--output"]).arg(&found);
            compared += project::output(command.args(["--workers", &(1 + seed % 3).to_string()]))
                .and_then(|_| rows_within(NINE_DIGITS, &found, expected))
                .with_context(|| format!("seed {seed}: {query}"))?;
        }
    }
    ensure!(compared >= cases, "only {compared} rows were compared");
    println!("{cases} generated queries give {compared} rows that equal {}'s", DuckDb::name());
    Ok(())
}
