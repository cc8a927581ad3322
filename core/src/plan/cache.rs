//! Works out keys before anything runs, and recalls and keeps by them.
//!
//! A key is a hash of a node's identity, arguments, state and device and of its inputs' keys, down
//! to the content of the graph's input. So it is the same in every process. **This is a stored
//! format.**

use std::sync::Arc;

use super::{Keeper, Key, Keys, NodeMemory, Placement, Plan, RunError, Step};
use crate::Value;

/// A keeper, and how values become keys under its hash.
#[derive(Clone)]
pub(super) struct Hasher(pub(super) Arc<dyn Keeper>);

impl Hasher {
    /// `None` if `value` has no bytes.
    fn hash(&self, domain: u8, value: &Value, keys: &[Key]) -> Option<Key> {
        let mut bytes = vec![domain];
        value.encode(&mut bytes).ok()?;
        bytes.extend(keys.iter().flat_map(|key| key.0));
        Some(self.0.hash(&bytes))
    }

    /// The keys of `value` by its content: of each item, if it is a list and they are wanted.
    pub(super) fn content(&self, value: &Value, per_item: bool) -> Option<Keys> {
        match value {
            Value::List(items) if per_item => items
                .iter()
                .map(|item| self.hash(0, item, &[]))
                .collect::<Option<_>>()
                .map(Keys::PerItem),
            _ => self.hash(0, value, &[]).map(Keys::One),
        }
    }

    /// The keys of a node's output, from those of its inputs and their producers' names.
    pub(super) fn output(
        &self,
        memory: &NodeMemory,
        device: Option<&str>,
        inputs: &[(&str, &Keys)],
    ) -> Option<Keys> {
        let mut inputs = inputs.to_vec();
        inputs.sort_unstable_by_key(|&(name, _)| name);
        // Only a node with several inputs sees their names.
        let names = inputs.iter().filter(|_| inputs.len() > 1).map(|&(name, _)| name.into());
        let node = [
            Value::Text(memory.identity.clone()),
            memory.arguments.clone(),
            Value::Text(memory.state.clone()?),
            device.map_or(Value::Null, Value::from),
        ];
        let node = self.hash(1, &node.into_iter().chain(names).collect::<Vec<_>>().into(), &[])?;
        let call = |over_list: bool, keys: &[Key]| {
            self.hash(2, &over_list.into(), &[&[node], keys].concat())
        };
        match inputs[..] {
            [(_, Keys::PerItem(items))] if memory.mapped => items
                .iter()
                .map(|item| call(false, &[*item]))
                .collect::<Option<_>>()
                .map(Keys::PerItem),
            _ => {
                let whole = |(_, keys): &(&str, &Keys)| match keys {
                    Keys::One(key) => Some(*key),
                    Keys::PerItem(items) => self.hash(3, &Value::Null, items),
                };
                call(memory.mapped, &inputs.iter().map(whole).collect::<Option<Vec<_>>>()?)
                    .map(Keys::One)
            }
        }
    }
}

/// The keys of each step that leads to a kept one. `given` has the steps whose outputs came with
/// the run, and any keys that came with those.
pub(super) fn keys(
    plan: &Plan,
    placement: &Placement,
    memories: &[Option<&NodeMemory>],
    given: &[Option<(&Value, Option<&Keys>)>],
    input: &Value,
    hasher: Option<&Hasher>,
) -> Result<Vec<Option<Keys>>, RunError> {
    let steps = plan.steps();
    let mut leads_to: Vec<Option<usize>> =
        (0..steps.len()).map(|step| memories[step].filter(|m| m.kept).map(|_| step)).collect();
    for (step, Step { node, inputs }) in
        steps.iter().enumerate().rev().filter(|&(step, _)| given[step].is_none())
    {
        let Some(kept) = leads_to[step] else { continue };
        if memories[step].is_none_or(|memory| memory.state.is_none()) {
            return Err(RunError::NotFrozen {
                kept: steps[kept].node.clone(),
                unfrozen: node.clone(),
            });
        }
        inputs.iter().for_each(|&input| leads_to[input] = leads_to[input].or(Some(kept)));
    }
    let (mut keys, mut of_input) = (vec![None; steps.len()], [None, None]);
    for (step, Step { node, inputs }) in
        steps.iter().enumerate().filter(|&(step, _)| leads_to[step].is_some())
    {
        let Some(hasher) = hasher else { break };
        let device = placement.device_of(node);
        keys[step] = match (given[step], memories[step]) {
            (Some((value, keys)), _) => keys.cloned().or_else(|| hasher.content(value, false)),
            (None, Some(memory)) if inputs.is_empty() => {
                let content = of_input[usize::from(memory.mapped)]
                    .get_or_insert_with(|| hasher.content(input, memory.mapped));
                content.as_ref().and_then(|content| hasher.output(memory, device, &[("", content)]))
            }
            (None, memory) => {
                let named =
                    inputs.iter().map(|&input| Some((&*steps[input].node, keys[input].as_ref()?)));
                memory
                    .zip(named.collect::<Option<Vec<_>>>())
                    .and_then(|(memory, inputs)| hasher.output(memory, device, &inputs))
            }
        };
    }
    Ok(keys)
}
