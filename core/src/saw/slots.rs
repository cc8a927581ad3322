//! Numbers distinct keys densely, in order of first appearance.

/// A hash index from keys to slots `0..len()`, which leaves the keys themselves to its owner.
///
/// So keys can lie in a vector or in one flat buffer, and saws in columns beside them.
#[derive(Clone, Debug)]
pub struct Slots {
    /// Open addressing: the high half of a hash above the slot plus one, or zero where vacant.
    buckets: Vec<u64>,
    len: usize,
}

const TAG: u64 = !(u32::MAX as u64);

impl Default for Slots {
    fn default() -> Self {
        Slots { buckets: vec![0; 16], len: 0 }
    }
}

impl Slots {
    /// The number of slots handed out.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether no slot was handed out.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The slot with this `hash` for which `is_key` holds.
    #[inline(always)]
    pub fn find(&self, hash: u64, mut is_key: impl FnMut(usize) -> bool) -> Option<usize> {
        let mask = self.buckets.len() - 1;
        let mut at = (hash >> 32) as usize & mask;
        loop {
            let bucket = self.buckets[at];
            let slot = (bucket as u32 as usize).checked_sub(1)?;
            if (bucket ^ hash) & TAG == 0 && is_key(slot) {
                return Some(slot);
            }
            at = (at + 1) & mask;
        }
    }

    /// The slot that a key with this `hash` most likely has, if it has any. It may be past the last.
    #[inline(always)]
    pub fn guess(&self, hash: u64) -> u32 {
        (self.buckets[(hash >> 32) as usize & (self.buckets.len() - 1)] as u32).wrapping_sub(1)
    }

    /// Hands the next slot to a key that [`find`](Self::find) did not find.
    #[inline]
    pub fn add(&mut self, hash: u64) -> usize {
        self.len += 1;
        let numbered = u32::try_from(self.len).expect("a table holds under 2^32 keys");
        self.place(hash & TAG | u64::from(numbered));
        // A small index stays sparse: each collision costs a mispredicted branch.
        let sparseness = match self.buckets.len() {
            ..0x1_0000 => 8,
            0x1_0000..0x4_0000 => 4,
            _ => 2,
        };
        if self.len * sparseness > self.buckets.len() {
            self.grow();
        }
        self.len - 1
    }

    #[inline]
    fn place(&mut self, bucket: u64) {
        let mask = self.buckets.len() - 1;
        let mut at = (bucket >> 32) as usize & mask;
        while self.buckets[at] != 0 {
            at = (at + 1) & mask;
        }
        self.buckets[at] = bucket;
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![0; self.buckets.len() * 2];
        let old = std::mem::replace(&mut self.buckets, larger);
        old.into_iter().filter(|&bucket| bucket != 0).for_each(|bucket| self.place(bucket));
    }

    /// Forgets every key, in time proportional to their number, and keeps room for as many.
    pub fn clear(&mut self) {
        let buckets = self.buckets.len().min((self.len * 16).next_power_of_two().max(16));
        self.buckets.truncate(buckets);
        self.buckets.fill(0);
        self.len = 0;
    }
}
