//! Relays and their listeners.

use std::assert_matches;
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tidemill_relay::{
    Arrival, Cancel, Delivery, GetError, Inbox, Limits, Listener, ListenerError, MessageRelay,
    OnFailure, Outbox, Position, RelayError, RelaySet, Upstream, WaitError,
};

use crate::{LONG, both_ways, config, is_connected, limits, send, text, wait_until};

/// Reports what it hears, and fails so many times on `m1`.
struct Recorder {
    heard: mpsc::Sender<String>,
    failures: u32,
    watermark: Option<Position>,
}

impl Listener for Recorder {
    fn hear(&mut self, delivery: Delivery<'_>) -> Result<(), ListenerError> {
        Ok(self.heard.send(match delivery {
            Delivery::Message(_, b"m1") if self.failures > 0 => {
                self.failures -= 1;
                return Err("not now".into());
            }
            Delivery::Message(_, message) => String::from_utf8(message.into())?,
            Delivery::Gap(gap) => format!("gap {}>{}", gap.expected.number, gap.resumes_at.number),
            Delivery::SetAside(_, message, why) => format!("{}: {why}", str::from_utf8(message)?),
        })?)
    }

    fn resume(&mut self) -> Result<Option<Position>, ListenerError> {
        Ok(self.watermark)
    }
}

struct Running {
    heard: Receiver<String>,
    stop: Cancel,
    thread: JoinHandle<(Result<(), RelayError>, MessageRelay<Recorder>)>,
}

impl Running {
    fn with(
        upstream: &Upstream,
        policy: OnFailure,
        failures: u32,
        watermark: Option<Position>,
    ) -> Running {
        let ((sender, heard), stop) = (mpsc::channel(), Cancel::default());
        let (listener, stopped) = (Recorder { heard: sender, failures, watermark }, stop.clone());
        let mut relay = MessageRelay::new(upstream.clone(), "c", listener).on_failure(policy);
        Running { heard, stop, thread: thread::spawn(move || (relay.run(&stopped), relay)) }
    }

    fn new(upstream: &Upstream) -> Running {
        Running::with(upstream, OnFailure::Stop, 0, None)
    }

    fn expect(&self, heard: &[&str]) {
        heard.iter().for_each(|next| assert_eq!(self.heard.recv_timeout(LONG).unwrap(), *next));
    }

    fn error(self) -> RelayError {
        self.thread.join().unwrap().0.unwrap_err()
    }

    fn finish(self) {
        self.stop.cancel();
        self.thread.join().unwrap().0.unwrap();
        assert_eq!(self.heard.try_recv().ok(), None);
    }
}

#[test]
fn a_failing_listener_is_retried_passed_over_or_stopped() {
    let pause = Duration::from_millis(1);
    both_ways(Limits::default(), |outbox, upstream| {
        let receipts = send(outbox, 0..3);
        let relay = Running::with(&upstream, OnFailure::Stop, 1, None);
        relay.expect(&["m0"]);
        assert_matches!(relay.error(), RelayError::Message(at, _) if at.number == 1);
        assert_eq!([receipts[0].outcome(), receipts[1].outcome()], [Some(Ok(())), None]);

        let relay = Running::with(&upstream, OnFailure::Retry { pause }, 5, None);
        relay.expect(&["m1", "m2"]);
        relay.finish();
        assert_eq!(receipts[2].outcome(), Some(Ok(())));

        for (failures, heard) in [(2, "m1"), (3, "m1: not now")] {
            let relay = Running::with(
                &upstream,
                OnFailure::SetAside { attempts: 3, pause },
                failures,
                None,
            );
            send(outbox, 1..3)[1].wait(LONG).unwrap();
            relay.expect(&[heard, "m2"]);
            relay.finish();
        }
    });
}

#[test]
fn a_stored_watermark_is_resumed_from_and_what_is_missing_is_a_gap() {
    both_ways(Limits::default(), |outbox, upstream| {
        let receipts = send(outbox, 0..3);
        let resume =
            |at: usize| Running::with(&upstream, OnFailure::Stop, 0, Some(receipts[at].position()));
        assert_matches!(resume(2).error(), RelayError::Refused(GetError::Ahead(0)));
        outbox.get_messages("c", receipts[0].position().epoch, 0, LONG).unwrap();
        let relay = resume(2);
        relay.expect(&["m2"]);
        relay.finish();

        let relay = resume(1);
        relay.expect(&["gap 1>3"]);
        outbox.reset_outbox("c").unwrap();
        send(outbox, 7..8);
        relay.expect(&["gap 3>0", "m7"]);
        relay.finish();
    });
}

#[test]
fn a_second_reader_fences_the_first_for_good() {
    both_ways(Limits::default(), |outbox, upstream| {
        let first = Running::new(&upstream);
        send(outbox, 0..1)[0].wait(LONG).unwrap();
        let second = Running::new(&upstream);
        let (outcome, mut fenced) = first.thread.join().unwrap();
        for outcome in [outcome, fenced.run(&Cancel::default())] {
            assert_matches!(outcome, Err(RelayError::Refused(GetError::Fenced)));
        }
        send(outbox, 1..2);
        second.expect(&["m1"]);
        second.finish();
    });
}

