//! One ledger record for each revoked holder, until its lease would have ended. A dataset that
//! predates the revocation still has the holder, and no merge removes a holder record.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::fence;
use super::grant_index::LockKey;
use super::keyspace;
use crate::host::{Server, event_loop};
use crate::ledger::{self, RecordKey};
use crate::recovery::{DataEpoch, Loss, data_epoch};
use crate::request::{Call, Key};
use crate::time::clock::WallTime;

/// Its record key has the token as a suffix. Copies merge by the derived order.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Revocation {
    /// Comparable with the revisions of holder records.
    pub(super) revision: i64,
    /// The holder is in earlier epochs only. A grant in this one or later is a new grant.
    pub(super) epoch: DataEpoch,
    pub(super) until: WallTime,
    #[serde(with = "serde_bytes")]
    pub(super) token: Box<[u8]>,
}
crate::first_version!(Revocation);

/// Runs `body` on the lock that the revocation `name` is about.
pub(super) fn with_lock_key<R>(
    server: &Server,
    name: &RecordKey,
    body: impl FnOnce(&Call, &mut Key) -> R,
) -> Option<R> {
    let (db, key) = name.key()?;
    Call::with_keys(server, db, [key], |call, [name]| {
        Some(body(call, &mut call.open_for_write(name).ok()?))
    })?
}

/// Records that `token` no longer holds `key`, whose last lease ends at `until`.
pub fn save_revocation(call: &Call, key: &Key, token: Box<[u8]>, until: WallTime) {
    let name = RecordKey::with_suffix(call.db(), key.name(), &token);
    let (revision, epoch) = (fence::allocate_fence(call).0, data_epoch::get_write_epoch(call));
    let record = Revocation { revision, epoch, until, token };
    ledger::put_and_replicate(call, &name, &record, Duration::ZERO);
}

fn find_revocation(server: &Server, (db, key): LockKey, token: &[u8]) -> Option<Revocation> {
    (server.ledger.count::<Revocation>() > 0).then_some(())?;
    server.ledger.get(&RecordKey::with_suffix(db, key, token))
}

/// Whether the holder record under `name`, with `token` and `revision`, predates a revocation.
pub fn is_revoked(server: &Server, name: &RecordKey, token: &[u8], revision: i64) -> bool {
    let revocation = name.key().and_then(|key| find_revocation(server, key, token));
    revocation.is_some_and(|revocation| revocation.revision >= revision)
}

/// Whether a grant of `key` to `token` in `epoch` predates a revocation.
pub fn is_revoked_after(server: &Server, key: LockKey, token: &[u8], epoch: DataEpoch) -> bool {
    find_revocation(server, key, token).is_some_and(|revocation| revocation.epoch > epoch)
}

/// Removes from its key each holder whose revocation the dataset may lack. Call it before a replay,
/// which restores a later grant to the same token, or raises doubt about it.
pub fn repeat_revocations(server: &Server, loss: Loss, has_log: bool) {
    // Replicating while writes are paused would crash the server.
    if server.writes_are_paused() {
        let postponed_loss = &mut server.lock.0.borrow_mut().postponed_loss;
        let after = postponed_loss.map_or(loss.after, |earlier| earlier.after.min(loss.after));
        *postponed_loss = Some(Loss { after, ..loss });
        return event_loop::request_iteration(server);
    }
    let now = WallTime::now(server);
    for (name, revocation) in server.ledger.scan::<Revocation>() {
        if revocation.epoch <= loss.after || now > revocation.until {
            continue;
        }
        with_lock_key(server, &name, |call, key| {
            keyspace::discard_holder(key, &revocation.token, call.now())
        });
        // After a ledger upload, snapshots and entries that are later than the revocation can have
        // the holder. After a replay, the token may hold a later grant, which must stay valid.
        if !has_log {
            let repeated = Revocation { epoch: loss.detected_in, ..revocation };
            ledger::put_and_replicate_later(server, &name, &repeated);
        }
    }
}

/// Runs before the commands that a write pause has postponed. Returns whether the pause continues.
pub fn repeat_postponed_revocations(server: &Server) -> bool {
    let loss = server.lock.0.borrow_mut().postponed_loss.take();
    if let Some(loss) = loss.filter(|_| !server.is_replica()) {
        repeat_revocations(server, loss, false);
    }
    server.lock.0.borrow().postponed_loss.is_some()
}
