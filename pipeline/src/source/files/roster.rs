//! Matches the files that are there with the partitions that are known.
//!
//! Files at a first start all count. A later one that starts with the rows of a partition is a
//! copy, and only what it adds counts.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Instant;

use super::content::{Content, Short};
use super::kinship::{Kinship, kinship};
use super::listing::{Inode, Pattern, Spot, Stamp, unrotated};
use super::marks::Mark;
use super::tracked::{Opener, Tracked};
use crate::JobError;

/// How many partitions without any file are remembered, in case a copy turns up late.
const GHOSTS_MAX: usize = 16;
/// How often a folder that is changing is listed again, before it is taken as it is.
const ATTEMPTS_MAX: usize = 8;

pub(super) struct Roster {
    pub(super) pattern: Pattern,
    pub(super) opener: Opener,
    pub(super) files: BTreeMap<u64, Tracked>,
    /// Partitions that changed or were forgotten since the last checkpoint.
    pub(super) changed: BTreeSet<u64>,
    pub(super) notices: Vec<String>,
    /// Files that gave no rows, which are left alone until they change.
    pub(super) barren: HashMap<Inode, Stamp>,
}

/// One pass over the files.
#[derive(Default)]
struct Pass {
    /// Files that belong to a partition.
    claimed: HashSet<Inode>,
    /// Files that were copies: of which partition, and how long.
    copied: HashMap<Inode, (u64, u64)>,
    folders: HashMap<Option<PathBuf>, HashMap<Inode, Spot>>,
    /// Partitions that lost their file in this pass.
    lost: Vec<u64>,
    /// Whether anything but growth was found.
    eventful: bool,
    unsettled: bool,
}

impl Pass {
    /// The files beside `spot`. Each folder is listed once.
    fn neighbours(&mut self, spot: &Spot) -> &HashMap<Inode, Spot> {
        let list = || spot.neighbours().into_iter().map(|spot| (spot.stamp.inode, spot)).collect();
        self.folders.entry(spot.path().parent().map(Into::into)).or_insert_with(list)
    }

    /// The file that `spot` was: by inode, or else by path.
    fn locate(&mut self, spot: &Spot, listed: &HashMap<Inode, &Spot>) -> Vec<Spot> {
        let inode = spot.stamp.inode;
        if let Some(&found) = listed.get(&inode) {
            return vec![found.clone()];
        }
        let in_place = spot.again();
        let moved = in_place.as_ref().is_none_or(|found| found.stamp.inode != inode);
        let renamed = moved.then(|| self.neighbours(spot).get(&inode).cloned()).flatten();
        renamed.into_iter().chain(in_place).collect()
    }
}

impl Roster {
    /// Looks at the files. False if they kept changing, so that some may have been missed.
    ///
    /// One that cannot be read is an error at the `first` start and on input that ends.
    pub(super) fn look(&mut self, first: bool) -> Result<bool, JobError> {
        let (mut lost, mut settled) = (Vec::new(), false);
        let mut listing = self.pattern.list(first)?;
        if first && self.pattern.ends && listing.is_empty() {
            return Err(JobError::NoInput(self.pattern.text.clone()));
        }
        for attempt in 0..ATTEMPTS_MAX {
            let pass = self.pass(&listing, first && attempt == 0, self.pattern.ends || first)?;
            lost.extend(pass.lost);
            // A listing is no snapshot: a file that is being renamed can be missing from it.
            let before = if pass.eventful {
                std::mem::replace(&mut listing, self.pattern.list(first)?)
            } else {
                settled = true;
                break;
            };
            let place = |spot: &Spot| (spot.stamp.inode, spot.name.clone());
            settled = !pass.unsettled && before.iter().map(place).eq(listing.iter().map(place));
            if settled {
                break;
            }
        }
        self.mourn(&lost);
        let now = Instant::now();
        for tracked in self.files.values_mut() {
            tracked.seen.get_or_insert_with(|| (now, tracked.home.stamp.age()));
        }
        Ok(settled)
    }

    fn pass(&mut self, listing: &[Spot], first: bool, strict: bool) -> Result<Pass, JobError> {
        let listed: HashMap<Inode, &Spot> =
            listing.iter().map(|spot| (spot.stamp.inode, spot)).collect();
        let mut pass = Pass::default();
        let ids: Vec<u64> = self.files.keys().copied().collect();
        for &id in &ids {
            let name = self.files[&id].home.name.clone();
            self.find_home(id, &listed, &mut pass).map_err(JobError::io(name))?;
        }
        ids.iter().for_each(|&id| self.find_copies(id, &listed, &mut pass));
        self.barren.retain(|inode, stamp| listed.get(inode).is_some_and(|s| s.stamp == *stamp));
        for spot in listing {
            if !pass.claimed.contains(&spot.stamp.inode)
                && !self.barren.contains_key(&spot.stamp.inode)
            {
                match self.adopt(spot, first, true, &mut pass) {
                    Err(cause) if strict => return Err(JobError::io(&spot.name)(cause)),
                    Err(cause) => {
                        self.notices.push(format!("{} is not being read: {cause}", spot.name));
                        self.barren.insert(spot.stamp.inode, spot.stamp);
                    }
                    Ok(()) => {}
                }
            }
        }
        for id in pass.lost.clone() {
            self.search_beside(id, &mut pass);
        }
        Ok(pass)
    }

