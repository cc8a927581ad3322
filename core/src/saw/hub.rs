//! Synchronous publish and subscribe within one thread.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Datum, SawError};
use crate::report_int;

/// A topic's name in a [`Hub`].
pub type TopicId = Arc<str>;

/// What a transform does with a datum: it gives any number of data, each with the number of the output
/// that it is for.
pub type TransformFn<'a, K, V> =
    Box<dyn FnMut(&Datum<K, V>, &mut dyn FnMut(usize, Datum<K, V>)) -> Result<(), SawError> + 'a>;

/// A step between topics.
pub struct TransformSpec<'a, K, V> {
    /// What errors call it.
    pub name: String,
    /// See [`TransformFn`].
    pub function: TransformFn<'a, K, V>,
    /// The topics that it hears.
    pub inputs: Vec<TopicId>,
    /// The topics that it publishes to.
    pub outputs: Vec<TopicId>,
}

/// A [`TransformSpec`] that a hub has taken.
pub struct Transform<'a, K, V> {
    name: String,
    function: TransformFn<'a, K, V>,
    outputs: Vec<usize>,
}

/// Hands each datum to the subscribers and transforms of its topic, in the order in which they were
/// added. What a transform gives is delivered before the next subscriber hears the datum.
///
/// ```
/// use tidemill_core::saw::{Count, Datum, Finish, Hub, Saw, TransformSpec};
///
/// let (mut words, mut hub) = (Count::default(), Hub::<(), String>::new());
/// hub.subscribe("words", |datum| words.emit(datum.clone()));
/// hub.transform(TransformSpec::expand("split", "lines", "words", |line: &Datum<(), String>| {
///     Vec::from_iter(line.value.split(' ').map(|word| Datum::of(word.to_owned())))
/// }))?;
/// hub.publish("lines", Datum::of("tide and mill".to_owned()))?;
/// drop(hub);
/// assert_eq!(words.result()?, 3);
/// # Ok::<(), tidemill_core::saw::SawError>(())
/// ```
pub struct Hub<'a, K, V> {
    topics: HashMap<TopicId, usize>,
    /// For each topic, who hears it. A subscriber is a transform without outputs.
    hearers: Vec<Vec<usize>>,
    transforms: Vec<Transform<'a, K, V>>,
    /// Data on their way, each with its topic and its next hearer. The last is first.
    pending: Vec<(usize, usize, Datum<K, V>)>,
    given: Vec<(usize, Datum<K, V>)>,
    unheard: u64,
}

impl<'a, K, V> TransformSpec<'a, K, V> {
    /// From one topic to another. An `Option` filters, and an array of one maps.
    pub fn expand<I: IntoIterator<Item = Datum<K, V>>>(
        name: &str,
        input: &str,
        output: &str,
        mut expand: impl FnMut(&Datum<K, V>) -> I + 'a,
    ) -> Self {
        let function: TransformFn<'a, K, V> = Box::new(move |datum, give| {
            expand(datum).into_iter().for_each(|datum| give(0, datum));
            Ok(())
        });
        TransformSpec {
            name: name.to_owned(),
            function,
            inputs: vec![input.into()],
            outputs: vec![output.into()],
        }
    }
}

impl<K, V> Default for Hub<'_, K, V> {
    fn default() -> Self {
        let (topics, hearers, transforms, pending, given, unheard) = Default::default();
        Hub { topics, hearers, transforms, pending, given, unheard }
    }
}

impl<'a, K, V> Hub<'a, K, V> {
    /// A hub without topics.
    pub fn new() -> Self {
        Hub::default()
    }

    /// Has `hear` called with each datum of `topic`.
    pub fn subscribe(
        &mut self,
        topic: &str,
        mut hear: impl FnMut(&Datum<K, V>) -> Result<(), SawError> + 'a,
    ) {
        let (topic, function) =
            (self.topic(topic), Box::new(move |datum: &_, _: &mut dyn FnMut(_, _)| hear(datum)));
        self.hearers[topic].push(self.transforms.len());
        self.transforms.push(Transform { name: String::new(), function, outputs: Vec::new() });
    }

    /// Adds a transform, unless a datum could then come back to a topic that it has been on.
    pub fn transform(&mut self, spec: TransformSpec<'a, K, V>) -> Result<(), SawError> {
        let TransformSpec { name, function, inputs, outputs } = spec;
        let [inputs, outputs] =
            [inputs, outputs].map(|names| Vec::from_iter(names.iter().map(|it| self.topic(it))));
        let (mut unseen, mut seen) = (outputs.clone(), vec![false; self.hearers.len()]);
        while let Some(topic) = unseen.pop() {
            if inputs.contains(&topic) {
                return Err(SawError::Cycle(name));
            } else if !std::mem::replace(&mut seen[topic], true) {
                unseen.extend(
                    self.hearers[topic].iter().flat_map(|&it| &self.transforms[it].outputs),
                );
            }
        }
        inputs.into_iter().for_each(|topic| self.hearers[topic].push(self.transforms.len()));
        self.transforms.push(Transform { name, function, outputs });
        Ok(())
    }

    /// Returns once all have heard `datum`, and all that came of it. The first error ends that.
    pub fn publish(&mut self, topic: &str, datum: Datum<K, V>) -> Result<(), SawError> {
        let Some(&topic) = self.topics.get(topic) else {
            self.count_unheard();
            return Ok(());
        };
        self.pending.clear();
        self.pending.push((topic, 0, datum));
        while let Some((topic, next, datum)) = self.pending.last_mut() {
            let Some(&hearer) = self.hearers[*topic].get(*next) else {
                if self.pending.pop().is_some_and(|(_, heard, _)| heard == 0) {
                    self.count_unheard();
                }
                continue;
            };
            *next += 1;
            let Transform { name, function, outputs } = &mut self.transforms[hearer];
            self.given.clear();
            function(datum, &mut |output, datum| self.given.push((output, datum)))?;
            while let Some((output, datum)) = self.given.pop() {
                let absent =
                    || SawError::Other(format!("the transform {name:?} has no output {output}"));
                self.pending.push((*outputs.get(output).ok_or_else(absent)?, 0, datum));
            }
        }
        Ok(())
    }

    /// How many data were published to a topic that nobody hears.
    pub fn unheard(&self) -> u64 {
        self.unheard
    }

    fn count_unheard(&mut self) {
        self.unheard += 1;
        report_int("tidemill_hub_unheard_total").add(1);
    }

    fn topic(&mut self, name: &str) -> usize {
        let topic = *self.topics.entry(name.into()).or_insert(self.hearers.len());
        self.hearers.resize(self.topics.len(), Vec::new());
        topic
    }
}