#[test]
fn a_relay_waits_for_its_server_and_outlives_its_links() {
    let (outbox, config) = (Outbox::default(), config());
    let address = outbox.serve("127.0.0.1:0", &config).unwrap().address();
    let relay = Running::new(&Upstream::tcp(format!("localhost:{}", address.port()), &config));
    for (number, message) in (0..).zip(["m0", "m1", "m2"]) {
        let _server = outbox.serve(address, &config).unwrap();
        send(&outbox, number..number + 1);
        relay.expect(&[message]);
    }
    let restarted = Outbox::default();
    let _server = restarted.serve(address, &config).unwrap();
    relay.expect(&["gap 3>0"]);
    relay.finish();

    let stranger = Running::new(&Upstream::tcp(address, &crate::config()));
    assert!(stranger.error().to_string().contains("different cluster keys"));
}

#[test]
fn only_a_client_that_is_gone_is_reset() {
    both_ways(
        limits(|limits| limits.grace = Some(Duration::from_millis(500))),
        |outbox, upstream| {
            let mut inbox = Inbox::new(upstream.clone(), "c", None);
            let unacknowledged = send(outbox, 0..1).remove(0);
            while !matches!(inbox.receive(LONG).unwrap(), Arrival::Batch(_)) {}
            wait_until(|| is_connected(outbox, "c"));
            let never_read = outbox.send_message("absent", b"x").unwrap().wait(LONG);
            assert_eq!(never_read, Err(WaitError::Cancelled { may_have_been_handled: false }));
            assert_eq!((outbox.queues(), unacknowledged.outcome()), (vec!["c".into()], None));
            drop(inbox);
            assert_eq!(
                unacknowledged.wait(LONG),
                Err(WaitError::Cancelled { may_have_been_handled: true })
            );
        },
    );
}

#[test]
fn an_inbox_reads_on_before_it_acknowledges() {
    both_ways(limits(|limits| limits.batch_messages_max = 2), |outbox, upstream| {
        let (receipts, mut inbox) = (send(outbox, 0..5), Inbox::new(upstream, "c", None));
        assert_eq!(inbox.receive(LONG), Ok(Arrival::Start(receipts[0].position())));
        for expected in ["m0 m1", "m2 m3", "m4"] {
            assert_matches!(inbox.receive(LONG), Ok(Arrival::Batch(it)) if text(&it) == expected);
        }
        assert_eq!(inbox.receive(Duration::ZERO), Err(GetError::TimedOut));
        assert_eq!(receipts[0].outcome(), None);
        assert_eq!(
            inbox.acknowledge(receipts[4].position().next().next()),
            Err(GetError::Ahead(5))
        );
        inbox.acknowledge(receipts[3].position()).and_then(|()| inbox.flush(LONG)).unwrap();
        assert_eq!([receipts[2].outcome(), receipts[3].outcome()], [Some(Ok(())), None]);
    });
}

#[test]
fn a_set_follows_servers_as_they_come_and_go() {
    let (outboxes, config) = ([(); 2].map(|()| Outbox::default()), config());
    let servers = outboxes.each_ref().map(|outbox| outbox.serve("127.0.0.1:0", &config).unwrap());
    let [north, south] = servers.each_ref().map(|server| server.address().to_string());
    let listener = |delivery: Delivery<'_>| match delivery {
        Delivery::Message(_, b"m9") => panic!("a faulty listener"),
        _ => Ok(()),
    };
    let (report, errors) = mpsc::channel();
    let mut set = RelaySet::new(
        move |server| MessageRelay::new(Upstream::tcp(server, &config), "c", listener),
        move |server, error| report.send((server.to_owned(), error.to_string())).unwrap(),
    )
    .unwrap();
    set.follow([&north, &south]);
    outboxes.iter().for_each(|outbox| send(outbox, 0..1)[0].wait(LONG).unwrap());
    set.follow([&south]);
    wait_until(|| !is_connected(&outboxes[0], "c"));
    let waiting = send(&outboxes[0], 1..2).remove(0);
    send(&outboxes[1], 9..10);
    assert_eq!(errors.recv_timeout(LONG), Ok((south, "the listener panicked".to_owned())));
    assert_eq!(waiting.outcome(), None);
    set.follow([&north]);
    waiting.wait(LONG).unwrap();
}

#[test]
fn a_reset_frees_a_relay_that_keeps_failing() {
    both_ways(Limits::default(), |outbox, upstream| {
        send(outbox, 0..3);
        let relay = Running::with(
            &upstream,
            OnFailure::Retry { pause: Duration::from_millis(1) },
            u32::MAX,
            None,
        );
        relay.expect(&["m0"]);
        outbox.reset_outbox("c").unwrap();
        send(outbox, 7..8);
        relay.expect(&["gap 1>0", "m7"]);
        relay.finish();
    });
}

#[test]
fn a_link_too_small_for_the_outbox_is_refused() {
    let mut config = config();
    config.message_bytes_max = 1 << 20;
    let error = Outbox::default().serve("127.0.0.1:0", &config).err().unwrap();
    assert_eq!(error.kind(), std::io::ErrorKind::InvalidInput);
}