    fn find_home(
        &mut self,
        id: u64,
        listed: &HashMap<Inode, &Spot>,
        pass: &mut Pass,
    ) -> io::Result<()> {
        let Some(tracked) = self.files.get_mut(&id).filter(|t| t.lost.is_none()) else {
            return Ok(());
        };
        for spot in pass.locate(&tracked.home, listed) {
            if pass.claimed.contains(&spot.stamp.inode) {
                continue;
            } else if spot.stamp != tracked.home.stamp {
                let Some(content) = self.opener.open(&spot)? else { continue };
                if !tracked.marks.bracket(&content)? {
                    continue;
                }
                // Until a row is read, what looked like the header may not have been all of it.
                if tracked.marks.last.is_none()
                    && let Ok((fresh, _)) = self.opener.inspect(&spot, &content)?
                {
                    (tracked.layout, tracked.marks, tracked.cursor) =
                        (fresh.layout, fresh.marks, fresh.cursor);
                }
                tracked.move_to(spot, Some(content));
                self.changed.insert(id);
            } else if spot != tracked.home {
                tracked.move_to(spot, None);
                self.changed.insert(id);
            }
            pass.claimed.insert(tracked.home.stamp.inode);
            return Ok(());
        }
        (tracked.lost, pass.eventful) = (Some(u64::MAX), true);
        pass.lost.push(id);
        Ok(())
    }

    /// Keeps the copies that have not changed. The others are looked at afresh.
    fn find_copies(&mut self, id: u64, listed: &HashMap<Inode, &Spot>, pass: &mut Pass) {
        let Some(tracked) = self.files.get_mut(&id) else { return };
        let orphaned = tracked.lost == Some(u64::MAX);
        let before = std::mem::take(&mut tracked.copies);
        for (spot, len) in &before {
            let inode = spot.stamp.inode;
            pass.copied.insert(inode, (id, *len));
            if let Some(&now) =
                listed.get(&inode).filter(|now| now.stamp == spot.stamp && !orphaned)
                && pass.claimed.insert(inode)
            {
                tracked.copies.push((now.clone(), *len));
            }
        }
        if tracked.copies != before {
            self.changed.insert(id);
        }
    }

    /// Gives a file to a partition, or a partition of its own if it is `listed`.
    fn adopt(&mut self, spot: &Spot, first: bool, listed: bool, pass: &mut Pass) -> io::Result<()> {
        let inode = spot.stamp.inode;
        pass.eventful = true;
        let Some(content) = self.opener.open(spot)? else {
            pass.unsettled = true;
            return Ok(());
        };
        let (mut fresh, hole) = match self.opener.inspect(spot, &content)? {
            Ok(found) => found,
            Err(Short::Unfinished) if self.pattern.ends => return Err(cut_short()),
            Err(_) => {
                self.barren.insert(inode, spot.stamp);
                return Ok(());
            }
        };
        for id in if first { Vec::new() } else { self.relatives(&fresh, &content)? } {
            let Some(tracked) = self.files.get_mut(&id) else { continue };
            let home =
                tracked.lost.map_or_else(|| self.opener.open(&tracked.home), |_| Ok(None))?;
            let copied = pass.copied.get(&inode).filter(|copy| copy.0 == id).map(|copy| copy.1);
            let kinship = match home {
                None if tracked.lost.is_none() => Kinship::Unsettled,
                home => kinship(tracked, home.as_ref(), &content, copied)?,
            };
            let (name, original) = (&spot.name, tracked.home.name.clone());
            let told = copied.is_some() || !listed || !tracked.copies.is_empty();
            match kinship {
                Kinship::Heir(old_len) => {
                    tracked.copies.extend(old_len.map(|len| (tracked.home.clone(), len)));
                    tracked.move_to(spot.clone(), Some(content));
                }
                Kinship::Copy(len) if listed => tracked.copies.push((spot.clone(), len)),
                Kinship::Fork(mark, line) if listed && mark.end > fresh.cursor.offset => {
                    self.notices.push(format!(
                        "{name} starts as a copy of {original}: it counts from line {line}"
                    ));
                    fresh.marks = tracked.marks.until(mark);
                    (fresh.cursor.offset, fresh.cursor.line) = (mark.end, line);
                    break;
                }
                Kinship::Unsettled => {
                    pass.unsettled |= content.is_plain();
                    return Ok(());
                }
                _ => continue,
            }
            if !told && *name != original {
                self.notices
                    .push(format!("{name} is a copy of {original}: only its unread rows count"));
            }
            pass.claimed.insert(inode);
            self.changed.insert(id);
            return Ok(());
        }
        if listed {
            if hole > 0 {
                self.notices.push(format!("{}: skipped a hole of {hole} NUL bytes", spot.name));
            }
            pass.claimed.insert(inode);
            self.insert(fresh);
        }
        Ok(())
    }

