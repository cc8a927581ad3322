//! Named subscribers, and topics on journals.

use std::assert_matches;
use std::time::Duration;

use tidemill_catalog::{
    Bookmark, Event, PublicationError, PublishOptions, Publisher, Start, SubscribeOptions,
    Subscription, SubscriptionError,
};
use tidemill_core::journal::MemoryJournal;
use tidemill_core::wait::block_on;

use crate::{Cluster, LONG, send, through};

fn durable(cluster: &Cluster, journal: &MemoryJournal, readers: usize) -> Publisher<u64, u64> {
    let journal = journal.clone();
    let mut options = PublishOptions::durable(move |_| Ok(journal.clone()));
    options.readers = readers;
    cluster.job("publisher").publisher("t", options).unwrap()
}

fn named(
    cluster: &Cluster,
    name: &str,
    bookmark: &Bookmark,
) -> Result<Subscription<u64, u64>, SubscriptionError> {
    cluster
        .job(name)
        .subscribe("t", SubscribeOptions::new(true).named(name).resuming(bookmark.clone()))
}

fn send_whole(publisher: &mut Publisher<u64, u64>, times: std::ops::Range<u64>) {
    for time in times {
        send(publisher, [time]);
        publisher.advance_to(time + 1).unwrap();
    }
}

#[test]
fn a_named_subscriber_resumes_where_it_acknowledged_unless_the_topic_began_afresh() {
    let (cluster, start) = (Cluster::new(), Bookmark::default());
    let (mut publisher, mut first) =
        (cluster.publisher("t"), named(&cluster, "a", &start).unwrap());
    send_whole(&mut publisher, 0..102);
    through(&mut first, 99).unwrap();
    let bookmark = first.bookmark();
    first
        .acknowledge(&bookmark)
        .and_then(|()| through(&mut first, 100))
        .and_then(|_| first.close(LONG))
        .unwrap();
    let mut second = named(&cluster, "a", &start).unwrap();
    assert_eq!((through(&mut second, 101), second.start()), (Ok(vec![100, 101]), &Start::Midway));

    drop((second, publisher));
    cluster.wait_for_subscriptions(0);
    let mut afresh = cluster.publisher("t");
    send_whole(&mut afresh, 0..200);
    assert_eq!(
        named(&cluster, "a", &bookmark).err(),
        Some(SubscriptionError::BeganAfresh("t".into()))
    );
    assert_eq!(afresh.subscribers(), []);
}

#[test]
fn a_publisher_that_dies_within_a_time_and_replays_sends_each_row_once() {
    let (cluster, journal) = (Cluster::new(), MemoryJournal::default());
    let (mut publisher, mut watcher) =
        (durable(&cluster, &journal, 0), cluster.subscribe::<u64>("t"));
    send_whole(&mut publisher, 0..3);
    send(&mut publisher, [3]);
    assert_eq!(through(&mut watcher, 2), Ok(vec![0, 1, 2]));
    drop(publisher);
    assert_matches!(watcher.receive(LONG), Ok(Some(Event::Unreachable { .. })));
    assert_eq!(watcher.frontier().elements(), [3]);

    let mut publisher = durable(&cluster, &journal, 0);
    assert_eq!(publisher.frontier().elements(), [3]);
    send_whole(&mut publisher, 0..5);
    assert_eq!(through(&mut watcher, 4), Ok(vec![3, 4]));
}

#[test]
fn all_is_kept_for_the_readers_to_come_and_until_they_are_forgotten() {
    let (cluster, journal, start) = (Cluster::new(), MemoryJournal::default(), Bookmark::default());
    let mut publisher = durable(&cluster, &journal, 2);
    send_whole(&mut publisher, 0..3);
    let mut first = named(&cluster, "a", &start).unwrap();
    through(&mut first, 2).and_then(|_| first.acknowledge(&first.bookmark())).unwrap();
    let waiting =
        PublicationError::Undrained(vec!["a reader that has yet to come".into(), "a".into()]);
    assert_eq!(publisher.finish(Duration::from_millis(50)), Err(waiting));
    drop((first, publisher));

    let mut publisher = durable(&cluster, &journal, 2);
    let mut second = named(&cluster, "b", &start).unwrap();
    assert_eq!(
        (through(&mut second, u64::MAX), second.start()),
        (Ok(vec![0, 1, 2]), &Start::Beginning)
    );
    second.acknowledge(&second.bookmark()).and_then(|()| second.close(LONG)).unwrap();
    let operator = cluster.job("operator");
    assert_eq!(
        Vec::from_iter(operator.subscribers("t").unwrap().iter().map(|it| it.lag > 0)),
        [true, false]
    );
    assert_eq!([operator.forget("t", "a"), operator.forget("t", "a")], [Ok(true), Ok(false)]);
    publisher.finish(LONG).unwrap();
}

#[test]
fn a_new_reader_starts_at_the_oldest_time_that_is_whole() {
    let (cluster, journal, start) = (Cluster::new(), MemoryJournal::default(), Bookmark::default());
    let (mut publisher, mut first) =
        (durable(&cluster, &journal, 0), named(&cluster, "a", &start).unwrap());
    send(&mut publisher, [0]);
    send_whole(&mut publisher, 0..2);
    first
        .receive(LONG)
        .and_then(|_| first.acknowledge(&first.bookmark()))
        .and_then(|()| first.close(LONG))
        .unwrap();
    assert_eq!(through(&mut named(&cluster, "b", &start).unwrap(), 1), Ok(vec![1]));
}

#[test]
fn a_journal_takes_its_name_back_but_not_another_type() {
    let (cluster, journal) = (Cluster::new(), MemoryJournal::default());
    let mut frozen = durable(&cluster, &journal, 0);
    send_whole(&mut frozen, 0..1);
    frozen.sync().unwrap();
    drop(durable(&cluster, &journal, 0));
    assert_matches!(
        frozen.advance_to(2).and_then(|()| frozen.sync()),
        Err(PublicationError::Journal(_))
    );
    let other = cluster
        .job("other")
        .publisher::<u64, i64>("t", PublishOptions::durable(move |_| Ok(journal.clone())));
    assert_eq!(other.err(), Some(PublicationError::OtherType("it is u64, and not i64".into())));
}

#[test]
fn what_is_kept_for_a_reader_is_not_cut_by_another_topic_of_its_group() {
    let (cluster, journal) = (Cluster::new(), MemoryJournal::default());
    let (mut kept, mut running) = (durable(&cluster, &journal, 1), cluster.publisher("u"));
    send_whole(&mut kept, 0..3);
    send_whole(&mut running, 0..9);
    let (job, options) = (cluster.job("reader"), SubscribeOptions::new(false).named("a"));
    let subscribe =
        |names| block_on(job.subscribe_async::<u64, u64>(names, options.clone()), None).unwrap();
    assert!(subscribe(&["t", "absent"]).is_err() && kept.subscribers().is_empty());
    assert_eq!(through(&mut subscribe(&["t", "u"]).unwrap(), 2), Ok(vec![0, 1, 2]));
    send(&mut kept, [3]);
    assert_eq!(kept.suspend(LONG), Err(PublicationError::Incomplete("3".into())));
}
