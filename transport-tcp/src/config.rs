//! A link's key and limits.

use std::time::Duration;

use crate::ClusterKey;

/// What one end of a link holds and allows.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// What both ends must hold.
    pub key: ClusterKey,
    /// Whether to encrypt on loopback too. Elsewhere a link always is. The default is false.
    pub encrypt_loopback: bool,
    /// How long to keep trying to connect. The default is 5 s.
    pub connect_max: Duration,
    /// How long a handshake may take. The default is 3 s.
    pub handshake_max: Duration,
    /// How long the other end may be silent. Each end sends a heartbeat when it has been for half a
    /// second, so this should be well above that. The default is 5 s.
    pub silence_max: Duration,
    /// The largest message. As much again may be waiting to be sent, to be put together from its
    /// frames, and to be answered. The default is 256 MiB.
    pub message_bytes_max: usize,
    /// How many calls a server has open on one link. The default is 4,096.
    pub calls_max: usize,
}

impl Config {
    /// The default limits.
    pub fn new(key: ClusterKey) -> Config {
        Config {
            key,
            encrypt_loopback: false,
            connect_max: Duration::from_secs(5),
            handshake_max: Duration::from_secs(3),
            silence_max: Duration::from_secs(5),
            message_bytes_max: 256 << 20,
            calls_max: 4096,
        }
    }
}
