//! Output files: one that only ever grows, and one that is replaced whole.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use super::{Sink, Written};
use crate::JobError;

const DRAFT_PREFIX: &str = ".tidemill-draft-";

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A file that is never truncated, for a job with a state. It is made at the first write.
#[derive(Debug)]
pub struct GrowingFile {
    path: PathBuf,
    file: Option<File>,
    unsynced: bool,
}

impl GrowingFile {
    /// A sink at `path`, whose folder must exist.
    pub fn new(path: impl Into<PathBuf>) -> Result<GrowingFile, JobError> {
        let path = path.into();
        fs::metadata(folder_of(&path)).map_err(JobError::io(path.display()))?;
        Ok(GrowingFile { path, file: None, unsynced: false })
    }

    /// Opens whatever is at the path now. `None` if that is not what was written.
    fn reopen(&mut self, written: &Written, pending: u64) -> io::Result<Option<bool>> {
        self.file = match File::options().read(true).write(true).open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            file => Some(file?),
        };
        let len = self.file.as_ref().map_or(Ok(0), |file| file.metadata().map(|m| m.len()))?;
        let Some(file) = self.file.as_ref().filter(|_| len > 0) else {
            return Ok(Some(written.len == 0));
        };
        if !(written.len..=written.len + pending).contains(&len) {
            return Ok(None);
        }
        let mut tail = vec![0; written.tail.len()];
        file.read_exact_at(&mut tail, written.len - written.tail.len() as u64)?;
        Ok((tail == written.tail).then_some(true))
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none
                .insert(File::options().write(true).create(true).truncate(false).open(&self.path)?),
        };
        file.write_all_at(bytes, offset)?;
        self.unsynced = true;
        if offset == 0 {
            File::open(folder_of(&self.path))?.sync_all()?;
        }
        Ok(())
    }
}

impl Sink for GrowingFile {
    fn continues(&mut self, written: &Written, pending: u64) -> Result<bool, JobError> {
        let found = self.reopen(written, pending).map_err(JobError::io(self.path.display()))?;
        found.ok_or_else(|| JobError::ForeignOutput(self.path.display().to_string()))
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<(), JobError> {
        self.write(offset, bytes).map_err(JobError::io(self.path.display()))
    }

    fn discard(&mut self) -> Result<(), JobError> {
        self.file
            .take()
            .map_or(Ok(()), |file| file.set_len(0))
            .map_err(JobError::io(self.path.display()))
    }

    fn sync(&mut self) -> Result<(), JobError> {
        let file = self.file.as_ref().filter(|_| std::mem::take(&mut self.unsynced));
        file.map_or(Ok(()), File::sync_data).map_err(JobError::io(self.path.display()))
    }
}

/// A file that takes the place of the one at its path when the run succeeds, and not before.
#[derive(Debug)]
pub struct ReplacedFile {
    path: PathBuf,
    file: File,
    /// The name that the file has until then.
    draft: Option<TempPath>,
    /// What it becomes at its first write, if it is live.
    growing: Option<GrowingFile>,
}

/// Removes what runs that were killed have left. A draft in use is locked, or still empty.
fn remove_dead_drafts(folder: &Path) -> io::Result<()> {
    let drafts = fs::read_dir(folder)?
        .flatten()
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes()));
    for draft in drafts
        .filter(|draft| draft.metadata().is_ok_and(|found| found.is_file() && found.len() > 0))
    {
        if File::open(draft.path()).is_ok_and(|file| file.try_lock().is_ok()) {
            let _ = fs::remove_file(draft.path());
        }
    }
    Ok(())
}

impl ReplacedFile {
    /// A sink at `path`. A link there is followed, and a file there passes on its permissions.
    pub fn new(path: impl Into<PathBuf>) -> Result<ReplacedFile, JobError> {
        let path: PathBuf = path.into();
        let path = if path.is_symlink() { path.canonicalize().unwrap_or(path) } else { path };
        let old = fs::metadata(&path).ok().map(|old| old.permissions());
        let draft = || {
            let mut builder = tempfile::Builder::new();
            builder
                .prefix(DRAFT_PREFIX)
                .permissions(old.clone().unwrap_or(Permissions::from_mode(0o666)));
            remove_dead_drafts(folder_of(&path))?;
            let draft = builder.tempfile_in(folder_of(&path))?;
            // Where files cannot be locked, no other run can take this one for dead either.
            let _ = draft.as_file().try_lock();
            old.map_or(Ok(()), |old| draft.as_file().set_permissions(old)).map(|()| draft)
        };
        let (file, draft) = draft().map_err(JobError::io(path.display()))?.into_parts();
        Ok(ReplacedFile { path, file, draft: Some(draft), growing: None })
    }

    /// Takes the old file's place at the first write, and then grows: for a run that may never end.
    pub fn live(self) -> ReplacedFile {
        let growing = Some(GrowingFile { path: self.path.clone(), file: None, unsynced: false });
        ReplacedFile { growing, ..self }
    }
}

impl Sink for ReplacedFile {
    fn continues(&mut self, written: &Written, pending: u64) -> Result<bool, JobError> {
        let placed = self.growing.as_mut().filter(|_| self.draft.is_none());
        placed.map_or(Ok(true), |growing| growing.continues(written, pending))
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<(), JobError> {
        if let Some(growing) = self.growing.as_mut().filter(|_| self.draft.is_none()) {
            return growing.write_at(offset, bytes);
        }
        self.file.write_all_at(bytes, offset).map_err(JobError::io(self.path.display()))?;
        if self.growing.is_some() { self.finish() } else { Ok(()) }
    }

    fn sync(&mut self) -> Result<(), JobError> {
        Ok(())
    }

    fn finish(&mut self) -> Result<(), JobError> {
        let placed = self.draft.take().map_or(Ok(()), |draft| draft.persist(&self.path));
        placed.map_err(|failed| JobError::io(self.path.display())(failed.error))
    }
}
