//! Jobs that feed each other through the catalog: a topic as a source, and as a sink.
//!
//! With a state at both ends, each result is handled once. The publisher commits a tick before it
//! publishes it, and its topic passes over what a restart writes again. The reader commits its place
//! in the topic with its own tick, and acknowledges only then.

mod absent;
mod place;
mod sink;
mod source;

use std::sync::Arc;
use std::task::{Wake, Waker};

pub use place::placed;
use serde::{Deserialize, Serialize};
pub use sink::TopicSink;
pub use source::{TopicFeed, TopicSource, TopicState};

use crate::job::Control;
use crate::time::{EventTime, Panes, TimeZone, Windowing};

/// What the topic of a windowed query says about itself, as JSON. Its time is each row's window's end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Windows {
    /// The columns that hold the start and the end of a row's window.
    pub(crate) starts: Vec<String>,
    pub(crate) ends: Vec<String>,
    pub(crate) windowing: Windowing,
    pub(crate) timezone: String,
}

impl Windows {
    /// The least value that `column` can still have, once all windows that end before `next_end` have
    /// come. `None` if the column is no bound of the windows.
    fn least(&self, column: &str, next_end: EventTime) -> Option<EventTime> {
        let is_among =
            |names: &[String]| names.iter().any(|name| name.eq_ignore_ascii_case(column));
        if is_among(&self.ends) || (is_among(&self.starts) && next_end == EventTime::MIN) {
            return Some(next_end);
        }
        let zone = TimeZone::get(&self.timezone).ok().filter(|_| is_among(&self.starts))?;
        let mut panes = Panes::new(self.windowing, zone).ok()?;
        let end = panes.next_end(next_end - 1);
        // A session that is still open may have begun at any time.
        Some(if matches!(self.windowing, Windowing::Session(_)) {
            EventTime::MIN
        } else {
            panes.start(end)
        })
    }
}

struct Rouse(Control);

impl Wake for Rouse {
    fn wake(self: Arc<Self>) {
        self.0.wake();
    }
}

fn waker(control: &Control) -> Waker {
    Arc::new(Rouse(control.clone())).into()
}
