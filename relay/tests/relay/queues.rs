//! Sending, getting and resetting.

use std::thread;
use std::time::Duration;

use tidemill_relay::{Epoch, GetError, Limits, NewReader, Outbox, Position, SendError, WaitError};

use crate::{LONG, both_ways, is_connected, limits, send, text, wait_until};

fn cancelled(may_have_been_handled: bool) -> Option<Result<(), WaitError>> {
    Some(Err(WaitError::Cancelled { may_have_been_handled }))
}

#[test]
fn a_watermark_acknowledges_what_is_below_it_and_gets_the_rest() {
    both_ways(limits(|limits| limits.batch_messages_max = 8), |outbox, upstream| {
        let receipts = send(outbox, 0..11);
        let resolved = || receipts.iter().filter(|it| it.outcome() == Some(Ok(()))).count();
        let get = |epoch, watermark| upstream.get_messages("c", epoch, watermark, LONG).unwrap();
        let first = get(Epoch::INIT, 0);
        assert_eq!(
            (text(&first), first.start, resolved()),
            ("m0 m1 m2 m3 m4 m5 m6 m7".into(), 0, 0)
        );
        assert_eq!((get(Epoch::INIT, 5), resolved()), (first.clone(), 0));
        let second = get(first.epoch, 8);
        assert_eq!((text(&second), second.start, resolved()), ("m8 m9 m10".into(), 8, 8));
        assert_eq!(get(first.epoch, 8), second);
        assert_eq!(text(&get(first.epoch, 10)), "m10");
        thread::scope(|scope| {
            let waiting = scope.spawn(|| get(first.epoch, 11));
            receipts[10].wait(LONG).unwrap();
            assert!(is_connected(outbox, "c") && !waiting.is_finished());
            send(outbox, 11..12);
            assert_eq!(text(&waiting.join().unwrap()), "m11");
        });
    });
}

#[test]
fn a_wrong_watermark_or_epoch_changes_nothing() {
    both_ways(Limits::default(), |outbox, upstream| {
        let receipts = send(outbox, 0..3);
        let epoch = receipts[0].position().epoch;
        let get = |epoch, watermark| upstream.get_messages("c", epoch, watermark, LONG);
        assert_eq!(get(epoch, 99), Err(GetError::Ahead(0)));
        assert_eq!(get(epoch, 1), Err(GetError::Ahead(0)));
        assert_eq!(text(&get(epoch, 0).unwrap()), "m0 m1 m2");
        assert_eq!(text(&get(epoch, 1).unwrap()), "m1 m2");
        assert_eq!(get(epoch, 0), Err(GetError::Behind(1)));
        let hint = get(Epoch(!epoch.0), 3).unwrap();
        assert_eq!((hint.position(), hint.len()), (Position { epoch, number: 1 }, 0));
        assert_eq!((text(&get(epoch, 1).unwrap()), receipts[1].outcome()), ("m1 m2".into(), None));
    });
}

#[test]
fn a_get_that_is_given_up_leaves_nothing_behind() {
    both_ways(Limits::default(), |outbox, upstream| {
        let got = upstream.get_messages("c", Epoch::INIT, 0, Duration::from_millis(20));
        assert_eq!(got, Err(GetError::TimedOut));
        wait_until(|| !is_connected(outbox, "c"));
    });
}

#[test]
fn messages_of_any_size_up_to_the_limit_arrive_whole() {
    both_ways(limits(|limits| limits.message_bytes_max = 3 << 20), |outbox, upstream| {
        let sizes = [0, 1, 5000, 0, 32 << 10, 7, 300_000, 3 << 20, 20_000, 0];
        let sent = sizes.map(|size| Vec::from_iter((0..size).map(|n: u32| (n % 251) as u8)));
        sent.iter().for_each(|message| _ = outbox.send_message("c", message).unwrap());
        let refused = outbox.send_message("c", &vec![0; (3 << 20) + 1]).unwrap_err();
        assert_eq!(refused, SendError::TooLarge { bytes: (3 << 20) + 1, bytes_max: 3 << 20 });
        let (mut at, mut got) = (Position::default(), Vec::new());
        while got.len() < sent.len() {
            let mut batch = upstream.get_messages("c", at.epoch, at.number, LONG).unwrap();
            at = batch.end();
            got.extend(std::iter::from_fn(|| batch.pop()).map(|(_, message)| message));
        }
        assert!(got == sent && outbox.next_position("c") == Ok(at));
    });
}

#[test]
fn a_full_queue_refuses_or_blocks_until_there_is_room() {
    let outbox = Outbox::new(limits(|limits| limits.memory_bytes_max = 1000));
    let first = outbox.send_message("c", &[1; 2000]).unwrap();
    let full = SendError::Full { queue: "c".into(), reader: "c".into() };
    assert_eq!(outbox.try_send_message("c", b"x").unwrap_err(), full);
    assert!(outbox.try_send_message("another", b"x").is_ok());
    assert_eq!(first.wait(Duration::ZERO), Err(WaitError::TimedOut));
    assert_eq!(first.wait_durable(LONG), Err(WaitError::NoJournal));
    thread::scope(|scope| {
        scope.spawn(|| outbox.send_message("c", b"later").unwrap());
        let batch = outbox.get_messages("c", Epoch::INIT, 0, LONG).unwrap();
        assert_eq!(text(&outbox.get_messages("c", batch.epoch, 1, LONG).unwrap()), "later");
    });

    let impatient =
        Outbox::new(limits(|it| (it.memory_bytes_max, it.send_wait_max) = (0, Duration::ZERO)));
    assert_eq!([b"a", b"b"].map(|m| impatient.send_message("c", m).err()), [None, Some(full)]);
}

