//! A node whose output is kept on disk. Run it twice with one folder: the second run recalls it.

use std::sync::Arc;

use tidemill_core::plan::{KeeperError, NodeMemory, RunOptions, node};
use tidemill_core::{Executor, Fact, Host, Memory, Plan, Registry, Value};
use tidemill_store::DiskKeeper;

fn main() -> Result<(), KeeperError> {
    let folder = std::env::args_os().nth(1).ok_or("usage: cache FOLDER")?;
    let is_prime = |&n: &u64| (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor));
    let mut registry = Registry::new();
    registry.insert("primes", move |_| Ok(((2..1_000_000).filter(is_prime).count() as u64).into()));
    let mut memory = Memory::new();
    memory.insert("primes", NodeMemory::frozen("count primes below a million", "").kept());

    let options = RunOptions::default()
        .memory(memory)
        .keeper(Arc::new(DiskKeeper::open(folder, 1 << 20)?))
        .watcher(|fact: &Fact, _: Option<&Host>| println!("{fact:?}"));
    let plan = Plan::new(&node("primes").into())?;
    println!("{:?}", Executor::inline().run(&plan, &registry, Value::Null, options)?);
    Ok(())
}
