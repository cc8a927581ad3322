//! Real processes under real faults, beside a model too simple to be wrong.
//!
//! ```text
//! writer ─► rotating logs ─► a job of 2 or 3 processes ─► topic ─► a second job ─► out.csv
//!                                  └─► a function on a host
//! ```
//!
//! Every link, the coordinator's too, goes through a faulty proxy. The output must at all times be a
//! first part of the model's, and only grow. Once all is healed, it must become the whole.

mod host;
mod proxy;
mod system;
mod writer;

use std::collections::BTreeMap;
use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
pub(crate) use host::serve;

use self::proxy::Weather;
use self::system::System;
use self::writer::Writer;
use crate::project;

const STEP: Duration = Duration::from_millis(50);
/// How long a healed system gets to write the rest. Any longer is a hang.
const HEALING_MAX: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    Stop,
    Freeze,
    Cut,
    Silence,
    Delay,
    FullDisk,
    Damage,
    Resize,
}

const FAULTS: [Fault; 12] = {
    use Fault::*;
    [Kill, Kill, Kill, Stop, Freeze, Cut, Cut, Silence, Delay, FullDisk, Damage, Resize]
};

struct Chaos {
    system: System,
    writer: Writer,
    random: fastrand::Rng,
    /// When each harmed part is healed.
    healings: BTreeMap<usize, Instant>,
    /// The output as it was last seen.
    seen: String,
}

pub(crate) fn run(seed: Option<u64>, minutes: f64) -> Result<()> {
    let seed = seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    let folder = tempfile::Builder::new().prefix("chaos-").tempdir_in(project::target()?)?.keep();
    let (system, writer) = (System::start(&folder)?, Writer::new(&folder, seed)?);
    let random = fastrand::Rng::with_seed(seed);
    let chaos = Chaos { system, writer, random, healings: BTreeMap::new(), seen: String::new() };
    let summary = chaos.rage(Duration::from_secs_f64(minutes * 60.0));
    println!(
        "seed {seed}: {}",
        summary.with_context(|| format!("seed {seed}: see {}", folder.display()))?
    );
    Ok(fs::remove_dir_all(folder)?)
}

impl Chaos {
    fn rage(mut self, span: Duration) -> Result<String> {
        let (until, mut counts) = (Instant::now() + span, BTreeMap::<Fault, u32>::new());
        // Each kind comes in turn, and calms between the storms let the job get on.
        let (mut deck, mut next) = (Vec::new(), Instant::now() + Duration::from_secs(1));
        while Instant::now() < until {
            self.writer.write()?;
            if Instant::now() >= next {
                if deck.is_empty() {
                    deck = FAULTS.to_vec();
                    self.random.shuffle(&mut deck);
                }
                let fault = deck.remove(0);
                self.inflict(fault)?;
                *counts.entry(fault).or_default() += 1;
                let calm = if self.random.u32(..6) == 0 { 7000 } else { 1500 };
                next = Instant::now() + Duration::from_millis(self.random.u64(..calm));
            }
            self.step(Instant::now())?;
        }
        let (midway, deadline) = (self.seen.lines().count(), Instant::now() + HEALING_MAX);
        self.writer.close_windows()?;
        let expected = self.writer.expected()?;
        while self.seen != expected {
            ensure!(
                Instant::now() < deadline,
                "it hangs, with {} of {} bytes written",
                self.seen.len(),
                expected.len()
            );
            self.step(deadline)?;
        }
        ensure!(!self.system.logs()?.contains("panicked"), "a process has panicked");
        let (rows, results) = (self.writer.rows(), expected.lines().count());
        Ok(format!(
            "{rows} rows, {results} results of which {midway} before the healing, all once, through {counts:?}"
        ))
    }

    /// Heals what is due by `now`, restarts what has ended, and checks the output.
    fn step(&mut self, now: Instant) -> Result<()> {
        sleep(STEP);
        for (part, _) in self.healings.extract_if(.., |_, due| *due <= now) {
            self.system.heal(part);
        }
        self.system.supervise()?;
        let output = self.system.output();
        ensure!(output.starts_with(&self.seen), "output was taken back");
        if output != self.seen {
            ensure!(self.writer.expected()?.starts_with(&output), "the output is not the model's");
        }
        self.seen = output;
        Ok(())
    }

    fn inflict(&mut self, fault: Fault) -> Result<()> {
        let (system, random) = (&mut self.system, &mut self.random);
        let part = match fault {
            Fault::FullDisk => System::WRITERS[random.usize(..2)],
            _ => random.usize(..system.parts()),
        };
        system.note(&format!("{fault:?} {part}"))?;
        // Some of these outlast the five seconds after which silence is a loss.
        let healing = Instant::now() + Duration::from_millis(random.u64(..7000) >> random.u32(..3));
        self.healings.insert(part, healing);
        match fault {
            Fault::Kill => system.signal(part, "KILL"),
            Fault::Stop => system.signal(part, "TERM"),
            Fault::Freeze => system.signal(part, "STOP"),
            Fault::Cut => system.proxy(part).set(Weather::Cut),
            Fault::Silence => system.proxy(part).set(Weather::Silent),
            Fault::Delay => {
                system.proxy(part).set(Weather::Slow(Duration::from_millis(random.u64(..300))))
            }
            Fault::FullDisk => system.fill_disk(part),
            Fault::Damage => system.damage(random)?,
            Fault::Resize => system.resize(),
        }
        Ok(())
    }
}
