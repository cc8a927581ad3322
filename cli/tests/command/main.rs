//! Drives the real binary on real files.

mod cluster;
mod cookbook;
mod files;
mod input;
mod live;
mod logrotate;
mod network;
mod output;
mod pages;
mod queries;
mod recovery;
mod sandbox;
mod standby;
mod topics;
mod windows;
