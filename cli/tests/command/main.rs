//! Drives the real binary on real files.

mod cookbook;
mod files;
mod input;
mod live;
mod logrotate;
mod output;
mod queries;
mod recovery;
mod sandbox;
mod standby;
mod topics;
mod windows;
