//! Topics in memory.

use std::assert_matches;
use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use columnar::{Borrow, Columnar, Index};
use serde::{Deserialize, Serialize};
use tidemill_catalog::{
    Columns, Coordinator, Event, Json, Kind, PublicationError, Start, SubscriptionError,
};

use crate::{Cluster, LONG, options, send, through, wait_until};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Columnar)]
struct Order {
    id: u64,
    item: String,
    note: Option<u8>,
}

fn order(id: u64) -> Order {
    Order { id, item: format!("item {id}"), note: None }
}

#[test]
fn a_late_subscriber_gets_each_time_whole_or_not_at_all() {
    let cluster = Cluster::new();
    let mut publisher = cluster.publisher("t");
    publisher.advance_to(4).unwrap();
    send(&mut publisher, [4, 6]);
    let mut subscription = cluster.subscribe::<u64>("t");
    assert_eq!(
        (subscription.start(), subscription.frontier().elements()),
        (&Start::After(vec![6]), &[4][..])
    );
    send(&mut publisher, [4, 5, 6, 7]);
    publisher.advance_to(8).unwrap();
    assert_eq!(through(&mut subscription, 7), Ok(vec![7]));
    assert_matches!(publisher.send(&7, &7), Err(PublicationError::Refused(_)));
    assert_matches!(publisher.advance_to(7), Err(PublicationError::Refused(_)));
}

#[test]
fn a_group_starts_after_the_latest_of_its_members() {
    let cluster = Cluster::new();
    let mut publishers = ["p.0", "p.1"].map(|name| cluster.publisher(name));
    publishers.iter_mut().zip([3, 8]).for_each(|(publisher, last)| send(publisher, [last]));
    let mut group = cluster.job("reader").subscribe_group::<u64, u64>("p", 2, false).unwrap();
    send(&mut publishers[0], [5]);
    for (publisher, frontier) in publishers.iter_mut().zip([10, 20]) {
        send(publisher, [9]);
        publisher.advance_to(frontier).unwrap();
    }
    assert_eq!(through(&mut group, 9), Ok(vec![9, 9]));
    assert_eq!((group.start(), group.frontier().elements()), (&Start::After(vec![8]), &[10][..]));
}

#[test]
fn those_who_wait_get_everything_and_one_that_leaves_costs_the_others_nothing() {
    let cluster = Cluster::new();
    thread::scope(|scope| {
        let readers = [10, u64::MAX, u64::MAX].map(|last| {
            let job = cluster.job("reader");
            scope.spawn(move || {
                through(&mut job.subscribe::<u64, u64>("t", true).unwrap(), last).unwrap()
            })
        });
        cluster.wait_for_subscriptions(3);
        let mut publisher = cluster.publisher("t");
        for time in 0..1000 {
            send(&mut publisher, [time]);
            publisher.advance_to(time + 1).unwrap();
        }
        publisher.finish(LONG).unwrap();
        let got = readers.map(|reader| reader.join().unwrap());
        assert_eq!(got, [11, 1000, 1000].map(|count| Vec::from_iter(0..count)));
    });
}

#[test]
fn rows_columns_and_json_are_read_as_each_other() {
    let cluster = Cluster::new();
    let (mut rows, mut columns, mut json) = (
        cluster.publisher("rows"),
        cluster.publisher::<Columns<Order>>("columns"),
        cluster.publisher::<Json>("json"),
    );
    let names = ["rows", "columns", "json"];
    let (typed, mut flat) = (
        names.map(|name| cluster.subscribe::<Order>(name)),
        cluster.subscribe::<Columns<Order>>("columns"),
    );
    let any = names.map(|name| cluster.job("tool").subscribe_json(&[name], false).unwrap());
    let (orders, line) = ([order(7)], "{\"id\":7,\"item\":\"item 7\",\"note\":null}\n");
    rows.send(&0, &orders[0]).and_then(|()| rows.advance_to(1)).unwrap();
    columns
        .send_columns(&0, Order::as_columns(&orders).borrow())
        .and_then(|()| columns.advance_to(1))
        .unwrap();
    json.send_line(&0, line.as_bytes()).and_then(|()| json.advance_to(1)).unwrap();

    typed.into_iter().for_each(|mut it| assert_eq!(through(&mut it, 0).unwrap(), orders));
    any.into_iter().for_each(|mut it| assert_matches!(it.receive(LONG), Ok(Some(Event::Batch(batch))) if batch.lines() == line.as_bytes()));
    let Ok(Some(Event::Batch(batch))) = flat.receive(LONG) else { panic!("there is no batch") };
    assert_eq!(
        (batch.columns().unwrap().id, Order::into_owned(batch.columns().unwrap().get(0))),
        (&[7][..], order(7))
    );
}

