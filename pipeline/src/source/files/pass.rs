//! What one pass over the files has found so far.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use super::listing::{Inode, Spot, unrotated};

#[derive(Default)]
pub(super) struct Pass {
    /// The files that match the pattern.
    pub(super) listed: HashMap<Inode, Spot>,
    /// Files that are accounted for.
    pub(super) claimed: HashSet<Inode>,
    /// Files that were copies: of which partition, and how long.
    pub(super) copied: HashMap<Inode, (u64, u64)>,
    /// Files that were renamed, lost or new, any of which may be a sign of a rotation.
    pub(super) rotated: Vec<Spot>,
    /// Whether anything but growth was found.
    pub(super) eventful: bool,
    /// Whether a file changed while it was being looked at.
    pub(super) unsettled: bool,
    folders: HashMap<Option<PathBuf>, Folder>,
}

/// A folder's files, by inode and by what they were called before any rotation.
#[derive(Default)]
struct Folder {
    files: HashMap<Inode, Spot>,
    families: HashMap<PathBuf, Vec<Inode>>,
}

impl Pass {
    pub(super) fn over(listing: &[Spot]) -> Pass {
        let listed = listing.iter().map(|spot| (spot.stamp.inode, spot.clone())).collect();
        Pass { listed, ..Pass::default() }
    }

    /// Each folder is listed once.
    fn folder(&mut self, spot: &Spot) -> &Folder {
        self.folders.entry(spot.path().parent().map(Into::into)).or_insert_with(|| {
            let mut folder = Folder::default();
            for spot in spot.neighbours() {
                folder.families.entry(unrotated(spot.path())).or_default().push(spot.stamp.inode);
                folder.files.insert(spot.stamp.inode, spot);
            }
            folder
        })
    }

    /// The files that `spot` may have become: the one with its inode, then the one at its path.
    pub(super) fn locate(&mut self, spot: &Spot) -> Vec<Spot> {
        let inode = spot.stamp.inode;
        if let Some(found) = self.listed.get(&inode) {
            return vec![found.clone()];
        }
        let in_place = spot.again();
        let moved = in_place.as_ref().is_none_or(|found| found.stamp.inode != inode);
        let renamed = moved.then(|| self.folder(spot).files.get(&inode).cloned()).flatten();
        renamed.into_iter().chain(in_place).collect()
    }

    /// The rotations of `spot` that the pattern does not match and nothing has claimed.
    pub(super) fn strays(&mut self, spot: &Spot) -> Vec<Spot> {
        let Folder { files, families } = self.folder(spot);
        let family = families.get(&unrotated(spot.path())).into_iter().flatten();
        let mut strays: Vec<Spot> = family.map(|inode| files[inode].clone()).collect();
        strays.retain(|Spot { stamp, .. }| {
            !self.listed.contains_key(&stamp.inode) && !self.claimed.contains(&stamp.inode)
        });
        strays.sort_by(|a, b| a.name.cmp(&b.name));
        strays
    }
}
