//! Slot sync in `INFO` and `SERIALOCK.DOCTOR`.

use super::bus;
use crate::host::Server;
use crate::host::info::Info;

pub fn add_info_fields(server: &Server, info: &mut Info) {
    info.add_field(
        "slots_awaiting_records",
        bus::read_slot_sync(server, |slot_sync| {
            slot_sync.find_required_sources().get_union().count()
        }),
    );
}

pub fn collect_diagnostics(server: &Server, findings: &mut Vec<String>) {
    let stalled = bus::read_slot_sync(server, |slot_sync| slot_sync.find_stalled_sources());
    findings.extend(stalled.iter().map(|(node, slots)| format!(
        "{} of the slots answer TRYAGAIN, because their previous owner {} has not sent their records. Start that node with the module, and check the cluster bus. If it will not return, compare with your database and run: SERIALOCK.RESUME MARGIN 1000",
        slots.count(),
        node.escape_debug()
    )));
}
