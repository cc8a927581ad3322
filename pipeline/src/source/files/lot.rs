//! A run of one file's blocks, as it is handed to a process and handed back.
//!
//! A process opens the file by its path and knows it by its content: inodes differ between machines.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use super::OPEN_FILES_MAX;
use super::content::Content;
use super::listing::{Spot, Stamp};
use super::reader::{Cutter, Reader, Stretch};
use super::tickets::Tickets;
use super::tracked::Opener;

/// A cutter on its way. Its offset is not saved with it, as the remap keeps that.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Sent(u64, Cutter);

impl From<Cutter> for Sent {
    fn from(cutter: Cutter) -> Sent {
        Sent(cutter.cursor.offset, Cutter { turn: 0, ..cutter })
    }
}

impl From<Sent> for Cutter {
    fn from(Sent(offset, mut cutter): Sent) -> Cutter {
        cutter.cursor.offset = offset;
        cutter
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Lot {
    pub(super) home: Spot,
    pub(super) is_small: bool,
    pub(super) stretch: Stretch,
    pub(super) from: Sent,
    pub(super) blocks: usize,
    pub(super) is_trial: bool,
}

/// Where each of a process's lots has ended, or why it could not begin.
pub(super) type Account = BTreeMap<u64, Result<Sent, String>>;

/// The lots that one process is reading.
#[derive(Default)]
pub(super) struct Holdings {
    /// Each reader, and whether it is on trial.
    readers: Vec<(Arc<Reader>, bool)>,
    refused: Account,
    /// An archive can only be read onwards, and a file on trial may be renamed before its real turn.
    open: BTreeMap<u64, (Stamp, Arc<Content>)>,
}

impl Holdings {
    /// Issues the blocks of `lots`, side by side. `content` is for files that are open already.
    pub(super) fn take(
        &mut self,
        lots: Vec<Lot>,
        opener: &Opener,
        content: impl Fn(u64) -> Option<Arc<Content>>,
        tickets: &Tickets,
    ) {
        let mut blocks = Vec::new();
        for lot in lots {
            let (partition, cutter) = (lot.stretch.partition, Cutter::from(lot.from));
            match content(partition).map_or_else(
                || self.open(partition, (&lot.home, lot.is_small), &cutter, opener),
                Ok,
            ) {
                Ok(content) => {
                    let (cutter, turn_passed) = (Mutex::new(cutter), Condvar::new());
                    let reader =
                        Arc::new(Reader { stretch: lot.stretch, content, cutter, turn_passed });
                    blocks.extend((0..lot.blocks).map(|turn| (reader.clone(), turn)));
                    self.readers.push((reader, lot.is_trial));
                }
                Err(why) => drop(self.refused.insert(partition, Err(why.to_string()))),
            }
        }
        blocks.sort_by_key(|(_, turn)| *turn);
        tickets.issue(blocks);
    }

    fn open(
        &mut self,
        partition: u64,
        (home, is_small): (&Spot, bool),
        cutter: &Cutter,
        opener: &Opener,
    ) -> io::Result<Arc<Content>> {
        if let Some((_, content)) =
            self.open.get(&partition).filter(|(stamp, _)| *stamp == home.stamp)
        {
            return Ok(content.clone());
        }
        let file = File::open(home.path())?;
        let is_short = file.metadata()?.len() < home.stamp.len;
        let content = Arc::new(if is_small {
            Content::snapshot(file, home.stamp.len)
        } else {
            Content::of_file(file, opener.encoding)
        }?);
        if is_short || !cutter.marks.bracket(&content)? {
            return Err(io::Error::other("the file that it finds there is another"));
        }
        self.open.insert(partition, (home.stamp, content.clone()));
        Ok(content)
    }

    /// Ends a round, once the feeds have run dry.
    pub(super) fn account(&mut self, tickets: &Tickets) -> Account {
        tickets.issue(Vec::new());
        let mut account = std::mem::take(&mut self.refused);
        let on_trial =
            Vec::from_iter(self.readers.iter().filter(|it| it.1).map(|it| it.0.stretch.partition));
        self.open
            .retain(|partition, (_, content)| !content.is_plain() || on_trial.contains(partition));
        for (reader, _) in self.readers.drain(..) {
            let (partition, cutter) = (reader.stretch.partition, reader.cutter.lock().clone());
            if cutter.stop.is_some()
                || (self.open.len() > OPEN_FILES_MAX && !reader.content.is_plain())
            {
                self.open.remove(&partition);
            }
            account.insert(partition, Ok(cutter.into()));
        }
        account
    }
}
