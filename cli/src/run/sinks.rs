//! Chooses the kind of sink for a path.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::Path;

use anyhow::Context;
use indicatif::ProgressBar;
use tidemill_pipeline::sink::{GrowingFile, ReplacedFile, Sink, Stream};
use tidemill_pipeline::source::Mode;

use crate::args::is_stream;

pub(super) fn sink(
    path: Option<&Path>,
    durable: bool,
    mode: Mode,
    bar: &ProgressBar,
) -> anyhow::Result<Box<dyn Sink>> {
    Ok(match path.filter(|path| *path != Path::new("-")) {
        None => Box::new(Stream::new("stdout", AboveBar(bar.clone()))),
        Some(path) if is_stream(path) => {
            let name = path.display().to_string();
            Box::new(Stream::new(
                &name,
                File::options().append(true).open(path).context(name.clone())?,
            ))
        }
        Some(path) if durable => Box::new(GrowingFile::new(path)?),
        Some(path) if mode == Mode::Follow => Box::new(ReplacedFile::new(path)?.live()),
        Some(path) => Box::new(ReplacedFile::new(path)?),
    })
}

/// Standard output, kept from being drawn over when it shares a terminal with the bar.
struct AboveBar(ProgressBar);

impl Write for AboveBar {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let write = || io::stdout().write_all(bytes).map(|()| bytes.len());
        if io::stdout().is_terminal() { self.0.suspend(write) } else { write() }
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}
