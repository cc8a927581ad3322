//! One graph on three processes, with a cache. The cluster key is made on first use.
//!
//! ```sh
//! words host north    # prints its address, and serves until its stdin ends
//! words host south
//! words run CACHE_FOLDER NORTH_ADDRESS SOUTH_ADDRESS "some text"
//! ```

use std::sync::Arc;
use std::time::Instant;

use tidemill_core::plan::{NodeError, NodeMemory, RunOptions, Station, node};
use tidemill_core::{Executor, Fact, Graph, Host, Memory, Placement, Plan, Registry, Value};
use tidemill_store::DiskKeeper;
use tidemill_transport_tcp::{ClusterKey, Config, TcpTransport, serve};

/// Every process has the code: only names and values travel.
fn nodes() -> (Registry, Memory) {
    let (mut registry, mut memory) = (Registry::new(), Memory::new());
    let mut add = |id: &str, work: fn(&str) -> Value| {
        registry.insert(id, move |input| match input {
            Value::Text(text) => Ok(work(&text)),
            other => Err(format!("{other:?} is not text").into()),
        });
        memory.insert(id, NodeMemory::frozen(id, "").kept());
    };
    add("lower", |text| text.to_lowercase().into());
    add("count", |text| (text.split_whitespace().count() as u64).into());
    add("longest", |text| text.split_whitespace().max_by_key(|w| w.len()).unwrap_or("").into());
    registry.insert("report", Ok);
    memory.insert("report", NodeMemory::frozen("report", "").kept());
    (registry, memory)
}

fn main() -> Result<(), NodeError> {
    let (config, (registry, memory)) = (Config::new(ClusterKey::load_default()?), nodes());
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["host", name] => {
            let host = serve("127.0.0.1:0", &config, Station::new(name, registry).memory(memory))?;
            println!("{}", host.address());
            std::io::copy(&mut std::io::stdin(), &mut std::io::sink())?;
        }
        ["run", cache, north, south, text] => {
            let flow = node("lower") >> (node("count") | node("longest")) >> node("report");
            let mut placement = Placement::new();
            placement.on("north", ["count"]).on("south", ["longest"]);
            let plan = Plan::placed(&Graph::from(flow), &placement)?;

            let started = Instant::now();
            let options = RunOptions::default()
                .memory(memory)
                .keeper(Arc::new(DiskKeeper::open(cache, 1 << 20)?))
                .transport("north", Arc::new(TcpTransport::new(north, &config)))
                .transport("south", Arc::new(TcpTransport::new(south, &config)))
                .watcher(move |fact: &Fact, host: Option<&Host>| {
                    let host = host.map_or("home", |host| host);
                    println!("{:>9.1?}  {host:<5}  {fact:?}", started.elapsed());
                });
            let executor = Executor::with_threads(2.try_into()?)?;
            println!("{:?}", executor.run(&plan, &registry, text.into(), options)?);
        }
        _ => return Err("usage: words host NAME | words run CACHE NORTH SOUTH TEXT".into()),
    }
    Ok(())
}
