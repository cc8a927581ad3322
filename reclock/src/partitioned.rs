//! A source time for many partitions, including ones that have yet to appear.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::{Bound, RangeBounds};

use serde::{Deserialize, Serialize};
use timely::progress::timestamp::Refines;
use timely::progress::{PathSummary, Timestamp};
use timely::{ExchangeData, PartialOrder};

/// An offset in every partition of a range.
///
/// A record's time names one partition. A frontier also names the ranges between the known ones,
/// at the first offset, which is what lets a partition appear there later.
///
/// ```
/// use tidemill_reclock::Partitioned;
/// use timely::PartialOrder;
///
/// let frontier = Partitioned::frontier([('a', 7u64)]);
/// let may_come = |time| frontier.iter().any(|element| element.less_equal(&time));
/// assert!(!may_come(Partitioned::single('a', 6)));
/// assert!(may_come(Partitioned::single('a', 7)));
/// assert!(may_come(Partitioned::single('z', 0)));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Partitioned<P, O> {
    lower: Edge<P>,
    upper: Edge<P>,
    offset: O,
}

/// A cut between partitions.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
enum Edge<P> {
    First,
    At(P, Side),
    Last,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
enum Side {
    Before,
    After,
}

impl<P: Clone + Ord, O> Partitioned<P, O> {
    /// `offset` in one partition.
    pub fn single(partition: P, offset: O) -> Self {
        Partitioned::range(partition.clone()..=partition, offset)
    }

    /// `offset` in each of `partitions`.
    pub fn range(partitions: impl RangeBounds<P>, offset: O) -> Self {
        let edge = |bound: Bound<&P>, inside, outside, unbounded| match bound {
            Bound::Included(partition) => Edge::At(partition.clone(), inside),
            Bound::Excluded(partition) => Edge::At(partition.clone(), outside),
            Bound::Unbounded => unbounded,
        };
        Partitioned {
            lower: edge(partitions.start_bound(), Side::Before, Side::After, Edge::First),
            upper: edge(partitions.end_bound(), Side::After, Side::Before, Edge::Last),
            offset,
        }
    }

    /// The frontier with these next offsets, and every other partition at its start.
    pub fn frontier(offsets: impl IntoIterator<Item = (P, O)>) -> Vec<Self>
    where
        O: Timestamp,
    {
        let (mut frontier, mut after) = (Vec::new(), Bound::Unbounded);
        for (partition, offset) in BTreeMap::from_iter(offsets) {
            let gap = (after, Bound::Excluded(partition.clone()));
            frontier.push(Partitioned::range(gap, O::minimum()));
            frontier.push(Partitioned::single(partition.clone(), offset));
            after = Bound::Excluded(partition);
        }
        frontier.push(Partitioned::range((after, Bound::Unbounded), O::minimum()));
        frontier
    }

    /// The partition, if the range is a single one.
    pub fn partition(&self) -> Option<&P> {
        match (&self.lower, &self.upper) {
            (Edge::At(first, Side::Before), Edge::At(last, Side::After)) if first == last => {
                Some(first)
            }
            _ => None,
        }
    }

    /// The offset.
    pub fn offset(&self) -> &O {
        &self.offset
    }
}

impl<P: Ord, O: PartialOrder> PartialOrder for Partitioned<P, O> {
    /// A time precedes those in its range at later offsets.
    #[inline]
    fn less_equal(&self, other: &Self) -> bool {
        self.offset.less_equal(&other.offset)
            && self.lower <= other.lower
            && other.upper <= self.upper
    }
}

impl<P: Ord, O: Ord> Ord for Partitioned<P, O> {
    /// Extends the partial order, as timely requires: wider ranges sort first.
    fn cmp(&self, other: &Self) -> Ordering {
        let ours = (&self.lower, Reverse(&self.upper), &self.offset);
        ours.cmp(&(&other.lower, Reverse(&other.upper), &other.offset))
    }
}

impl<P: Ord, O: Ord> PartialOrd for Partitioned<P, O> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<P: ExchangeData + Clone + Ord + Debug, O: Timestamp> Timestamp for Partitioned<P, O> {
    type Summary = ();

    fn minimum() -> Self {
        Partitioned::range(.., O::minimum())
    }
}

impl<P: Clone, O: Clone> PathSummary<Partitioned<P, O>> for () {
    fn results_in(&self, time: &Partitioned<P, O>) -> Option<Partitioned<P, O>> {
        Some(time.clone())
    }

    fn followed_by(&self, (): &()) -> Option<()> {
        Some(())
    }
}

impl<P: ExchangeData + Clone + Ord + Debug, O: Timestamp> Refines<()> for Partitioned<P, O> {
    fn to_inner((): ()) -> Self {
        Self::minimum()
    }

    fn to_outer(self) {}

    fn summarize((): ()) {}
}
