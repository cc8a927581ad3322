//! What was sent, and what each listener has stored: lists, too simple to be wrong.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::READERS;
use crate::{Epoch, Gap, Position, WaitError};

/// How often each kind of event was seen, to show that the simulation reaches them all.
pub(super) type Tally = BTreeMap<&'static str, u64>;
pub(super) const TALLIED: usize = 9;

/// What a listener has heard.
pub(super) enum Heard {
    Message(Position, Vec<u8>),
    Gap(Gap),
}

#[derive(Default)]
pub(super) struct Model {
    may_have_gaps: bool,
    pub(super) sent: HashMap<Epoch, Vec<Vec<u8>>>,
    /// How many messages of an epoch were said to be durable, or were delivered.
    pub(super) promised: HashMap<Epoch, u64>,
    /// By the reader's name.
    pub(super) watermarks: HashMap<String, Position>,
    committed: HashSet<(String, Position)>,
    /// Everything that any listener was shown, committed or not.
    shown: HashSet<Vec<u8>>,
    said_unhandled: Vec<Vec<u8>>,
    pub(super) tally: Tally,
}

impl Model {
    pub(super) fn new(may_have_gaps: bool) -> Model {
        Model { may_have_gaps, ..Model::default() }
    }

    pub(super) fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    pub(super) fn count_if(&mut self, has_happened: bool, what: &'static str) {
        if has_happened {
            self.count(what);
        }
    }

    pub(super) fn promise(&mut self, position: Position) {
        let promised = self.promised.entry(position.epoch).or_default();
        *promised = position.next().number.max(*promised);
    }

    pub(super) fn show(&mut self, position: Position, message: &[u8]) {
        assert_eq!(self.sent[&position.epoch][position.number as usize], message);
        self.shown.insert(message.to_vec());
    }

    pub(super) fn commit(&mut self, reader: &str, heard: Vec<Heard>, watermark: Position) {
        let mut next = self.watermarks.insert(reader.to_owned(), watermark).unwrap_or(watermark);
        for heard in heard {
            match heard {
                Heard::Message(position, message) => {
                    assert_eq!(position, next, "a message is out of order, missing or repeated");
                    self.show(position, &message);
                    self.committed.insert((reader.to_owned(), position));
                    self.count("messages handled");
                    next = position.next();
                }
                Heard::Gap(Gap { expected, resumes_at }) => {
                    assert!(
                        self.may_have_gaps && expected == next && resumes_at.epoch != next.epoch
                    );
                    self.count("gaps");
                    next = resumes_at;
                }
            }
        }
        assert_eq!(next, watermark);
    }

    pub(super) fn resolve(
        &mut self,
        queue: &str,
        position: Position,
        message: Vec<u8>,
        outcome: Result<(), WaitError>,
    ) {
        match outcome {
            Ok(()) => READERS.iter().filter(|(of, _)| *of == queue).for_each(|(_, reader)| {
                let is_handled = self.committed.contains(&(reader.to_string(), position));
                assert!(is_handled, "a receipt has resolved before {reader} handled its message");
            }),
            Err(WaitError::Cancelled { may_have_been_handled }) => {
                assert!(self.may_have_gaps);
                self.count("receipts cancelled");
                self.said_unhandled.extend((!may_have_been_handled).then_some(message));
            }
            Err(_) => {}
        }
    }

    pub(super) fn check_cancelled(&self) {
        assert!(!self.said_unhandled.iter().any(|message| self.shown.contains(message)));
    }
}
