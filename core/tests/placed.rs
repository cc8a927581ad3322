//! Plans with hosts and caches, within one process.

use std::assert_matches;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use tidemill_core::laws::{NodeCase, check_transport};
use tidemill_core::plan::{
    KeeperError, Key, NodeMemory, RunError, RunOptions, Station, TransportError, node,
};
use tidemill_core::wait::Cancel;
use tidemill_core::{
    Cargo, Executor, Fact, Graph, Host, Keeper, Memory, Opaque, Outcome, Placement, Plan, Registry,
    Transport, Value, Watcher,
};

#[derive(Default)]
struct Shelf {
    values: Mutex<HashMap<Key, Value>>,
    broken: AtomicBool,
}

impl Shelf {
    fn values(&self) -> Result<std::sync::MutexGuard<'_, HashMap<Key, Value>>, KeeperError> {
        let works = !self.broken.load(Ordering::Relaxed);
        works.then(|| self.values.lock().unwrap()).ok_or("broken".into())
    }
}

impl Keeper for Shelf {
    fn hash(&self, bytes: &[u8]) -> Key {
        let mut hasher = DefaultHasher::new();
        bytes.hash(&mut hasher);
        Key(hasher.finish().to_le_bytes().repeat(4).try_into().unwrap())
    }

    fn recall(&self, key: &Key) -> Result<Option<Value>, KeeperError> {
        Ok(self.values()?.get(key).cloned())
    }

    fn keep(&self, key: &Key, value: &Value) -> Result<(), KeeperError> {
        self.values()?.insert(*key, value.clone());
        Ok(())
    }
}

#[test]
fn any_placement_and_cache_gives_the_result_of_a_sequential_walk() {
    let node = (prop::collection::vec(0..9usize, 0..3), 0..4u8, any::<bool>(), 0..2i64)
        .prop_map(|(inputs, host, kept, argument)| NodeCase { inputs, host, kept, argument });
    let cases = (prop::collection::vec(node, 1..9), any::<[bool; 4]>(), 0..4usize);
    let shelves: [Arc<Shelf>; 4] = Default::default();
    let executors = [Executor::inline(), Executor::with_threads(3.try_into().unwrap()).unwrap()];
    let config = ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..Default::default() };
    let checked = TestRunner::new(config).run(&cases, |(nodes, keeps, forgetful)| {
        let keepers = std::array::from_fn(|host| keeps[host].then(|| shelves[host].clone() as _));
        for executor in &executors {
            check_transport(|station| Arc::new(station), executor, &keepers, &nodes)?;
            shelves[forgetful].values().unwrap().retain(|key, _| key.0[0] % 2 == 0);
        }
        Ok(())
    });
    checked.unwrap();
}

/// A host that notes the size of each cargo.
struct Weighed(Station, Mutex<Vec<usize>>);

impl Transport for Weighed {
    fn dispatch(
        &self,
        plan: &Plan,
        cargo: Cargo,
        watcher: Option<Arc<dyn Watcher>>,
    ) -> Result<Outcome, TransportError> {
        let mut bytes = Vec::new();
        for value in cargo.known.values().chain([&cargo.input]) {
            value.encode(&mut bytes).unwrap();
        }
        self.1.lock().unwrap().push(bytes.len());
        self.0.dispatch(plan, cargo, watcher)
    }
}

/// Nodes that give their input back.
fn passing<const N: usize>(ids: [&str; N]) -> Registry {
    let mut registry = Registry::new();
    for id in ids {
        registry.insert(id, Ok);
    }
    registry
}

#[test]
fn a_chain_on_one_host_is_one_dispatch_and_takes_only_what_it_reads() {
    let mut registry = passing(["a", "b", "c", "d", "e", "join"]);
    registry.insert("large", |_| Ok("x".repeat(100 << 20).into()));
    registry.insert("small", |_| Ok(7.into()));
    let mut graph = Graph::new();
    graph.chain(["large", "small", "a", "b", "c", "d", "e", "join"]).edge("large", "join");
    let plan = Plan::placed(&graph, Placement::new().on("far", ["a", "b", "c", "d", "e"])).unwrap();
    let far = Arc::new(Weighed(Station::new("far", registry.clone()), Mutex::default()));
    let options = RunOptions::default().transport("far", far.clone());
    let output = Executor::inline().run(&plan, &registry, Value::Null, options).unwrap();
    assert_eq!(output.get("e"), Some(&7.into()));
    assert_matches!(far.1.lock().unwrap()[..], [..100]);
}

#[test]
fn an_opaque_value_stays_in_its_process() {
    let mut registry = Registry::new();
    registry.insert("other", |_| Ok(Value::Null));
    registry.insert("make", |_| Ok(Value::Opaque(Opaque::new(7))));
    registry.insert("read", |input: Value| Ok(input.travels().into()));
    let run = |graph: &Graph, far: &[&str]| {
        let plan = Plan::placed(graph, Placement::new().on("far", far.iter().copied())).unwrap();
        let station = Arc::new(Station::new("far", registry.clone()));
        let options = RunOptions::default().transport("far", station);
        Executor::inline().run(&plan, &registry, Value::Null, options)
    };
    let mut graph = Graph::from(node("make") >> node("read"));
    assert_eq!(run(&graph, &["make", "read"]).unwrap(), false.into());
    for far in ["make", "read"] {
        let error = run(&graph, &[far]).unwrap_err();
        let cannot_travel =
            matches!(error, RunError::Transport { cause: TransportError::CannotTravel(_), .. });
        assert!(cannot_travel, "with {far} afar: {error}");
    }
    let error = run(graph.chain(["make", "other"]), &["make", "other"]).unwrap_err();
    assert!(
        matches!(&error, RunError::Lost { producer, reader } if (&**producer, &**reader) == ("make", "read")),
        "{error}"
    );
}