#[test]
fn a_numbered_message_is_applied_once() {
    let outbox = Outbox::default();
    let at = outbox.next_position("c").unwrap();
    let send = |at, message: &str| outbox.send_numbered("c", at, message.as_bytes());
    let receipts = [send(at, "a"), send(at, "a"), send(at.next(), "b")].map(Result::unwrap);
    assert_eq!(receipts.map(|receipt| receipt.position().number), [0, 0, 1]);
    assert_eq!(send(Position { number: 3, ..at }, "d").unwrap_err(), SendError::OutOfOrder(2));
    assert_eq!(text(&outbox.get_messages("c", at.epoch, 0, LONG).unwrap()), "a b");
    let epoch = outbox.reset_outbox("c").unwrap();
    assert_eq!(send(at, "a").unwrap_err(), SendError::WrongEpoch(epoch));
}

#[test]
fn a_reset_says_which_messages_may_have_been_handled() {
    both_ways(limits(|limits| limits.batch_messages_max = 1), |outbox, upstream| {
        let receipts = send(outbox, 0..3);
        let old = upstream.get_messages("c", Epoch::INIT, 0, LONG).unwrap().epoch;
        upstream.get_messages("c", old, 1, LONG).unwrap();
        let epoch = outbox.reset_outbox("c").unwrap();
        let outcomes = Vec::from_iter(receipts.iter().map(|receipt| receipt.outcome()));
        assert_eq!(outcomes, [Some(Ok(())), cancelled(true), cancelled(false)]);
        let hint = upstream.get_messages("c", old, 2, LONG).unwrap();
        assert!(
            epoch != old && hint.position() == Position { epoch, number: 0 } && hint.is_empty()
        );
    });
}

#[test]
fn dropping_an_outbox_cancels_its_receipts() {
    let outbox = Outbox::default();
    let receipt = send(&outbox.clone(), 0..1).remove(0);
    assert_eq!(receipt.outcome(), None);
    drop(outbox);
    assert_eq!(receipt.outcome(), cancelled(false));
}

#[test]
fn readers_share_one_copy_and_the_slowest_holds_it() {
    let outbox = Outbox::default();
    let receipts = send(&outbox, 0..2);
    outbox
        .add_reader(("c", "old"), NewReader { from_oldest: true, ..NewReader::default() })
        .unwrap();
    outbox.add_reader(("c", "new"), NewReader::default()).unwrap();
    let last = send(&outbox, 2..3).remove(0);
    let get =
        |name, epoch, watermark| outbox.get_messages(("c", name), epoch, watermark, Duration::ZERO);
    let [own, old, new] = ["c", "old", "new"].map(|name| get(name, Epoch::INIT, 0).unwrap());
    assert_eq!([&own, &old, &new].map(text), ["m0 m1 m2", "m0 m1 m2", "m2"]);
    assert!(own.messages().zip(old.messages()).all(|(one, other)| std::ptr::eq(one, other)));

    let _ =
        [("c", 3), ("new", 3), ("old", 1)].map(|(name, watermark)| get(name, own.epoch, watermark));
    assert_eq!([receipts[0].outcome(), receipts[1].outcome()], [Some(Ok(())), None]);
    assert_eq!(Vec::from_iter(outbox.readers("c").iter().map(|reader| reader.lag)), [0, 0, 2]);
    assert_eq!(outbox.remove_reader(("c", "old")), Ok(true));
    assert_eq!(last.outcome(), cancelled(true));
    assert_eq!(get("old", own.epoch, 1), Err(GetError::UnknownReader(("c", "old").into())));
}

#[test]
fn removing_a_reader_cancels_just_what_it_had_not_acknowledged() {
    let outbox = Outbox::default();
    for name in ["fast", "slow"] {
        outbox.add_reader(("c", name), NewReader::default()).unwrap();
    }
    let receipts = send(&outbox, 0..2);
    let epoch = receipts[0].position().epoch;
    let read = |name, through| {
        [0, through].map(|at| outbox.get_messages(("c", name), epoch, at, Duration::ZERO))
    };
    let _ = read("fast", 1);
    outbox.remove_reader(("c", "fast")).unwrap();
    assert_eq!([receipts[0].outcome(), receipts[1].outcome()], [None, cancelled(true)]);
    let _ = read("slow", 2);
    let resent = receipts
        .iter()
        .map(|sent| outbox.send_numbered("c", sent.position(), b"").unwrap().outcome());
    assert_eq!(Vec::from_iter(resent), [Some(Ok(())), cancelled(true)]);
}
