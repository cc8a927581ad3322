//! A sliding run of frames.

use std::collections::BTreeMap;

use super::{Datum, Finish, Saw, SawError};
use crate::report_int;

/// A frame's place in its [`Window`]: a minute's number, say.
pub type SeqId = i64;

/// What a [`Window`] is made of.
#[derive(Clone, Debug)]
pub struct WindowSpec<F, Q> {
    /// What errors call it.
    pub name: String,
    /// Makes the saw of a frame, from its `SeqId`.
    pub frame: F,
    /// Gives a datum's `SeqId`.
    pub sequence: Q,
    /// How many consecutive frames are kept. Zero counts as one.
    pub size: u64,
    /// How far past the newest frame a datum may be.
    pub advance_max: u64,
}

/// Keeps the newest `size` consecutive frames, each a saw that is made on demand. A frame that slides
/// out is handed to `deliver` once, in order: to be finished there, or sent to a thread that does.
///
/// ```
/// use tidemill_core::saw::{Count, Datum, Finish, Saw, Window, WindowSpec};
///
/// let (frame, sequence) = (|_| Count::default(), |datum: &Datum<(), i64>| datum.value / 60);
/// let spec = WindowSpec { name: "minutes".into(), frame, sequence, size: 2, advance_max: 10 };
/// let mut counts = Vec::new();
/// let mut window = Window::new(spec, |minute, frame: Count| Ok(counts.push((minute, frame.result()?))));
/// [5, 50, 70, 130].into_iter().try_for_each(|second| window.emit(Datum::of(second)))?;
/// assert_eq!(window.result()?, [(1, 1), (2, 1)]);
/// assert_eq!(counts, [(0, 2)]);
/// # Ok::<(), tidemill_core::saw::SawError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Window<S, F, Q, D> {
    spec: WindowSpec<F, Q>,
    deliver: D,
    frames: BTreeMap<SeqId, S>,
    newest: Option<SeqId>,
}

impl<S, F, Q, D: FnMut(SeqId, S) -> Result<(), SawError>> Window<S, F, Q, D> {
    /// A window without frames.
    pub fn new(spec: WindowSpec<F, Q>, deliver: D) -> Self {
        Window { spec, deliver, frames: BTreeMap::new(), newest: None }
    }

    /// The newest frame that has data.
    pub fn latest_frame(&self) -> Option<(SeqId, &S)> {
        self.all_frames().next_back()
    }

    /// The frames that have data, oldest first.
    pub fn all_frames(&self) -> impl DoubleEndedIterator<Item = (SeqId, &S)> {
        self.frames.iter().map(|(id, frame)| (*id, frame))
    }

    /// Slides the window until `newest` is in it, however far that is. It never slides back.
    pub fn advance_to(&mut self, newest: SeqId) -> Result<(), SawError> {
        self.newest = self.newest.max(Some(newest));
        let oldest = self.oldest();
        while let Some(frame) = self.frames.first_entry().filter(|frame| *frame.key() < oldest) {
            let (id, frame) = frame.remove_entry();
            (self.deliver)(id, frame)?;
        }
        Ok(())
    }

    fn oldest(&self) -> SeqId {
        self.newest
            .map_or(SeqId::MIN, |it| it.saturating_sub_unsigned(self.spec.size.saturating_sub(1)))
    }
}

/// An error from `deliver` comes after the datum was taken.
impl<K, V, S, F, Q, D> Saw<K, V> for Window<S, F, Q, D>
where
    S: Saw<K, V>,
    F: FnMut(SeqId) -> S,
    Q: FnMut(&Datum<K, V>) -> SeqId,
    D: FnMut(SeqId, S) -> Result<(), SawError>,
{
    #[inline]
    fn emit(&mut self, datum: Datum<K, V>) -> Result<(), SawError> {
        let id = (self.spec.sequence)(&datum);
        let last =
            self.newest.map_or(SeqId::MAX, |it| it.saturating_add_unsigned(self.spec.advance_max));
        if !(self.oldest()..=last).contains(&id) {
            report_int("tidemill_window_refused_total").add(1);
            let window = self.spec.name.clone();
            return Err(if id > last {
                SawError::TooNew { window, id }
            } else {
                SawError::TooOld { window, id }
            });
        } else if let Some(frame) = self.frames.get_mut(&id) {
            return frame.emit(datum);
        }
        let mut frame = (self.spec.frame)(id);
        frame.emit(datum)?;
        self.frames.insert(id, frame);
        self.advance_to(id)
    }
}

impl<S: Finish, F, Q, D> Finish for Window<S, F, Q, D> {
    /// The frames that had not slid out, oldest first.
    type Output = Vec<(SeqId, S::Output)>;

    fn result(self) -> Result<Self::Output, SawError> {
        self.frames.into_iter().map(|(id, frame)| Ok((id, frame.result()?))).collect()
    }
}
