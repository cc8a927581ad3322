//! Lays a tick's blocks end to end, and cuts them into one share for each process. Does no I/O.

use std::ops::Range;

use super::reader::BLOCK_BYTES;

/// Less than this is read sooner than it is handed over.
const SHARE_BYTES_MIN: u64 = 512 << 10;

/// What a tick reads of one file.
#[derive(Clone, Copy, Debug)]
pub(super) struct Load {
    pub(super) blocks: usize,
    pub(super) bytes: u64,
    pub(super) freedom: Freedom,
}

/// Who can read a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Freedom {
    /// This process alone.
    Only(usize),
    /// Any one process.
    Whole,
    /// Several at once.
    Parts,
}

/// For each load, the processes that read it and their blocks, in order. Splitting a file costs a trial,
/// so a cut that falls near a file's end goes there.
pub(super) fn cut(loads: &[Load], processes: usize) -> Vec<Vec<(usize, Range<usize>)>> {
    let is_free = |load: &&Load| !matches!(load.freedom, Freedom::Only(_));
    let total: u64 = loads.iter().filter(is_free).map(|load| load.bytes).sum();
    let shares = (total / SHARE_BYTES_MIN).clamp(1, processes as u64);
    let (share, block, mut end) = (total.div_ceil(shares).max(1), BLOCK_BYTES as u64, 0);
    let parts = |load: &Load| {
        if let Freedom::Only(process) = load.freedom {
            return vec![(process, 0..load.blocks)];
        }
        let start = end;
        end += load.bytes;
        let slack = if load.freedom == Freedom::Parts { block.max(share / 8) } else { total };
        let cuts =
            (1..shares).map(|it| it * share).filter(|&at| start + slack < at && at + slack < end);
        let bounds = Vec::from_iter([start].into_iter().chain(cuts).chain([end]));
        let turn = |at: u64| if at == end { load.blocks } else { ((at - start) / block) as usize };
        let process = |from: u64, to: u64| (from.midpoint(to) / share).min(shares - 1) as usize;
        bounds.windows(2).map(|it| (process(it[0], it[1]), turn(it[0])..turn(it[1]))).collect()
    };
    loads.iter().map(parts).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn load(blocks: usize, freedom: Freedom) -> Load {
        Load { blocks, bytes: (blocks * BLOCK_BYTES) as u64, freedom }
    }

    #[test]
    fn files_stay_whole_where_that_is_even() {
        let even = [load(32, Freedom::Parts), load(31, Freedom::Parts)];
        assert_eq!(cut(&even, 2), [[(0, 0..32)], [(1, 0..31)]]);
        assert_eq!(cut(&[load(90, Freedom::Parts)], 3), [[(0, 0..30), (1, 30..60), (2, 60..90)]]);
        assert_eq!(cut(&[load(1, Freedom::Parts); 2], 3), [[(0, 0..1)], [(0, 0..1)]]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_block_has_one_reader(files in prop::collection::vec((0..40u64 << 20, 0..3usize), 0..9), processes in 1..70usize) {
            let loads = Vec::from_iter(files.into_iter().map(|(bytes, freedom)| Load {
                blocks: (bytes as usize).div_ceil(BLOCK_BYTES).max(1),
                bytes,
                freedom: [Freedom::Only(0), Freedom::Whole, Freedom::Parts][freedom],
            }));
            for (load, parts) in loads.iter().zip(cut(&loads, processes)) {
                prop_assert!(parts.iter().flat_map(|(_, turns)| turns.clone()).eq(0..load.blocks));
                prop_assert!(parts.is_sorted_by(|a, b| a.0 < b.0));
                prop_assert!(parts.iter().all(|(process, turns)| *process < processes && !turns.is_empty()));
                prop_assert!(parts.len() == 1 || load.freedom == Freedom::Parts);
            }
        }
    }
}
