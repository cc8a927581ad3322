//! Who has which name, and a coordinator that comes and goes.

use std::sync::Arc;
use std::time::Duration;

use tidemill_catalog::{
    ClusterKey, Coordinator, CoordinatorError, CoordinatorServer, Kind, PublicationError,
    PublishOptions, SubscriptionError,
};
use tidemill_core::plan::{RunOptions, Station, node};
use tidemill_core::{Executor, Placement, Plan, Registry, Value};

use crate::{Cluster, LONG, send, through, wait_until};

#[test]
fn each_mistake_has_its_own_error_and_leaves_no_entry() {
    let cluster = Cluster::new();
    let (publisher, job) = (cluster.publisher::<(u8, String)>("t"), cluster.job("other"));
    let before = job.catalog().unwrap();
    let taken =
        PublicationError::Taken { kind: Kind::Topic, name: "t".into(), job: "publisher".into() };
    assert_eq!(job.publisher::<u64, u8>("t", PublishOptions::default()).err(), Some(taken.clone()));
    assert_eq!(job.withdraw(Kind::Topic, "t"), Err(taken));
    assert_eq!(
        job.publisher::<u64, u8>("", PublishOptions::default()).err(),
        Some(PublicationError::BadName)
    );
    let unknown = Some(SubscriptionError::UnknownName(Kind::Topic, "u".into()));
    assert_eq!(job.subscribe::<u64, u8>("u", false).err(), unknown);
    assert_eq!(job.subscribe::<u64, u8>("u", Duration::from_millis(20)).err(), unknown);
    assert!(matches!(
        job.bind_service("t", false),
        Err(SubscriptionError::UnknownName(Kind::Service, _))
    ));
    let wrong = |difference: &str| {
        Some(SubscriptionError::WrongType { name: "t".into(), difference: difference.into() })
    };
    assert_eq!(
        job.subscribe::<u64, (u8, char)>("t", false).err(),
        wrong("`1` is string, and not char")
    );
    assert_eq!(
        job.subscribe::<u32, (u8, String)>("t", false).err(),
        wrong("in its time, it is u64, and not u32")
    );
    let after = job.catalog().unwrap();
    assert_eq!(
        (after.publications, after.subscriptions, publisher.subscribers()),
        (before.publications, vec![], vec![])
    );

    let mut stranger = cluster.0.job("stranger");
    stranger.config.key = ClusterKey::generate().unwrap();
    assert!(matches!(Coordinator::connect(stranger), Err(CoordinatorError::WrongKey(_))));
    let options = cluster.0.job("late");
    drop(cluster);
    assert!(matches!(Coordinator::connect(options), Err(CoordinatorError::Absent { .. })));
}

#[test]
fn entries_go_with_their_job_and_can_be_watched() {
    let cluster = Cluster::new();
    let observer = cluster.job("observer");
    let mut catalog = observer.catalog().unwrap();
    assert_eq!(observer.watch(&catalog, Duration::from_millis(10)), None);
    let entries = (cluster.publisher::<u64>("t"), cluster.subscribe::<u64>("t"));
    catalog = observer.watch(&catalog, LONG).unwrap();
    assert_eq!(
        (&catalog.jobs[1..], &*catalog.publications[0].offers),
        (&["publisher".to_owned(), "subscriber".to_owned()][..], &["u64".to_owned()][..])
    );
    assert_eq!(
        (&*catalog.subscriptions[0].name, &*catalog.subscriptions[0].job),
        ("t", "subscriber")
    );
    drop(entries);
    while catalog.jobs.len() + catalog.publications.len() + catalog.subscriptions.len() > 1 {
        catalog = observer.watch(&catalog, LONG).unwrap();
    }
}

#[test]
fn streams_flow_without_the_coordinator_and_jobs_register_again() {
    let cluster = Cluster::new();
    let (mut publisher, mut subscription) = (cluster.publisher("t"), cluster.subscribe::<u64>("t"));
    let (address, config) = (cluster.0.address(), cluster.0.job("").config);
    drop(cluster);
    send(&mut publisher, [0]);
    publisher.advance_to(1).unwrap();
    assert_eq!(through(&mut subscription, 0), Ok(vec![0]));

    let cluster = Cluster(CoordinatorServer::bind(address, &config).unwrap());
    cluster.wait_for_subscriptions(1);
    cluster.job("late").subscribe::<u64, u64>("t", LONG).unwrap();
}

#[test]
fn a_host_is_reached_by_name_and_taken_over_by_its_own_identity() {
    let cluster = Cluster::new();
    let announce = |identity: &str, answer: i64| {
        let (mut options, mut registry) = (cluster.0.job("host"), Registry::new());
        options.identity = Some(identity.to_owned());
        registry.insert("answer", move |_| Ok(answer.into()));
        Coordinator::connect(options).unwrap().announce_host(Station::new("far", registry))
    };
    let _first = announce("state a", 1).unwrap();
    let options = RunOptions::default()
        .transport("far", Arc::new(cluster.job("user").bind_host("far", false).unwrap()));
    let plan =
        Plan::placed(&node("answer").into(), Placement::new().on("far", ["answer"])).unwrap();
    let run =
        || Executor::inline().run(&plan, &Registry::new(), Value::Null, options.clone()).unwrap();
    assert_eq!(run(), 1.into());
    assert!(matches!(announce("state b", 2), Err(PublicationError::Taken { .. })));
    let _second = announce("state a", 3).unwrap();
    wait_until(|| run() == 3.into());
}
