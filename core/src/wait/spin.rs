//! Spins briefly before sleeping, for as long as that pays.
//!
//! Waking a core takes longer than a round trip over loopback. But where both ends share a core,
//! spinning only keeps the other from answering, so each miss doubles the waits that skip it.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

const SKIPS_MAX: u32 = 255;

/// What one kind of wait has learned about spinning.
#[derive(Debug)]
pub struct Spin {
    spin_max: Duration,
    skips: AtomicU32,
    penalty: AtomicU32,
}

impl Spin {
    /// Each wait spins for at most `spin_max`.
    pub const fn new(spin_max: Duration) -> Spin {
        Spin { spin_max, skips: AtomicU32::new(0), penalty: AtomicU32::new(0) }
    }

    /// Whether to spin this time.
    pub fn is_due(&self) -> bool {
        self.skips.try_update(Relaxed, Relaxed, |skips| skips.checked_sub(1)).is_err()
    }

    /// Asks until `arrived` says yes, or it is time to sleep.
    pub fn until(&self, mut arrived: impl FnMut() -> bool) -> bool {
        let started = Instant::now();
        while !arrived() {
            if started.elapsed() > self.spin_max {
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
