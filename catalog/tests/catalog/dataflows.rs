//! Topics between timely computations.

use std::assert_matches;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use tidemill_catalog::{
    Coordinator, Event, ExecuteError, JobOptions, Partition, SubscribeOptions, SubscriptionError,
    execute,
};
use timely::dataflow::operators::{Exchange, Input, Inspect, Probe};

use crate::{Cluster, options, send, through, wait_until};

/// Each of three workers sends each of a hundred times. One of them may fail midway.
fn count(job: JobOptions, partition: Partition, fails: bool) -> Result<Vec<()>, ExecuteError> {
    execute(job, timely::Config::process(3), move |worker, coordinator| {
        let mut input = worker.dataflow::<u64, _, _>(|scope| {
            let (input, numbers) = scope.new_input::<Vec<u64>>();
            coordinator.publish("n", numbers, partition).map(|_| input)
        })?;
        for time in 0..100 {
            input.send(time);
            input.advance_to(time + 1);
            worker.step();
            if fails && (worker.index(), time) == (1, 50) {
                return Err("a fault".into());
            }
        }
        Ok(())
    })
}

#[test]
fn one_dataflow_feeds_another_with_its_progress() {
    for partition in [Partition::Merge, Partition::PerWorker] {
        let (cluster, (seen, rows)) = (Cluster::new(), mpsc::channel());
        let job = cluster.0.job("reader");
        let reader = thread::spawn(move || {
            execute(job, timely::Config::process(3), move |worker, coordinator| {
                let (own, seen) = (format!("n.{}", worker.index()), seen.clone());
                worker.dataflow::<u64, _, _>(|scope| {
                    let numbers = match partition {
                        Partition::Merge => {
                            coordinator.subscribe_stream::<_, u64>("n", true, scope)?
                        }
                        Partition::PerWorker => coordinator
                            .subscribe(&own, SubscribeOptions::new(true).named("reader"))?
                            .into_stream(scope)?,
                    };
                    let (probe, numbers) = numbers.probe();
                    numbers
                        .inspect(move |&time| seen.send((time, probe.less_equal(&time))).unwrap());
                    Ok(())
                })
            })
        });
        cluster.wait_for_subscriptions(if partition == Partition::Merge { 1 } else { 3 });
        count(cluster.0.job("counter"), partition, false).unwrap();
        reader.join().unwrap().unwrap();
        let mut rows = Vec::from_iter(rows);
        rows.sort();
        assert_eq!(rows, Vec::from_iter((0..300).map(|row| (row / 3, true))));
    }
}

#[test]
fn a_job_that_fails_fails_its_subscribers_and_never_looks_finished() {
    let cluster = Cluster::new();
    let job = cluster.0.job("reader");
    let reader = thread::spawn(move || {
        execute(job, timely::Config::process(2), |worker, coordinator| {
            let probe = worker.dataflow::<u64, _, _>(|scope| {
                coordinator.subscribe_stream::<_, u64>("n", true, scope).map(|it| it.probe().0)
            })?;
            worker.step_or_park_while(None, || !probe.done());
            Ok(())
        })
    });
    cluster.wait_for_subscriptions(1);
    assert_eq!(
        count(cluster.0.job("counter"), Partition::Merge, true).unwrap_err().to_string(),
        "a fault"
    );
    assert_matches!(
        reader.join().unwrap(),
        Err(ExecuteError::Subscription(SubscriptionError::Abandoned(..)))
    );
}

#[test]
fn a_stream_without_its_history_must_be_asked_for() {
    let cluster = Cluster::new();
    let mut publisher = cluster.publisher("t");
    send(&mut publisher, [0]);
    let stream = |options: SubscribeOptions| {
        execute(cluster.0.job("reader"), timely::Config::thread(), move |worker, coordinator| {
            worker.dataflow::<u64, _, _>(|scope| {
                coordinator.subscribe_stream::<_, u64>("t", options.clone(), scope).map(drop)
            })?;
            Err::<(), _>("it is a stream".into())
        })
    };
    assert!(stream(false.into()).unwrap_err().to_string().contains("began before"));
    assert_eq!(
        stream(SubscribeOptions::new(false).from_now()).unwrap_err().to_string(),
        "it is a stream"
    );
}

