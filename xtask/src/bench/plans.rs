//! What a plan costs by itself: its nodes only hand on their input.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use tidemill_core::plan::{RunOptions, Station};
use tidemill_core::{Executor, Graph, Placement, Plan, Registry, Value};
use tidemill_transport_tcp::{ClusterKey, Config, TcpTransport, serve};

use super::turns::{Peer, in_turn, seconds};
use super::{ANY_PORT, Measured};
use crate::peers;
use crate::project::Background;
use crate::python::Python;

const DASK: &str = "dask==2027.1.0";
const NODES: usize = 1000;
const PEER_VERSION: &str = "1.0.1";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    Chain,
    /// All other nodes read the first.
    Fan,
}

/// A graph, its nodes, and the output that they must give.
struct Work(Graph, Registry, Value);

impl Work {
    fn new(shape: Shape, nodes: usize) -> Work {
        let (mut graph, mut registry) = (Graph::new(), Registry::new());
        for node in 0..nodes {
            registry.insert(node.to_string(), Ok);
            let from = node.checked_sub(1).map(|last| if shape == Shape::Fan { 0 } else { last });
            graph.chain(from.into_iter().chain([node]).map(|node| node.to_string()));
        }
        let output = match shape {
            Shape::Chain => 7.into(),
            Shape::Fan => (1..nodes).map(|node| (node.to_string(), Value::from(7))).collect(),
        };
        Work(graph, registry, output)
    }

    /// The mean time of a run, after one that is checked.
    fn time(
        &self,
        plan: impl Fn() -> Result<Plan>,
        options: &RunOptions,
        runs: u32,
    ) -> Result<Duration> {
        let executor = Executor::with_threads(std::thread::available_parallelism()?)?;
        let run = || anyhow::Ok(executor.run(&plan()?, &self.1, 7.into(), options.clone())?);
        ensure!(run()? == self.2, "the output is wrong");
        let started = Instant::now();
        (0..runs).try_for_each(|_| run().map(drop))?;
        Ok(started.elapsed() / runs)
    }

    fn time_at_home(&self, runs: u32) -> Result<Duration> {
        self.time(|| Ok(Plan::new(&self.0)?), &RunOptions::default(), runs)
    }
}

pub(super) fn at_home(shape: Shape) -> Result<Measured> {
    let (work, name) = (Work::new(shape, NODES), if shape == Shape::Fan { "fan" } else { "chain" });
    let peer = build_peer().map(|peer| peer_command(&peer, name, NODES, 20, ""));
    let dask = Python::with(DASK).map(|python| {
        let mut command = python.script();
        command.args([name, &NODES.to_string(), "20"]);
        command
    });
    let peers = vec![
        Peer::command(format!("somatize-core {PEER_VERSION}"), peer),
        Peer::command(DASK.replace("==", " "), dask),
    ];
    let mut measured = in_turn(|| work.time_at_home(20), peers)?;
    let plan = Plan::new(&work.0)?;
    let run_alone = work.time(|| Ok(plan.clone()), &RunOptions::default(), 100)?;
    measured.also.insert("micros_run_alone".to_owned(), json!(run_alone.as_micros() as u64));
    let large = Work::new(shape, 100_000).time_at_home(3)?;
    measured.also.insert("millis_100000_nodes".to_owned(), json!(large.as_millis() as u64));
    Ok(measured)
}

pub(super) fn dispatch() -> Result<Measured> {
    const RUNS: u32 = 5000;
    let folder = tempfile::tempdir()?;
    let key = folder.path().join("key");
    let (_host, address) =
        Background::serving(Command::new(std::env::current_exe()?).arg("host").arg(&key))?;
    let transport = TcpTransport::new(address, &Config::new(ClusterKey::load(&key)?));
    let options = RunOptions::default().transport("far", Arc::new(transport));
    let work = Work::new(Shape::Chain, 1);
    let plan = Plan::placed(&work.0, Placement::new().on("far", ["0"]))?;

    let start = |peer: PathBuf| {
        let (host, address) =
            Background::serving(&mut peer_command(&peer, "host", 1, 0, ANY_PORT))?;
        let mut caller = peer_command(&peer, "dispatch", 1, RUNS, &address);
        Ok(move || {
            let _running = &host;
            seconds(&mut caller)
        })
    };
    let peer =
        Peer::new(format!("somatize-fabric-wire {PEER_VERSION}"), build_peer().and_then(start));
    in_turn(|| work.time(|| Ok(plan.clone()), &options, RUNS), vec![peer])
}

/// The other process of `dispatch`. It ends with its stdin.
pub(crate) fn host(key: &Path) -> Result<()> {
    let station = Station::new("far", Work::new(Shape::Chain, 1).1);
    let server = serve(ANY_PORT, &Config::new(ClusterKey::load(key)?), station)?;
    println!("{}", server.address());
    Ok(std::io::copy(&mut std::io::stdin(), &mut std::io::sink()).map(drop)?)
}

fn peer_command(peer: &Path, work: &str, nodes: usize, runs: u32, address: &str) -> Command {
    let mut command = Command::new(peer);
    command.args([work, &nodes.to_string(), &runs.to_string(), address]);
    command
}

/// The peer has a licence of its own, so it is built outside the workspace.
fn build_peer() -> Result<PathBuf> {
    let dependency = |name| format!("somatize-{name} = \"={PEER_VERSION}\"\n");
    peers::rust("somatize", &["core", "fabric-wire"].map(dependency).concat())
}
