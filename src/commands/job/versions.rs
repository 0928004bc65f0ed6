//! The formats of a run.

use serde::{Deserialize, Serialize, Serializer};
use serde_bytes::Bytes;

use super::run::{Cadence, Run, RunResult};
use crate::codec::{self, DecodeError, Decoder, Versioned};
use crate::time::clock::WallTime;

impl Versioned<'_> for Run {
    const VERSION: u8 = 2;

    /// Version 1 omits the next tick, which `ledger_record::restore_cadence` supplies.
    fn get_version(&self) -> u8 {
        if self.manual.is_some() || matches!(self.cadence, Cadence::Delay(_)) { 2 } else { 1 }
    }

    fn read(version: u8, input: &mut Decoder) -> Result<Self, DecodeError> {
        match version {
            1 => input.read_item::<RunV1>().map(Self::from),
            2 => input.read_item(),
            _ => Err(DecodeError::Corrupt),
        }
    }
}

impl Serialize for Run {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.get_version() {
            1 => self.get_version_1_fields().serialize(serializer),
            _ => self.get_version_2_fields().serialize(serializer),
        }
    }
}

impl Run {
    fn get_version_1_fields(&self) -> impl Serialize {
        let Self { tick, attempt, token, claimed_at, lease_until, end, .. } = self;
        (tick, attempt, Bytes::new(token), claimed_at, lease_until, end)
    }

    fn get_version_2_fields(&self) -> impl Serialize {
        (self.get_version_1_fields(), self.cadence, &self.manual)
    }

    /// Returns a payload with the next tick, for a `DUMP`, which has no ledger record to supply it.
    pub fn encode_with_cadence(&self) -> Vec<u8> {
        [vec![Self::VERSION], codec::encode_unversioned(&self.get_version_2_fields())].concat()
    }
}

/// Version 1 has no cadence and no manual runs.
#[derive(Deserialize)]
pub struct RunV1 {
    tick: WallTime,
    attempt: u32,
    #[serde(with = "serde_bytes")]
    token: Box<[u8]>,
    claimed_at: WallTime,
    lease_until: Option<WallTime>,
    end: Option<RunResult>,
}

impl From<RunV1> for Run {
    fn from(RunV1 { tick, attempt, token, claimed_at, lease_until, end }: RunV1) -> Self {
        let (cadence, manual) = (Cadence::Unknown, None);
        Self { tick, attempt, token, claimed_at, lease_until, end, cadence, manual }
    }
}
