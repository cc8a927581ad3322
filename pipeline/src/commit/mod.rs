//! Commits ticks, and finds the last one again.
//!
//! One append to one journal commits a tick: its binding, its watermark, the change to its state
//! and its output. Output is written only after that, and is synced before the next commit. So
//! recovery never needs old input, and has at most one tick's output to write again.

mod committer;
mod log;
mod operator;
mod record;
mod recover;
mod state;

pub(crate) use committer::Committer;
pub use operator::{CommitTicks, Decision, Finished};
pub(crate) use record::COUNT_MAX;
pub use record::Standing;
pub(crate) use recover::Share;
pub use recover::{Recovered, Restored};
pub use state::{Location, State};
