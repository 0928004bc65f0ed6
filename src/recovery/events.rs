//! Applies the server's events to the ledger, the data epochs and doubt.

use super::data_epoch::{self, HighestEpoch};
use super::history::History;
use super::key_doubt::{self, KeyDoubt};
use super::margin::SlotMargins;
use super::server_doubt::{ReplicaLocalCauses, ServerDoubts};
use super::slot_doubt::SlotDoubt;
use super::state::DataEpoch;
use super::{redo_log, startup};
use crate::host::Server;
use crate::host::events::ServerEvent;
use crate::ledger::{self, Namespace, RecordKey};
use crate::time::clock::Uptime;

pub static NAMESPACES: [Namespace; 9] = [
    Namespace::of::<DataEpoch>(),
    Namespace::of::<HighestEpoch>(),
    Namespace::of::<startup::ProcessInfo>(),
    Namespace::of::<ServerDoubts>(),
    Namespace::of::<ReplicaLocalCauses>(),
    Namespace::of::<SlotDoubt>(),
    Namespace::of::<SlotMargins>(),
    Namespace::of::<KeyDoubt>(),
    Namespace::of::<History>(),
];

pub fn on_event(server: &Server, event: ServerEvent) {
    let (ledger, recovery) = (&server.ledger, &server.recovery);
    redo_log::on_event(server, event);
    match event {
        ServerEvent::Cron => {
            recovery.expire_epochs(Uptime::now(server), server.is_replica());
            startup::on_cron(server);
            ledger::on_cron(server);
        }
        ServerEvent::Fork => {
            recovery.end_epoch();
            if server.get_info_section(c"persistence").get_field("aof_rewrite_in_progress")
                == Some("1")
            {
                startup::on_aof_rewrite(server);
            }
        }
        ServerEvent::Save => recovery.mark_all_idle(),
        ServerEvent::Shutdown => {
            recovery.mark_all_idle();
            ledger.persist::<DataEpoch>(&RecordKey::SERVER, ledger::WITH_NEXT_COMMIT);
        }
        ServerEvent::Load => {
            recovery.state.borrow_mut().replayed_clears.clear();
            ledger.clear_snapshot_fingerprints();
        }
        ServerEvent::FullSync => {
            ledger.clear_dataset_records();
            key_doubt::recount(server);
        }
        ServerEvent::Synced => startup::on_synced(server),
        ServerEvent::ConfigChange => startup::save_process_info(server),
        ServerEvent::SwapDb(_) => recovery.increment_generation(),
        ServerEvent::RoleChange => {
            recovery.increment_generation();
            if server.is_replica() {
                return startup::save_process_info(server);
            }
            // A snapshot that it wrote as a replica may contain only a part of the last epoch.
            if recovery.get_highest_epoch() > DataEpoch::NONE {
                data_epoch::allocate_epoch(server);
            }
            startup::on_promotion(server);
        }
        _ => {}
    }
}

/// The first step of every event loop iteration that the module runs.
pub fn start_iteration(server: &Server) {
    startup::check_loaded_data(server);
    server.ledger.reset_blocking_budget();
}

/// The last step. Returns whether another iteration is needed at once, and whether every one is.
pub fn end_iteration(server: &Server) -> (bool, bool) {
    redo_log::end_iteration(server);
    let has_queued_records = ledger::replicate_queued(server);
    let is_position_postponed = redo_log::write_aof_position(server);
    (
        !has_queued_records && server.recovery.persist_epoch_if_due(&server.ledger),
        has_queued_records || is_position_postponed,
    )
}
