//! Starts one process's workers.

use std::sync::Arc;

use parking_lot::Mutex;
use timely::communication::AllocatorBuilder;
use timely::worker::Worker;

use super::dataflow::{self, Ended, Lead, Post};
use super::deputy::Deputy;
use super::{Control, Fold};
use crate::JobError;
use crate::commit::Restored;
use crate::source::{Feed, Source};

/// What a process does for its job's source.
pub(super) enum Role<S> {
    Lead(Box<Lead<S>>),
    #[cfg_attr(not(feature = "catalog"), expect(dead_code))]
    Follow(S),
}

/// Runs a worker on each of `allocators` and, on this thread, `meanwhile`. Gives how the leader has ended,
/// if it is here and nothing has failed.
pub(super) fn run<S: Source, F: Fold<<S::Feed as Feed>::Chunk>>(
    allocators: Vec<AllocatorBuilder>,
    role: Role<S>,
    logic: impl Fn() -> F + Send + Sync + 'static,
    restored: Option<Restored>,
    control: &Control,
    meanwhile: impl FnOnce(),
) -> Result<Option<Ended<S>>, JobError> {
    keep_freed_memory();
    let threads = allocators.len();
    let feeds = |source: &S| Mutex::new(Vec::from_iter((0..threads).map(|_| source.feed())));
    let (feeds, lead, deputy) = match role {
        Role::Lead(lead) => (feeds(&lead.leader.source), Some(*lead), None),
        Role::Follow(source) => {
            (feeds(&source), None, Some(Arc::new(Deputy::new(source, threads))))
        }
    };
    let (lead, control) = (Mutex::new(lead), control.clone());
    let work = move |worker: &mut Worker| {
        control.enrol_worker(worker.index() % threads);
        let post = Post {
            lead: lead.lock().take_if(|_| worker.index() == 0),
            deputy: deputy.clone(),
            feed: feeds.lock().pop().expect("there is a feed for each worker"),
            threads,
        };
        let ended =
            control.guard(|| dataflow::run(worker, post, &logic, restored.as_ref(), &control));
        worker
            .installed_dataflows()
            .into_iter()
            .for_each(|dataflow| worker.drop_dataflow(dataflow));
        ended.flatten()
    };
    let guards = timely::execute::execute_from(allocators, Box::new(()), Default::default(), work);
    let guards = guards.map_err(JobError::Failed)?;
    meanwhile();
    Ok(guards.join().into_iter().flatten().flatten().next())
}

/// glibc hands free memory back to the kernel after every chunk, and faults it in again for the
/// next, until it has seen a large block freed. That would cost a third of a job's time.
fn keep_freed_memory() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(16 << 20)));
}
