//! No record arrives at a time that the frontier has passed, and each passed time from the
//! subscriber's start on is complete. The model is the list of all that was sent.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use tidemill_catalog::{
    Coordinator, Event, PublishOptions, Start, Subscription, SubscriptionError,
};
use tidemill_core::journal::MemoryJournal;
use timely::order::{PartialOrder, Product};
use timely::progress::Antichain;

use crate::{Cluster, LONG};

type Time = Product<u64, u64>;
type Record = (Time, usize);

#[derive(Clone, Debug)]
enum Step {
    /// At so far beyond one element of the partition's frontier.
    Send(usize, prop::sample::Index, (u64, u64)),
    /// One element of the frontier gives way to these, each so far beyond it.
    Advance(usize, prop::sample::Index, Vec<(u64, u64)>),
    Join,
    Receive(prop::sample::Index),
}

struct Subscriber {
    subscription: Subscription<Time, usize>,
    got: Vec<Record>,
}

impl Subscriber {
    /// False at the end.
    fn receive(&mut self, timeout: Duration, sent: &[Record]) -> bool {
        let before = self.subscription.frontier().clone();
        match self.subscription.receive(timeout) {
            Ok(Some(Event::Batch(batch))) => {
                assert!(
                    before.less_equal(&batch.time),
                    "a record has come at a time that had passed"
                );
                self.got.extend(batch.rows().unwrap().into_iter().map(|row| (batch.time, row)));
            }
            Ok(None) => return false,
            Ok(_) | Err(SubscriptionError::TimedOut) => {}
            Err(error) => panic!("{error}"),
        }
        let (frontier, start) = (self.subscription.frontier(), self.subscription.start());
        assert!(PartialOrder::less_equal(&before, frontier));
        let is_before_start = |time: &Time| matches!(start, Start::After(times) if times.iter().any(|it| time.less_equal(it)));
        let owed =
            sent.iter().filter(|(time, _)| !frontier.less_equal(time) && !is_before_start(time));
        let mut got =
            Vec::from_iter(self.got.iter().filter(|(time, _)| !frontier.less_equal(time)));
        got.sort_by_key(|(_, row)| *row);
        assert_eq!(got, Vec::from_iter(owed));
        true
    }
}

fn check(jobs: &[Coordinator; 2], name: &str, is_durable: bool, steps: Vec<Step>) {
    let mut partitions = [0, 1].map(|partition| {
        let options = if is_durable {
            PublishOptions::durable(|_| Ok(MemoryJournal::default()))
        } else {
            PublishOptions::default()
        };
        let publisher = jobs[0].publisher::<Time, usize>(&format!("{name}.{partition}"), options);
        (publisher.unwrap(), vec![Product::new(0, 0)])
    });
    let (mut sent, mut subscribers) = (Vec::new(), Vec::<Subscriber>::new());
    let beyond = |time: &Time, (outer, inner)| Product::new(time.outer + outer, time.inner + inner);
    for step in steps {
        match step {
            Step::Send(partition, element, by) => {
                let (publisher, frontier) = &mut partitions[partition];
                let time = beyond(element.get(frontier), by);
                publisher.send(&time, &sent.len()).unwrap();
                sent.push((time, sent.len()));
            }
            Step::Advance(partition, element, successors) => {
                let (publisher, frontier) = &mut partitions[partition];
                let old = frontier.remove(element.index(frontier.len()));
                frontier.extend(successors.into_iter().map(|by| beyond(&old, by)));
                publisher.advance(Antichain::from(frontier.clone())).unwrap();
            }
            Step::Join => {
                let subscription = jobs[1].subscribe_group(name, 2, false).unwrap();
                assert!(!sent.is_empty() || *subscription.start() == Start::Beginning);
                subscribers.push(Subscriber { subscription, got: Vec::new() });
            }
            Step::Receive(which) if !subscribers.is_empty() => {
                which.get_mut(&mut subscribers).receive(Duration::from_micros(200), &sent);
            }
            Step::Receive(_) => {}
        }
    }
    partitions.iter_mut().for_each(|(publisher, _)| publisher.advance(Antichain::new()).unwrap());
    for subscriber in &mut subscribers {
        while subscriber.receive(LONG, &sent) {}
        assert!(subscriber.subscription.frontier().is_empty());
    }
    partitions.iter_mut().for_each(|(publisher, _)| publisher.finish(LONG).unwrap());
}

#[test]
fn each_time_comes_whole_or_not_at_all_and_before_its_frontier() {
    let (by, index) = ((0..3u64, 0..3u64), any::<prop::sample::Index>);
    let step = prop_oneof![
        5 => (0..2usize, index(), by.clone()).prop_map(|(part, element, by)| Step::Send(part, element, by)),
        3 => (0..2usize, index(), prop::collection::vec(by, 1..3)).prop_map(|(part, element, by)| Step::Advance(part, element, by)),
        1 => Just(Step::Join),
        4 => index().prop_map(Step::Receive),
    ];
    let (cluster, names) = (Cluster::new(), std::cell::RefCell::new(0..));
    let jobs = ["publisher", "subscriber"].map(|name| cluster.job(name));
    let cases = ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() };
    let checked = TestRunner::new(cases).run(
        &(any::<bool>(), prop::collection::vec(step, 0..60)),
        |(is_durable, steps)| {
            check(&jobs, &format!("p{:?}", names.borrow_mut().next()), is_durable, steps);
            Ok(())
        },
    );
    checked.unwrap();
}
