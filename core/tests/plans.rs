//! The executor against a sequential walk, and the ways in which a run can fail.

use std::assert_matches;
use std::sync::mpsc::sync_channel;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tidemill_core::plan::{GraphError, NodeError, RunOptions};
use tidemill_core::{Executor, Fact, Graph, Host, Opaque, Plan, Registry, Value};

fn pooled() -> Executor {
    Executor::with_threads(3.try_into().unwrap()).unwrap()
}

fn tag(node: usize, input: Value) -> Value {
    vec![(node as u64).into(), input].into()
}

fn gather(nodes: &[usize], outputs: &[Value]) -> Value {
    match nodes {
        [] => "input".into(),
        [only] => outputs[*only].clone(),
        _ => nodes.iter().map(|&node| (node.to_string(), outputs[node].clone())).collect(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_run_equals_a_sequential_walk(edges in prop::collection::btree_set((0..9usize, 0..9usize), 0..24)) {
        let (mut graph, mut registry, mut outputs) = (Graph::new(), Registry::new(), Vec::new());
        let edges: Vec<_> = edges.into_iter().filter(|(from, to)| from < to).collect();
        for node in 0..9 {
            graph.node((8 - node).to_string());
            registry.insert(node.to_string(), move |input| Ok(tag(node, input)));
            let inputs: Vec<_> = edges.iter().filter(|e| e.1 == node).map(|e| e.0).collect();
            outputs.push(tag(node, gather(&inputs, &outputs)));
        }
        for (from, to) in &edges {
            graph.edge(from.to_string(), to.to_string());
        }
        let leaves: Vec<_> = (0..9).filter(|&node| edges.iter().all(|e| e.0 != node)).collect();
        let plan = Plan::new(&graph)?;
        prop_assert!(plan.sequences().is_sorted_by_key(|sequence| sequence.wave));
        for executor in [Executor::inline(), pooled()] {
            let output = executor.run(&plan, &registry, "input".into(), RunOptions::default())?;
            prop_assert_eq!(output, gather(&leaves, &outputs));
        }
    }
}

#[test]
fn the_n_shape_keeps_its_parallelism() {
    let mut graph = Graph::new();
    graph.chain(["a", "c"]).chain(["a", "d"]).chain(["b", "d"]);
    let (c_ran, b_waits) = sync_channel(1);
    let b_waits = Mutex::new(b_waits);
    let mut registry = Registry::new();
    registry.insert("a", Ok).insert("d", Ok);
    registry.insert("c", move |input| Ok(c_ran.send(()).map(|()| input)?));
    registry.insert("b", move |input| {
        Ok(b_waits.lock().unwrap().recv_timeout(Duration::from_secs(60)).map(|()| input)?)
    });
    let plan = Plan::new(&graph).unwrap();
    assert_eq!(plan.to_string(), "wave 0\n  a\n  b\nwave 1\n  c (after a)\n  d (after a, b)\n");
    pooled().run(&plan, &registry, Value::Null, RunOptions::default()).unwrap();
}

#[test]
fn a_value_is_freed_after_its_last_reader() {
    let payload = Arc::new(());
    let weak = Arc::downgrade(&payload);
    let mut graph = Graph::new();
    graph.chain(["make", "left", "check"]).chain(["make", "right", "check"]);
    let mut registry = Registry::new();
    registry.insert("make", Ok);
    registry.insert("left", |_| Ok(Value::Null)).insert("right", |_| Ok(Value::Null));
    registry.insert("check", move |_| Ok(weak.upgrade().is_none().into()));
    let plan = Plan::new(&graph).unwrap();
    let freed = Executor::inline().run(
        &plan,
        &registry,
        Opaque::new(payload).into(),
        RunOptions::default(),
    );
    assert_eq!(freed.unwrap(), true.into());
}

#[test]
fn a_panic_ends_the_run_and_names_the_node() {
    let mut graph = Graph::new();
    graph.chain(["fine", "broken", "never"]);
    let mut registry = Registry::new();
    registry.insert("fine", Ok).insert("never", Ok);
    registry.insert("broken", |_| -> Result<Value, NodeError> { panic!("oh no") });
    let facts = Arc::new(Mutex::new(Vec::new()));
    let heard = facts.clone();
    let watcher = move |fact: &Fact, _: Option<&Host>| heard.lock().unwrap().push(fact.clone());
    let error = pooled().run(
        &Plan::new(&graph).unwrap(),
        &registry,
        Value::Null,
        RunOptions::default().watcher(watcher),
    );
    assert_eq!(error.unwrap_err().to_string(), "node \"broken\" failed: panicked: oh no");
    assert_matches!(
        facts.lock().unwrap()[..],
        [Fact::Ran { .. }, Fact::Failed { .. }, Fact::Finished { succeeded: false }]
    );
}

#[test]
fn mistakes_in_a_graph_are_named() {
    let error = |graph: &Graph| Plan::new(graph).unwrap_err();
    assert_eq!(error(Graph::new().node("a").edge("a", "b")), GraphError::UnknownNode("b".into()));
    let cycle = error(Graph::new().node("end").chain(["start", "a", "b", "end"]).edge("b", "a"));
    assert_eq!(cycle, GraphError::Cycle(vec!["a".into(), "b".into()]));
}

#[test]
fn a_long_chain_and_a_wide_fan_need_no_deep_stack() {
    let ids: Vec<String> = (0..100_000).map(|node| node.to_string()).collect();
    let (mut registry, mut chain, mut fan) = (Registry::new(), Graph::new(), Graph::new());
    for id in &ids {
        registry.insert(id.as_str(), Ok);
        fan.chain(["split", id, "join"]);
    }
    registry.insert("split", Ok).insert("join", Ok);
    chain.chain(ids.iter().map(String::as_str));
    let joined: Value = ids.into_iter().map(|id| (id, Value::from(1))).collect();
    for (graph, expected) in [(chain, 1.into()), (fan, joined)] {
        let plan = Plan::new(&graph).unwrap();
        assert!(
            pooled().run(&plan, &registry, 1.into(), RunOptions::default()).unwrap() == expected
        );
    }
}
