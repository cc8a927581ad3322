//! Takes in a file that no partition has claimed.
//!
//! Files at a first start all count. A later one that starts with the rows of a partition is a
//! copy, and only what it adds counts.

use std::collections::HashMap;
use std::io;

use super::content::{Content, Short, cut_short};
use super::kinship::{Kinship, kinship};
use super::listing::Spot;
use super::marks::Mark;
use super::pass::Pass;
use super::roster::Roster;
use super::tracked::Tracked;

/// How much of a file's start is compared with every partition, in memory.
const SCREENED_BYTES: usize = 4096;

impl Roster {
    /// Gives a file to a partition or, if it is `wanted`, a partition of its own.
    pub(super) fn adopt(
        &mut self,
        spot: &Spot,
        first: bool,
        wanted: bool,
        pass: &mut Pass,
    ) -> io::Result<()> {
        let inode = spot.stamp.inode;
        if pass.claimed.contains(&inode) {
            return Ok(());
        }
        pass.eventful = true;
        let Some(content) = self.opener.open(spot)? else {
            pass.unsettled = true;
            return Ok(());
        };
        let (mut fresh, hole) = match self.opener.inspect(spot, &content)? {
            Ok(found) => found,
            Err(Short::Unfinished) if self.pattern.ends => return Err(cut_short()),
            Err(_) => {
                self.barren.extend((wanted && pass.claimed.insert(inode)).then(|| spot.clone()));
                return Ok(());
            }
        };
        let copied = pass.copied.get(&inode).copied();
        let kin = if first { None } else { self.nearest_kin(&fresh, &content, copied)? };
        // If it was truncated meanwhile, what was compared is not what was inspected.
        if !first && !fresh.marks.bracket(&content)? {
            pass.unsettled = true;
            return Ok(());
        }
        let name = &spot.name;
        match kin.and_then(|(id, kinship)| Some((id, self.files.get_mut(&id)?, kinship))) {
            Some((.., Kinship::Unsettled)) => {
                // An archive that is being written may take long, and its original is still there.
                pass.unsettled |= content.is_plain();
                return Ok(());
            }
            Some((id, tracked, kinship @ (Kinship::Heir(_) | Kinship::Copy(_)))) => {
                if wanted
                    && copied.is_none()
                    && tracked.copies.is_empty()
                    && *name != tracked.home.name
                {
                    self.notices.push(format!(
                        "{name} is a copy of {}: only its unread rows count",
                        tracked.home.name
                    ));
                }
                match kinship {
                    Kinship::Copy(len) => tracked.copies.push((spot.clone(), len)),
                    Kinship::Heir(Some(len)) => tracked.copies.push((tracked.home.clone(), len)),
                    _ => tracked.rotated |= spot.path() != tracked.home.path(),
                }
                if matches!(kinship, Kinship::Heir(_)) {
                    tracked.move_to(spot.clone(), Some(content))?;
                }
                self.changed.insert(id);
            }
            _ if !wanted => return Ok(()),
            Some((_, tracked, Kinship::Fork(mark, line))) if mark.end > fresh.cursor.offset => {
                self.notices.push(format!(
                    "{name} starts as a copy of {}: it counts from line {line}",
                    tracked.home.name
                ));
                fresh.marks = tracked.marks.until(mark);
                (fresh.cursor.offset, fresh.cursor.line) = (mark.end, line);
                self.insert(fresh);
            }
            _ => {
                self.notices.extend(
                    (hole > 0).then(|| format!("{name}: skipped a hole of {hole} NUL bytes")),
                );
                self.insert(fresh);
            }
        }
        pass.claimed.insert(inode);
        Ok(())
    }

    /// The partition that shares the most with `content`. `copied` is the one that it last copied.
    fn nearest_kin(
        &self,
        fresh: &Tracked,
        content: &Content,
        copied: Option<(u64, u64)>,
    ) -> io::Result<Option<(u64, Kinship)>> {
        let start = fresh.marks.first.start();
        let (head, mut seen) = (
            content.peek(start, SCREENED_BYTES)?.0,
            HashMap::<_, _, foldhash::fast::RandomState>::default(),
        );
        let mut has = |mark: &Mark| {
            let bytes =
                head.get(mark.start().checked_sub(start)? as usize..(mark.end - start) as usize)?;
            Some(
                *seen.entry((mark.end, mark.len)).or_insert_with(|| Mark::of(bytes, mark.end))
                    == *mark,
            )
        };
        let mut nearest: Option<(_, u64, Kinship)> = None;
        for (&id, tracked) in &self.files {
            let copied = copied.filter(|copy| copy.0 == id).map(|copy| copy.1);
            let alike = has(&tracked.marks.first) == Some(true) && tracked.layout == fresh.layout;
            if !alike
                || (copied.is_none() && tracked.marks.all().map_while(&mut has).any(|same| !same))
            {
                continue;
            }
            let home = if tracked.lost.is_none() { self.opener.open(&tracked.home)? } else { None };
            let kinship = match home {
                None if tracked.lost.is_none() => Kinship::Unsettled,
                home => kinship(tracked, home.as_ref(), content, copied)?,
            };
            let shared = match kinship {
                Kinship::Unrelated => continue,
                Kinship::Unsettled => return Ok(Some((id, kinship))),
                Kinship::Heir(None) if tracked.plain => tracked.home.stamp.len,
                Kinship::Heir(None) => tracked.cursor.offset,
                Kinship::Heir(Some(len)) | Kinship::Copy(len) => len,
                Kinship::Fork(mark, _) => mark.end,
            };
            // Of twins, the one that lacks a file comes first, and then the one of the same name.
            let rank =
                (shared, tracked.lost, copied.is_some(), tracked.home.name == fresh.home.name);
            if nearest.as_ref().is_none_or(|(best, ..)| rank >= *best) {
                nearest = Some((rank, id, kinship));
            }
        }
        Ok(nearest.map(|(_, id, kinship)| (id, kinship)))
    }
}
