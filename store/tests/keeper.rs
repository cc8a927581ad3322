//! The cache on disk: its limit, damage, and several processes at once.

use std::process::Command;

use tidemill_core::{Keeper, Value};
use tidemill_store::DiskKeeper;

const SHARED_FOLDER: &str = "TIDEMILL_TEST_CACHE";

fn page(number: u8) -> Value {
    format!("page {number:03} ").repeat(1000).into()
}

fn keep(keeper: &DiskKeeper, number: u8) {
    keeper.keep(&keeper.hash(&[number]), &page(number)).unwrap();
}

/// Which pages it holds. Each must be right.
fn held(keeper: &DiskKeeper) -> Vec<u8> {
    let holds = |&number: &u8| {
        let value = keeper.recall(&keeper.hash(&[number])).unwrap();
        value.inspect(|value| assert_eq!(*value, page(number))).is_some()
    };
    (0..=u8::MAX).filter(holds).collect()
}

#[test]
fn the_oldest_go_at_the_limit_and_the_rest_outlive_the_keeper() {
    let folder = tempfile::tempdir().unwrap();
    let open = || DiskKeeper::open(folder.path(), 30_000).unwrap();
    let keeper = open();
    (0..=u8::MAX).for_each(|number| keep(&keeper, number));
    assert!(keeper.keep(&keeper.hash(b"large"), &"x".repeat(30_000).into()).is_err());
    drop(keeper);
    let files = std::fs::read_dir(folder.path()).unwrap();
    assert!(files.map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>() < 100_000);
    assert_eq!(held(&open()), [253, 254, 255]);
}

#[test]
fn a_damaged_entry_is_a_miss() {
    let folder = tempfile::tempdir().unwrap();
    let open = || DiskKeeper::open(folder.path(), 1 << 20).unwrap();
    (0..3).for_each(|number| keep(&open(), number));
    let file = folder.path().join("kept1.sqlite");
    let mut bytes = std::fs::read(&file).unwrap();
    let at = bytes.windows(8).position(|bytes| bytes == b"page 001").unwrap();
    bytes[at] = b'P';
    std::fs::write(file, bytes).unwrap();
    assert_eq!(held(&open()), [0, 2]);
}

#[test]
fn processes_share_one_cache() {
    let open = |folder: &std::ffi::OsStr| DiskKeeper::open(folder, 1 << 20).unwrap();
    if let Some(folder) = std::env::var_os(SHARED_FOLDER) {
        let keeper = open(&folder);
        (0..=u8::MAX).for_each(|number| keep(&keeper, number));
        return assert!(!held(&keeper).is_empty());
    }
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.arg("processes_share_one_cache").env(SHARED_FOLDER, folder.path());
    let processes: Vec<_> = (0..4).map(|_| command.spawn().unwrap()).collect();
    processes.into_iter().for_each(|mut process| assert!(process.wait().unwrap().success()));
    let held = held(&open(folder.path().as_os_str()));
    assert!((100..120).contains(&held.len()) && held.contains(&u8::MAX), "{held:?}");
}
