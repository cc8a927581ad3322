//! Event-time windows of mergeable saws, across workers.
//!
//! Each worker folds its rows into [`Groups`]. Their exports, never rows, go to the worker that
//! owns the key's shard. An owner keeps exports as the bytes that they came in, and merges them
//! only when they pile up or their window closes. The same bytes are what a commit stores.

mod closing;
mod groups;
mod lines;
mod operator;
mod print;
mod shards;
mod sort;
mod wire;

pub use closing::Extent;
pub use groups::{Groups, SawColumn};
pub use lines::{Lines, Selection};
pub use operator::{Closed, Offer, Partial, Verdict, Windows};
pub(crate) use print::Key;
pub use shards::Piece;
pub(crate) use wire::{SHARDS, entries, owner, split_by_owner};

use crate::JobError;
use crate::time::Panes;

/// What windows hold, and how they are written.
pub trait Aggregation: 'static {
    /// The saws of each group.
    type Saws: SawColumn;

    /// A column with no saws in it yet.
    fn saws(&self) -> Self::Saws;

    /// The panes that groups are kept by. Without any, each id is the end of a window of its own.
    fn panes(&self) -> Option<Panes> {
        None
    }

    /// The times in the group at `slot`. It is asked only of sessions.
    fn extent(&self, _saws: &Self::Saws, _slot: usize) -> Extent {
        Extent::default()
    }

    /// Which of the lines are written, by the [ranks](Lines::rank) that each must then have.
    fn selection(&self) -> Selection {
        Selection::default()
    }

    /// Appends bytes that sort as `key` should. No two keys may give the same bytes.
    fn sort_key(&self, key: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(key);
    }

    /// Finishes the groups of closed windows, and writes a line for each slot in `order` that is
    /// to have one.
    fn write(
        &mut self,
        groups: &mut Groups<Self::Saws>,
        order: &[u32],
        lines: &mut Lines,
    ) -> Result<(), JobError>;
}
