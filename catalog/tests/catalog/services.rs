//! Services and their clients.

use std::assert_matches;
use std::sync::mpsc;
use std::time::Duration;

use serde_json::json;
use tidemill_catalog::{CallError, Method, Methods};
use tidemill_core::wait::block_on;

use crate::{Cluster, LONG, wait_until};

const DIVIDE: Method<(i64, i64), i64, String> = Method::new("divide");

fn calculator() -> Methods {
    Methods::new().with(DIVIDE, |(a, b)| if b == 0 { Err("by zero".to_owned()) } else { Ok(a / b) })
}

#[test]
fn a_services_errors_are_not_the_links() {
    let cluster = Cluster::new();
    let service = cluster.job("server").announce_service("calc", calculator()).unwrap();
    let client = cluster.job("client").bind_service("calc", false).unwrap();
    assert_eq!(client.call(DIVIDE, &(6, 3), LONG), Ok(2));
    assert_eq!(
        block_on(client.call_async(DIVIDE, &(6, 0), LONG), None),
        Some(Err(CallError::Service("by zero".into())))
    );
    assert_matches!(client.call(DIVIDE, &(i64::MIN, -1), LONG), Err(CallError::Interrupted(_)));
    let other = client.call(Method::<(i64, i64), u64, String>::new("divide"), &(6, 3), LONG);
    assert_eq!(other, Err(CallError::WrongType("in its reply, it is i64, and not u64".into())));
    assert_eq!(client.call_json("divide", &json!([8, 2]), LONG), Ok(json!(4)));
    assert_matches!(client.call_json("divide", &json!("8"), LONG), Err(CallError::WrongType(_)));
    assert_eq!(
        client.call_json("add", &json!(1), LONG),
        Err(CallError::UnknownMethod("add".into(), vec!["divide".into()]))
    );

    drop(service);
    wait_until(|| {
        matches!(
            client.call(DIVIDE, &(6, 3), Duration::from_millis(50)),
            Err(CallError::Unreachable(_))
        )
    });
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| client.call(DIVIDE, &(6, 2), LONG));
        let _back = cluster.job("server").announce_service("calc", calculator()).unwrap();
        assert_eq!(waiting.join().unwrap(), Ok(3));
    });
    cluster.wait_for_subscriptions(1);
    drop(client);
    cluster.wait_for_subscriptions(0);
}

#[test]
fn calls_overlap_and_have_deadlines() {
    let (cluster, (calls, received)) = (Cluster::new(), mpsc::channel());
    let later = Methods::new()
        .with_later(DIVIDE, move |request, reply| calls.send((request, reply)).unwrap());
    let _service = cluster.job("server").announce_service("calc", later).unwrap();
    let client = cluster.job("client").bind_service("calc", false).unwrap();
    let pending = Vec::from_iter((0..500).map(|a| client.start(DIVIDE, &(a, 1), LONG).unwrap()));
    let open = Vec::from_iter(received.iter().take(500));
    open.into_iter().rev().for_each(|((a, _), reply)| reply.send(Ok(a)));
    assert!(pending.into_iter().map(|call| call.wait().unwrap()).eq(0..500));

    let brief = Duration::from_millis(20);
    assert_eq!(client.call(DIVIDE, &(1, 1), brief), Err(CallError::TimedOut));
    assert_eq!(
        block_on(client.call_async(DIVIDE, &(1, 1), brief), None),
        Some(Err(CallError::TimedOut))
    );
    received.iter().take(2).for_each(|(_, reply)| wait_until(|| reply.is_cancelled()));
}
