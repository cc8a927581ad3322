//! Frontiers as sorted slices. Timely's `Antichain` takes quadratic time to build and compare,
//! and a source frontier has an element per partition.

use timely::progress::Timestamp;

/// Whether `frontier` has passed `time`, so that nothing more can come at it.
#[inline]
pub(crate) fn has_passed<T: Timestamp>(frontier: &[T], time: &T) -> bool {
    !frontier.iter().any(|element| element.less_equal(time))
}

/// Whether `later` is at or beyond `earlier`, which is sorted.
pub(crate) fn less_equal<T: Timestamp>(earlier: &[T], later: &[T]) -> bool {
    later.iter().all(|time| {
        // What precedes a time usually sorts right before it.
        let (below, above) = earlier.split_at(earlier.partition_point(|element| element <= time));
        below.iter().rev().chain(above).any(|element| element.less_equal(time))
    })
}

/// The minimal elements of `times`, sorted.
pub(crate) fn minimal<T: Timestamp>(times: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut antichain: Vec<T> = timely::progress::Antichain::from_iter(times).into_iter().collect();
    antichain.sort();
    antichain
}

/// The elements of the sorted `frontier` that the sorted `other` lacks.
pub(crate) fn missing_from<'a, T: Ord>(
    frontier: &'a [T],
    other: &'a [T],
) -> impl Iterator<Item = &'a T> {
    frontier.iter().filter(|element| other.binary_search(element).is_err())
}
