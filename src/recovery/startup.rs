//! The start-up check: compares the ledger with the loaded dataset, to find what either may lack.

use std::cell::OnceCell;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::data_epoch::{self, HighestEpoch};
use super::doubt::Cause;
use super::redo_log::{self, Replay};
use super::server_doubt::{raise_doubt, update_local_causes};
use super::state::{DataEpoch, Loss, LossRange, Stage};
use crate::host::Server;
use crate::ledger::{self, OpenState, Record, RecordKey, Scope, namespace_id};
use crate::request::ReplicationArg;

/// The persistence settings of the process that last used the ledger.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ProcessInfo {
    has_aof: bool,
    syncs_every_write: bool,
    is_replica: bool,
    /// An AOF that is rewritten as commands contains no epoch, so the ledger stores its first one.
    aof_rewrite_epoch: DataEpoch,
    boot_id: String,
}
crate::first_version!(ProcessInfo);

impl Record for ProcessInfo {
    const NAMESPACE: u8 = namespace_id::PROCESS;
    const SCOPE: Scope = Scope::Server;
}

/// The inputs that decide whether the dataset is complete.
struct Evidence {
    previous: ProcessInfo,
    stopped_cleanly: bool,
    is_from_aof: bool,
    /// An ACL made the server skip commands of its AOF.
    has_rejected_commands: bool,
    /// The previous process was still running after the dataset was loaded.
    is_takeover: bool,
    ledger_epoch: DataEpoch,
    snapshot_epoch: DataEpoch,
    data_epoch: DataEpoch,
}

impl Evidence {
    /// Returns `None` if the dataset lacks nothing.
    fn find_loss(&self) -> Option<LossRange> {
        let &Self { ref previous, stopped_cleanly, snapshot_epoch, data_epoch, .. } = self;
        if self.has_rejected_commands {
            return Some(LossRange {
                complete_epoch: snapshot_epoch,
                partial_epoch: snapshot_epoch,
            });
        }
        // A replica's snapshot does not end its primary's epoch.
        let (has_every_write, complete_epoch) = match self.is_from_aof {
            // Unless it syncs every write, the server can reply before it writes the AOF.
            true => (
                previous.has_aof && (stopped_cleanly || previous.syncs_every_write),
                data_epoch.previous().max(if previous.is_replica {
                    DataEpoch::NONE
                } else {
                    snapshot_epoch
                }),
            ),
            false => (stopped_cleanly && !previous.is_replica, data_epoch),
        };
        (!has_every_write || self.is_takeover || data_epoch < self.ledger_epoch)
            .then_some(LossRange { complete_epoch, partial_epoch: data_epoch })
    }
}

/// Has each command group replay its entries, and raise doubt about what is still missing.
#[derive(Default)]
pub struct LossHandler(OnceCell<fn(&Server, Loss, &Replay)>);

