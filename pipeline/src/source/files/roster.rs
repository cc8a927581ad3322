//! Matches the files that are there with the partitions that are known.
//!
//! This follows known files, and lets go of them. [`adoption`](super::adoption) takes in new ones.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::listing::{Pattern, Spot, Stamp, unrotated};
use super::pass::Pass;
use super::tracked::{Drained, Opener, Tracked};
use crate::JobError;
use crate::source::{Checkpoint, Position, Saved};
use crate::time::{self, DAY, EventTime};

/// How many deleted files are remembered, in case a copy turns up late.
const GHOSTS_MAX: usize = 16;
/// How long files are remembered whose whole folder is gone, as when a disk is not mounted.
const AWAY_MICROS_MAX: i64 = 30 * DAY;
/// How often a folder that is changing is listed again, before it is taken as it is.
const ATTEMPTS_MAX: usize = 8;
/// How long a deleted file is kept open after its last write, as its writer may not know yet.
const DELETED_GRACE: Duration = Duration::from_secs(5);
/// When a partition was lost, during the look that lost it.
const JUST_NOW: Option<EventTime> = Some(EventTime::MAX);
/// The barren files are saved as this partition, which has no position.
pub(super) const BARREN: u64 = u64::MAX;

pub(super) struct Roster {
    pub(super) pattern: Pattern,
    pub(super) opener: Opener,
    pub(super) files: BTreeMap<u64, Tracked>,
    /// Files that gave no rows, which are left alone until they change.
    pub(super) barren: Vec<Spot>,
    /// Partitions that changed or were forgotten since the last checkpoint.
    pub(super) changed: BTreeSet<u64>,
    pub(super) notices: Vec<String>,
}

impl Roster {
    pub(super) fn restore(&mut self, saved: &Saved) -> Result<(), JobError> {
        match saved.partition {
            // A file that could not be read before gets another try, and is reported again.
            BARREN => {
                self.barren = postcard::from_bytes::<Vec<Spot>>(&saved.state)?
                    .into_iter()
                    .map(Spot::outdated)
                    .collect()
            }
            id => drop(self.files.insert(id, Tracked::restore(saved)?)),
        }
        Ok(())
    }

    pub(super) fn checkpoint(&mut self) -> Result<Checkpoint, JobError> {
        let known =
            self.files.iter().map(|(&id, tracked)| Position::single(id, tracked.position()));
        let frontier = known.chain([Position::range(self.next_id().., 0)]).collect();
        let saved = |id| match id {
            BARREN => Ok((id, Some(postcard::to_vec(&self.barren)?))),
            _ => Ok((id, self.files.get(&id).map(postcard::to_vec).transpose()?)),
        };
        let changes = std::mem::take(&mut self.changed).into_iter().map(saved);
        Ok(Checkpoint {
            frontier,
            changes: changes.collect::<Result<_, JobError>>()?,
            on_commit: None,
        })
    }

    pub(super) fn insert(&mut self, mut tracked: Tracked) {
        let id = self.next_id();
        tracked.fixed = self.pattern.ends;
        self.files.insert(id, tracked);
        self.changed.insert(id);
    }

    fn next_id(&self) -> u64 {
        self.files.last_key_value().map_or(0, |(id, _)| id + 1)
    }

    /// Looks at the files. False if they kept changing, so that some may have been missed.
    ///
    /// One that cannot be read is an error at the `first` start and on input that ends.
    pub(super) fn look(&mut self, first: bool) -> Result<bool, JobError> {
        let (mut listing, barren, mut settled) =
            (self.pattern.list(first)?, self.barren.clone(), false);
        if first && self.pattern.ends && listing.is_empty() {
            return Err(JobError::NoInput(self.pattern.text.clone()));
        } else if first && listing.is_empty() {
            self.notices.push(format!("no file matches {:?} yet", self.pattern.text));
        }
        let known = self.newest_by_family();
        for attempt in 0..ATTEMPTS_MAX {
            let pass =
                self.pass(&listing, &known, first && attempt == 0, self.pattern.ends || first)?;
            // A listing is no snapshot: a file that is being renamed can be missing from it.
            settled = !pass.eventful || {
                let before = std::mem::replace(&mut listing, self.pattern.list(first)?);
                let place = |spot: &Spot| (spot.stamp.inode, spot.name.clone());
                !pass.unsettled && before.iter().map(place).eq(listing.iter().map(place))
            };
            if settled {
                break;
            }
        }
        self.changed.extend((self.barren != barren).then_some(BARREN));
        self.mourn()?;
        self.forget();
        let now = Instant::now();
        for (id, tracked) in &mut self.files {
            tracked.seen.get_or_insert_with(|| (now, tracked.home.stamp.ages()));
            self.changed.extend(
                (std::mem::replace(&mut tracked.fixed, self.pattern.ends) != tracked.fixed)
                    .then_some(id),
            );
        }
        Ok(settled)
    }

