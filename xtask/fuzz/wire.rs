//! What comes over a link.

use tidemill_core::plan::{RunOptions, Station, node};
use tidemill_core::value::{Column, Scalar};
use tidemill_core::{Batch, Cargo, Executor, Graph, Outcome, Plan, Registry, Transport, Value};

use crate::Seeds;
use crate::frames::{Inbound, Kind, Outbound, Outgoing};

/// However the bytes are cut, they give the same messages and the same error.
pub fn frames(bytes: &[u8]) {
    let read = |size: usize| {
        let (mut inbound, mut messages) = (Inbound::default(), Vec::new());
        let end = bytes.chunks(size).try_for_each(|mut part| {
            while let Some(message) = inbound.next(&mut part, 300)? {
                assert!(message.body.len() <= 300);
                messages.push(message);
            }
            Ok::<_, crate::LinkError>(())
        });
        (messages, end)
    };
    assert_eq!(read(1 + bytes.len() % 17), read(usize::MAX));
}

pub fn frame_seeds() -> Seeds {
    let mut outbound = Outbound::default();
    outbound.push(&mut Outgoing::new(1, Kind::Request, vec![7; 20]));
    outbound.push(&mut Outgoing::empty(0, Kind::Heartbeat));
    vec![outbound.poll_transmit().unwrap().concat()]
}

/// What decodes can be shown, and encodes to bytes that decode alike.
pub fn values(bytes: &[u8]) {
    if let Ok(value) = Value::decode(bytes) {
        let once = encoded(&value);
        assert_eq!(encoded(&Value::decode(&once).unwrap()), once);
        assert!(!format!("{value:?}").is_empty());
    }
}

fn encoded(value: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    value.encode(&mut bytes).unwrap();
    bytes
}

fn samples() -> Vec<Value> {
    let column = Column::from_iter([Scalar::Null, Scalar::Text(b"a"), Scalar::Timestamp(1), Scalar::Json(b"[]")]);
    let flat = vec![7.into(), 0.5.into(), "text".into(), u64::MAX.into(), Batch::new(4, [column]).unwrap().into()];
    [flat.clone(), vec![flat.clone().into(), [("key".to_owned(), Value::from(flat))].into_iter().collect()]].concat()
}

pub fn value_seeds() -> Seeds {
    samples().iter().map(encoded).collect()
}

fn registry() -> Registry {
    let mut registry = Registry::new();
    for id in ["a", "b", "c", "d"] {
        registry.insert(id, Ok);
    }
    registry
}

/// A host takes any request that decodes, as it would from a link.
pub fn plans(bytes: &[u8]) {
    let _ = postcard::from_bytes::<Outcome>(bytes);
    let Ok((graph, cargo)) = postcard::from_bytes::<(Graph, Cargo)>(bytes) else { return };
    if let Ok(plan) = Plan::new(&graph) {
        assert!(!plan.to_dot().is_empty());
        let _ = Executor::inline().run(&plan, &registry(), 7.into(), RunOptions::default());
        let _ = Station::new("far", registry()).dispatch(&plan, cargo, None);
    }
}

pub fn plan_seeds() -> Seeds {
    let graph: Graph = (node("a") >> (node("b") | node("c")) >> node("d")).into();
    let mut cargo = Cargo { input: 7.into(), wanted: vec!["b".into(), "d".into()], ..Cargo::default() };
    cargo.placement.on("far", ["a", "b", "d"]).on("other", ["c"]);
    cargo.known.insert("a".into(), "known".into());
    vec![postcard::to_vec(&(graph, cargo)).unwrap()]
}
