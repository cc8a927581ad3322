//! Runs a chain of nodes on this thread.

use std::ops::Range;
use std::sync::MutexGuard;
use std::time::Instant;

use super::{Run, Worked, contained};
use crate::plan::board::Board;
use crate::plan::{Context, Fact, NodeError, RunError};
use crate::{Value, lock};

impl Run {
    pub(super) fn run_here<'a>(
        &'a self,
        mut board: MutexGuard<'a, Board>,
        mut steps: Range<usize>,
    ) -> Worked<'a> {
        while let Some(first) = steps.find(|&step| self.runs[step]) {
            // A value passes straight to the next step, unless something else wants it too.
            let mut last = first;
            while last + 1 < steps.end && self.runs[last + 1] && board.outputs[last].readers == 1 {
                last += 1;
            }
            let input = board.gather(&self.plan, &self.plan.steps()[first].inputs);
            drop(board);
            let outcome = (first..=last).try_fold(input, |value, step| self.step(step, value));
            (board, steps.start) = (lock(&self.board), last + 1);
            match outcome {
                Ok(output) => board.outputs[last].value = output,
                Err(error) => return (board, Err(error)),
            }
        }
        (board, Ok(()))
    }

    fn step(&self, step: usize, input: Value) -> Result<Value, RunError> {
        let started = self.options.watcher.as_ref().map(|_| Instant::now());
        let ran = |items| {
            self.tell(|| Fact::Ran {
                node: self.node(step),
                items,
                elapsed: started.map(|at| at.elapsed()).unwrap_or_default(),
            })
        };
        if !self.memory(step).is_some_and(|memory| memory.mapped) {
            let output = self.call(step, input)?;
            ran(None);
            self.keep(step, &output);
            return Ok(output);
        }
        let Value::List(items) = &input else {
            return Err(self.fail(step, "it maps over items, and its input is no list".into()));
        };
        let (keys, mut outputs) = (self.item_keys(step, &input), Vec::with_capacity(items.len()));
        let (mut called, mut kept) = (0, 0);
        for (index, item) in items.iter().enumerate() {
            let key = keys.as_ref().and_then(|keys| keys.get(index));
            outputs.push(match key.and_then(|key| self.recall_one(step, key)) {
                Some(output) => output,
                None => {
                    // Kept at once, so that a failure costs only the items after it.
                    let output = self.call(step, item.clone())?;
                    (called, kept) = (
                        called + 1,
                        kept + usize::from(
                            key.is_some_and(|key| self.keep_one(step, key, &output)),
                        ),
                    );
                    output
                }
            });
        }
        (called < items.len()).then(|| {
            self.tell(|| Fact::Recalled {
                node: self.node(step),
                items: Some(items.len() - called),
            })
        });
        (called > 0 || items.is_empty()).then(|| ran(Some(called)));
        (kept > 0).then(|| self.tell(|| Fact::Kept { node: self.node(step), items: Some(kept) }));
        Ok(outputs.into())
    }

    fn call(&self, step: usize, input: Value) -> Result<Value, RunError> {
        let id = &self.plan.steps()[step].node;
        let node = self.nodes[step]
            .as_ref()
            .filter(|_| !self.cancel.is_cancelled())
            .ok_or(RunError::Cancelled)?;
        let context = Context {
            node: id,
            cancel: &self.cancel,
            placement: self.placement(),
            memory: self.options.memory.as_deref(),
        };
        match contained(|| node.call(input, &context)) {
            // A node that stopped early may have given part of an answer, which must not be kept.
            _ if self.cancel.is_cancelled() => Err(RunError::Cancelled),
            Ok(output) => output.map_err(|cause| self.fail(step, cause)),
            Err(panic) => Err(self.fail(step, panic.into())),
        }
    }

    fn fail(&self, step: usize, cause: NodeError) -> RunError {
        self.tell(|| Fact::Failed { node: self.node(step), reason: cause.to_string() });
        RunError::Failed { node: self.node(step), host: None, cause }
    }
}
