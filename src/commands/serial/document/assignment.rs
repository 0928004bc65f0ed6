//! A document's name, and the serial that it was given.

use serde::{Deserialize, Serialize};

use crate::request::args::MAX_NAME_BYTES;
use crate::time::clock::{Millis, WallTime};

/// Bounds the reply to `COUNT`, since a format may show the key many times.
pub const MAX_SERIAL_BYTES: usize = 1024;
pub const MAX_POSITION: u64 = 1 << 62;

/// Of two assignments at one `position`, the one with the later `issued_at` wins: its primary
/// cannot have known the other.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Assignment {
    /// The zero-based position in the key's assignment log.
    pub position: u64,
    pub issued_at: WallTime,
    pub retention: Millis,
    #[serde(with = "serde_bytes")]
    pub document: Vec<u8>,
    #[serde(with = "serde_bytes")]
    pub serial: Vec<u8>,
}

impl Assignment {
    pub fn get_expiry(&self) -> WallTime {
        self.issued_at + self.retention
    }

    pub fn is_valid(&self) -> bool {
        self.position < MAX_POSITION
            && self.document.len() <= MAX_NAME_BYTES
            && self.serial.len() <= MAX_SERIAL_BYTES
    }
}

/// Describes a key's assignments since its last `SERIAL.FORGET`. A log with a higher `id` replaces
/// one with a lower `id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AssignmentLogMetadata {
    /// The key's generation at its first assignment.
    pub id: u64,
    /// The next position.
    pub length: u64,
    pub expires_at: WallTime,
}

impl AssignmentLogMetadata {
    pub fn merge(local: Option<Self>, incoming: Option<Self>) -> Option<Self> {
        match (local, incoming) {
            (Some(local), Some(incoming)) if local.id == incoming.id => Some(Self {
                length: local.length.max(incoming.length),
                expires_at: local.expires_at.max(incoming.expires_at),
                ..local
            }),
            _ => local.into_iter().chain(incoming).max_by_key(|log| log.id),
        }
    }
}
