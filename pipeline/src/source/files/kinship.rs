//! Decides what a newly seen file is to a partition with the same first row.

use std::io;

use memchr::{memchr_iter, memrchr};

use super::content::Content;
use super::marks::{Agreement, Mark};
use super::tracked::Tracked;

const COMPARED_BYTES: u64 = 4096;
const STRIDE_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub(super) enum Kinship {
    /// It has all that the partition has. If the old file is still there, this is its length.
    Heir(Option<u64>),
    /// It has a first part of the partition, of this length, and nothing else.
    Copy(u64),
    /// It starts as a copy, up to a mark before this line, and goes on with rows of its own.
    Fork(Mark, u64),
    Unrelated,
    /// One of the two is changing: look again.
    Unsettled,
}

/// `home` is the partition's file, if it still has one. `copied` is how long `content` was when
/// it was last found to be a copy.
pub(super) fn kinship(
    tracked: &Tracked,
    home: Option<&Content>,
    content: &Content,
    copied: Option<u64>,
) -> io::Result<Kinship> {
    let agreement = tracked.marks.compare(content)?;
    let Some(len) = content.len()? else { return Ok(Kinship::Unsettled) };
    let Some(home) = home else {
        return Ok(match (agreement, copied) {
            (Agreement::Whole, _) => Kinship::Heir(None),
            (Agreement::Shorter, _) => Kinship::Copy(len),
            (Agreement::DiffersBy(end), Some(copied)) if copied < end => {
                fork(content, content, copied)?
            }
            (Agreement::DiffersBy(_), _) => Kinship::Unrelated,
        });
    };
    // Measured second, an original is never shorter than a copy that is being made of it.
    let Some(home_len) = home.len()? else { return Ok(Kinship::Unsettled) };
    let end = len.min(home_len);
    let tail =
        |c: &Content| c.peek(end.saturating_sub(COMPARED_BYTES), end.min(COMPARED_BYTES) as usize);
    let differs = matches!(agreement, Agreement::DiffersBy(_)) || tail(content)?.0 != tail(home)?.0;
    let was_read = agreement == Agreement::Whole && tracked.marks.last.is_some();
    let kinship = match differs {
        false if len <= home_len => Kinship::Copy(len),
        false => Kinship::Heir(Some(home_len)),
        true if was_read || copied.is_some() => fork(content, home, end)?,
        true => Kinship::Unrelated,
    };
    // The original may have been truncated while it was compared.
    Ok(if tracked.marks.bracket(home)? { kinship } else { Kinship::Unsettled })
}

/// The last line end before `limit` up to which both hold the same bytes.
fn fork(content: &Content, other: &Content, limit: u64) -> io::Result<Kinship> {
    let (mut at, mut line, mut found) = (0, 1, Kinship::Unrelated);
    while at < limit {
        let len = STRIDE_BYTES.min((limit - at) as usize);
        let (ours, theirs) = (content.peek(at, len)?.0, other.peek(at, len)?.0);
        let same = ours.iter().zip(&theirs).take_while(|(a, b)| a == b).count();
        line += memchr_iter(b'\n', &ours[..same]).count() as u64;
        if let Some(last) = memrchr(b'\n', &ours[..same]) {
            found = Kinship::Fork(Mark::of(&ours[..=last], at + last as u64 + 1), line);
        }
        at = if same == len { at + len as u64 } else { limit };
    }
    Ok(found)
}
