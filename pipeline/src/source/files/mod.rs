//! Files, globs and pipes as a [`Source`].
//!
//! Each row is read once, whatever happens to its file: identity is by content, not by name.

mod adoption;
mod content;
mod division;
mod kinship;
mod listing;
mod lot;
mod marks;
mod pass;
mod reader;
mod relining;
mod roster;
mod schedule;
mod shares;
mod tickets;
mod tracked;
mod watch;
mod watermark;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use tickets::FileFeed;
pub use tracked::FileState;
pub use watermark::{Mode, Timing};

use self::content::{Content, Short, cut_short};
use self::division::Division;
use self::listing::{Pattern, Spot, unrotated};
use self::lot::Holdings;
use self::reader::{BLOCK_BYTES, Reader, Stop};
use self::roster::Roster;
use self::schedule::Order;
use self::tickets::Tickets;
use self::tracked::{Drained, Opener, Tracked};
use self::watch::Watch;
use super::{Checkpoint, PartitionStatus, Phase, Place, Progress, Saved, Shares, Source};
use crate::JobError;
use crate::format::{Field, ReadOptions};
use crate::job::Control;
use crate::time::{self, ClockRun, EventTime};

/// How many files stay open between ticks.
const OPEN_FILES_MAX: usize = 64;
/// How often a following job looks at its files unprompted, and at most when prompted.
const LOOK_INTERVAL_MAX: Duration = Duration::from_millis(500);
const LOOK_INTERVAL_MIN: Duration = Duration::from_millis(2);
/// How long a writer gets to finish its row after its file was rotated.
const ROTATION_GRACE: Duration = Duration::from_secs(1);

/// Reads the files that match a path or a glob, or a pipe: `-` is standard input.
pub struct FileSource {
    roster: Roster,
    timing: Timing,
    order: Order,
    tickets: Arc<Tickets>,
    readers: BTreeMap<u64, Arc<Reader>>,
    division: Division,
    holdings: Holdings,
    pipe: Option<Arc<Content>>,
    pipe_ended: bool,
    watch: Watch,
    /// When the last look began, and how long it took.
    looked: (Instant, Duration),
    /// Whether the files are known to differ from what the last look found.
    stale: bool,
}

impl FileSource {
    /// A source of the files that match `pattern`. `fields` tell a header from a title above it.
    pub fn new(
        pattern: &str,
        fields: Vec<Field>,
        options: ReadOptions,
        timing: Timing,
    ) -> FileSource {
        let pattern = Pattern {
            text: pattern.to_owned(),
            own: Vec::new(),
            ignored: Vec::new(),
            ends: timing.mode == Mode::ToEnd,
        };
        let opener = Opener { fields, options, encoding: None };
        let (files, changed, notices, barren) = Default::default();
        FileSource {
            roster: Roster { pattern, opener, files, changed, notices, barren },
            timing,
            order: timing.disorder.map_or(Order::SideBySide(8), |_| Order::ByClock),
            tickets: Arc::default(),
            readers: BTreeMap::new(),
            division: Division::default(),
            holdings: Holdings::default(),
            pipe: None,
            pipe_ended: false,
            watch: Watch::default(),
            looked: (Instant::now(), Duration::ZERO),
            stale: false,
        }
    }

    /// Never reads these files, which the job writes, and refuses to start if one is an input.
    pub fn excluding(mut self, paths: impl IntoIterator<Item = PathBuf>) -> FileSource {
        self.roster.pattern.own.extend(paths);
        self
    }

    /// Passes over these files, such as those of the job's state.
    pub fn ignoring(mut self, paths: impl IntoIterator<Item = PathBuf>) -> FileSource {
        self.roster.pattern.ignored.extend(paths);
        self
    }

    /// Reads each file to its end before the next, for jobs that pass rows through.
    pub fn one_at_a_time(mut self) -> FileSource {
        self.order = Order::SideBySide(1);
        self
    }

    /// Whether `pattern` names something that can be read only once.
    pub fn is_pipe(pattern: &str) -> bool {
        pattern == "-"
            || fs::metadata(pattern).is_ok_and(|found| !found.is_file() && !found.is_dir())
    }

    fn look(&mut self, first: bool) -> Result<(), JobError> {
        let started = Instant::now();
        self.watch.reset();
        match self.pipe.clone() {
            Some(pipe) => self.look_at_pipe(pipe).map_err(JobError::io(self.pipe_name()))?,
            None => {
                self.stale = !self.roster.look(first)?;
                let homes = self.roster.files.values().filter(|tracked| tracked.lost.is_none());
                let folders =
                    homes.filter_map(|tracked| tracked.home.path().parent().map(Into::into));
                let root = std::path::absolute(self.roster.pattern.root());
                self.watch.cover(folders.chain(root).collect());
            }
        }
        self.looked = (started, started.elapsed());
        Ok(())
    }

