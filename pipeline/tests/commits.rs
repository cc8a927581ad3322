//! The commit protocol, through the typed API: a source and a saw of the test's own, and a store
//! and a sink that fail as real ones can.

use std::assert_matches;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tidemill_core::journal::{AppendError, Appended, Journal, JournalError, MemoryJournal, Page};
use tidemill_core::saw::Sum;
use tidemill_core::value::Fault;
use tidemill_core::{Datum, Finish, Saw};
use tidemill_pipeline::commit::State;
use tidemill_pipeline::job::{Control, End, Fold, Notes, Reject};
use tidemill_pipeline::sink::{Sink, Written};
use tidemill_pipeline::source::{
    Checkpoint, Feed, Phase, Place, Position, Progress, Saved, Source,
};
use tidemill_pipeline::time::ClockRun;
use tidemill_pipeline::window::{Aggregation, Groups, Lines};
use tidemill_pipeline::{Job, JobError};

/// Time, key and value.
type Row = (i64, u8, i64);

const WINDOW: i64 = 10;

/// Gives a few rows in each tick. The watermark is the time of the last of them, less a window.
#[derive(Clone)]
struct Rows {
    rows: Arc<[Row]>,
    per_tick: usize,
    admitted: Arc<Mutex<Range<usize>>>,
}

impl Rows {
    fn new(rows: &[Row], per_tick: usize) -> Rows {
        Rows { rows: rows.into(), per_tick, admitted: Arc::default() }
    }

    fn end(&self) -> usize {
        self.admitted.lock().end
    }
}

impl Feed for Rows {
    type Chunk = Row;

    fn next(&mut self) -> Result<Option<(Place, Row)>, JobError> {
        Ok(self
            .admitted
            .lock()
            .next()
            .map(|at| (Place { partition: 0, offset: at as u64 }, self.rows[at])))
    }
}

impl Source for Rows {
    type Feed = Rows;

    fn feed(&self) -> Rows {
        self.clone()
    }

    fn start(&mut self, saved: Option<Vec<Saved>>, _: &Control) -> Result<(), JobError> {
        let offset = saved.map_or(0, |saved| saved[0].offset as usize);
        *self.admitted.lock() = offset..offset;
        Ok(())
    }

    fn admit(&mut self, _: u64) -> Result<bool, JobError> {
        let start = self.end();
        *self.admitted.lock() = start..self.rows.len().min(start + self.per_tick);
        Ok(start < self.rows.len())
    }

    fn settle(&mut self, _: &[(Place, ClockRun)]) -> Result<(), JobError> {
        Ok(())
    }

    fn progress(&mut self) -> Progress {
        let phase = if self.end() < self.rows.len() { Phase::Reading } else { Phase::Ended };
        let watermark = self.rows[..self.end()].last().map_or(i64::MIN, |row| row.0 - WINDOW);
        let (live, changed, pending, holder, bytes_read, bytes_total, notices) = Default::default();
        Progress {
            phase,
            live,
            watermark,
            lag: Duration::ZERO,
            holder,
            pending,
            bytes_read,
            bytes_total,
            changed,
            notices,
        }
    }

    fn checkpoint(&mut self) -> Result<Checkpoint, JobError> {
        let frontier = Position::frontier([(0, self.end() as u64)]);
        Ok(Checkpoint { frontier, changes: vec![(0, Some(Vec::new()))], on_commit: None })
    }
}

struct Sums;

fn window_end(time: i64) -> i64 {
    (time.div_euclid(WINDOW) + 1) * WINDOW
}

impl Fold<Row> for Sums {
    fn fold(
        &mut self,
        (time, key, value): Row,
        groups: &mut Groups<Vec<Sum>>,
        notes: &mut Notes,
    ) -> Result<(), JobError> {
        if window_end(time) <= notes.watermark {
            let (file, reason, raw) = Default::default();
            notes.set_aside(Fault::Invalid, || Reject { file, line: time as u64, reason, raw });
            return Ok(());
        }
        notes.tally.counted += 1;
        let slot = groups.slot(window_end(time), &[key]);
        Ok(groups.saws()[slot].emit(Datum::of(value))?)
    }
}

impl Aggregation for Sums {
    type Saws = Vec<Sum>;

    fn saws(&self) -> Vec<Sum> {
        Vec::new()
    }

    fn write(
        &mut self,
        groups: &mut Groups<Vec<Sum>>,
        order: &[u32],
        lines: &mut Lines,
    ) -> Result<(), JobError> {
        for &slot in order {
            let sum = std::mem::take(&mut groups.saws()[slot as usize]).result()?.unwrap();
            let (end, key) = groups.group(slot as usize);
            lines.push(slot, |out| out.extend(format!("{end} {} {sum}\n", key[0]).bytes()));
        }
        Ok(())
    }
}