/// The server runs the transactions in its AOF with the default user's permissions.
pub fn may_default_user_load_aof(server: &Server) -> bool {
    // Only the pattern `~*` is likely to match this key.
    const KEY: &str = "\x01";
    let commands: [&[&'static str]; 7] = [
        &["serialock._record", "payload"],
        &["stock._apply", KEY, "payload"],
        &["lock._apply", KEY, "payload"],
        &["XADD", KEY, "*", "field", "value"],
        &["SET", KEY, "value"],
        &["PEXPIREAT", KEY, "1"],
        &["DEL", KEY],
    ];
    commands.iter().all(|argv| {
        server.user_may_run(
            "default",
            &Vec::from_iter(argv.iter().copied().map(ReplicationArg::from)),
        )
    })
}

fn get_stage(server: &Server) -> Stage {
    server.recovery.state.borrow().stage
}

fn set_stage(server: &Server, stage: Stage) {
    server.recovery.state.borrow_mut().stage = stage;
}

fn load_process_info(server: &Server) -> Option<ProcessInfo> {
    server.ledger.get(&RecordKey::SERVER)
}

/// Called when the ledger is opened. The check runs in the next iteration, after the data is loaded.
pub fn open(server: &Server, on_loss: fn(&Server, Loss, &Replay)) {
    super::key_doubt::recount(server);
    let ledger_epoch = server.ledger.get(&RecordKey::SERVER).unwrap_or_default();
    let HighestEpoch(highest) = server.ledger.get(&RecordKey::SERVER).unwrap_or_default();
    server.recovery.observe_epoch(highest.max(ledger_epoch));
    let state = &mut *server.recovery.state.borrow_mut();
    state.stage = Stage::Loading { ledger_epoch, expects_ledger: false };
    state.boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    server.loss_handler.0.get_or_init(|| on_loss);
}

/// For a loaded value that is only ever written together with a record.
pub fn expect_ledger(server: &Server) {
    if let Stage::Loading { expects_ledger, .. } = &mut server.recovery.state.borrow_mut().stage {
        *expects_ledger = true;
    }
}

pub(super) fn check_loaded_data(server: &Server) {
    let Stage::Loading { ledger_epoch, expects_ledger } = get_stage(server) else { return };
    if server.ledger.is_in_standby() {
        server.recovery.state.borrow_mut().was_in_standby = true;
        if !server.is_or_will_be_replica() {
            return;
        }
        // The file has its primary's identity, so a replica must never take it over.
        server.ledger.cancel_takeover();
    }
    let (previous, is_from_aof) = (load_process_info(server), server.has_loaded_aof());
    if let Some(previous) = &previous
        && is_from_aof
        && server.recovery.get_data_epoch() == DataEpoch::NONE
    {
        server.recovery.set_data_epoch(previous.aof_rewrite_epoch);
        server.recovery.state.borrow_mut().epochs.snapshot = previous.aof_rewrite_epoch;
    }
    let (open_state, data_epoch) =
        (server.ledger.get_open_state(), server.recovery.get_data_epoch());
    let cause = match open_state {
        OpenState::New => {
            (expects_ledger || data_epoch > DataEpoch::NONE).then_some(Cause::Rebuilt)
        }
        OpenState::Closed => (data_epoch > ledger_epoch).then_some(Cause::Copied),
        OpenState::Copied => Some(Cause::Copied),
        OpenState::UncleanShutdown | OpenState::Unreadable => None,
    };
    let behind = server.ledger.had_dirty_marker().then_some(Cause::Behind);
    behind.into_iter().chain(cause).for_each(|cause| raise_doubt(server, cause));
    // With no record of a previous process, this is a first start or an upgrade.
    let loss = previous.and_then(|previous| {
        let stopped_cleanly = open_state == OpenState::Closed;
        // The count also includes the clients that were refused during the load.
        let has_rejected_commands = is_from_aof
            && !may_default_user_load_aof(server)
            && server.get_info_section(c"errorstats").get_field("errorstat_NOPERM").is_some();
        let snapshot_epoch = server.recovery.state.borrow().epochs.snapshot;
        Evidence {
            previous,
            stopped_cleanly,
            is_from_aof,
            has_rejected_commands,
            is_takeover: server.recovery.state.borrow().was_in_standby,
            ledger_epoch,
            snapshot_epoch,
            data_epoch,
        }
        .find_loss()
    });
    if server.is_or_will_be_replica() {
        set_stage(server, Stage::Unsynced { loss_after: loss.map(|loss| loss.complete_epoch) });
        redo_log::stop(server);
        save_process_info(server);
    } else {
        start_as_primary(server, || match loss {
            Some(loss) => redo_log::recover(server, loss, ledger_epoch, |replay| {
                notify_command_groups(server, loss.complete_epoch, replay)
            }),
            None => redo_log::restart(server, true),
        });
    }
    server.ledger.start_committing();
}

pub(super) fn on_promotion(server: &Server) {
    let loss_after = match get_stage(server) {
        Stage::Loading { .. } => return,
        Stage::Unsynced { loss_after } => loss_after,
        Stage::Running => None,
    };
    start_as_primary(server, || {
        redo_log::restart(server, false);
        loss_after.inspect(|after| notify_command_groups(server, *after, &Replay::default()));
    });
}

fn start_as_primary(server: &Server, recover_dataset: impl FnOnce()) {
    set_stage(server, Stage::Running);
    let is_unreadable = server.ledger.get_open_state() == OpenState::Unreadable;
    let local_causes = update_local_causes(&server.ledger, std::mem::take);
    for cause in local_causes.into_iter().chain(is_unreadable.then_some(Cause::Unreadable)) {
        raise_doubt(server, cause);
    }
    // No new generation: nothing is cached yet, and it would invalidate the cursor checkpoints.
    recover_dataset();
    save_process_info(server);
    let epochs = &mut server.recovery.state.borrow_mut().epochs;
    (epochs.inherited, epochs.started_at) = (epochs.current, None);
}

/// Has every command group find the keys that it changed after the epoch `after`.
pub fn report_loss(server: &Server, after: DataEpoch) {
    notify_command_groups(server, after, &Replay::default());
    server.recovery.increment_generation();
}

fn notify_command_groups(server: &Server, after: DataEpoch, replay: &Replay) {
    if server.recovery.get_highest_epoch() > DataEpoch::NONE {
        let on_loss = server.loss_handler.0.get().expect("`open` runs before any event");
        let detected_in = data_epoch::allocate_epoch(server);
        on_loss(server, Loss { after, detected_in }, replay);
    }
}

/// This replica now has all of its primary's data.
pub(super) fn on_synced(server: &Server) {
    set_stage(server, Stage::Running);
    update_local_causes(&server.ledger, Vec::clear);
    save_process_info(server);
}

/// For every event that may have changed the persistence settings.
pub(super) fn save_process_info(server: &Server) {
    let is_complete = match get_stage(server) {
        Stage::Loading { .. } => return,
        Stage::Unsynced { loss_after } => loss_after.is_none(),
        Stage::Running => true,
    };
    let boot_id = server.recovery.state.borrow().boot_id.clone();
    let info = ProcessInfo {
        // An AOF that started from an incomplete dataset is also incomplete.
        has_aof: is_writing_aof(server) && is_complete,
        syncs_every_write: server
            .get_config("appendfsync")
            .is_some_and(|policy| policy == "always")
            && server.get_config("no-appendfsync-on-rewrite").is_some_and(|skips| skips == "no"),
        is_replica: server.is_or_will_be_replica(),
        boot_id,
        ..load_process_info(server).unwrap_or_default()
    };

    // This record alone must not create the ledger file.
    let max_delay =
        if server.ledger.is_unused() { ledger::WITH_NEXT_COMMIT } else { Duration::ZERO };
    server.ledger.put(&RecordKey::SERVER, &info, max_delay);
}

fn is_writing_aof(server: &Server) -> bool {
    server.has_aof()
        && server.get_info_section(c"persistence").get_field("aof_last_write_status") != Some("err")
}

pub(super) fn on_aof_rewrite(server: &Server) {
    save_process_info(server);
    let has_no_preamble = server.get_config("aof-use-rdb-preamble").is_none_or(|uses| uses == "no");
    let aof_rewrite_epoch = server.recovery.get_data_epoch();
    if has_no_preamble && aof_rewrite_epoch > DataEpoch::NONE {
        let info =
            ProcessInfo { aof_rewrite_epoch, ..load_process_info(server).unwrap_or_default() };
        server.ledger.put(&RecordKey::SERVER, &info, Duration::ZERO);
    }
}

pub(super) fn on_cron(server: &Server) {
    // Neither the end of the first AOF rewrite nor a failed AOF write raises an event.
    let saved = load_process_info(server).unwrap_or_default();
    if matches!(get_stage(server), Stage::Running) && saved.has_aof != is_writing_aof(server) {
        save_process_info(server);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EPOCH: DataEpoch = DataEpoch(10);

    fn build_evidence_of_kill(has_aof: bool) -> Evidence {
        Evidence {
            previous: ProcessInfo { has_aof, ..ProcessInfo::default() },
            stopped_cleanly: false,
            is_from_aof: has_aof,
            has_rejected_commands: false,
            is_takeover: false,
            ledger_epoch: EPOCH,
            snapshot_epoch: if has_aof { DataEpoch(4) } else { EPOCH },
            data_epoch: EPOCH,
        }
    }

    fn build_range(complete: i64, partial: i64) -> Option<LossRange> {
        Some(LossRange { complete_epoch: DataEpoch(complete), partial_epoch: DataEpoch(partial) })
    }

    #[test]
    fn an_aof_is_complete_only_after_a_clean_shutdown_or_with_a_sync_for_every_write() {
        let killed = || build_evidence_of_kill(true);
        let stopped = || Evidence { stopped_cleanly: true, ..killed() };
        let synced = ProcessInfo { syncs_every_write: true, ..killed().previous };
        assert_eq!((killed().find_loss(), stopped().find_loss()), (build_range(9, 10), None));
        assert_eq!(Evidence { previous: synced, ..killed() }.find_loss(), None);
        assert_eq!(Evidence { snapshot_epoch: EPOCH, ..killed() }.find_loss(), build_range(10, 10));
        assert_eq!(
            Evidence { data_epoch: DataEpoch(8), ..stopped() }.find_loss(),
            build_range(7, 8)
        );
        let newly_enabled = Evidence { previous: ProcessInfo::default(), ..stopped() };
        assert!(newly_enabled.find_loss().is_some());
    }

    #[test]
    fn an_aof_with_rejected_commands_is_complete_only_through_its_base() {
        let evidence = Evidence {
            stopped_cleanly: true,
            has_rejected_commands: true,
            ..build_evidence_of_kill(true)
        };
        assert_eq!(evidence.find_loss(), build_range(4, 4));
    }

    #[test]
    fn a_snapshot_is_complete_only_if_a_clean_shutdown_wrote_it() {
        let killed = || build_evidence_of_kill(false);
        let stopped = || Evidence { stopped_cleanly: true, ..killed() };
        assert_eq!((killed().find_loss(), stopped().find_loss()), (build_range(10, 10), None));
        let without_snapshot = Evidence { data_epoch: DataEpoch::NONE, ..stopped() };
        assert_eq!(without_snapshot.find_loss(), build_range(0, 0));
    }
}
