//! The state of a run: which sequences may start, and the values that still have a reader.

use std::mem;

use super::{Plan, RunError};
use crate::Value;

/// A value, and how many readers have yet to take it.
#[derive(Clone, Default)]
pub(super) struct Shared {
    pub(super) value: Value,
    pub(super) readers: usize,
}

impl Shared {
    pub(super) fn take(&mut self) -> Value {
        self.readers = self.readers.saturating_sub(1);
        if self.readers == 0 { mem::take(&mut self.value) } else { self.value.clone() }
    }
}

#[derive(Default)]
pub(super) struct Board {
    pub(super) input: Shared,
    /// By step.
    pub(super) outputs: Vec<Shared>,
    /// By sequence, how many others it still waits for.
    waiting: Vec<usize>,
    pub(super) ready: Vec<usize>,
    pub(super) running: usize,
    pub(super) helpers: usize,
    pub(super) caller_waits: bool,
    pub(super) error: Option<RunError>,
}

impl Board {
    pub(super) fn new(plan: &Plan, input: Shared, outputs: Vec<Shared>) -> Board {
        let mut waiting = vec![0; plan.sequences().len()];
        plan.sequences()
            .iter()
            .flat_map(|sequence| &sequence.readers)
            .for_each(|&reader| waiting[reader] += 1);
        let ready = (0..waiting.len()).rev().filter(|&sequence| waiting[sequence] == 0).collect();
        Board { input, outputs, waiting, ready, ..Board::default() }
    }

    /// What a node with these `inputs` is called with.
    pub(super) fn gather(&mut self, plan: &Plan, inputs: &[usize]) -> Value {
        match *inputs {
            [] => self.input.take(),
            [only] => self.outputs[only].take(),
            _ => inputs
                .iter()
                .map(|&step| (plan.steps()[step].node.clone(), self.outputs[step].take()))
                .collect(),
        }
    }

    /// Lets the sequences start that waited only for this one.
    pub(super) fn release(&mut self, plan: &Plan, sequence: usize) {
        for &reader in plan.sequences()[sequence].readers.iter().rev() {
            self.waiting[reader] -= 1;
            if self.waiting[reader] == 0 {
                self.ready.push(reader);
            }
        }
    }
}
