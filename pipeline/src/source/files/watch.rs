//! Tells a waiting job when its files may have changed.
//!
//! This only makes it prompt. The job also looks on its own, so nothing depends on an event.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use notify::{Event, RecommendedWatcher, RecursiveMode, Watcher};

use crate::job::Control;

#[derive(Default)]
pub(super) struct Watch {
    rung: Arc<AtomicBool>,
    watcher: Option<RecommendedWatcher>,
    folders: HashSet<PathBuf>,
}

impl Watch {
    /// A function that wakes the job to look.
    pub(super) fn bell(&self, control: &Control) -> impl Fn() + Send + 'static {
        let (rung, control) = (self.rung.clone(), control.clone());
        move || {
            if !rung.swap(true, Ordering::AcqRel) {
                control.wake();
            }
        }
    }

    pub(super) fn start(&mut self, control: &Control) {
        let ring = self.bell(control);
        // The job's own reads are events too.
        let hear = move |event: notify::Result<Event>| {
            if !event.is_ok_and(|event| event.kind.is_access()) {
                ring();
            }
        };
        self.watcher = notify::recommended_watcher(hear).ok();
    }

    /// Watches these folders, and no others.
    pub(super) fn cover(&mut self, mut folders: HashSet<PathBuf>) {
        let Some(watcher) = &mut self.watcher else { return };
        for gone in self.folders.difference(&folders) {
            let _ = watcher.unwatch(gone);
        }
        let mut add = |folder: &PathBuf| watcher.watch(folder, RecursiveMode::NonRecursive).is_ok();
        folders.retain(|folder| self.folders.contains(folder) || add(folder));
        if !folders.is_subset(&self.folders) {
            // Whatever happened there before the watch began has yet to be seen.
            self.rung.store(true, Ordering::Release);
        }
        self.folders = folders;
    }

    pub(super) fn is_rung(&self) -> bool {
        self.rung.load(Ordering::Acquire)
    }

    pub(super) fn reset(&self) {
        self.rung.swap(false, Ordering::AcqRel);
    }
}
