//! The one view of doubt and margins, for the whole server or for a key.

use super::doubt::{Cause, Doubt, DoubtScope, EndCondition};
use super::key_doubt::KeyDoubt;
use super::margin::{Margin, SlotMargins};
use super::server_doubt::{ReplicaLocalCauses, ServerDoubts};
use super::slot_doubt::SlotDoubt;
use super::state::DataEpoch;
use crate::host::Server;
use crate::ledger::{Ledger, RecordKey};
use crate::time::clock::{Millis, Uptime, WallTime};

/// A doubt is raised only together with a new state generation or a change of its key, so a command
/// can cache the absence of doubt for one generation.
pub struct Status {
    /// Ordered by epoch.
    pub doubts: Vec<Doubt>,
    /// The epoch of the latest `SERIALOCK.RESUME`, which accepts every earlier loss.
    pub resumed_epoch: DataEpoch,
    /// The sum of the margins that were given outside a cluster.
    pub server_margin: Margin,
    pub slot_margins: SlotMargins,
}

impl Status {
    /// Like [`get_status`], without the doubts that end with a timeout.
    pub fn load(ledger: &Ledger, record_key: &RecordKey) -> Self {
        let stored = ServerDoubts::load(ledger);
        let ReplicaLocalCauses(causes) = ledger.get(&RecordKey::SERVER).unwrap_or_default();
        let to_doubt = |cause| Doubt::new(DoubtScope::Server, cause, EndCondition::Sync);
        let mut doubts = Vec::from_iter(causes.into_iter().map(to_doubt));
        doubts.extend(stored.raised.iter().map(|doubt| doubt.with_scope(DoubtScope::Server)));
        let mut slot_margins = None;
        if let Some((_, key)) = record_key.key() {
            let slot_doubt = SlotDoubt::find_for_key(ledger, key).and_then(|record| record.doubt);
            doubts.extend(slot_doubt.map(|doubt| doubt.with_scope(DoubtScope::Slot)));
            if let Some(KeyDoubt(marker)) = ledger.get(record_key)
                && marker.is_active_after(stored.resumed_epoch)
            {
                let doubt = Doubt::new(DoubtScope::Key, Cause::LostData, EndCondition::Resume);
                doubts.push(Doubt { epoch: marker.created_epoch, ..doubt });
            }
            if ledger.count::<SlotMargins>() > 0 {
                slot_margins =
                    record_key.slot().and_then(|slot| ledger.get(&RecordKey::for_slot(slot)));
            }
        }
        doubts.sort_by_key(|doubt| doubt.epoch);
        Self {
            doubts,
            resumed_epoch: stored.resumed_epoch,
            server_margin: stored.get_margin(),
            slot_margins: slot_margins.unwrap_or_default(),
        }
    }

    /// Iterates over the doubts that are in effect and whose cause matches `filter`, oldest first.
    pub fn filter_doubts(&self, filter: fn(Cause) -> bool) -> impl Iterator<Item = Doubt> {
        let doubts = self.doubts.iter().copied();
        doubts.filter(move |doubt| doubt.end != EndCondition::Sync && filter(doubt.cause))
    }

    pub fn find_latest_doubt(&self, filter: fn(Cause) -> bool) -> Option<Doubt> {
        self.filter_doubts(filter).last()
    }
}

/// Returns what applies to a key, including its slot and the server; or, for [`RecordKey::SERVER`],
/// what applies to every key.
pub fn get_status(server: &Server, record_key: &RecordKey) -> Status {
    let mut status = Status::load(&server.ledger, record_key);
    if let Some(doubt) = find_lock_doubt(server, record_key.key().map(|(_, key)| key)) {
        status.doubts.insert(0, doubt);
    }
    status
}

/// Returns the timeout of the [`Cause::LostLocks`] doubt in [`get_status`], with no allocation.
#[inline]
pub fn get_lock_doubt_ms(server: &Server, key: Option<&[u8]>) -> Option<Millis> {
    let EndCondition::Timeout(remaining_ms) = find_lock_doubt(server, key)?.end else {
        return None;
    };
    Some(remaining_ms)
}

#[inline]
fn find_lock_doubt(server: &Server, key: Option<&[u8]>) -> Option<Doubt> {
    let server_ms = server.recovery.get_lock_doubt_deadline().map(|(wall_time, uptime)| {
        (wall_time - WallTime::now(server)).min(uptime - Uptime::now(server))
    });
    if server_ms.is_some_and(|remaining_ms| remaining_ms < 0) {
        // A clock that steps back must not restore it.
        server.recovery.set_lock_doubt_deadline(None);
    }
    let slot_doubt = key.and_then(|key| SlotDoubt::find_for_key(&server.ledger, key));
    let slot_ms = slot_doubt.map(|record| record.lock_deadline - WallTime::now(server));
    let remaining_ms = server_ms.max(slot_ms).filter(|remaining_ms| *remaining_ms >= 0)?;
    let scope = if slot_ms > server_ms { DoubtScope::Slot } else { DoubtScope::Server };
    Some(Doubt::new(scope, Cause::LostLocks, EndCondition::Timeout(remaining_ms)))
}
