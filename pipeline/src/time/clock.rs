//! How far in event time a file has come, in a way that one stray row cannot move.
//!
//! With *m* the earlier of the two previous rows' times, a row moves the clock up to its own time
//! if that is at most an hour past *m*, and otherwise up to *m*. The first row does not move it.

use serde::{Deserialize, Serialize};

use super::{EventTime, HOUR};

/// The clock of one partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clock {
    /// The times of the last two rows, older first.
    previous: Option<[EventTime; 2]>,
    now: Option<EventTime>,
}

impl Clock {
    /// The time reached, from the second row on.
    pub fn now(&self) -> Option<EventTime> {
        self.now
    }

    /// The time of the last row.
    pub fn last_row(&self) -> Option<EventTime> {
        self.previous.map(|[_, last]| last)
    }

    /// Moves the clock as the rows of `run`, which come next, would have one by one.
    pub fn advance(&mut self, run: &ClockRun) {
        for time in run.first.into_iter().flatten() {
            self.now = self.now.max(self.previous.map(|previous| reach(previous, time)));
            self.previous = Some([self.last_row().unwrap_or(time), time]);
        }
        if let Some((previous, reached)) = run.rest {
            self.previous = Some(previous);
            self.now = self.now.max(Some(reached));
        }
    }
}

#[inline]
fn reach([older, newer]: [EventTime; 2], time: EventTime) -> EventTime {
    let earlier = older.min(newer);
    if time.saturating_sub(earlier) <= HOUR { time } else { earlier }
}

/// What consecutive rows do to a [`Clock`], worked out without knowing the rows before them.
/// Collect it from their times.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ClockRun {
    first: [Option<EventTime>; 2],
    /// The last two times, and the furthest that the rows after the first two reach.
    rest: Option<([EventTime; 2], EventTime)>,
}

impl FromIterator<EventTime> for ClockRun {
    #[inline]
    fn from_iter<I: IntoIterator<Item = EventTime>>(times: I) -> Self {
        let mut times = times.into_iter().fuse();
        let first = [times.next(), times.next()];
        let rest = first[0].zip(first[1]).map(|(a, b)| {
            times.fold(([a, b], EventTime::MIN), |(previous, reached), time| {
                ([previous[1], time], reached.max(reach(previous, time)))
            })
        });
        ClockRun { first, rest }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn clock<'a>(runs: impl IntoIterator<Item = &'a [EventTime]>) -> Clock {
        let mut clock = Clock::default();
        runs.into_iter().for_each(|run| clock.advance(&run.iter().copied().collect()));
        clock
    }

    #[test]
    fn a_stray_row_moves_nothing_and_a_real_gap_is_crossed_two_rows_later() {
        let now = |times: &[EventTime]| clock([times]).now();
        assert_eq!(now(&[9 * HOUR]), None);
        assert_eq!(now(&[1, 2, 9 * HOUR, 3]), Some(3));
        assert_eq!(now(&[1, 2, 9 * HOUR, 9 * HOUR + 1]), Some(2));
        assert_eq!(now(&[1, 2, 9 * HOUR, 9 * HOUR + 1, 9 * HOUR + 2]), Some(9 * HOUR + 2));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn runs_equal_single_rows(runs in prop::collection::vec(prop::collection::vec(0..4 * HOUR, 0..5), 0..5)) {
            prop_assert_eq!(clock(runs.iter().map(Vec::as_slice)), clock(runs.concat().chunks(1)));
        }
    }
}