    pub(super) fn insert(&mut self, tracked: Tracked) {
        let id = self.next_id();
        self.files.insert(id, tracked);
        self.changed.insert(id);
    }

    pub(super) fn next_id(&self) -> u64 {
        self.files.last_key_value().map_or(0, |(id, _)| id + 1)
    }

    /// The partitions whose first row `content` has: those without a file first, then the newest.
    fn relatives(&self, fresh: &Tracked, content: &Content) -> io::Result<Vec<u64>> {
        let start = fresh.marks.first.start();
        let (head, _) = content.peek(start, super::marks::MARK_BYTES)?;
        let mut prefixes = vec![None; head.len() + 1];
        let mut has = |mark: Mark| {
            let len = usize::from(mark.len);
            let prefix = || Mark::of(&head[..len], start + len as u64);
            prefixes.get_mut(len).is_some_and(|known| *known.get_or_insert_with(prefix) == mark)
        };
        let alike =
            self.files.iter().filter(|(_, t)| has(t.marks.first) && t.layout == fresh.layout);
        let mut ids: Vec<_> = alike.map(|(&id, tracked)| (tracked.lost, id)).collect();
        ids.sort_unstable_by(|a, b| b.cmp(a));
        Ok(ids.into_iter().map(|(_, id)| id).collect())
    }

    /// Looks for a lost partition's unread rows where the pattern does not reach.
    fn search_beside(&mut self, id: u64, pass: &mut Pass) {
        let home = self.files[&id].home.clone();
        let is_lost = |roster: &Roster| roster.files[&id].lost.is_some();
        if is_lost(self) {
            let family = unrotated(home.path());
            let unclaimed: Vec<Spot> = pass
                .neighbours(&home)
                .values()
                .filter(|spot| unrotated(spot.path()) == family)
                .cloned()
                .collect();
            for spot in unclaimed {
                if is_lost(self) && !pass.claimed.contains(&spot.stamp.inode) {
                    // It was never asked for, so it is no fault if it cannot be read.
                    let _ = self.adopt(&spot, false, false, pass);
                }
            }
        }
        // A file that was deleted or moved away can still be read while it is open.
        if let Some(tracked) = self.files.get_mut(&id).filter(|tracked| tracked.lost.is_some())
            && let Some(content) = tracked.content.clone().filter(|content| content.is_plain())
            && let Some(Ok(metadata)) = content.file().map(|file| file.metadata())
            && (metadata.len() > tracked.scanned()
                || metadata.nlink() > 0
                || tracked.cursor.ahead > 0)
            && tracked.marks.bracket(&content).unwrap_or(false)
        {
            let mut spot = home;
            spot.stamp = Stamp::of(&metadata);
            if spot != tracked.home {
                self.changed.insert(id);
            }
            tracked.move_to(spot, None);
            tracked.rotated = true;
        }
    }

    /// Reports what was lost unread, and forgets all but the latest partitions without a file.
    fn mourn(&mut self, lost: &[u64]) {
        let mut order = self
            .files
            .values()
            .filter_map(|t| t.lost)
            .filter(|&n| n != u64::MAX)
            .max()
            .unwrap_or(0);
        for id in lost {
            let Some(tracked) = self.files.get_mut(id).filter(|t| t.lost == Some(u64::MAX)) else {
                continue;
            };
            let (name, offset) = (&tracked.home.name, tracked.cursor.offset);
            let unread = tracked.home.stamp.len.saturating_sub(offset);
            if tracked.plain && unread > 0 {
                self.notices.push(format!("{name} is gone, with at least {unread} bytes unread"));
            } else if !tracked.plain && tracked.drained != Some(super::tracked::Drained::Fully) {
                self.notices.push(format!("{name} is gone, unread from byte {offset} of its text"));
            }
            order += 1;
            (tracked.lost, tracked.content, tracked.around) = (Some(order), None, None);
            self.changed.insert(*id);
        }
        // The highest number stays, so that none is ever given out twice.
        let last = self.next_id().saturating_sub(1);
        let ghosts = self.files.iter().filter(|&(&id, t)| t.copies.is_empty() && id != last);
        let mut ghosts: Vec<_> = ghosts.filter_map(|(&id, t)| Some((t.lost?, id))).collect();
        ghosts.sort_unstable();
        for (_, id) in ghosts.into_iter().rev().skip(GHOSTS_MAX) {
            self.files.remove(&id);
            self.changed.insert(id);
        }
    }
}

pub(super) fn cut_short() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the archive is cut short")
}
