//! Spins briefly before sleeping, for as long as that pays.
//!
//! Waking a core takes longer than a round trip over loopback. But where both ends share a core,
//! spinning only keeps the other from answering, so each miss doubles the waits that skip it.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

const SPIN_MAX: Duration = Duration::from_micros(60);
const SKIPS_MAX: u32 = 255;

#[derive(Default)]
pub(crate) struct Spin {
    skips: AtomicU32,
    penalty: AtomicU32,
}

impl Spin {
    /// Whether to spin this time.
    pub(crate) fn is_due(&self) -> bool {
        self.skips.fetch_update(Relaxed, Relaxed, |skips| skips.checked_sub(1)).is_err()
    }

    /// Asks until `arrived` says yes, or it is time to sleep.
    pub(crate) fn until(&self, mut arrived: impl FnMut() -> bool) -> bool {
        let started = Instant::now();
        while !arrived() {
            if started.elapsed() > SPIN_MAX {
                let penalty = self.penalty.load(Relaxed);
                self.skips.store(penalty / 4, Relaxed);
                self.penalty.store((2 * penalty + 1).min(4 * SKIPS_MAX), Relaxed);
                return false;
            }
            std::thread::yield_now();
        }
        self.penalty.store(0, Relaxed);
        true
    }
}
