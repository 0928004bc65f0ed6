//! The effect of doubt on a serial key. A key recovers through a seed, the start of a later period,
//! or `SERIALOCK.RESUME` with its margin.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::cursor::AllocationRequest;
use super::kind::CounterKind;
use crate::host::Server;
use crate::ledger::{self, MergeSource, Record, RecordKey, Scope, namespace_id};
use crate::recovery::{self, Cause, DataEpoch, Doubt, Margin, Status};
use crate::request::{Call, Error, Result, Wait, WakeCondition};
use crate::time::clock::{Millis, WallTime};

/// A margin applies to a key without a record only for this long after `SERIALOCK.RESUME`.
const UNKNOWN_KEY_MARGIN_TTL_MS: Millis = 40 * 86_400_000;
const MAX_ID_WAIT_MS: Millis = 2000;

/// Marks a record that release 0.1.0 rebuilt from a snapshot, and that nothing has confirmed since.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct BackupOrigin(bool);
crate::first_version!(BackupOrigin);

impl Record for BackupOrigin {
    const NAMESPACE: u8 = namespace_id::FROM_BACKUP;
    const SCOPE: Scope = Scope::Server;
}

/// Copies merge by the derived order, so `revision` comes first.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RecoveryState {
    revision: u64,
    /// The epoch of the latest doubt after which the key was seeded.
    seeded_after: DataEpoch,
    /// How many numbers of this server's total margin the key has skipped.
    applied_margin: u64,
    /// The time of the latest slot margin that the key has skipped, on any node.
    applied_slot_margin_at: WallTime,
}
crate::first_version!(RecoveryState);

impl Record for RecoveryState {
    const NAMESPACE: u8 = namespace_id::COUNTER_RECOVERY;
    const SCOPE: Scope = Scope::Dataset;
    const FOLLOWS_SLOT: bool = true;

    fn localize(
        self,
        local: &Self,
        _: &Server,
        _: &RecordKey,
        source: MergeSource,
    ) -> Option<Self> {
        if source != MergeSource::Shard {
            return Some(self);
        }
        // The other fields refer to the other node's own doubts and margins.
        (self.applied_slot_margin_at > local.applied_slot_margin_at).then(|| Self {
            applied_slot_margin_at: self.applied_slot_margin_at,
            revision: local.revision.saturating_add(1),
            ..local.clone()
        })
    }

    fn merge(&mut self, other: Self, _: MergeSource) {
        if other > *self {
            *self = other;
        }
    }

    fn export_to_shard(self, _: &Server, _: &RecordKey, _: bool) -> Option<Self> {
        (self.applied_slot_margin_at > WallTime(0)).then_some(self)
    }
}

/// The doubts and margins that apply to one key, read once for a call.
pub struct KeyRecovery<'a> {
    call: &'a Call<'a>,
    record_key: RecordKey,
    status: Status,
}

impl<'a> KeyRecovery<'a> {
    pub fn load(call: &'a Call<'a>, record_key: &RecordKey) -> Self {
        Self {
            call,
            record_key: record_key.clone(),
            status: recovery::get_status(call, record_key),
        }
    }

    fn load_state(&self) -> RecoveryState {
        self.call.ledger.get(&self.record_key).unwrap_or_default()
    }

    fn update_state(&self, update: impl FnOnce(&mut RecoveryState)) {
        let stored = self.load_state();
        let mut state = stored.clone();
        update(&mut state);
        if state != stored {
            state.revision = state.revision.saturating_add(1);
            ledger::put_and_replicate(self.call, &self.record_key, &state, Duration::ZERO);
        }
    }

    pub fn get_latest_doubt(&self) -> Option<Doubt> {
        self.status.find_latest_doubt(Cause::affects_serials)
    }

    /// Returns the latest doubt, unless the key was seeded after it.
    pub fn get_unresolved_doubt(&self) -> Option<Doubt> {
        self.get_latest_doubt().filter(|doubt| doubt.epoch > self.load_state().seeded_after)
    }

    pub fn is_from_backup(&self) -> bool {
        self.status.resumed_epoch == DataEpoch::NONE
            && self.call.ledger.get::<BackupOrigin>(&self.record_key).is_some()
    }

