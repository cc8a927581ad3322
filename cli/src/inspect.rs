//! `tidemill inspect`.

use std::io::{self, Write};

use anyhow::Context;
use serde_json::{Value, json};
use tidemill_pipeline::Query;
use tidemill_pipeline::commit::{Location, Recovered};
use tidemill_pipeline::query::{Input, printable};
use tidemill_pipeline::source::FileState;
use tidemill_pipeline::time::{self, EventTime};
use tidemill_pipeline::topic::TopicState;
use tidemill_pipeline::window::Aggregation;

use crate::args::InspectArgs;

/// How many lines of each list the text shows.
const LINES_MAX: usize = 20;

pub(crate) fn inspect(args: &InspectArgs) -> anyhow::Result<()> {
    let location = Location::parse(&args.state)?;
    let recovered = location.inspect()?;
    let meaning =
        recovered.meaning().with_context(|| format!("nothing has been committed to {location}"))?;
    let query = Query::recorded(meaning)
        .with_context(|| format!("{location} is not the state of a query"))?;
    let report = report(&recovered, &query)?;
    let mut out = io::stdout().lock();
    if args.json {
        return Ok(writeln!(out, "{report}")?);
    }
    lines(&report).iter().try_for_each(|line| Ok(writeln!(out, "{}", printable(line))?))
}

fn report(recovered: &Recovered, query: &Query) -> anyhow::Result<Value> {
    let show = |at: EventTime| {
        (at != EventTime::MIN && at != EventTime::MAX).then(|| time::display(at, query.zone()))
    };
    let mut files = Vec::new();
    let mut partitions = recovered.partitions().unwrap_or_default();
    let mut topics = Vec::new();
    for saved in partitions.extract_if(.., |_| matches!(query.input(), Input::Topics(_))) {
        let TopicState { name, reader, rows, has_ended, .. } = TopicState::of(&saved)?;
        topics.push(json!({ "partition": saved.partition, "name": name, "reader": reader, "rows": rows, "ended": has_ended }));
    }
    for file in FileState::all(&partitions)? {
        let FileState { partition, name, gone, offset, line, pending_bytes, clock, copies } = file;
        let clock = clock.and_then(show);
        let file = json!({ "partition": partition, "name": name, "offset": offset, "line": line, "pending_bytes": pending_bytes, "clock": clock, "copies": copies, "gone": gone });
        files.extend((!gone || !copies.is_empty()).then_some(file));
    }
    let bindings = recovered.remap.bindings().iter().map(|(tick, frontier)| {
        let offsets = frontier
            .iter()
            .filter_map(|at| Some((at.partition()?.to_string(), Value::from(*at.offset()))));
        json!({ "tick": tick, "offsets": Value::from_iter(offsets) })
    });
    let windows = recovered.windows.count_groups(query.logic().saws())?;
    let windows =
        windows.into_iter().map(|(end, groups)| json!({ "end": show(end), "groups": groups }));
    let standing = recovered.standing();
    Ok(json!({
        "query": query.sql(),
        "finished": standing.closed == EventTime::MAX,
        "watermark": show(standing.watermark),
        "rows": standing.tally,
        "files": files,
        "topics": topics,
        "bindings": Value::from_iter(bindings),
        "open_windows": Value::from_iter(windows),
    }))
}

fn lines(report: &Value) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap_or("none").to_owned();
    let rows = &report["rows"];
    let mut lines = vec![
        format!(
            "query      {}",
            text(&report["query"]).split_whitespace().collect::<Vec<_>>().join(" ")
        ),
        format!(
            "rows       {} counted, {} filtered out, {} set aside",
            rows["counted"], rows["filtered"], rows["set_aside"]
        ),
        format!(
            "watermark  {}",
            if report["finished"] == true {
                "past all: the job has finished".to_owned()
            } else {
                text(&report["watermark"])
            }
        ),
    ];
    let mut list = |title: &str, items: &Value, line: &dyn Fn(&Value) -> String| {
        let items = items.as_array().map_or(&[][..], Vec::as_slice);
        if items.is_empty() && ["files", "topics"].contains(&title) {
            return;
        }
        lines.push(format!("{title} ({})", items.len()));
        lines.extend(items.iter().take(LINES_MAX).map(|item| format!("  {}", line(item))));
        lines.extend((items.len() > LINES_MAX).then(|| "  … --json shows them all".to_owned()));
    };
    list("files", &report["files"], &|file| {
        let mut line = format!(
            "{}  {}  byte {}, line {}, clock {}",
            file["partition"],
            text(&file["name"]),
            file["offset"],
            file["line"],
            text(&file["clock"])
        );
        line.extend(
            (file["pending_bytes"] != 0)
                .then(|| format!(", {} bytes pending", file["pending_bytes"])),
        );
        line.extend((file["gone"] == true).then_some(", gone"));
        line.extend(
            file["copies"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|copy| format!(", copied to {}", text(copy))),
        );
        line
    });
    list("topics", &report["topics"], &|topic| {
        let ended = if topic["ended"] == true { ", ended" } else { "" };
        format!(
            "{}  {}  {} rows, read as {}{ended}",
            topic["partition"],
            text(&topic["name"]),
            topic["rows"],
            text(&topic["reader"])
        )
    });
    list("bindings", &report["bindings"], &|binding| {
        format!("tick {}  {}", binding["tick"], binding["offsets"])
    });
    list("open windows", &report["open_windows"], &|window| {
        format!("ends {}  groups: {}", text(&window["end"]), window["groups"])
    });
    lines
}
