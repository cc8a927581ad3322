//! Which files are there. Knows names and inodes, and nothing of what the files hold.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::JobError;

pub(super) type Inode = (u64, u64);

/// What changes when a file does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub(super) inode: Inode,
    pub(super) len: u64,
    modified: (i64, i64),
    /// Nobody can set this back, as they can `modified`.
    touched: (i64, i64),
}

impl Stamp {
    pub(super) fn of(metadata: &Metadata) -> Stamp {
        Stamp {
            inode: (metadata.dev(), metadata.ino()),
            len: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            touched: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    /// How long ago the file was last written, and last written or renamed, by the wall clock.
    pub(super) fn ages(&self) -> [Duration; 2] {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let age = |(seconds, nanos): (i64, i64)| {
            now.saturating_sub(Duration::new(seconds.max(0) as u64, nanos as u32))
        };
        [self.modified, self.touched].map(age)
    }

    pub(super) fn is_newer_than(&self, other: &Stamp) -> bool {
        self.modified > other.modified
    }
}

/// A file as it was seen.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Spot {
    /// As the user would write it.
    pub(super) name: String,
    /// Absolute. Not a `PathBuf`, which cannot be stored unless it is UTF-8.
    path: OsString,
    pub(super) stamp: Stamp,
}

impl Spot {
    /// The regular file at `path`, if there is one.
    fn at(name: &Path, path: &Path) -> io::Result<Option<Spot>> {
        let metadata = match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            metadata => metadata?,
        };
        let (name, path) = (name.to_string_lossy().into_owned(), std::path::absolute(path)?.into());
        Ok(metadata.is_file().then(|| Spot { name, path, stamp: Stamp::of(&metadata) }))
    }

    pub(super) fn path(&self) -> &Path {
        Path::new(&self.path)
    }

    /// A spot that no file will be found to equal.
    pub(super) fn outdated(self) -> Spot {
        Spot { stamp: Stamp { touched: (0, 0), ..self.stamp }, ..self }
    }

    /// Whatever is at this path now.
    pub(super) fn again(&self) -> Option<Spot> {
        Spot::at(Path::new(&self.name), self.path()).ok().flatten()
    }

    /// The files in the same folder.
    pub(super) fn neighbours(&self) -> Vec<Spot> {
        let entries = self.path().parent().and_then(|folder| fs::read_dir(folder).ok());
        let spot = |entry: fs::DirEntry| {
            Spot::at(&Path::new(&self.name).with_file_name(entry.file_name()), &entry.path())
                .ok()?
        };
        entries.into_iter().flatten().flatten().filter_map(spot).collect()
    }
}

/// `path` without what rotation and compression add: `app.log` for `app.log-20260101.gz`.
pub(super) fn unrotated(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let packed = name.strip_suffix(".gz").or(name.strip_suffix(".zst")).unwrap_or(&name);
    let bare = packed.trim_end_matches(|c: char| c.is_ascii_digit() || ".-_".contains(c));
    let suffixed = packed[bare.len()..].starts_with(['.', '-', '_']) && !bare.is_empty();
    path.with_file_name(if suffixed { bare } else { packed })
}

/// A path or a glob, less the job's own files.
#[derive(Debug)]
pub(super) struct Pattern {
    pub(super) text: String,
    /// Files that the job writes.
    pub(super) own: Vec<PathBuf>,
    /// Files that are no input even if they were there before the job.
    pub(super) ignored: Vec<PathBuf>,
    /// Whether the files are all that there will be.
    pub(super) ends: bool,
}

impl Pattern {
    /// The files that match, in order of name and each once. At a `first` start, an output that
    /// has something in it cannot be the job's own.
    pub(super) fn list(&self, first: bool) -> Result<Vec<Spot>, JobError> {
        let literal = fs::symlink_metadata(&self.text).is_ok();
        let pattern = if literal { glob::Pattern::escape(&self.text) } else { self.text.clone() };
        let invalid =
            |error| JobError::io(&self.text)(io::Error::new(ErrorKind::InvalidInput, error));
        let own: Vec<PathBuf> =
            self.own.iter().chain(&self.ignored).filter_map(|path| resolved(path)).collect();
        let own_inodes: Vec<Inode> = self
            .own
            .iter()
            .filter_map(|path| Some(Stamp::of(&fs::metadata(path).ok()?).inode))
            .collect();
        let (mut spots, mut inodes, mut folder) = (Vec::new(), HashSet::new(), None);
        for path in glob::glob(&pattern).map_err(invalid)? {
            let path = match path {
                Err(gone) if gone.error().kind() == ErrorKind::NotFound => continue,
                path => path.map_err(|e| JobError::io(e.path().to_owned().display())(e.into()))?,
            };
            if is_hidden(&path) && !is_hidden(Path::new(&pattern)) {
                continue;
            }
            let Some(spot) = Spot::at(&path, &path).map_err(JobError::io(path.display()))? else {
                continue;
            };
            let is_output = own_inodes.contains(&spot.stamp.inode);
            if is_output && first && (literal || spot.stamp.len > 0) {
                return Err(JobError::OutputIsInput(spot.name));
            }
            // Resolving a folder takes several calls, and neighbours share theirs.
            folder.take_if(|(written, _): &mut (PathBuf, _)| {
                Some(written.as_path()) != path.parent()
            });
            let parent = path.parent().unwrap_or(&path);
            let (_, real) =
                folder.get_or_insert_with(|| (parent.to_owned(), resolved(&parent.join("x"))));
            let real =
                real.as_ref().map(|real| real.with_file_name(path.file_name().unwrap_or_default()));
            let is_own = real.is_some_and(|real| {
                own.iter().any(|own| real == *own || (!first && unrotated(&real) == *own))
            });
            if !is_output && !is_own && inodes.insert(spot.stamp.inode) {
                spots.push(spot);
            }
        }
        Ok(spots)
    }

    /// Whether a file at the absolute `path` would have a name that matches.
    pub(super) fn matches(&self, path: &Path) -> bool {
        let name =
            |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let (wanted, name) = (name(Path::new(&self.text)), name(path));
        wanted == name || glob::Pattern::new(&wanted).is_ok_and(|wanted| wanted.matches(&name))
    }

    /// The deepest folder that all matches lie below.
    pub(super) fn root(&self) -> PathBuf {
        let fixed = |folder: &&Path| !folder.to_string_lossy().contains(['*', '?', '[']);
        Path::new(".")
            .join(Path::new(&self.text).ancestors().skip(1).find(fixed).unwrap_or(Path::new("")))
    }
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// `path` with its folder's links resolved. The file itself need not exist.
fn resolved(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotation_suffixes_come_off() {
        for name in ["a.log", "a.log.1", "a.log.12.gz", "a.log-2026-01-01.zst", "a.log.gz"] {
            assert_eq!(unrotated(Path::new(name)), Path::new("a.log"));
        }
        assert_eq!(unrotated(Path::new("node1")), Path::new("node1"));
    }
}
