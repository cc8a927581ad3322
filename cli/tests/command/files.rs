//! Each row counts once, whatever happens to its file.

use std::fs::{self, File};

use crate::sandbox::{Sandbox, counts, gzip, json_rows};

fn csv(times: std::ops::Range<i64>) -> String {
    times.map(|t| format!("{t},x\n")).collect()
}

/// Rows in the first window that all differ.
fn rows(numbers: std::ops::Range<u64>) -> String {
    numbers.map(|n| format!("{{\"t\":1,\"n\":{n}}}\n")).collect()
}

#[test]
fn a_new_file_with_the_same_name_inode_and_first_lines_is_new() {
    let sandbox = Sandbox::with("a.csv", format!("t,k\n{}", csv(0..3)));
    sandbox.catch_up("a.csv", "").ok();
    sandbox.write("a.csv", format!("t,k\n0,x\n{}", csv(10..19)));
    sandbox.catch_up("a.csv", "").ok();
    fs::remove_file(sandbox.path("a.csv")).unwrap();
    sandbox.write("a.csv", format!("t,k\n{}", csv(20..40)));
    assert_eq!(sandbox.finish("a.csv"), [(0, 4), (10, 9), (20, 10), (30, 10)]);
}

#[test]
fn a_renamed_file_is_read_on_beside_its_successor() {
    for pattern in ["a.log*", "a.log"] {
        let sandbox = Sandbox::with("a.log", rows(0..5));
        let job = sandbox.follow(pattern, "");
        sandbox.wait_for_rows(5);
        sandbox.rename("a.log", "a.log.1");
        sandbox.append("a.log", rows(5..8));
        sandbox.append("a.log.1", rows(8..10));
        sandbox.wait_for_rows(10);
        drop(job);

        sandbox.rename("a.log.1", "a.log.2");
        sandbox.rename("a.log", "a.log.1");
        for (name, numbers) in [("a.log.2", 10..11), ("a.log.1", 11..13), ("a.log", 13..17)] {
            sandbox.append(name, rows(numbers));
        }
        assert_eq!(sandbox.finish(pattern), [(0, 17)], "{pattern}");
    }
}

#[test]
fn a_copy_is_not_counted_again_after_its_original_is_truncated() {
    for pattern in ["a.log*", "a.log"] {
        let sandbox = Sandbox::with("a.log", rows(0..50));
        let job = sandbox.follow(pattern, "");
        sandbox.wait_for_rows(50);
        job.signal("STOP");
        sandbox.append("a.log", rows(50..60));
        sandbox.write("a.log.1", sandbox.read("a.log"));
        sandbox.write("a.log", rows(60..200));
        job.signal("CONT");
        sandbox.wait_for_rows(200);
        drop(job);
        assert_eq!(sandbox.finish(pattern), [(0, 200)], "{pattern}");
    }
}

#[test]
fn a_copy_that_lacks_the_last_rows_read_adds_nothing() {
    let sandbox = Sandbox::with("a.log", rows(0..500));
    sandbox.catch_up("a.log*", "").ok();
    sandbox.write("a.log.1", rows(0..490));
    sandbox.write("a.log", "");
    sandbox.catch_up("a.log*", "").ends(0, "a.log.1 is a copy of a.log");
    fs::remove_file(sandbox.path("a.log.1")).unwrap();
    sandbox.write("a.log.2.gz", gzip(rows(0..490)));
    assert_eq!(sandbox.finish("a.log*"), [(0, 500)]);
}

#[test]
fn twins_count_at_a_first_start_and_later_only_for_what_they_add() {
    let sandbox = Sandbox::with("a.log", rows(0..5));
    sandbox.write("b.log", rows(0..5));
    sandbox.catch_up("*.log", "").ok();
    sandbox.write("c.log", rows(0..5));
    sandbox.catch_up("*.log", "").ends(0, "c.log is a copy");
    sandbox.append("c.log", rows(5..7));
    sandbox.catch_up("*.log", "").ok();
    assert_eq!(sandbox.state()["rows"]["counted"], 12);
    sandbox.append("b.log", rows(7..10));
    sandbox.append("a.log", rows(10..11));
    assert_eq!(sandbox.finish("*.log"), [(0, 16)]);
}

