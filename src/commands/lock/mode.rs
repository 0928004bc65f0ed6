//! Lock modes.

use serde::{Deserialize, Serialize};

/// Bounds the time to count, rehash or free the holders of one lock.
pub const MAX_HOLDERS: u32 = 100_000;

/// Serialized by variant index: append new variants at the end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Mode {
    #[default]
    Exclusive,
    Shared,
    Permits(u32),
}

impl Mode {
    pub fn get_max_holders(self) -> usize {
        match self {
            Self::Exclusive => 1,
            Self::Shared => MAX_HOLDERS as usize,
            Self::Permits(permits) => permits as usize,
        }
    }

    pub fn get_name(self) -> &'static str {
        match self {
            Self::Exclusive => "exclusive",
            Self::Shared => "shared",
            Self::Permits(_) => "permits",
        }
    }
}
