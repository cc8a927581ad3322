//! Web traffic from a seed: four files that each span the same three hours.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;

const FILES: u64 = 4;
/// 2026-01-01T00:00:00Z.
pub(crate) const START_MS: u64 = 1_767_225_600_000;
pub(crate) const SPAN_MS: u64 = 3 * 3600 * 1000;
const DISORDER_MS: u64 = 2000;

const AGENTS: [&str; 4] = [
    "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko Firefox/140.0",
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) Chrome/139.0.0.0 Edg",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 18_5) Mobile Safari/604.1",
    "Mozilla/5.0 (Macintosh; Intel Mac OS X 15_5) Safari/605.1.15",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Spelling {
    Jsonl,
    Csv,
}

impl Spelling {
    pub(crate) fn extension(self) -> &'static str {
        if self == Spelling::Jsonl { "jsonl" } else { "csv" }
    }
}

pub(crate) struct Request {
    pub(crate) time_ms: u64,
    pub(crate) host: u32,
    path: u32,
    pub(crate) status: u32,
    pub(crate) bytes: u64,
    latency_micros: u32,
    user: u32,
    agent: &'static str,
}

impl Request {
    pub(crate) fn random(time_ms: u64, random: &mut fastrand::Rng) -> Request {
        Request {
            time_ms,
            host: random.u32(..50),
            // Zipf's law over 10,000 paths.
            path: 10_001f64.powf(random.f64()) as u32,
            status: match random.u32(..100) {
                ..85 => 200,
                85..92 => 304,
                92..97 => 404,
                _ => 500 + 3 * random.u32(..2),
            },
            bytes: (200.0 * 1000f64.powf(random.f64())) as u64,
            latency_micros: (500.0 * 4000f64.powf(random.f64())) as u32,
            user: random.u32(..1_000_000),
            agent: AGENTS[random.usize(..AGENTS.len())],
        }
    }

    /// Each name, and its value as JSON.
    pub(crate) fn fields(&self) -> Result<Vec<(String, String)>> {
        let mut line = Vec::new();
        self.write(Spelling::Jsonl, &mut line)?;
        let fields = str::from_utf8(&line)?.trim_matches(['{', '}', '\n'])[1..].split(",\"");
        Ok(fields
            .filter_map(|it| it.split_once("\":"))
            .map(|(name, it)| (name.into(), it.into()))
            .collect())
    }

    pub(crate) fn write(&self, spelling: Spelling, out: &mut impl Write) -> Result<()> {
        let Request { host, path, status, bytes, user, agent, .. } = self;
        let ts = Timestamp::from_millisecond(self.time_ms as i64)?;
        let latency = f64::from(self.latency_micros) / 1000.0;
        Ok(match spelling {
            Spelling::Jsonl => writeln!(
                out,
                "{{\"ts\":\"{ts:.3}\",\"host\":\"web-{host:02}\",\"path\":\"/api/v1/items/{path}\",\
                 \"status\":{status},\"bytes\":{bytes},\"latency_ms\":{latency:?},\
                 \"user\":\"user-{user:06}\",\"agent\":\"{agent}\"}}"
            ),
            Spelling::Csv => writeln!(
                out,
                "{ts:.3},web-{host:02},/api/v1/items/{path},{status},{bytes},{latency:?},user-{user:06},{agent}"
            ),
        }?)
    }
}

/// Writes `rows` requests into `folder`, and shows each to `each`.
pub(crate) fn generate(
    folder: &Path,
    rows: u64,
    spelling: Spelling,
    mut each: impl FnMut(&Request),
) -> Result<()> {
    fs::create_dir_all(folder)?;
    for file in 0..FILES {
        let path = folder.join(format!("web-{file}.{}", spelling.extension()));
        let mut out = BufWriter::with_capacity(1 << 20, File::create(path)?);
        if spelling == Spelling::Csv {
            writeln!(out, "ts,host,path,status,bytes,latency_ms,user,agent")?;
        }
        let (mut random, rows) = (fastrand::Rng::with_seed(file), rows / FILES);
        for row in 0..rows {
            let time_ms = START_MS + row * SPAN_MS / rows - random.u64(..DISORDER_MS);
            let request = Request::random(time_ms, &mut random);
            request.write(spelling, &mut out)?;
            each(&request);
        }
        out.into_inner()?.sync_all()?;
    }
    Ok(())
}