#[test]
fn reading_resumes_inside_an_archive_once_that_is_whole() {
    for (pattern, name) in [("a.log*", "a.log.1.gz"), ("a.log", "a.log-20260101.zst")] {
        let sandbox = Sandbox::with("a.log", rows(0..20_000));
        sandbox.catch_up(pattern, "").ok();
        let all = rows(0..40_000);
        let archive = if name.ends_with("gz") {
            gzip(&all)
        } else {
            zstd::encode_all(all.as_bytes(), 1).unwrap()
        };
        fs::remove_file(sandbox.path("a.log")).unwrap();
        if pattern == "a.log*" {
            sandbox.write(name, &archive[..archive.len() * 3 / 4]);
            sandbox.catch_up(pattern, "").ok();
        }
        sandbox.write(name, archive);
        assert_eq!(sandbox.finish(pattern), [(0, 40_000)], "{name}");
    }
}

#[test]
fn a_new_archive_that_is_half_written_waits() {
    let (sandbox, archive) = (Sandbox::new(), gzip(rows(0..20_000)));
    let _job = sandbox.follow("*.gz", "");
    archive.chunks(archive.len() / 3 + 1).for_each(|part| {
        let before = sandbox.state()["rows"]["counted"].as_u64();
        sandbox.append("a.log.gz", part);
        crate::sandbox::wait_until("it reads on", || {
            sandbox.state()["rows"]["counted"].as_u64() > before.max(Some(0))
        });
    });
    sandbox.wait_for_rows(20_000);
    assert_eq!(sandbox.state()["rows"]["set_aside"], 0);
}

#[test]
fn bytes_that_vanish_unread_are_reported() {
    let sandbox = Sandbox::with("a.csv", "t,k\n1,x\n2,half");
    sandbox.catch_up("*.csv", "").ok();
    fs::remove_file(sandbox.path("a.csv")).unwrap();
    sandbox.catch_up("*.csv", "").ends(0, "a.csv is gone, with at least 6 bytes unread");
    assert!(!sandbox.catch_up("*.csv", "").stderr.contains("gone"));
}

#[test]
fn a_file_that_is_deleted_while_followed_is_read_to_its_end() {
    let sandbox = Sandbox::with("a.log", rows(0..5));
    let job = sandbox.follow("a.log", "");
    sandbox.wait_for_rows(5);
    job.signal("STOP");
    sandbox.append("a.log", rows(5..9));
    let mut writer = File::options().append(true).open(sandbox.path("a.log")).unwrap();
    fs::remove_file(sandbox.path("a.log")).unwrap();
    job.signal("CONT");
    sandbox.wait_for_rows(9);
    std::io::Write::write_all(&mut writer, rows(9..11).as_bytes()).unwrap();
    sandbox.wait_for_rows(11);
}

#[test]
fn a_hole_of_nuls_is_skipped_and_reported() {
    let sandbox = Sandbox::with("a.log", rows(0..5));
    let _job = sandbox.follow("a.log", "");
    sandbox.wait_for_rows(5);
    let file = File::options().write(true).truncate(true).open(sandbox.path("a.log")).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, rows(5..6).as_bytes(), 20 << 20).unwrap();
    sandbox.wait_for_rows(6);
    sandbox.wait_for_message("a.log: skipped a hole of 20971520 NUL bytes");
}

