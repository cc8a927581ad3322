//! Outboxes on journals.

use std::assert_matches;
use std::time::Duration;

use tidemill_core::journal::{Journal, MemoryJournal};
use tidemill_relay::{Closed, Epoch, Limits, NewReader, Outbox, Position, SendError, WaitError};
use tidemill_store::SqliteJournal;

use crate::{LONG, limits, send, text, wait_until};

fn stored_bytes(journal: &mut impl Journal) -> usize {
    journal.read(0, usize::MAX).unwrap().entries.iter().map(Vec::len).sum()
}

/// Reads and acknowledges everything that is queued for `client`.
fn drain(outbox: &Outbox, client: &str, mut check: impl FnMut(u64, &[u8])) {
    let (mut at, end) = (Position::default(), outbox.next_position(client).unwrap());
    while at != end {
        let batch = outbox.get_messages(client, at.epoch, at.number, LONG).unwrap();
        (batch.start..).zip(batch.messages()).for_each(|(number, message)| check(number, message));
        at = batch.end();
    }
    assert!(outbox.get_messages(client, at.epoch, at.number, Duration::ZERO).is_err());
}

#[test]
fn an_outbox_carries_on_from_its_journal() {
    let folder = tempfile::tempdir().unwrap();
    let journal = || SqliteJournal::open(folder.path().join("outbox"), "outbox").unwrap();
    let outbox = Outbox::open(journal(), Limits::default()).unwrap();
    let receipts = send(&outbox, 0..3);
    receipts[2].wait_durable(LONG).unwrap();
    let epoch = outbox.get_messages("c", Epoch::INIT, 0, LONG).unwrap().epoch;
    outbox.get_messages("c", epoch, 1, LONG).unwrap();
    outbox.add_reader(("c", "late"), NewReader { note: vec![7], ..NewReader::default() }).unwrap();
    let last = send(&outbox, 3..4).remove(0);
    drop(outbox);
    assert_eq!((last.wait_durable(LONG), last.wait(LONG)), (Ok(()), Err(Closed::Dropped.into())));

    let outbox = Outbox::open(journal(), Limits::default()).unwrap();
    outbox.send_numbered("c", last.position(), b"m3").unwrap().wait_durable(LONG).unwrap();
    let readers =
        Vec::from_iter(outbox.readers("c").into_iter().map(|it| (it.acknowledged, it.note)));
    assert_eq!(readers, [(1, vec![]), (3, vec![7])]);
    assert_eq!(text(&outbox.get_messages("c", epoch, 3, LONG).unwrap()), "m3");
}

#[test]
fn a_backlog_lives_in_the_journal_up_to_its_limit_and_is_trimmed() {
    let mut journal = MemoryJournal::default();
    let limits = limits(|it| {
        (it.memory_bytes_max, it.backlog_bytes_max) = (100_000, 1004 * 5000);
        it.send_wait_max = LONG;
    });
    let outbox = Outbox::open(journal.clone(), limits).unwrap();
    (0..5000).for_each(|number| _ = outbox.send_message("c", &[number as u8; 1000]).unwrap());
    outbox.sync(LONG).unwrap();
    assert_matches!(outbox.try_send_message("c", b"x"), Err(SendError::Full { .. }));
    drain(&outbox, "c", |number, message| assert_eq!(message, [number as u8; 1000]));
    wait_until(|| stored_bytes(&mut journal) < 1000);
}

#[test]
fn a_stalled_client_does_not_keep_the_others_messages() {
    let mut journal = MemoryJournal::default();
    let outbox = Outbox::open(journal.clone(), Limits::default()).unwrap();
    (0..100).for_each(|number| send(&outbox, number..number + 1)[0].wait_durable(LONG).unwrap());
    outbox.send_message("busy", &vec![0; 4 << 20]).unwrap();
    drain(&outbox, "busy", |_, _| {});
    wait_until(|| stored_bytes(&mut journal) < 2000);
    drop(outbox);
    let outbox = Outbox::open(journal, Limits::default()).unwrap();
    assert_eq!(outbox.readers("c")[0].lag, 100);
    drain(&outbox, "c", |number, message| assert_eq!(message, format!("m{number}").as_bytes()));
}

#[test]
fn a_second_outbox_takes_the_journal_over() {
    let journal = MemoryJournal::default();
    let first = Outbox::open(journal.clone(), Limits::default()).unwrap();
    send(&first, 0..1)[0].wait_durable(LONG).unwrap();
    let second = Outbox::open(journal.clone(), Limits::default()).unwrap();
    let lost = first.send_message("c", b"lost").map(|receipt| receipt.wait_durable(LONG));
    let superseded = Closed::Superseded(journal.location());
    assert_eq!(lost, Ok(Err(WaitError::Closed(superseded.clone()))));
    assert_eq!(first.send_message("c", b"x").unwrap_err(), superseded.into());
    assert_eq!(text(&second.get_messages("c", Epoch::INIT, 0, LONG).unwrap()), "m0");
}

#[test]
fn a_journal_that_is_foreign_newer_or_incomplete_is_refused_and_left_alone() {
    let mut incomplete = MemoryJournal::default();
    send(&Outbox::open(incomplete.clone(), Limits::default()).unwrap(), 0..1);
    let entries = incomplete.read(0, usize::MAX).unwrap().entries;
    let messages = entries.iter().find(|entry| entry.ends_with(b"m0")).unwrap();
    let cases: [(&[u8], _); 4] = [
        (b"something else", "not written by an outbox"),
        (b"outbox\x02", "it has format 2"),
        (messages, "lacks some of its entries"),
        (&messages[..messages.len() - 1], "does not hold the messages"),
    ];
    for (entry, cause) in cases {
        let mut journal = MemoryJournal::default();
        let _ = journal.compare_and_append(0, &[entry]).unwrap();
        let error = Outbox::open(journal.clone(), Limits::default()).err().unwrap();
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(journal.bounds(), Ok(0..1));
    }
}