/// The output, and the nodes that ran with their numbers of items.
fn watch(
    plan: &Plan,
    registry: &Registry,
    input: Value,
    options: RunOptions,
) -> (Value, Vec<(String, Option<usize>)>) {
    let (tell, heard) = std::sync::mpsc::channel();
    let options = options.watcher(move |fact: &Fact, _: Option<&Host>| {
        if let Fact::Ran { node, items, .. } = fact {
            tell.send((node.to_string(), *items)).unwrap();
        }
    });
    (Executor::inline().run(plan, registry, input, options).unwrap(), heard.try_iter().collect())
}

#[test]
fn a_cached_chain_runs_only_what_changed_on_whichever_host() {
    for far in [&[][..], &["c"], &["a"], &["b", "c"], &["a", "b", "c"]] {
        let mut registry = passing(["a", "b"]);
        registry.insert_with_context("c", |_, context| Ok(context.arguments().clone()));
        let graph = Graph::from(node("a") >> node("b") >> node("c"));
        let plan = Plan::placed(&graph, Placement::new().on("far", far.iter().copied())).unwrap();
        let shelf = Arc::new(Shelf::default());
        let ran = |argument: i64| {
            let mut memory = Memory::new();
            for (id, argument) in [("a", 0), ("b", 0), ("c", argument)] {
                memory.insert(id, NodeMemory::frozen(id, "").with(argument).kept());
            }
            let station = Station::new("far", registry.clone()).memory(memory.clone());
            let options = RunOptions::default().memory(memory).keeper(shelf.clone());
            let options = options.transport("far", Arc::new(station));
            let (output, ran) = watch(&plan, &registry, Value::Null, options);
            assert_eq!(output, argument.into());
            ran.into_iter().map(|(node, _)| node).collect::<String>()
        };
        assert_eq!([ran(1), ran(1), ran(2)], ["abc", "", "c"], "with {far:?} afar");
        shelf.broken.store(true, Ordering::Relaxed);
        assert_eq!(ran(2), "abc");
    }
}

#[test]
fn a_mapped_node_computes_only_its_new_items() {
    let mut registry = Registry::new();
    registry.insert("wrap", |item| Ok(vec![item].into()));
    let mut memory = Memory::new();
    memory.insert("wrap", NodeMemory::frozen("wrap", "").mapped().kept());
    let options = RunOptions::default().memory(memory).keeper(Arc::new(Shelf::default()));
    let plan = Plan::new(&node("wrap").into()).unwrap();
    for (items, computed) in [(1000, 1000), (1001, 1)] {
        let input: Vec<Value> = (0..items).map(Value::from).collect();
        let wrapped: Vec<Value> = input.iter().map(|item| vec![item.clone()].into()).collect();
        let found = watch(&plan, &registry, input.into(), options.clone());
        assert_eq!(found, (wrapped.into(), vec![("wrap".to_owned(), Some(computed))]));
    }
}

#[test]
fn what_one_device_gave_is_not_recalled_for_another() {
    let (mut registry, mut memory) = (Registry::new(), Memory::new());
    registry.insert_with_context("a", |_, context| Ok(context.device().unwrap().into()));
    memory.insert("a", NodeMemory::frozen("a", "").kept());
    let options = RunOptions::default().memory(memory).keeper(Arc::new(Shelf::default()));
    for device in ["cpu", "cuda:0"] {
        let plan = Plan::placed(&node("a").into(), Placement::new().device("a", device)).unwrap();
        assert_eq!(watch(&plan, &registry, Value::Null, options.clone()).0, device.into());
    }
}

#[test]
fn nothing_is_kept_below_a_node_that_is_not_frozen() {
    let mut memory = Memory::new();
    memory.insert("b", NodeMemory::frozen("b", "").kept());
    let options = RunOptions::default().memory(memory).keeper(Arc::new(Shelf::default()));
    let plan = Plan::new(&(node("a") >> node("b")).into()).unwrap();
    let error = Executor::inline().run(&plan, &passing(["a", "b"]), Value::Null, options);
    assert_eq!(error.unwrap_err().to_string(), r#""b" cannot be kept, because "a" is not frozen"#);
}

#[test]
fn a_cancelled_run_starts_no_further_node() {
    let (cancel, mut registry) = (Cancel::default(), Registry::new());
    let options = RunOptions::default().cancel(cancel.clone());
    registry.insert("b", |_| Err("b ran".into())).insert("a", move |input| {
        cancel.cancel();
        Ok(input)
    });
    let plan = Plan::new(&(node("a") >> node("b")).into()).unwrap();
    let error = Executor::inline().run(&plan, &registry, Value::Null, options).unwrap_err();
    assert!(matches!(error, RunError::Cancelled), "{error}");
}
