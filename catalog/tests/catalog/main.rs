//! The catalog through its public API, over sockets.

mod dataflows;
mod durable;
mod law;
mod names;
mod services;
mod topics;

use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use tidemill_catalog::{
    Coordinator, CoordinatorServer, Event, Payload, PublishOptions, Publisher, Subscription,
    SubscriptionError,
};

const LONG: Duration = Duration::from_secs(60);

struct Cluster(CoordinatorServer);

impl Cluster {
    fn new() -> Cluster {
        Cluster(CoordinatorServer::local().unwrap())
    }

    fn job(&self, name: &str) -> Coordinator {
        Coordinator::connect(self.0.job(name)).unwrap()
    }

    fn publisher<D: Payload>(&self, topic: &str) -> Publisher<u64, D> {
        self.job("publisher").publisher(topic, PublishOptions::default()).unwrap()
    }

    fn subscribe<D: Payload>(&self, topic: &str) -> Subscription<u64, D> {
        self.job("subscriber").subscribe(topic, false).unwrap()
    }

    fn wait_for_subscriptions(&self, count: usize) {
        let observer = self.job("observer");
        wait_until(|| observer.catalog().unwrap().subscriptions.len() == count);
    }
}

fn options(change: impl FnOnce(&mut PublishOptions)) -> PublishOptions {
    let mut options = PublishOptions::default();
    change(&mut options);
    options
}

/// Sends each time as a row at that time.
fn send(publisher: &mut Publisher<u64, u64>, times: impl IntoIterator<Item = u64>) {
    times.into_iter().for_each(|time| publisher.send(&time, &time).unwrap());
    publisher.flush().unwrap();
}

/// The rows that come until the frontier has passed `time`.
fn through<D: DeserializeOwned>(
    subscription: &mut Subscription<u64, D>,
    time: u64,
) -> Result<Vec<D>, SubscriptionError> {
    let mut rows = Vec::new();
    while subscription.frontier().less_equal(&time) {
        if let Some(Event::Batch(batch)) = subscription.receive(LONG)? {
            rows.extend(batch.rows()?);
        }
    }
    Ok(rows)
}

#[track_caller]
fn wait_until(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < LONG, "gave up waiting");
        std::thread::park_timeout(Duration::from_millis(1));
    }
}
