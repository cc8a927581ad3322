//! A run's dealings with its keeper. A keeper that fails costs time, and never the result.

use super::{Run, contained};
use crate::Value;
use crate::plan::{Fact, Keeper, KeeperError, Key, Keys};

impl Run {
    /// The keys of a step whose output is to be kept.
    pub(super) fn kept_keys(&self, step: usize) -> Option<&Keys> {
        self.keys(step).filter(|_| self.memory(step).is_some_and(|memory| memory.kept))
    }

    /// A step's whole output.
    pub(super) fn recall(&self, step: usize) -> Option<Value> {
        let (value, items) = match self.kept_keys(step)? {
            Keys::One(key) => (self.recall_one(step, key)?, None),
            Keys::PerItem(keys) => (
                keys.iter()
                    .map(|key| self.recall_one(step, key))
                    .collect::<Option<Vec<_>>>()?
                    .into(),
                Some(keys.len()),
            ),
        };
        self.tell(|| Fact::Recalled { node: self.node(step), items });
        Some(value)
    }

    pub(super) fn keep(&self, step: usize, output: &Value) {
        let items = match (self.kept_keys(step), output) {
            (Some(Keys::One(key)), _) if self.keep_one(step, key, output) => None,
            (Some(Keys::PerItem(keys)), Value::List(items)) => Some(
                keys.iter()
                    .zip(items.iter())
                    .filter(|(key, item)| self.keep_one(step, key, item))
                    .count(),
            ),
            _ => return,
        };
        self.tell(|| Fact::Kept { node: self.node(step), items });
    }

    /// The keys of a mapped step's outputs. Unless they were known in advance, they follow from
    /// the content of each item.
    pub(super) fn item_keys(&self, step: usize, input: &Value) -> Option<Vec<Key>> {
        let (hasher, memory) =
            (self.hasher.as_ref()?, self.memory(step).filter(|memory| memory.kept)?);
        let device = self.placement().device_of(&self.plan.steps()[step].node);
        let by_content = || {
            contained(|| hasher.output(memory, device, &[("", &hasher.content(input, true)?)]))
                .ok()?
        };
        match self
            .keys(step)
            .filter(|keys| matches!(keys, Keys::PerItem(_)))
            .cloned()
            .or_else(by_content)?
        {
            Keys::PerItem(keys) => Some(keys),
            Keys::One(_) => None,
        }
    }

    pub(super) fn recall_one(&self, step: usize, key: &Key) -> Option<Value> {
        self.ask(step, |keeper| keeper.recall(key))?
    }

    pub(super) fn keep_one(&self, step: usize, key: &Key, value: &Value) -> bool {
        value.travels() && self.ask(step, |keeper| keeper.keep(key, value)).is_some()
    }

    fn ask<T>(
        &self,
        step: usize,
        call: impl FnOnce(&dyn Keeper) -> Result<T, KeeperError>,
    ) -> Option<T> {
        let keeper = self.options.keeper.as_deref()?;
        let answer = contained(|| call(keeper).map_err(|error| error.to_string())).flatten();
        answer
            .map_err(|reason| self.tell(|| Fact::KeeperFailed { node: self.node(step), reason }))
            .ok()
    }
}
