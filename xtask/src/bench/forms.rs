//! The same web traffic, in each of the forms that people keep it in.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::turns::settle;
use crate::project;
use crate::traffic::{self, Request, SPAN_MS, START_MS, Spelling};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Jsonl,
    Csv,
    /// Fields in any order, some optional, with escapes and nesting.
    Ragged,
    Fields200,
    Cells200,
    Rows5Kb,
    /// Text beyond ASCII, half of it escaped.
    Unicode,
    QuotedCsv,
    Epoch,
    Zoned,
    Shuffled,
    /// Each row has a user of its own.
    ManyKeys,
    HotKey,
    OneFile,
    /// Twenty rows each.
    TinyFiles,
    Gzip,
    Zstd,
    /// One row in a hundred is cut short.
    BadRows,
}

/// A folder of input. A large one is deleted after use, unless `KEEP_DATA` is set.
pub(super) struct Data {
    pub(super) folder: PathBuf,
    is_kept: bool,
}

impl Drop for Data {
    fn drop(&mut self) {
        if !self.is_kept {
            let _ = fs::remove_dir_all(&self.folder);
            let _ = settle();
        }
    }
}

impl Form {
    pub(super) fn spelling(self) -> Spelling {
        match self {
            Form::Csv | Form::Cells200 | Form::QuotedCsv => Spelling::Csv,
            _ => Spelling::Jsonl,
        }
    }

    pub(super) fn extension(self) -> &'static str {
        match self {
            Form::Gzip => "jsonl.gz",
            Form::Zstd => "jsonl.zst",
            _ => self.spelling().extension(),
        }
    }

    pub(super) fn data(self, rows: u64) -> Result<Data> {
        let all = project::target()?.join("bench");
        let folder = all.join(format!("{self:?}-{rows}").to_lowercase());
        let is_plain = matches!(self, Form::Jsonl | Form::Csv);
        if !folder.exists() {
            eprintln!("generating {rows} rows: {self:?}");
            fs::create_dir_all(&all)?;
            // A folder that has its name is complete.
            let draft = tempfile::tempdir_in(&all)?;
            match is_plain {
                true => traffic::generate(draft.path(), rows, self.spelling(), |_| {})?,
                false => self.generate(draft.path(), rows)?,
            }
            let zones = (0..50).map(|host| format!("web-{host:02},zone-{}\n", host % 5));
            fs::write(
                draft.path().join("zones.txt"),
                format!("host,zone\n{}", String::from_iter(zones)),
            )?;
            fs::rename(draft.keep(), &folder)?;
            settle()?;
        }
        let is_kept = (is_plain && rows <= 10_000_000) || std::env::var_os("KEEP_DATA").is_some();
        Ok(Data { folder, is_kept })
    }

    fn generate(self, folder: &Path, rows: u64) -> Result<()> {
        let files = match self {
            Form::OneFile => 1,
            Form::TinyFiles => rows / 20,
            _ => 4,
        };
        for file in 0..files {
            let out = File::create(folder.join(format!("web-{file}.{}", self.extension())))?;
            let mut out = BufWriter::<Box<dyn Write>>::new(match self {
                Form::Gzip => Box::new(flate2::write::GzEncoder::new(out, Default::default())),
                Form::Zstd => Box::new(zstd::Encoder::new(out, 0)?.auto_finish()),
                _ => Box::new(out),
            });
            let (mut random, each) = (fastrand::Rng::with_seed(1000 + file), rows / files);
            for row in 0..each {
                let since = match self {
                    Form::Shuffled => random.u64(..SPAN_MS),
                    Form::TinyFiles => (file * each + row) * SPAN_MS / rows,
                    _ => row * SPAN_MS / each + random.u64(..2000),
                };
                let request = Request::random(START_MS + since, &mut random);
                let fields = self.fields(&request, file * each + row, &mut random)?;
                if row == 0 && self.spelling() == Spelling::Csv {
                    writeln!(out, "{}", Vec::from_iter(fields.iter().map(|it| &*it.0)).join(","))?;
                }
                let line = self.line(&fields);
                let is_cut = self == Form::BadRows && random.u32(..100) == 0;
                writeln!(out, "{}", if is_cut { &line[..20] } else { &line })?;
            }
            out.flush()?;
        }
        Ok(())
    }

    /// Each name, and its value as JSON.
    fn fields(
        self,
        request: &Request,
        number: u64,
        random: &mut fastrand::Rng,
    ) -> Result<Vec<(String, String)>> {
        let mut fields = request.fields()?;
        let mut set = |name: &str, value: String| match fields.iter_mut().find(|it| it.0 == name) {
            Some(field) => field.1 = value,
            None => fields.push((name.to_owned(), value)),
        };
        match self {
            Form::Epoch => set("ts", request.time_ms.to_string()),
            Form::Zoned => {
                let time = jiff::Timestamp::from_millisecond(request.time_ms as i64)?;
                set(
                    "ts",
                    format!(
                        "\"{:.3}\"",
                        time.display_with_offset(jiff::tz::offset(random.i8(-8..3)))
                    ),
                );
            }
            Form::ManyKeys => {
                set("user", format!("\"user-{:08x}\"", (number as u32).wrapping_mul(0x9e37_79b1)))
            }
            Form::HotKey if random.u32(..100) > 0 => set("host", "\"web-00\"".to_owned()),
            Form::Rows5Kb => set(
                "trace",
                format!("\"{}\"", r"at com.example.Handler.serve(Handler.java:42)\n\t".repeat(100)),
            ),
            Form::Unicode => {
                let city =
                    if random.bool() { "München-東京" } else { r"M\u00fcnchen-\u6771\u4eac" };
                set("host", format!("\"{city}-{:02}\"", request.host));
                set("agent", r#""Навигатор \"β\" 浏览器 \ud83c\udf0a C:\\bin""#.to_owned());
            }
            Form::Fields200 | Form::Cells200 => (0..192).for_each(|extra| {
                let value = random.u32(..100_000);
                set(
                    &format!("f{extra}"),
                    if extra % 2 == 0 { value.to_string() } else { format!("\"v{value}\"") },
                )
            }),
            Form::Ragged => {
                let optional = [
                    ("referer", r#""https:\/\/example.com\/search?q=\"tide\"""#.to_owned()),
                    (
                        "geo",
                        format!(r#"{{"country":"NL","at":[52.{0},4.{0}]}}"#, random.u32(..1000)),
                    ),
                    ("cached", "true".to_owned()),
                ];
                optional
                    .into_iter()
                    .filter(|_| random.u32(..3) == 0)
                    .for_each(|(name, value)| set(name, value));
            }
            _ => {}
        }
        match self {
            Form::Ragged => random.shuffle(&mut fields),
            // The query's fields are in the middle of the row.
            Form::Fields200 | Form::Cells200 => fields.rotate_right(96),
            _ => {}
        }
        Ok(fields)
    }

    fn line(self, fields: &[(String, String)]) -> String {
        let cells = fields.iter().map(|(name, value)| match self {
            Form::QuotedCsv => format!("\"{}\"", value.trim_matches('"')),
            Form::Cells200 => value.trim_matches('"').to_owned(),
            _ => format!("\"{name}\":{value}"),
        });
        let cells = Vec::from_iter(cells).join(",");
        if self.spelling() == Spelling::Csv { cells } else { format!("{{{cells}}}") }
    }
}