    fn pipe_name(&self) -> &str {
        Some(self.roster.pattern.text.as_str()).filter(|&text| text != "-").unwrap_or("stdin")
    }

    fn look_at_pipe(&mut self, pipe: Arc<Content>) -> io::Result<()> {
        if self.roster.files.is_empty() {
            let mut spot = Spot::default();
            spot.name = self.pipe_name().to_owned();
            match self.roster.opener.inspect(&spot, &pipe)? {
                Ok((tracked, _)) => self.roster.insert(Tracked { content: Some(pipe), ..tracked }),
                Err(short) => self.pipe_ended = short == Short::End,
            }
        } else if let Some(tracked) = self.roster.files.get_mut(&0)
            && pipe.peek(tracked.scanned(), 1)?.1 != Some(Short::Unfinished)
        {
            tracked.drained = None;
        }
        for tracked in self.roster.files.values_mut().filter(|tracked| tracked.is_unread()) {
            tracked.seen = Some((Instant::now(), Default::default()));
        }
        Ok(())
    }

    /// How long until a last row without its line feed counts, if it ever will.
    fn row_ends_in(&self, tracked: &Tracked) -> Option<Duration> {
        let [written, renamed] = tracked.ages(self.looked.0);
        // Its writer has gone on to a name with a later date.
        let family = || unrotated(tracked.home.path());
        let succeeds = |other: &Tracked| {
            other.home.stamp.is_newer_than(&tracked.home.stamp)
                && other.home.path() > tracked.home.path()
                && unrotated(other.home.path()) == family()
        };
        let patience = |limit: Duration, waited| Some(limit.saturating_sub(waited));
        match self.timing.mode {
            mode if mode == Mode::ToEnd || self.pipe.is_some() => Some(Duration::ZERO),
            _ if tracked.rotated => patience(ROTATION_GRACE, renamed),
            _ if family() != tracked.home.path() && self.roster.files.values().any(succeeds) => {
                patience(self.timing.idle, written)
            }
            // Part of a JSON object is known not to be whole.
            Mode::CatchUp if tracked.layout.delimiter().is_some() => {
                patience(self.timing.idle, written)
            }
            _ => None,
        }
    }

    /// How long until the files should be looked at again, if they should.
    fn next_look(&self) -> Option<Duration> {
        let (at, took) = self.looked;
        let pending = self.roster.files.values().filter(|tracked| tracked.is_pending());
        let grace = pending.filter_map(|tracked| self.row_ends_in(tracked)).min();
        let interval = match self.timing.mode {
            _ if self.stale => LOOK_INTERVAL_MIN,
            _ if self.pipe.is_some() && self.watch.is_rung() => Duration::ZERO,
            Mode::Follow if self.watch.is_rung() => LOOK_INTERVAL_MIN.max(took * 2),
            // However many files there are, an idle job spends little of its time on them.
            Mode::Follow => LOOK_INTERVAL_MAX.max(took * 200),
            Mode::CatchUp => grace.filter(|&grace| grace <= ROTATION_GRACE)?,
            Mode::ToEnd => return None,
        };
        Some(interval.saturating_sub(at.elapsed()))
    }

    fn has_backlog(&self) -> bool {
        self.roster.files.values().any(Tracked::is_unread)
    }

    /// Closes the files that are done, and the least recently written of too many.
    fn close_files(&mut self) {
        let keeps_drained = self.timing.mode == Mode::Follow;
        let mut open: Vec<_> =
            self.roster.files.values_mut().filter(|t| t.content.is_some()).collect();
        open.sort_by_key(|tracked| {
            (!tracked.is_unread(), tracked.plain, tracked.quiet(self.looked.0))
        });
        for (rank, tracked) in open.into_iter().enumerate() {
            let useful = tracked.is_unread() || (keeps_drained && tracked.plain);
            if self.pipe.is_none() && (rank >= OPEN_FILES_MAX || !useful) {
                (tracked.content, tracked.around) = (None, None);
            }
        }
    }
}

impl Source for FileSource {
    type Feed = FileFeed;

    fn feed(&self) -> FileFeed {
        FileFeed { tickets: self.tickets.clone(), buffer: Arc::default() }
    }

