//! Drives the real binary on real files.

mod cluster;

mod files;
mod input;
mod limits;
mod live;
mod logrotate;
mod manual;
mod network;
mod output;
mod pages;
mod queries;
mod recovery;
mod sandbox;
mod standby;
mod stored;
mod topics;
mod windows;