    fn pass(
        &mut self,
        listing: &[Spot],
        known: &HashMap<PathBuf, Stamp>,
        first: bool,
        strict: bool,
    ) -> Result<Pass, JobError> {
        let mut pass = Pass::over(listing);
        let ids: Vec<u64> = self.files.keys().copied().collect();
        for &id in &ids {
            self.find_home(id, &mut pass)
                .map_err(|cause| JobError::io(&self.files[&id].home.name)(cause))?;
        }
        ids.iter().for_each(|&id| self.find_copies(id, &mut pass));
        let awoken = self.find_barren(&mut pass);
        for spot in listing.iter().chain(&awoken) {
            self.take_in(spot, first, strict, &mut pass)?;
        }
        for id in ids {
            if self.files[&id].lost == JUST_NOW {
                self.search_beside(id, &mut pass);
            }
        }
        // A whole generation can be written and rotated out of the pattern between two looks.
        for spot in std::mem::take(&mut pass.rotated) {
            let family = unrotated(spot.path());
            if let Some(newest) = known.get(&family).filter(|_| self.pattern.matches(&family)) {
                for stray in
                    pass.strays(&spot).iter().filter(|stray| stray.stamp.is_newer_than(newest))
                {
                    self.take_in(stray, false, false, &mut pass)?;
                }
            }
        }
        Ok(pass)
    }

    /// For each name before rotation, the last written of its files.
    fn newest_by_family(&self) -> HashMap<PathBuf, Stamp> {
        let mut newest = HashMap::new();
        for spot in self.files.values().map(|tracked| &tracked.home).chain(&self.barren) {
            let stamp = newest.entry(unrotated(spot.path())).or_insert(spot.stamp);
            *stamp = if spot.stamp.is_newer_than(stamp) { spot.stamp } else { *stamp };
        }
        newest
    }

    fn take_in(
        &mut self,
        spot: &Spot,
        first: bool,
        strict: bool,
        pass: &mut Pass,
    ) -> Result<(), JobError> {
        pass.rotated
            .extend((!first && !pass.claimed.contains(&spot.stamp.inode)).then(|| spot.clone()));
        match self.adopt(spot, first, true, pass) {
            Err(cause) if strict => return Err(JobError::io(&spot.name)(cause)),
            Err(cause) => {
                self.notices.push(format!("{} is not being read: {cause}", spot.name));
                pass.claimed.insert(spot.stamp.inode);
                self.barren.push(spot.clone());
            }
            Ok(()) => {}
        }
        Ok(())
    }

    fn find_home(&mut self, id: u64, pass: &mut Pass) -> io::Result<()> {
        let Some(tracked) = self.files.get_mut(&id).filter(|t| t.lost.is_none()) else {
            return Ok(());
        };
        for spot in pass.locate(&tracked.home) {
            let mut content = None;
            if pass.claimed.contains(&spot.stamp.inode) {
                continue;
            } else if spot.stamp != tracked.home.stamp {
                let Some(changed) = self.opener.open(&spot)? else { continue };
                if !tracked.marks.bracket(&changed)? {
                    continue;
                }
                // Until a row is read, what looked like the header may not have been all of it.
                if tracked.marks.last.is_none()
                    && let Ok((fresh, _)) = self.opener.inspect(&spot, &changed)?
                {
                    (tracked.layout, tracked.marks, tracked.cursor) =
                        (fresh.layout, fresh.marks, fresh.cursor);
                }
                content = Some(changed);
            }
            pass.claimed.insert(spot.stamp.inode);
            if spot.path() != tracked.home.path() {
                pass.rotated.push(tracked.home.clone());
                tracked.rotated = true;
            }
            if spot != tracked.home {
                tracked.move_to(spot, content)?;
                self.changed.insert(id);
            }
            return Ok(());
        }
        pass.rotated.push(tracked.home.clone());
        (tracked.lost, pass.eventful) = (JUST_NOW, true);
        Ok(())
    }

    /// Keeps the copies that have not changed. The others are looked at afresh.
    fn find_copies(&mut self, id: u64, pass: &mut Pass) {
        let Some(tracked) = self.files.get_mut(&id) else { return };
        let before = std::mem::take(&mut tracked.copies);
        for (spot, len) in &before {
            let inode = spot.stamp.inode;
            pass.copied.insert(inode, (id, *len));
            if let Some(now) = pass
                .listed
                .get(&inode)
                .filter(|now| now.stamp == spot.stamp && tracked.lost != JUST_NOW)
                && pass.claimed.insert(inode)
            {
                tracked.copies.push((now.clone(), *len));
            }
        }
        self.changed.extend((tracked.copies != before).then_some(id));
    }