    fn start(&mut self, saved: Option<Vec<Saved>>, control: &Control) -> Result<(), JobError> {
        let opener = &mut self.roster.opener;
        opener.encoding = opener.options.encoding().map_err(JobError::Failed)?;
        let (path, follows) = (self.roster.pattern.text.clone(), self.timing.mode == Mode::Follow);
        if FileSource::is_pipe(&path) {
            let open = move || match path.as_str() {
                "-" => Ok(Box::new(io::stdin()) as _),
                _ => Ok(Box::new(File::open(path)?) as _),
            };
            let pipe = Content::of_pipe(
                open,
                opener.encoding,
                follows,
                control.clone(),
                self.watch.bell(control),
            );
            self.pipe = Some(Arc::new(pipe.map_err(JobError::io(self.pipe_name()))?));
        } else if follows {
            self.watch.start(control);
        }
        for saved in saved.iter().flatten() {
            self.roster.restore(saved)?;
        }
        if self.timing.mode == Mode::ToEnd {
            // What a live run was waiting for has had its chance.
            let waiting =
                self.roster.files.values_mut().filter(|t| t.drained != Some(Drained::Fully));
            waiting.for_each(|tracked| tracked.drained = None);
        }
        self.look(saved.is_none())
    }

    fn admit(&mut self, bytes_max: u64) -> Result<bool, JobError> {
        if (self.stale || !self.has_backlog())
            && !self.pipe_ended
            && self.next_look() == Some(Duration::ZERO)
        {
            self.look(false)?;
        }
        let ends_now = |tracked: &Tracked| self.row_ends_in(tracked) == Some(Duration::ZERO);
        let ending: Vec<u64> = self
            .roster
            .files
            .iter()
            .filter(|(_, t)| t.is_pending() && ends_now(t))
            .map(|(&id, _)| id)
            .collect();
        for id in ending {
            self.roster.files.entry(id).and_modify(|tracked| tracked.drained = None);
        }
        let (mut blocks, mut turns) = (Vec::new(), BTreeMap::new());
        let scheduled = schedule::blocks(&self.roster.files, self.order, bytes_max);
        for (nth, &id) in scheduled.iter().enumerate() {
            // An open file can be read to its end after it is deleted. The last are the newest.
            let keeps_small =
                self.timing.mode == Mode::Follow && scheduled.len() - nth <= OPEN_FILES_MAX / 2;
            let turn = *turns.entry(id).and_modify(|turn| *turn += 1).or_insert(0);
            let ends_rows = self.row_ends_in(&self.roster.files[&id]) == Some(Duration::ZERO);
            if let Some(tracked) = self.roster.files.get_mut(&id).filter(|_| turn == 0) {
                match tracked
                    .reader(id, &self.roster.opener, ends_rows, keeps_small)
                    .map_err(JobError::io(&tracked.home.name))?
                {
                    Some(reader) => drop(self.readers.insert(id, Arc::new(reader))),
                    None => self.stale = true,
                }
            }
            blocks.extend(self.readers.get(&id).map(|reader| (reader.clone(), turn)));
        }
        self.tickets.issue(blocks);
        Ok(!self.readers.is_empty())
    }

    fn settle(&mut self, clocks: &[(Place, ClockRun)]) -> Result<(), JobError> {
        self.tickets.issue(Vec::new());
        for (id, reader) in std::mem::take(&mut self.readers) {
            let Some(tracked) = self.roster.files.get_mut(&id) else { continue };
            let (before, from) = (tracked.clock.now(), tracked.scanned());
            if let Some(damage) = reader.cutter.lock().damage.take() {
                if self.timing.mode == Mode::ToEnd || self.pipe.is_some() {
                    return Err(JobError::io(&reader.stretch.name)(io::Error::other(damage)));
                }
                self.roster.notices.push(format!(
                    "{} is not being read any further: {damage}",
                    reader.stretch.name
                ));
            }
            match tracked.settle(&reader) {
                Some(Stop::Replaced) => self.stale = true,
                Some(Stop::Short(Short::End)) => self.pipe_ended = self.pipe.is_some(),
                Some(_) if self.timing.mode == Mode::ToEnd && self.pipe.is_none() => {
                    return Err(JobError::io(&reader.stretch.name)(cut_short()));
                }
                _ => {}
            }
            let runs = clocks[clocks.partition_point(|(place, _)| place.partition < id)..].iter();
            let runs = runs.take_while(|(place, _)| place.partition == id);
            runs.for_each(|(_, run)| tracked.clock.advance(run));
            let blocks = tracked.scanned().saturating_sub(from).div_ceil(BLOCK_BYTES as u64).max(1);
            let now = tracked.clock.now();
            tracked.pace =
                now.map_or(Some(0), |now| Some(now.saturating_sub(before?) / blocks as i64));
            self.roster.changed.insert(id);
        }
        self.close_files();
        Ok(())
    }