#[test]
fn a_row_that_is_cut_by_a_crash_counts_once_and_whole() {
    let cuts: [(&str, &[u8], &[u8], &str); 5] = [
        ("a.csv", b"t,k\n1,12", b"34\n", "1234"),
        ("a.csv", b"t,k\n1,\"a\n", b"b\"\n", "a\\nb"),
        ("a.csv", b"t,k\n1,\xc3", b"\xa9\n", "é"),
        ("a.csv", b"t,", b"k\n1,x\n", "x"),
        ("a.log", b"{\"t\":1,\"k\":\"a}", b"\"}", "a}"),
    ];
    for (name, before, after, key) in cuts {
        let (sandbox, sql) = (Sandbox::with(name, before), format!("SELECT k FROM '{name}'"));
        let job = sandbox.start(&sql, "--follow --output out.jsonl");
        sandbox.wait_for_rows(0);
        drop(job);
        sandbox.append(name, after);
        let _job = sandbox.start(&sql, "--follow --output out.jsonl");
        crate::sandbox::wait_until("the row is written", || {
            sandbox.read("out.jsonl").ends_with('\n')
        });
        assert_eq!(sandbox.read("out.jsonl"), format!("{{\"k\":\"{key}\"}}\n"));
    }
}

#[test]
fn a_last_csv_row_is_pending_until_its_file_is_rotated_or_idle() {
    let sandbox = Sandbox::with("a.csv", "t,k\n1,x\n2,y");
    let job = sandbox.follow("a.csv*", "--idle 0s");
    sandbox.wait_for_message("the last row of a.csv is pending");
    assert_eq!(
        (&sandbox.state()["rows"]["counted"], &sandbox.state()["files"][0]["pending_bytes"]),
        (&1.into(), &3.into())
    );
    sandbox.rename("a.csv", "a.csv.1");
    sandbox.wait_for_rows(2);
    drop(job);

    sandbox.write("a.csv", "t,k\n3,z");
    for (options, rows) in [("", 2), ("--idle 0s", 3)] {
        sandbox.catch_up("a.csv*", options).ok();
        assert_eq!(sandbox.state()["rows"]["counted"], rows);
    }
}

#[test]
fn each_file_keeps_its_own_header_across_a_resume() {
    let sandbox = Sandbox::with("a.csv", "t,k\n1,11\n");
    sandbox.catch_up("a.csv*", "").ok();
    sandbox.append("a.csv", "2,12\n");
    sandbox.rename("a.csv", "a.csv.1");
    sandbox.write("a.csv", "k;t\n3;21\n");
    sandbox.catch_up("a.csv*", "").ok();
    sandbox.append("a.csv", "4;22\n");
    assert_eq!(sandbox.finish("a.csv*"), [(0, 2), (20, 2)]);
}