    /// Keeps the barren files that have not changed. Of the others, gives those that were rotated
    /// out of the pattern, which a writer may have gone on with.
    fn find_barren(&mut self, pass: &mut Pass) -> Vec<Spot> {
        let mut awoken = Vec::new();
        for old in std::mem::take(&mut self.barren) {
            let is_it = |now: &Spot| {
                now.stamp.inode == old.stamp.inode && unrotated(now.path()) == unrotated(old.path())
            };
            match pass.locate(&old).into_iter().find(is_it) {
                Some(now) if now == old && pass.claimed.insert(now.stamp.inode) => {
                    self.barren.push(now)
                }
                now => {
                    awoken.extend(now.filter(|now| !pass.listed.contains_key(&now.stamp.inode)));
                    pass.rotated.push(old);
                }
            }
        }
        awoken
    }

    /// Looks for a lost partition's unread rows where the pattern does not reach.
    fn search_beside(&mut self, id: u64, pass: &mut Pass) {
        for spot in pass.strays(&self.files[&id].home) {
            if self.files[&id].lost.is_some() {
                // It was never asked for, so it is no fault if it cannot be read.
                let _ = self.adopt(&spot, false, false, pass);
            }
        }
        // A file that was deleted or moved away can still be read while it is open.
        if let Some(tracked) = self.files.get_mut(&id).filter(|tracked| tracked.lost.is_some())
            && let Some(content) = tracked.content.clone().filter(|content| content.is_plain())
            && let Some(Ok(metadata)) = content.file().map(|file| file.metadata())
            && (metadata.len() > tracked.cursor.offset
                || metadata.nlink() > 0
                || tracked.quiet(Instant::now()) < DELETED_GRACE)
            && tracked.marks.bracket(&content).unwrap_or(false)
        {
            let mut spot = tracked.home.clone();
            spot.stamp = Stamp::of(&metadata);
            self.changed.extend((spot != tracked.home).then_some(id));
            tracked.rotated = tracked.move_to(spot, None).is_ok();
        }
    }

    /// Reports what was lost unread. Input that ends is meant to stay as it is, so there the job
    /// stops before it can finish with part of it, or count an edited file twice.
    fn mourn(&mut self) -> Result<(), JobError> {
        let lost: Vec<u64> =
            self.files.iter().filter(|(_, t)| t.lost == JUST_NOW).map(|(&id, _)| id).collect();
        for id in lost {
            let Some(tracked) = self.files.get_mut(&id) else { continue };
            let (name, offset) = (&tracked.home.name, tracked.cursor.offset);
            let fixed = tracked.fixed && self.pattern.ends;
            let loss = match tracked.home.stamp.len.saturating_sub(offset) {
                _ if fixed && tracked.home.again().is_some() => {
                    Some(format!("{name} has changed since it was read"))
                }
                unread @ 1.. if tracked.plain => {
                    Some(format!("{name} is gone, with at least {unread} bytes unread"))
                }
                _ if tracked.plain
                    && tracked.copies.is_empty()
                    && !tracked.rotated
                    && tracked.home.again().is_some() =>
                {
                    Some(format!(
                        "{name} was replaced, and no file in reach has what it held: any rows past byte {offset} were not read"
                    ))
                }
                _ if tracked.plain || tracked.drained == Some(Drained::Fully) => None,
                _ => Some(format!("{name} is gone, unread from byte {offset} of its text")),
            };
            match loss {
                Some(loss) if fixed => return Err(JobError::InputChanged(loss)),
                loss => self.notices.extend(loss),
            }
            (tracked.lost, tracked.content, tracked.around) = (Some(time::now()), None, None);
            self.changed.insert(id);
        }
        Ok(())
    }

    /// Forgets all but the latest partitions that have no file.
    fn forget(&mut self) {
        // The highest number stays, so that none is ever given out twice.
        let (last, now) = (self.next_id().saturating_sub(1), time::now());
        let ghosts = self.files.iter().filter(|&(&id, t)| t.copies.is_empty() && id != last);
        let mut ghosts: Vec<_> =
            ghosts.filter_map(|(&id, t)| Some((t.lost?, id, t.home.clone()))).collect();
        ghosts.sort_unstable_by_key(|&(lost, id, _)| (lost, id));
        let mut devices = HashMap::<&Path, Option<u64>>::new();
        for (lost, id, home) in ghosts.iter().rev().skip(GHOSTS_MAX) {
            let folder = home.path().parent().unwrap_or(home.path());
            let device = *devices
                .entry(folder)
                .or_insert_with(|| folder.metadata().ok().map(|found| found.dev()));
            if device == Some(home.stamp.inode.0) || now.saturating_sub(*lost) > AWAY_MICROS_MAX {
                self.files.remove(id);
                self.changed.insert(*id);
            }
        }
    }
}
