//! Drives the real binary on real files.

mod input;
mod output;
mod queries;
mod recovery;
mod sandbox;