#[test]
fn thousands_of_files_are_followed_on_few_handles_and_forgotten_once_deleted() {
    let sandbox = Sandbox::new();
    (0..5000).for_each(|n| sandbox.write(&format!("{n}.log"), rows(n..n + 1)));
    let script = "ulimit -n 256; \"$@\" & job=$!
        counted() { \"$binary\" inspect out.jsonl.state $2 2>&1 | grep -q \"$1\" || ! kill -0 $job; }
        binary=$1; until counted '5000 counted'; do :; done; rm *.log
        until counted '\"files\": *\\[\\]' --json; do :; done; kill $job; wait $job";
    sandbox.shell(script, &counts("*.log"), "--follow --output out.jsonl").ok();
    let used = "SELECT (page_count - freelist_count) * page_size
                FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    let journal = rusqlite::Connection::open(sandbox.path("out.jsonl.state/journal.sqlite"));
    assert!(journal.unwrap().query_row(used, [], |row| row.get::<_, i64>(0)).unwrap() < 200 << 10);
    sandbox.write("new.log", json_rows([2]));
    assert_eq!(sandbox.finish("*.log"), [(0, 5001)]);
}

#[test]
fn generations_that_leave_the_pattern_unseen_still_count() {
    let sandbox = Sandbox::with("a.log.9", rows(90..99));
    let written = |name: &str, numbers, second: u64| {
        sandbox.append(name, rows(numbers));
        let when = std::time::UNIX_EPOCH + std::time::Duration::from_secs(second);
        File::options().write(true).open(sandbox.path(name)).unwrap().set_modified(when).unwrap();
    };
    written("a.log.9", 0..0, 1);
    written("a.log", 0..0, 2);
    sandbox.catch_up("a.log", "").ok();
    sandbox.rename("a.log", "a.log.2");
    written("a.log.2", 0..3, 3);
    written("a.log.1", 3..5, 4);
    written("a.log", 5..6, 5);
    assert_eq!(sandbox.finish("a.log"), [(0, 6)]);
}

#[test]
fn a_shared_banner_makes_no_copy() {
    let banner = rows(0..1);
    let sandbox = Sandbox::with("a.log", format!("{banner}{{\"t\":1,\"pad\":\"{:900}\"}}\n", ""));
    sandbox.catch_up("a.log*", "").ok();
    sandbox.write("a.log", format!("{banner}{}", rows(1..3)));
    assert_eq!(sandbox.finish("a.log*"), [(0, 5)]);

    let sandbox = Sandbox::with("a.log", rows(0..1000));
    sandbox.write("b.log", banner);
    sandbox.catch_up("*.log*", "").ok();
    sandbox.write("a.log.1", rows(0..1000));
    assert_eq!(sandbox.finish("*.log*"), [(0, 1001)]);
}

#[test]
fn files_whose_folder_is_away_for_a_run_are_remembered() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("logs")).unwrap();
    (0..40).for_each(|n| sandbox.write(&format!("logs/{n}.log"), rows(n..n + 1)));
    sandbox.catch_up("logs/*", "").ok();
    sandbox.rename("logs", "away");
    sandbox.catch_up("logs/*", "").ok();
    sandbox.rename("away", "logs");
    assert_eq!(sandbox.finish("logs/*"), [(0, 40)]);
}

#[test]
fn a_generation_counts_though_the_live_name_was_absent_before_it() {
    let sandbox = Sandbox::with("a.log", rows(0..1));
    File::options()
        .write(true)
        .open(sandbox.path("a.log"))
        .unwrap()
        .set_modified(std::time::UNIX_EPOCH)
        .unwrap();
    sandbox.catch_up("a.log", "").ok();
    sandbox.rename("a.log", "a.log-20260101");
    sandbox.catch_up("a.log", "").ok();
    sandbox.write("a.log-20260102", rows(1..3));
    sandbox.write("a.log", rows(3..4));
    assert_eq!(sandbox.finish("a.log"), [(0, 4)]);
}

#[test]
fn what_a_live_job_cannot_read_is_reported_and_does_not_stop_it() {
    let sandbox = Sandbox::new();
    sandbox.catch_up("a.log*", "").ends(0, "no file matches \"a.log*\" yet");
    sandbox.write("a.log", rows(0..3));
    sandbox.catch_up("a.log*", "").ok();
    fs::create_dir(sandbox.path("old")).unwrap();
    sandbox.rename("a.log", "old/a.log.1");
    sandbox.write("a.log", rows(3..4));
    sandbox
        .catch_up("a.log*", "")
        .ends(0, "a.log was replaced, and no file in reach has what it held");
    sandbox.write("a.log.1.xz", b"\xfd7zXZ\0");
    sandbox.catch_up("a.log*", "").ends(0, "a.log.1.xz is not being read: it is packed with");
    let mut archive = gzip(rows(10..60_000));
    *archive.last_mut().unwrap() ^= 1;
    sandbox.write("a.log.2.gz", archive);
    sandbox.catch_up("a.log*", "").ends(0, "a.log.2.gz is not being read any further");
    sandbox.catch_up("a.log*", "").ok();
}

#[test]
fn half_a_json_object_waits_however_long() {
    let sandbox = Sandbox::with("a.log", "{\"t\":1}\n{\"t\":");
    sandbox.catch_up("a.log", "--idle 0s").ok();
    sandbox.append("a.log", "2}\n");
    assert_eq!(sandbox.finish("a.log"), [(0, 2)]);
}
