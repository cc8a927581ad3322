//! `tidemill pub`, `sub` and `forget`.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::time::Duration;

use anyhow::ensure;
use serde_json::value::RawValue;
use tidemill_catalog::{Event, Json, PublishOptions, Start, SubscriptionError};
use tidemill_pipeline::format::RECORD_BYTES_MAX;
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
    let (mut line, mut time, mut set_aside) = (Vec::new(), 0, 0);
    for number in 1u64.. {
        if !input.buffer().contains(&b'\n') {
            time += 1;
            publisher.advance_to(time)?;
        }
        line.clear();
        if input.by_ref().take(RECORD_BYTES_MAX as u64).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        let row = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        let refusal = match serde_json::from_slice::<&RawValue>(row) {
            _ if line.len() == RECORD_BYTES_MAX && !line.ends_with(b"\n") => {
                input.skip_until(b'\n')?;
                "the line is over the limit of 16 MiB".to_owned()
            }
            Ok(_) => {
                publisher.send_line(&time, row)?;
                continue;
            }
            Err(_) if row.is_empty() => continue,
            Err(why) => format!("it is not JSON: {why}"),
        };
        set_aside += 1;
        if set_aside <= SHOWN_MAX {
            tell(&format!("set aside: stdin:{number}: {refusal}"));
        }
    }
    let waiting = || format!("waiting for the subscribers of {topic:?} to read the rest");
    patience().wait_for(publisher.finish_async(Duration::MAX), waiting)??;
    if set_aside > 0 {
        tell(&format!("{set_aside} lines were set aside"));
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