    /// Returns `NOSEED` for a serial in a period in doubt. An ID request waits for the first second
    /// after the doubt began.
    pub fn check_doubt(&self, request: &AllocationRequest) -> Result<Option<Wait>> {
        let Some(doubt) = self.get_unresolved_doubt() else { return Ok(None) };
        let call = self.call;
        if request.kind != CounterKind::Id {
            let is_later = request.period > request.calendar.period_at(doubt.since.0);
            return if is_later { Ok(None) } else { Err(create_no_seed_error(doubt)) };
        }
        let retry_error = Error::Static(
            "TRYAGAIN this server is in doubt, and issues IDs again from the second after its doubt began: resend, or check its clock",
        );
        match (doubt.since.0.div_euclid(1000) + 1) * 1000 - call.now().0 {
            ..=0 => Ok(None),
            remaining_ms if remaining_ms + call.elapsed_since_arrival() > MAX_ID_WAIT_MS => {
                Err(retry_error)
            }
            remaining_ms => Ok(Some(Wait {
                wake: WakeCondition::Progress,
                retry_after: Some(remaining_ms),
                timeout_reply: Err(retry_error),
            })),
        }
    }

    pub fn record_seed(&self) {
        if let Some(doubt) = self.get_latest_doubt() {
            self.update_state(|state| state.seeded_after = doubt.epoch);
        }
    }

    pub fn record_seed_withdrawal(&self) {
        self.update_state(|state| state.seeded_after = DataEpoch::NONE);
    }

    /// Returns how many numbers the key must still skip for `SERIALOCK.RESUME MARGIN`.
    pub fn get_pending_margin(&self, request: &AllocationRequest, is_known: bool) -> u64 {
        let Status { server_margin, slot_margins, .. } = self.status;
        let covers = |margin: Margin| {
            margin.count > 0 && request.period <= request.calendar.period_at(margin.at.0)
        };
        if request.kind == CounterKind::Id
            || !(covers(server_margin) || covers(slot_margins.latest))
        {
            return 0;
        }
        let RecoveryState { applied_margin, applied_slot_margin_at, .. } = self.load_state();
        let unapplied = [slot_margins.latest, slot_margins.earlier]
            .into_iter()
            .filter(|margin| margin.at > applied_slot_margin_at)
            .chain([Margin {
                count: server_margin.count.saturating_sub(applied_margin),
                ..server_margin
            }]);
        let pending =
            unapplied.filter(|margin| covers(*margin)).fold(Margin::default(), Margin::plus);
        if is_known || self.call.now() - pending.at < UNKNOWN_KEY_MARGIN_TTL_MS {
            return pending.count;
        }
        // The key is about to get a record, and the expired margin must not apply then.
        self.record_applied_margin(pending.count);
        0
    }

    /// Returns the largest margin that can apply to the key, with the time of the latest margin.
    pub fn get_total_margin(&self) -> Margin {
        self.status.server_margin.plus(self.status.slot_margins.get_total())
    }

    /// Call this only after the ceiling that includes `margin` is stored.
    pub fn record_applied_margin(&self, margin: u64) {
        if margin > 0 {
            self.update_state(|state| {
                state.applied_margin = self.status.server_margin.count;
                state.applied_slot_margin_at = self.status.slot_margins.latest.at;
            });
        }
    }
}

pub fn create_no_seed_error(doubt: Doubt) -> Error {
    Error::NoSeed(format!(
        "this server may not know every number of the key, because {}: SERIAL.SEED it from your database, or run SERIALOCK.RESUME MARGIN n",
        doubt.cause.get_description()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::merge_laws::check_merge_laws;

    #[test]
    fn recovery_states_obey_the_merge_laws() {
        for source in [MergeSource::Upstream, MergeSource::Shard] {
            check_merge_laws(source, |rng| RecoveryState {
                revision: rng.u64(0..2),
                seeded_after: DataEpoch(rng.i64(0..2)),
                applied_margin: rng.u64(0..2),
                applied_slot_margin_at: WallTime(rng.i64(0..2)),
            });
        }
    }
}
