//! HyperLogLog, with Ertl's estimator, which needs no table of corrections. **Its hash is part of a
//! stored format.**

use serde::{Deserialize, Serialize};
use tidemill_core::saw::{Datum, Distinct, Export, Finish, Merge, Saw, SawError};

const INDEX_BITS: u32 = 14;
const REGISTERS: usize = 1 << INDEX_BITS;
const RANK_MAX: usize = 65 - INDEX_BITS as usize;
/// Up to so many hashes take no more room than the registers.
const HASHES_MAX: usize = REGISTERS / 8;

/// Counts distinct byte strings in about 16 KiB: by their hashes up to 2,048, and beyond that with a
/// standard error of 0.8%.
#[derive(Clone, Debug, Default)]
pub struct ApproxDistinct {
    hashes: Distinct<u64>,
    /// Empty while the hashes are few.
    registers: Vec<u8>,
}

/// The export of an [`ApproxDistinct`]. It depends only on the set that was seen.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot(Vec<u64>, #[serde(with = "serde_bytes")] Vec<u8>);

#[inline]
fn note(registers: &mut [u8], hash: u64) {
    let register = &mut registers[(hash >> (64 - INDEX_BITS)) as usize];
    *register = (*register).max((hash.trailing_zeros() + 1).min(RANK_MAX as u32) as u8);
}

impl ApproxDistinct {
    #[inline]
    fn add(&mut self, hash: u64) -> Result<(), SawError> {
        if !self.registers.is_empty() {
            note(&mut self.registers, hash);
            return Ok(());
        }
        self.hashes.emit(Datum::of(hash))?;
        if self.hashes.len_min() > HASHES_MAX {
            self.fill_registers();
        }
        Ok(())
    }

    #[cold]
    fn fill_registers(&mut self) {
        self.registers.resize(REGISTERS, 0);
        std::mem::take(&mut self.hashes)
            .export()
            .into_iter()
            .for_each(|hash| note(&mut self.registers, hash));
    }
}

impl<K, V: AsRef<[u8]>> Saw<K, V> for ApproxDistinct {
    #[inline]
    fn emit(&mut self, datum: Datum<K, V>) -> Result<(), SawError> {
        self.add(xxhash_rust::xxh3::xxh3_64(datum.value.as_ref()))
    }
}

impl Finish for ApproxDistinct {
    type Output = u64;

    fn result(self) -> Result<u64, SawError> {
        let Snapshot(hashes, registers) = self.export();
        if registers.is_empty() {
            return Ok(hashes.len() as u64);
        }
        let (mut counts, all) = ([0.0; RANK_MAX + 1], REGISTERS as f64);
        registers.iter().for_each(|&rank| counts[usize::from(rank).min(RANK_MAX)] += 1.0);
        let filled = counts[1..].iter().rev().fold(0.0, |sum, count| (sum + count) / 2.0);
        // What the empty registers stand for: x + x² + 2x⁴ + 4x⁸ + …
        let (empty, mut power) = (counts[0] / all, counts[0] / all);
        let series = (0..64).map(|step| {
            power *= power;
            power * (1u64 << step) as f64
        });
        let weight = filled + all * (empty + series.sum::<f64>());
        Ok((all * all / (2.0 * std::f64::consts::LN_2) / weight).round() as u64)
    }
}

impl Export for ApproxDistinct {
    type Snapshot = Snapshot;

    fn export(&self) -> Snapshot {
        let (hashes, mut registers) = (self.hashes.export(), self.registers.clone());
        if hashes.len() <= HASHES_MAX {
            return Snapshot(hashes, registers);
        }
        registers.resize(REGISTERS, 0);
        hashes.into_iter().for_each(|hash| note(&mut registers, hash));
        Snapshot(Vec::new(), registers)
    }
}

impl Merge for ApproxDistinct {
    fn merge(&mut self, Snapshot(hashes, registers): Snapshot) -> Result<(), SawError> {
        if !registers.is_empty() {
            self.fill_registers();
            self.registers
                .iter_mut()
                .zip(registers)
                .for_each(|(ours, theirs)| *ours = theirs.max(*ours));
        }
        hashes.into_iter().try_for_each(|hash| self.add(hash))
    }
}
