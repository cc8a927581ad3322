//! The worked cases and the laws of reclocking, on every kind of journal.

mod cases;
mod dataflow;
mod laws;
mod stores;
