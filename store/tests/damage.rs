//! A damaged file gives what was written or an error that names it: never less, in silence.

use std::fs;
use std::path::Path;

use tidemill_core::journal::{Appended, Journal, JournalError, Page};
use tidemill_store::SqliteJournal;

fn read(path: &Path) -> Result<Page, JournalError> {
    SqliteJournal::open(path, "log")?.read(0, usize::MAX)
}

#[test]
fn damage_is_never_a_shorter_log() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("journals");
    let mut journal = SqliteJournal::open(&path, "log").unwrap();
    let entries: [&[u8]; 3] = [b"trimmed", b"short", &[7; 5000]];
    assert_eq!(journal.compare_and_append(0, &entries), Ok(Appended::Done));
    journal.trim(1).unwrap();
    drop(journal);
    let (whole, written) = (fs::read(&path).unwrap(), read(&path).unwrap());

    let cut = (0..whole.len()).step_by(1021).map(|len| whole[..len].to_vec());
    let in_use = |&at: &usize| at % 4096 < 16 || (whole[at] != 0 && whole[at] != 7) || at % 97 == 0;
    let flipped =
        (0..whole.len()).filter(in_use).flat_map(|at| [(at, 0), (at, at % 8)]).map(|(at, bit)| {
            let mut bytes = whole.clone();
            bytes[at] ^= 1 << bit;
            bytes
        });
    let mut refused = 0;
    for bytes in cut.chain(flipped) {
        fs::write(&path, &bytes).unwrap();
        match read(&path) {
            Ok(page) => assert_eq!(page, written),
            Err(error) => {
                assert_eq!(error.location, path.display().to_string());
                assert!(fs::read(&path).unwrap() == bytes, "{error}: the file was changed");
                refused += 1;
            }
        }
    }
    assert!(refused > 100);
}
