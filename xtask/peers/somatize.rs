//! The peer's side of the plan benchmarks, built outside the workspace. It does what
//! `src/bench/plans.rs` does, and prints the mean seconds that one round took.
//!
//! Its planning is never timed, and it is handed the plan of a chain: planning one of 200 nodes
//! takes it half a second, and that grows with the cube.

use std::sync::Arc;
use std::time::Instant;

use somatize_core::{Catalog, Ctx, Executor, Graph, Host, Node, NodeError, Placement, Value};
use somatize_core::{Plan, compile, distribute};
use somatize_fabric_wire::{Serving, Worker};

struct Pass;

impl Node for Pass {
    fn forward(&self, input: &Value, _: &Ctx<'_>) -> Result<Value, NodeError> {
        Ok(input.clone())
    }
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [work, nodes, rounds, address] = &arguments[..] else {
        panic!("WORK NODES ROUNDS ADDRESS")
    };
    let (nodes, rounds): (usize, u32) = (nodes.parse().unwrap(), rounds.parse().unwrap());
    let (mut graph, mut catalog) = (Graph::new(), Catalog::new());
    for node in 0..nodes {
        graph.add_node(node.to_string()).unwrap();
        catalog.insert(node.to_string(), Arc::new(Pass));
        if node > 0 {
            let from = if work == "fan" { 0 } else { node - 1 };
            graph.add_edge(from.to_string(), node.to_string()).unwrap();
        }
    }
    let time = |round: &dyn Fn() -> Value| {
        let output = round();
        let leaves = if work == "fan" { output.values().unwrap() } else { vec![&output] };
        assert_eq!(leaves.len(), if work == "fan" { nodes - 1 } else { 1 });
        assert!(leaves.iter().all(|leaf| matches!(leaf, Value::Number(7.0))));
        let started = Instant::now();
        (0..rounds).for_each(|_| drop(round()));
        println!("{}", (started.elapsed() / rounds).as_secs_f64());
    };
    let step = |node: usize| Plan::Execute {
        node: node.to_string().into(),
        from: node.checked_sub(1).map(|last| last.to_string().into()).into_iter().collect(),
    };
    let plan = match work.as_str() {
        "chain" => Plan::Sequence((0..nodes).map(step).collect()),
        _ => compile(&graph, &catalog).unwrap(),
    };
    match work.as_str() {
        "host" => Serving::own(&catalog).listen_at(address, |at| println!("{at}")).unwrap(),
        "dispatch" => {
            let (worker, mut placement) = (Worker::connect(address).unwrap(), Placement::new());
            placement.place_at("0", Host::new("far"));
            let plan = distribute(&plan, &placement);
            let executor = Executor::new(&catalog).placed(&placement).reaching("far", &worker);
            time(&|| executor.run(&plan, Value::number(7.0)).unwrap());
        }
        _ => time(&|| Executor::new(&catalog).run(&plan, Value::number(7.0)).unwrap()),
    }
}