/// The results and the number of late rows, by a model too simple to be wrong.
fn model(rows: &[Row], per_tick: usize) -> (String, usize) {
    let (mut sums, mut watermark, mut late) = (BTreeMap::<_, i64>::new(), i64::MIN, 0);
    for tick in rows.chunks(per_tick) {
        for &(time, key, value) in tick {
            match window_end(time) > watermark {
                true => *sums.entry((window_end(time), key)).or_default() += value,
                false => late += 1,
            }
        }
        watermark = watermark.max(tick[tick.len() - 1].0 - WINDOW);
    }
    (sums.iter().map(|((end, key), sum)| format!("{end} {key} {sum}\n")).collect(), late)
}

/// A machine whose power fails at one of its writes, either before or after it takes effect.
#[derive(Clone, Default)]
struct Machine {
    journal: MemoryJournal,
    /// Counts down twice for each write.
    power: Arc<Mutex<usize>>,
    files: [Arc<Mutex<Disk>>; 2],
}

#[derive(Default)]
struct Disk {
    bytes: Vec<u8>,
    synced: usize,
    /// The most that anyone could ever have read.
    seen: Vec<u8>,
}

impl Machine {
    fn write<T>(&self, effect: impl FnOnce() -> T) -> Result<T, JournalError> {
        let mut power = self.power.lock();
        let mut drain = || power.checked_sub(1).map(|left| *power = left);
        drain()
            .map(|()| effect())
            .filter(|_| drain().is_some())
            .ok_or(JournalError::unavailable("machine", "no power"))
    }

    fn run(&self, source: Rows, workers: usize, power: usize) -> Result<End, JobError> {
        for file in &self.files {
            let Disk { bytes, synced, .. } = &mut *file.lock();
            bytes.truncate(*synced);
        }
        *self.power.lock() = power;
        let job = Job::new(source, File(self.clone(), 0)).rejects(File(self.clone(), 1));
        let job = job.state(State::new(self.clone()), "sums").workers(workers.try_into().unwrap());
        Ok(job.run(|| Sums)?.end)
    }

    fn text(&self, file: usize) -> String {
        String::from_utf8(self.files[file].lock().bytes.clone()).unwrap()
    }
}

impl Journal for Machine {
    fn location(&self) -> String {
        self.journal.location()
    }

    fn bounds(&mut self) -> Result<Range<u64>, JournalError> {
        self.journal.bounds()
    }

    fn read(&mut self, from: u64, bytes_max: usize) -> Result<Page, JournalError> {
        self.journal.read(from, bytes_max)
    }

    fn compare_and_append(
        &mut self,
        expected: u64,
        entries: &[&[u8]],
    ) -> Result<Appended, AppendError> {
        self.write(|| self.journal.clone().compare_and_append(expected, entries))
            .map_err(AppendError::Unknown)?
    }

    fn trim(&mut self, below: u64) -> Result<(), JournalError> {
        self.write(|| self.journal.clone().trim(below))?
    }
}

struct File(Machine, usize);

impl Sink for File {
    fn continues(&mut self, written: &Written, _: u64) -> Result<bool, JobError> {
        assert!(self.0.files[self.1].lock().bytes.len() as u64 >= written.len, "output was lost");
        Ok(true)
    }

    fn write_at(&mut self, offset: u64, new: &[u8]) -> Result<(), JobError> {
        Ok(self.0.write(|| {
            let Disk { bytes, seen, .. } = &mut *self.0.files[self.1].lock();
            let range = offset as usize..offset as usize + new.len();
            bytes.resize(bytes.len().max(range.end), 0);
            bytes[range].copy_from_slice(new);
            assert!(bytes.starts_with(seen) || seen.starts_with(bytes), "output was taken back");
            seen.extend_from_slice(bytes.get(seen.len()..).unwrap_or_default());
        })?)
    }

