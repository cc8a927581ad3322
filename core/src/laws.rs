//! The checks behind this crate's laws, for testing your own saws, journals and transports.
//!
//! Each takes its case as plain data, so any property-testing library can drive it.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use crate::journal::{Appended, Journal, Page};
use crate::plan::{NodeMemory, RunOptions, Station};
use crate::saw::{Datum, Merge, Saw};
use crate::{Executor, Graph, Keeper, Memory, Placement, Plan, Registry, Transport, Value};

/// How a law was broken.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation(pub String);

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Violation {}

/// Compares by `Debug`, which tells 0.0 from −0.0 and finds a NaN equal to itself.
fn same<T: fmt::Debug>(what: impl fmt::Debug, found: T, expected: T) -> Result<(), Violation> {
    let (found, expected) = (format!("{found:?}"), format!("{expected:?}"));
    if found == expected {
        return Ok(());
    }
    Err(Violation(format!("{what:?} gave {found}, not {expected}")))
}

/// Checks that splitting `data` changes nothing.
///
/// Each datum comes with the part that it goes to. The parts are fed to copies of `blank`, merged
/// in ascending order and as a chain in descending order, and compared with one saw fed everything.
pub fn check_saw<K, V, S>(blank: &S, data: &[(u8, Datum<K, V>)]) -> Result<(), Violation>
where
    K: Clone,
    V: Clone,
    S: Saw<K, V, Output: fmt::Debug> + Merge + Clone,
{
    let refused = |error| Violation(format!("the saw refused its input: {error}"));
    let mut whole = blank.clone();
    let mut parts = std::collections::BTreeMap::new();
    for (part, datum) in data {
        whole.emit(datum.clone()).map_err(refused)?;
        parts.entry(part).or_insert_with(|| blank.clone()).emit(datum.clone()).map_err(refused)?;
    }
    let (mut ascending, mut chained) = (blank.clone(), blank.clone());
    for part in parts.values() {
        ascending.merge(part.export()).map_err(refused)?;
    }
    for mut part in parts.into_values().rev() {
        part.merge(chained.export()).map_err(refused)?;
        chained = part;
    }
    let expected = whole.result();
    same("merging in order", &ascending.result(), &expected)?;
    same("merging as a chain", &chained.result(), &expected)
}

/// One call in a case for [`check_journal`].
#[derive(Clone, Debug)]
pub enum JournalCall {
    /// Appends where the log ends, plus `error`: a race is lost unless that is zero.
    Append {
        /// How far off the caller is.
        error: i8,
        /// What to append.
        entries: Vec<Vec<u8>>,
    },
    /// Reads a page.
    Read {
        /// The first entry wanted.
        from: u64,
        /// The page's size.
        bytes_max: usize,
    },
    /// Trims below a number.
    Trim(u64),
    /// Replaces one of the handles with a new one.
    Reopen,
}

/// Checks that a journal behaves as a vector does. `open` gives handles on one log, which starts
/// empty; two of them take the calls in turn.
pub fn check_journal<J: Journal>(
    mut open: impl FnMut() -> J,
    calls: &[JournalCall],
) -> Result<(), Violation> {
    let mut handles = [open(), open()];
    let (mut first, mut model) = (0, Vec::<Vec<u8>>::new());
    for (turn, call) in calls.iter().enumerate() {
        let (journal, end) = (&mut handles[turn % 2], model.len() as u64);
        match call {
            JournalCall::Append { error, entries } => {
                let expected = end.saturating_add_signed((*error).into());
                let slices: Vec<_> = entries.iter().map(Vec::as_slice).collect();
                let outcome = if expected == end { Appended::Done } else { Appended::Lost { end } };
                same(call, journal.compare_and_append(expected, &slices), Ok(outcome))?;
                model.extend(entries.iter().filter(|_| expected == end).cloned());
            }
            JournalCall::Read { from, bytes_max } => {
                let first = (*from).clamp(first, end);
                let held = &model[first as usize..];
                let full = |&n: &usize| held[..n].iter().map(Vec::len).sum::<usize>() >= *bytes_max;
                let entries = held[..(1..held.len()).find(full).unwrap_or(held.len())].to_vec();
                same(call, journal.read(*from, *bytes_max), Ok(Page { first, entries }))?;
            }
            JournalCall::Trim(below) => {
                same(call, journal.trim(*below), Ok(()))?;
                first = (*below).clamp(first, end);
            }
            JournalCall::Reopen => *journal = open(),
        }
        same(("bounds after", call), journal.bounds(), Ok(first..model.len() as u64))?;
    }
    Ok(())
}

/// One node in a case for [`check_transport`].
#[derive(Clone, Debug)]
pub struct NodeCase {
    /// Its inputs, each taken modulo the number of nodes before it.
    pub inputs: Vec<usize>,
    /// Modulo 4: at home, on one of two hosts, or on a third that is reached through the first.
    pub host: u8,
    /// Whether its output is kept.
    pub kept: bool,
    /// What it is built with.
    pub argument: i64,
}

/// Checks that a placed and cached run of `nodes` equals a plain sequential walk. `connect` makes
/// a transport to a station. `keepers` are home's and the three hosts', and may hold anything that
/// earlier checks have left.
pub fn check_transport(
    mut connect: impl FnMut(Station) -> Arc<dyn Transport>,
    executor: &Executor,
    keepers: &[Option<Arc<dyn Keeper>>; 4],
    nodes: &[NodeCase],
) -> Result<(), Violation> {
    let gather = |nodes: &BTreeSet<usize>, outputs: &[Value]| match nodes.first() {
        None => "input".into(),
        Some(&only) if nodes.len() == 1 => outputs[only].clone(),
        Some(_) => {
            nodes.iter().map(|&node| (node.to_string(), outputs[node].clone())).collect::<Value>()
        }
    };
    let (mut graph, mut placement, mut memory, mut registry) =
        (Graph::new(), Placement::new(), Memory::new(), Registry::new());
    let (mut outputs, mut leaves) = (Vec::new(), BTreeSet::new());
    placement.via("3", "1");
    for (number, case) in nodes.iter().enumerate() {
        let (id, inputs) = (
            number.to_string(),
            case.inputs.iter().filter_map(|input| input.checked_rem(number)).collect(),
        );
        outputs.push(vec![case.argument.into(), gather(&inputs, &outputs)].into());
        leaves = &leaves - &inputs;
        leaves.insert(number);
        inputs.iter().fold(graph.node(&*id), |graph, input| graph.edge(input.to_string(), &*id));
        placement.on((case.host % 4).to_string(), (case.host % 4 > 0).then_some(&*id));
        memory.insert(
            &*id,
            NodeMemory { kept: case.kept, ..NodeMemory::frozen("tag", "").with(case.argument) },
        );
        registry.insert_with_context(id, |input, context| {
            Ok(vec![context.arguments().clone(), input].into())
        });
    }
    let station = |host: usize| {
        let station = Station::new(host.to_string(), registry.clone()).memory(memory.clone());
        keepers[host].iter().cloned().fold(station, Station::keeper)
    };
    let third = connect(station(3));
    let options = RunOptions::default()
        .transport("1", connect(station(1).transport("3", third)))
        .transport("2", connect(station(2)));
    let options =
        keepers[0].iter().cloned().fold(options.memory(memory.clone()), RunOptions::keeper);
    let plan = Plan::placed(&graph, &placement).map_err(|error| Violation(error.to_string()))?;
    let result =
        executor.run(&plan, &registry, "input".into(), options).map_err(|error| error.to_string());
    same(format_args!("the plan\n{plan}"), result, Ok(gather(&leaves, &outputs)))
}