#[test]
fn a_stalled_subscriber_holds_up_the_input_of_the_publishing_dataflow() {
    let (cluster, offered) = (Cluster::new(), Arc::new(AtomicU64::new(0)));
    let (job, reader, count) = (cluster.0.job("writer"), cluster.job("reader"), offered.clone());
    let subscribing = thread::spawn(move || reader.subscribe::<u64, String>("t", true).unwrap());
    cluster.wait_for_subscriptions(1);
    let writer = thread::spawn(move || {
        execute(job, timely::Config::process(2), move |worker, coordinator| {
            let mut input = worker.dataflow::<u64, _, _>(|scope| {
                let ((input, rows), brief) = (
                    scope.new_input::<Vec<String>>(),
                    options(|it| it.patience = Duration::from_millis(10)),
                );
                coordinator.publish_with("t", rows, Partition::Merge, brief).map(|_| input)
            })?;
            for time in 0..50 {
                input.send("x".repeat(1 << 20));
                count.fetch_add(1, Relaxed);
                input.advance_to(time + 1);
                worker.step();
            }
            Ok(())
        })
    });
    let mut subscription = subscribing.join().unwrap();
    wait_until(|| offered.load(Relaxed) >= 16);
    let mut received = 0;
    for time in 0..50 {
        received += through(&mut subscription, time).unwrap().len() as u64;
        assert!(offered.load(Relaxed) < received + 24);
    }
    assert_eq!((received, through(&mut subscription, u64::MAX)), (100, Ok(vec![])));
    writer.join().unwrap().unwrap();
}

/// Each of two processes sends a hundred times from each of its two workers, unless process 1 `fails`.
fn count_together(cluster: &Cluster, fails: bool) -> [Result<Vec<u64>, ExecuteError>; 2] {
    let start = |process| {
        let job = cluster.0.job("team").process(process, 2, "counts");
        thread::spawn(move || {
            execute(job, timely::Config::process(2 + process), move |worker, coordinator| {
                let seen = Arc::new(AtomicU64::new(0));
                let (mut input, probe) = worker.dataflow::<u64, _, _>(|scope| {
                    let ((input, numbers), seen) = (scope.new_input::<Vec<u64>>(), seen.clone());
                    let numbers =
                        coordinator.publish("n", numbers.exchange(|&it| it), Partition::Merge)?;
                    let numbers = numbers.inspect(move |_| _ = seen.fetch_add(1, Relaxed));
                    Ok::<_, ExecuteError>((input, numbers.probe().0))
                })?;
                for time in 0..100 {
                    if fails && (worker.index(), time) == (3, 50) {
                        return Err("a fault".into());
                    }
                    input.send(time);
                    input.advance_to(time + 1);
                    worker.step_or_park_while(None, || {
                        probe.less_equal(&time) && !coordinator.has_failed()
                    });
                }
                Ok(seen.load(Relaxed))
            })
        })
    };
    [start(0), start(1)].map(|process| process.join().unwrap())
}

#[test]
fn processes_share_a_dataflow_and_merge_their_topic() {
    let cluster = Cluster::new();
    let job = cluster.0.job("reader");
    let reader = thread::spawn(move || {
        let mut subscription =
            Coordinator::connect(job).unwrap().subscribe::<u64, u64>("n", true).unwrap();
        let events = std::iter::from_fn(|| subscription.receive(Duration::from_secs(60)).unwrap());
        let rows = |event| {
            if let Event::Batch(batch) = event { batch.rows().unwrap() } else { Vec::new() }
        };
        events.flat_map(rows).sum::<u64>()
    });
    cluster.wait_for_subscriptions(1);
    assert_eq!(count_together(&cluster, false).map(Result::unwrap), [[100, 100]; 2]);
    assert_eq!(reader.join().unwrap(), 4 * 4950);
}

#[test]
fn a_failure_in_one_process_is_an_error_in_all() {
    let errors = count_together(&Cluster::new(), true).map(|it| it.unwrap_err().to_string());
    assert_eq!(errors, ["process 1 has failed: a fault", "a fault"]);
}