    fn progress(&mut self) -> Progress {
        let phase = match self.next_look() {
            _ if self.pipe_ended => Phase::Ended,
            Some(wait) if self.stale => Phase::Waiting(wait),
            _ if self.has_backlog() => Phase::Reading,
            Some(wait) => Phase::Waiting(wait),
            None if self.timing.mode == Mode::CatchUp => Phase::CaughtUp,
            // A pipe that has not ended is only let go of because the job is stopping.
            None if self.pipe.is_some() => Phase::Waiting(Duration::ZERO),
            None => Phase::Ended,
        };
        let files = self.roster.files.values();
        let (watermark, holder) = self.timing.watermark(files.clone(), self.looked.0, time::now());
        let present = files.filter(|tracked| tracked.lost.is_none());

        let name = |tracked: &Tracked| tracked.home.name.clone();
        Progress {
            phase,
            live: self.timing.mode != Mode::ToEnd,
            watermark: if self.stale { EventTime::MIN } else { watermark },
            lag: self.timing.lag(),
            holder: holder.map(name),
            pending: present.clone().find(|tracked| tracked.is_pending()).map(name),
            bytes_read: present.clone().map(Tracked::scanned).sum(),
            bytes_total: present.map(Tracked::len).sum(),
            changed: !self.roster.changed.is_empty(),
            notices: std::mem::take(&mut self.roster.notices),
        }
    }

    fn closes_only_at_end(&self) -> bool {
        self.timing.mode == Mode::ToEnd && self.timing.disorder.is_none()
    }

    fn checkpoint(&mut self) -> Result<Checkpoint, JobError> {
        self.roster.checkpoint()
    }

    fn partitions(&self) -> Vec<PartitionStatus> {
        let status = |tracked: &Tracked| PartitionStatus {
            name: tracked.home.name.clone(),
            bytes_read: tracked.scanned(),
            bytes_total: tracked.len(),
            clock: tracked.clock.now(),
            is_down: false,
        };
        self.roster.files.values().filter(|tracked| tracked.lost.is_none()).map(status).collect()
    }

    fn divide(&mut self, processes: usize) -> Result<Shares, JobError> {
        if self.division.is_empty() {
            let planned = self.division.plan(&self.tickets.unclaimed(), processes);
            planned.map_err(JobError::io(&self.roster.pattern.text))?;
        }
        let mut lots = self.division.lots(&self.roster.files);
        if !lots.is_empty() {
            let (own, content) =
                (lots.remove(&0), |id| Some(self.readers.get(&id)?.content.clone()));
            self.holdings.take(
                own.unwrap_or_default(),
                &self.roster.opener,
                content,
                &self.tickets,
            );
        }
        let shares =
            lots.into_iter().map(|(process, lots)| Ok((process, postcard::to_vec(&lots)?)));
        Ok(Shares {
            shares: shares.collect::<Result<_, JobError>>()?,
            is_trial: self.division.is_on_trial,
        })
    }

    fn accept(&mut self, share: &[u8]) -> Result<(), JobError> {
        let opener = &mut self.roster.opener;
        opener.encoding = opener.options.encoding().map_err(JobError::Failed)?;
        self.holdings.take(postcard::from_bytes(share)?, opener, |_| None, &self.tickets);
        Ok(())
    }

    fn account(&mut self) -> Result<Vec<u8>, JobError> {
        Ok(postcard::to_vec(&self.holdings.account(&self.tickets))?)
    }

    fn reconcile(&mut self, accounts: BTreeMap<usize, Vec<u8>>) -> Result<(), JobError> {
        let mut all = BTreeMap::from([(0, self.holdings.account(&self.tickets))]);
        for (process, account) in accounts {
            all.insert(process, postcard::from_bytes(&account)?);
        }
        for (process, name, why) in self.division.reconcile(all)? {
            let refusal = format!("process {process} cannot read {name}: {why}");
            if self.timing.mode == Mode::ToEnd {
                return Err(JobError::Failed(format!(
                    "{refusal}; all processes must see the same files"
                )));
            }
            self.roster.notices.push(format!("{refusal}; process 0 reads the rest of it"));
        }
        Ok(())
    }
}
