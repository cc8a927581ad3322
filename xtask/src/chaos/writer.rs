//! Writes and rotates a log, and counts what the jobs must find in it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use flate2::write::GzEncoder;
use jiff::Timestamp;

use crate::traffic::{Request, START_MS, Spelling};

pub(super) struct Writer {
    log: PathBuf,
    random: fastrand::Rng,
    time_ms: u64,
    rows: u64,
    rotations: u32,
    /// Requests and bytes, by minute and rack.
    model: BTreeMap<(u64, u32), (u64, u64)>,
    /// The second half of a row.
    unwritten: Vec<u8>,
}

impl Writer {
    pub(super) fn new(folder: &Path, seed: u64) -> Result<Writer> {
        fs::create_dir(folder.join("logs"))?;
        let (log, random) = (folder.join("logs/web.log"), fastrand::Rng::with_seed(!seed));
        let (rows, rotations, model, unwritten) = Default::default();
        Ok(Writer { log, random, time_ms: START_MS, rows, rotations, model, unwritten })
    }

    pub(super) fn rows(&self) -> u64 {
        self.rows
    }

    /// Writes a few rows or, now and then, enough to be divided among processes. It may stop within one.
    pub(super) fn write(&mut self) -> Result<()> {
        let (rows, rotates) =
            (if self.random.u32(..100) == 0 { 12_000 } else { 20 }, self.random.u32(..150) == 0);
        self.append(rows, 20_000 / rows)?;
        if rotates {
            self.append(0, 0)?;
            self.rotate()?;
        }
        Ok(())
    }

    fn append(&mut self, rows: u64, step_ms_max: u64) -> Result<()> {
        let mut bytes = std::mem::take(&mut self.unwritten);
        for _ in 0..rows {
            self.time_ms += self.random.u64(..=step_ms_max);
            let request = Request::random(self.time_ms, &mut self.random);
            request.write(Spelling::Jsonl, &mut bytes)?;
            let (requests, size) =
                self.model.entry((self.time_ms / 60_000, request.host % 10)).or_default();
            (*requests, *size, self.rows) = (*requests + 1, *size + request.bytes, self.rows + 1);
        }
        self.unwritten =
            bytes.split_off(bytes.len() - if rows > 0 { self.random.usize(..60) } else { 0 });
        Ok(File::options().append(true).create(true).open(&self.log)?.write_all(&bytes)?)
    }

    fn rotate(&mut self) -> Result<()> {
        self.rotations += 1;
        let name = |number: u32| self.log.with_added_extension(number.to_string());
        if self.random.bool() {
            fs::rename(&self.log, name(self.rotations))?;
        } else {
            fs::copy(&self.log, name(self.rotations))?;
            File::create(&self.log)?;
        }
        let older = name(self.rotations - 1);
        if older.exists() && self.random.bool() {
            let mut archive = GzEncoder::new(
                File::create(older.with_added_extension("gz"))?,
                flate2::Compression::fast(),
            );
            io::copy(&mut File::open(&older)?, &mut archive)?;
            archive.finish()?;
            fs::remove_file(older)?;
        }
        Ok(())
    }

    /// Writes a few rows in a later minute, which then is the only one that stays open.
    pub(super) fn close_windows(&mut self) -> Result<()> {
        self.time_ms += 300_000;
        self.append(5, 0)?;
        self.append(0, 0)
    }

    /// The output for all minutes but the newest.
    pub(super) fn expected(&self) -> Result<String> {
        let mut csv = String::from("window_start,rack,requests,bytes\n");
        for ((minute, rack), (requests, bytes)) in self.model.range(..(self.time_ms / 60_000, 0)) {
            csv += &format!(
                "{},{rack},{requests},{bytes}\n",
                Timestamp::from_second(*minute as i64 * 60)?
            );
        }
        Ok(csv)
    }
}
