//! `tidemill pub`, `sub` and `forget`.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::time::Duration;

use anyhow::ensure;
use serde_json::value::RawValue;
use tidemill_catalog::{Event, Json, PublishOptions, Start, SubscriptionError};
use tidemill_pipeline::format::{Chunk, Decoder, Layout, RECORD_BYTES_MAX};
use tidemill_pipeline::job::Control;

use crate::args::{Cluster, Reach};
use crate::catalog::connect;
use crate::failure::{Exit, tell};

const BUFFER_BYTES: usize = 256 << 10;
const SHOWN_MAX: u64 = 5;

fn patience() -> Control {
    Control::with_notices(|notice| tell(&format!("note: {notice}")))
}

/// All that one read of stdin completes is one time, so a subscriber that joins late misses little.
pub(crate) fn publish(
    topic: &str,
    readers: usize,
    reach: &Reach,
    cluster: &Cluster,
) -> anyhow::Result<Exit> {
    let mut options = PublishOptions::default();
    options.patience = Duration::MAX;
    let mut publisher =
        connect("pub", cluster, reach, None)?.publisher::<i64, Json>(topic, options)?;
    let waiting = || format!("waiting for {readers} subscriber(s) of {topic:?}");
    patience().wait_for(publisher.wait_for_subscribers_async(readers), waiting)?;

    let mut input = BufReader::with_capacity(BUFFER_BYTES, io::stdin().lock());
    let (mut decoder, mut lines) = (Decoder::new(Vec::new(), Vec::new()), Vec::new());
    let (mut numbers, mut set_aside) = (1u64.., 0);
    let mut refuse = |number: u64, why: &str| {
        set_aside += 1;
        if set_aside <= SHOWN_MAX {
            tell(&format!("set aside: stdin:{number}: {why}"));
        }
    };
    for time in 1.. {
        publisher.advance_to(time)?;
        lines.clear();
        let len = input.by_ref().take(RECORD_BYTES_MAX as u64).read_until(b'\n', &mut lines)?;
        if len == 0 {
            break;
        } else if len == RECORD_BYTES_MAX && !lines.ends_with(b"\n") {
            input.skip_until(b'\n')?;
            refuse(numbers.next().unwrap_or_default(), "the line is over the limit of 16 MiB");
            lines.clear();
        }
        let whole = input.buffer().iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        lines.extend_from_slice(&input.buffer()[..whole]);
        input.consume(whole);
        // The decoder is quick to vouch for objects, which are nearly all lines.
        let chunk = Chunk::new("stdin", 1, Layout::Json, &lines);
        let doubtful = BTreeSet::from_iter(
            decoder.decode(&chunk).malformed.iter().map(|(place, _)| place.start),
        );
        for (place, number) in chunk.records().zip(&mut numbers) {
            let line = &lines[place.clone()];
            let row = line.trim_prefix("\u{feff}".as_bytes()).trim_ascii();
            let is_sure = row.starts_with(b"{") && !doubtful.contains(&place.start);
            match (!is_sure).then(|| serde_json::from_slice::<&RawValue>(row)) {
                Some(Err(_)) if row.is_empty() => {}
                Some(Err(why)) => refuse(
                    number,
                    &format!("it is not JSON: {why}").replace("line 1 column", "byte"),
                ),
                _ => publisher.send_line(&time, row)?,
            }
        }
    }
    let waiting = || format!("waiting for the subscribers of {topic:?} to read the rest");
    patience().wait_for(publisher.finish_async(Duration::MAX), waiting)??;
    if set_aside > 0 {
        tell(&format!("lines set aside: {set_aside}"));
    }
    Ok(if set_aside > 0 { Exit::RowsSetAside } else { Exit::Done })
}

pub(crate) fn subscribe(topic: &str, cluster: &Cluster) -> anyhow::Result<()> {
    let (coordinator, names) = (connect("sub", cluster, &Reach::default(), None)?, [topic]);
    let waiting = || format!("waiting for the topic {topic:?}");
    let mut subscription =
        patience().wait_for(coordinator.subscribe_json_async(&names, true), waiting)??;
    if *subscription.start() != Start::Beginning {
        tell("note: the topic had already begun, so its earlier rows are not shown");
    }
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock());
    loop {
        let event = match subscription.receive(Duration::ZERO) {
            Err(SubscriptionError::TimedOut) => {
                out.flush().map(|()| subscription.receive(Duration::MAX))?
            }
            event => event,
        };
        match event? {
            Some(Event::Batch(batch)) => out.write_all(batch.lines())?,
            Some(Event::Unreachable { why, .. }) => {
                tell(&format!("note: waiting for the topic {topic:?}, and trying again: {why}"))
            }
            Some(Event::Progress) => {}
            None => return Ok(out.flush()?),
        }
    }
}

pub(crate) fn forget(topic: &str, reader: &str, cluster: &Cluster) -> anyhow::Result<()> {
    let was_known = connect("forget", cluster, &Reach::default(), None)?.forget(topic, reader)?;
    ensure!(
        was_known,
        "the topic {topic:?} has no reader {reader:?}: `tidemill status` lists its readers"
    );
    Ok(())
}
