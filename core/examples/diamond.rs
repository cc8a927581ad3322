//! A diamond of functions with one branch on another host, which here is in the same process.

use std::sync::Arc;

use tidemill_core::plan::{NodeError, RunOptions, Station, node};
use tidemill_core::{Executor, Fact, Graph, Host, Placement, Plan, Registry, Value};

fn on_text(work: fn(&str) -> Value) -> impl Fn(Value) -> Result<Value, NodeError> {
    move |input| match input {
        Value::Text(text) => Ok(work(&text)),
        other => Err(format!("{other:?} is not text").into()),
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let graph = Graph::from(node("trim") >> (node("shout") | node("count")) >> node("report"));
    let mut registry = Registry::new();
    registry
        .insert("trim", on_text(|text| text.trim().into()))
        .insert("shout", on_text(|text| text.to_uppercase().into()))
        .insert("count", on_text(|text| (text.split_whitespace().count() as u64).into()))
        .insert("report", Ok);

    let plan = Plan::placed(&graph, Placement::new().on("far", ["count"]))?;
    println!("{plan}\n{}", plan.to_dot());

    let options = RunOptions::default()
        .transport("far", Arc::new(Station::new("far", registry.clone())))
        .watcher(|fact: &Fact, host: Option<&Host>| {
            println!("{:<5} {fact:?}", host.map_or("home", |host| host));
        });
    let executor = Executor::with_threads(std::thread::available_parallelism()?)?;
    println!("{:?}", executor.run(&plan, &registry, " the tide turns ".into(), options)?);
    Ok(())
}
