//! Checks of the command's results against those of others.

mod data;
mod formats;
mod generated;

use std::path::Path;

use anyhow::Result;

pub(crate) fn run(folder: Option<&Path>, cases: u64) -> Result<()> {
    if let Some(folder) = folder {
        data::run(folder)?;
        formats::run(&folder.join("formats"))?;
    }
    generated::run(cases)
}
