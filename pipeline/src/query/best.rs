//! Lets a worker forget the rows that a `LIMIT` can no longer reach, so that memory does not follow the input.

use std::collections::BTreeSet;

use crate::window::Selection;

/// The first rows in order among those that one worker has kept, each as the bytes that it is ordered by.
pub(super) struct Best {
    /// As [`Selection::reach`].
    count: Option<usize>,
    rows: BTreeSet<Vec<u8>>,
}

impl Best {
    pub(super) fn new(selection: Selection) -> Best {
        Best { count: selection.reach(), rows: BTreeSet::new() }
    }

    /// No row that comes after this can be written.
    pub(super) fn bar(&self) -> Option<&[u8]> {
        self.rows.last().filter(|_| Some(self.rows.len()) == self.count).map(Vec::as_slice)
    }

    /// Whether a row must be kept. `order` appends the bytes that it is ordered by.
    pub(super) fn admits(&mut self, order: impl FnOnce(&mut Vec<u8>)) -> bool {
        let (Some(count), mut row) = (self.count, Vec::new()) else { return true };
        order(&mut row);
        if self.bar().is_some_and(|bar| *row > *bar) {
            return false;
        }
        self.rows.insert(row);
        if self.rows.len() > count {
            self.rows.pop_last();
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_row_is_kept_unless_enough_others_have_come_before_it(
            rows in prop::collection::vec("[a-d]{0,3}", 0..60), limit in 1..5usize, offset in 0..3usize,
        ) {
            let mut best = Best::new(Selection { limit: Some(limit), offset, ..Selection::default() });
            for (index, row) in rows.iter().enumerate() {
                let before = BTreeSet::from_iter(rows[..index].iter().filter(|it| *it < row));
                prop_assert_eq!(best.admits(|out| out.extend(row.bytes())), before.len() < limit + offset);
            }
        }
    }
}