#[test]
fn rows_may_borrow_and_be_large() {
    let cluster = Cluster::new();
    let (mut publisher, mut subscription) =
        (cluster.publisher::<&'static str>("t"), cluster.subscribe::<&'static str>("t"));
    let text = "x".repeat(17 << 20);
    assert_matches!(publisher.send_borrowed(&0, &&text[..]), Err(PublicationError::Refused(_)));
    assert_matches!(publisher.send_borrowed(&0, &7), Err(PublicationError::Refused(_)));
    publisher.send_borrowed(&0, &&text[..10_000_000]).and_then(|()| publisher.flush()).unwrap();
    let Ok(Some(Event::Batch(batch))) = subscription.receive(LONG) else {
        panic!("there is no batch")
    };
    let mut lengths = Vec::new();
    batch.for_each(|row: &str| lengths.push(row.len())).unwrap();
    assert_eq!(lengths, [10_000_000]);
}

#[test]
fn a_slow_subscriber_slows_the_publisher_or_is_cut_off() {
    for cuts_off in [false, true] {
        let cluster = Cluster::new();
        let options =
            options(|it| (it.patience, it.cuts_off) = (Duration::from_millis(300), cuts_off));
        let mut publisher =
            cluster.job("publisher").publisher::<u64, String>("t", options).unwrap();
        let mut stalled = cluster.job("idler").subscribe::<u64, String>("t", false).unwrap();
        let (row, mut sent) = ("x".repeat(1 << 20), 0);
        let refusal = (0..40).find_map(|_| publisher.send(&0, &row).inspect(|()| sent += 1).err());
        if cuts_off {
            assert_eq!(
                (refusal, through(&mut stalled, 0)),
                (None, Err(SubscriptionError::CutOff("t".into())))
            );
            continue;
        }
        assert!(
            matches!(refusal, Some(PublicationError::Full(who)) if who.ends_with("idler"))
                && sent < 18
        );
        thread::scope(|scope| {
            scope.spawn(|| wait_until(|| publisher.advance_to(1).is_ok()));
            assert_eq!(through(&mut stalled, 0).unwrap().len(), sent);
        });
    }
}

#[test]
fn a_topic_that_is_not_drained_is_an_error_at_both_ends() {
    let cluster = Cluster::new();
    let (mut publisher, mut slow) = (cluster.publisher("t"), cluster.subscribe::<u64>("t"));
    send(&mut publisher, [0]);
    assert_matches!(publisher.finish(Duration::from_millis(50)), Err(PublicationError::Undrained(who)) if who.len() == 1);
    assert_eq!(cluster.job("observer").catalog().unwrap().names(Kind::Topic).count(), 0);
    drop(publisher);
    assert_matches!(through(&mut slow, 0), Err(SubscriptionError::Abandoned(..)));

    let (dropped, mut subscription) =
        (cluster.publisher::<u64>("u"), cluster.subscribe::<u64>("u"));
    drop(dropped);
    assert_matches!(through(&mut subscription, 0), Err(SubscriptionError::Abandoned(..)));
}

#[test]
fn a_suspended_topic_is_waited_for() {
    let cluster = Cluster::new();
    let (mut publisher, mut subscription) = (cluster.publisher("t"), cluster.subscribe::<u64>("t"));
    thread::scope(|scope| {
        let reader = scope.spawn(|| through(&mut subscription, u64::MAX));
        send(&mut publisher, [0]);
        publisher.advance_to(1).and_then(|()| publisher.suspend(LONG)).unwrap();
        let mut publisher = cluster.publisher("t");
        send(&mut publisher, [1]);
        publisher.finish(LONG).unwrap();
        assert_eq!(reader.join().unwrap(), Ok(vec![0, 1]));
    });
}

#[test]
fn a_large_row_over_a_slow_link_is_no_silence() {
    let (cluster, proxy) = (Cluster::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (mut near, mut far) = (cluster.0.job("reader"), cluster.0.job("publisher"));
    let behind = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    (far.listen, far.advertise) =
        (Some(behind.to_string()), Some(proxy.local_addr().unwrap().to_string()));
    near.config.silence_max = Duration::from_millis(1500);
    let mut publisher =
        Coordinator::connect(far).unwrap().publisher::<u64, String>("t", options(|_| {})).unwrap();
    // It takes one connection, and passes on 4 MB a second.
    thread::spawn(move || {
        let (mut reader, mut writer) = (proxy.accept()?.0, TcpStream::connect(behind)?);
        let (mut from, mut to) = (reader.try_clone()?, writer.try_clone()?);
        thread::spawn(move || std::io::copy(&mut from, &mut to));
        while std::io::copy(&mut (&mut writer).take(20_000), &mut reader)? > 0 {
            thread::sleep(Duration::from_millis(5));
        }
        std::io::Result::Ok(())
    });
    let mut subscription =
        Coordinator::connect(near).unwrap().subscribe::<u64, String>("t", false).unwrap();
    publisher.send(&0, &"x".repeat(10_000_000)).and_then(|()| publisher.flush()).unwrap();
    assert_matches!(subscription.receive(LONG), Ok(Some(Event::Batch(batch))) if batch.rows().unwrap()[0].len() == 10_000_000);
}

#[test]
fn a_subscriber_is_connected_before_it_first_waits() {
    let cluster = Cluster::new();
    let (publisher, _idle) = (cluster.publisher::<u64>("t"), cluster.subscribe::<u64>("t"));
    wait_until(|| publisher.subscribers()[0].is_connected);
}
