//! The three kinds of window, as panes: stretches of time whose rows all share their windows. Rows
//! are folded once, by pane, and windows are put together from panes when they close.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{DAY, EventTime, TimeZone, Tumble, WindowSize};

/// How rows fall into windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Windowing {
    /// One after another.
    Tumble(WindowSize),
    /// Overlapping: one of `size` starts at every `slide`.
    Hop {
        /// From one start to the next.
        slide: WindowSize,
        /// From a start to its end.
        size: WindowSize,
    },
    /// For each key, from a row until so many microseconds pass without another.
    Session(i64),
}

impl Windowing {
    /// The longest that a window lasts after one of its rows.
    pub fn reach(self) -> Duration {
        let (Windowing::Tumble(size) | Windowing::Hop { size, .. }) = self else {
            return Duration::from_micros(self.grid().micros_max().unsigned_abs());
        };
        Duration::from_micros(size.micros_max().unsigned_abs())
    }

    fn grid(self) -> WindowSize {
        match self {
            Windowing::Tumble(grid) | Windowing::Hop { slide: grid, .. } => grid,
            Windowing::Session(gap) => WindowSize::Micros(gap),
        }
    }
}

/// A pane, as a row finds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pane {
    /// What its groups are kept under. It is not needed once the windows up to this time have closed.
    pub id: EventTime,
    /// The row is late once the watermark has reached this.
    pub late_from: EventTime,
}

/// Finds the pane of a time, and the windows of a pane.
#[derive(Clone, Debug)]
pub struct Panes {
    windowing: Windowing,
    grid: Tumble,
    /// Neighbouring rows mostly share their pane.
    last: (Range<EventTime>, Pane),
}

impl Panes {
    /// Panes in `zone`, or why there can be none.
    pub fn new(windowing: Windowing, zone: TimeZone) -> Result<Panes, &'static str> {
        let windowing = match windowing {
            // Or else the last of a day on which clocks change would overlap the next.
            Windowing::Hop { slide, size } if slide == size => Windowing::Tumble(size),
            other => other,
        };
        let tumble = |size, zone| {
            Tumble::new(size, zone).ok_or("a window lasts from a microsecond to a thousand years")
        };
        if let Windowing::Hop { slide, size } = windowing {
            tumble(size, TimeZone::UTC)?;
            if matches!(slide, WindowSize::Months(_)) != matches!(size, WindowSize::Months(_)) {
                return Err("the slide and the size must both be in months, or neither");
            } else if slide.micros_max() > size.micros_max() {
                return Err("the slide comes first, and cannot be longer than the size");
            } else if size.micros_max() / slide.micros_max().max(1) > 100_000 {
                return Err("at most 100,000 windows can overlap");
            }
        }
        // A session's panes must be no longer than its gap, even on a day of 25 hours.
        let zone = if matches!(windowing, Windowing::Session(_)) { TimeZone::UTC } else { zone };
        Ok(Panes {
            windowing,
            grid: tumble(windowing.grid(), zone)?,
            last: (0..0, Pane { id: 0, late_from: 0 }),
        })
    }

    /// What it was made for.
    pub fn windowing(&self) -> Windowing {
        self.windowing
    }

    /// The pane of a row at `time`.
    #[inline]
    pub fn of(&mut self, time: EventTime) -> Pane {
        if !self.last.0.contains(&time) {
            self.last = self.find(time);
        }
        match self.windowing {
            // Any earlier row might belong to a session that has been written.
            Windowing::Session(_) => Pane { late_from: time + 1, ..self.last.1 },
            _ => self.last.1,
        }
    }

    fn find(&mut self, time: EventTime) -> (Range<EventTime>, Pane) {
        let slot = self.grid.window(time);
        let Windowing::Hop { .. } = self.windowing else {
            return (slot.clone(), Pane { id: slot.end, late_from: slot.end });
        };
        let starts = self.grid.window(self.shift(time, -1));
        let (last_end, next_end) = (self.shift(starts.start, 1), self.shift(starts.end, 1));
        let pane = slot.start.max(last_end)..slot.end.min(next_end);
        (pane.clone(), Pane { id: self.shift(pane.start, 1), late_from: next_end })
    }

    /// The start of the tumbling or hopping window that ends at `end`.
    pub fn start(&mut self, end: EventTime) -> EventTime {
        match self.windowing {
            Windowing::Hop { .. } => self.shift(end, -1),
            _ => self.grid.window(end - 1).start,
        }
    }

    /// The first end of a tumbling or hopping window that is later than `time`.
    pub(crate) fn next_end(&mut self, time: EventTime) -> EventTime {
        self.of(time).late_from
    }

    /// The ids of the panes of the hopping window that ends at `end`.
    pub(crate) fn within(&self, end: EventTime) -> Range<EventTime> {
        end..self.shift(end, 1)
    }

    /// Moves by one hopping window's size. Whole days and months are the calendar's.
    pub(crate) fn shift(&self, time: EventTime, direction: i64) -> EventTime {
        match self.windowing {
            Windowing::Hop { size: WindowSize::Months(months), .. } => self
                .grid
                .midnight_after(time, jiff::Span::new().months(direction * i64::from(months))),
            Windowing::Hop { slide: WindowSize::Micros(slide), size: WindowSize::Micros(size) } => {
                match slide % DAY + size % DAY {
                    0 => self
                        .grid
                        .midnight_after(time, jiff::Span::new().days(direction * size / DAY)),
                    _ => time.saturating_add(direction * size),
                }
            }
            _ => time,
        }
    }
}