    fn sync(&mut self) -> Result<(), JobError> {
        let mut disk = self.0.files[self.1].lock();
        let len = disk.bytes.len();
        if disk.synced < len {
            self.0.write(|| disk.synced = len)?;
        }
        Ok(())
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn power_failures_lose_nothing_and_repeat_nothing(
        steps in prop::collection::vec((0..4i64, 0..25i64, any::<u8>(), -9..10i64), 1..300),
        per_tick in 1..8usize,
        runs in prop::collection::vec((1..4usize, 0..150usize), 0..8),
    ) {
        let mut clock = 0;
        let rows: Vec<Row> = steps.into_iter().map(|(step, lag, key, value)| { clock += step; (clock - lag, key % 7, value) }).collect();
        let machine = Machine::default();
        for (workers, power) in runs {
            let ended = machine.run(Rows::new(&rows, per_tick), workers, power);
            prop_assert!(matches!(ended, Ok(_) | Err(JobError::Journal(JournalError { damaged: false, .. }))), "{ended:?}");
        }
        machine.run(Rows::new(&rows, per_tick), 2, usize::MAX)?;
        prop_assert_eq!((machine.text(0), machine.text(1).lines().count()), model(&rows, per_tick));
    }
}

#[test]
fn power_may_fail_before_or_after_every_write() {
    let rows: Vec<Row> = (0..40).map(|n| (n * 3 - n % 5 * 7, n as u8 % 3, n)).collect();
    for power in 0.. {
        let machine = Machine::default();
        let undisturbed = machine.run(Rows::new(&rows, 4), 1, power).is_ok();
        machine.run(Rows::new(&rows, 4), 2, usize::MAX).unwrap();
        assert_eq!((machine.text(0), machine.text(1).lines().count()), model(&rows, 4), "{power}");
        if undisturbed {
            return assert!(power > 40);
        }
    }
}

/// Other ticks make other rows late, so they would not write again what was written before its commit.
#[test]
fn no_output_is_taken_back_when_a_restart_has_other_ticks() {
    let rows: Vec<Row> = (0..40).map(|n| (n * 3 - n % 5 * 7, n as u8 % 3, n)).collect();
    for power in 0..60 {
        let machine = Machine::default();
        let _ = machine.run(Rows::new(&rows, 2), 1, power);
        machine.run(Rows::new(&rows, 40), 1, usize::MAX).unwrap();
        let text = machine.text(0);
        assert_eq!(text.as_bytes(), machine.files[0].lock().seen, "{power}");
    }
}

#[test]
fn state_follows_open_windows_and_not_the_number_of_commits() {
    let rows: Vec<Row> = (0..10_050).map(|n| (0, (n % 20) as u8, n)).collect();
    let mut machine = Machine::default();
    assert!(machine.run(Rows::new(&rows, 1), 1, 2 * 10_000).is_err());
    let held = machine.read(0, usize::MAX).unwrap();
    assert!(held.first > 10_000 && held.entries.concat().len() < 256 << 10);
    assert_eq!(machine.run(Rows::new(&rows, 1), 3, usize::MAX).unwrap(), End::Finished);
    assert_eq!(machine.text(0), model(&rows, 1).0);
}

#[test]
fn large_state_is_rewritten_gradually_and_closed_over_several_ticks() {
    let mut rows: Vec<Row> = (0..150_000).map(|n| (n / 256 * WINDOW + 100, n as u8, n)).collect();
    // Each tick ends in an old row, so nothing closes before the end.
    rows.iter_mut().skip(1999).step_by(2000).for_each(|row| row.0 = 0);
    let machine = Machine::default();
    let crashes =
        (0..).take_while(|run| machine.run(Rows::new(&rows, 2000), 1 + run % 3, 23).is_err());
    assert!(crashes.count() > 5);
    assert!(machine.text(0) == model(&rows, 2000).0);
}

#[test]
fn a_job_that_loses_a_commit_stops_and_writes_nothing() {
    let rows: Vec<Row> = (0..100).map(|n| (n, 0, 1)).collect();
    let (machine, rival_rows) = (Machine::default(), rows.clone());
    *machine.power.lock() = usize::MAX;
    let mut rival = Some(machine.clone());
    // The job freezes in its first tick, while a rival runs to the end.
    let job = Job::new(Rows::new(&rows, 50), File(machine.clone(), 0)).observer(move |_| {
        rival.take().map(|rival| rival.run(Rows::new(&rival_rows, 7), 1, usize::MAX).unwrap());
    });
    let frozen = job.state(State::new(machine.clone()), "sums").run(|| Sums);
    assert_matches!(frozen, Err(JobError::Fenced(_)));
    assert_eq!(machine.text(0), model(&rows, 7).0);
}

#[test]
fn a_panic_on_one_worker_ends_the_job() {
    let calls = Mutex::new(0);
    let logic = move || {
        *calls.lock() += 1;
        assert!(*calls.lock() != 3, "the third logic cannot be made");
        Sums
    };
    let job = Job::new(Rows::new(&[(0, 0, 0)], 1), File(Machine::default(), 0));
    assert_matches!(job.workers(3.try_into().unwrap()).run(logic), Err(JobError::Failed(_)));
}
