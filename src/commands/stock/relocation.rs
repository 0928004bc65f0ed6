//! Finds the new key of each sale that was renamed or moved. See `departures.rs` for the reason.

use super::departures::Departure;
use super::redo_record::{self, Record};
use super::sale::Sale;
use crate::host::Server;
use crate::host::key_scan::KeyScan;
use crate::request::Call;

/// About 0.3 ms of an event loop iteration.
const SCAN_STEPS_PER_ITERATION: usize = 1000;

/// Called in each event loop iteration. Returns whether the search needs another one.
#[inline]
pub fn find_relocated_sales(server: &Server) -> bool {
    let has_departures = !server.stock.0.borrow().departures.is_empty();
    has_departures && continue_search(server)
}

#[cold]
fn continue_search(server: &Server) -> bool {
    // Opening a key can expire a sale, which adds a departure.
    let mut state = std::mem::take(&mut server.stock.0.borrow_mut().departures);
    // A sale that replaces another is found here, with no scan.
    for (db, key) in state.new.iter().filter_map(|departure| departure.name.key()) {
        record_arrival(server, db, key);
    }
    state.queued.append(&mut state.new);
    end_departures(server, &mut state.queued, false);
    if state.searched.is_empty() {
        (state.searched, state.scan) = (std::mem::take(&mut state.queued), None);
    }
    if !state.searched.is_empty() {
        let scan = state.scan.get_or_insert_with(|| KeyScan::new(server));
        let (keys, is_complete) =
            scan.read_page(server, SCAN_STEPS_PER_ITERATION, |sale: &Sale| sale.arrival.is_some());
        keys.iter().for_each(|(db, key)| record_arrival(server, *db, key));
        // A sale that a complete scan has not found is waiting to be freed on another thread.
        end_departures(server, &mut state.searched, is_complete);
    }
    let departures = &mut server.stock.0.borrow_mut().departures;
    state.new.append(&mut departures.new);
    *departures = state;
    !departures.is_empty()
}

fn record_arrival(server: &Server, db: i32, key: &[u8]) {
    Call::with_keys(server, db, [key], |call, [name]| {
        let mut handle = call.open_for_write(name).expect("no other key is open");
        if let Ok(Some(sale)) = handle.value::<Sale>() {
            sale.record_arrival(call, db, key);
        }
    });
}

/// Logs and removes the departures whose sales are freed or found, or all if `ends_all`.
fn end_departures(server: &Server, departures: &mut Vec<Departure>, ends_all: bool) {
    let has_ended = |departure: &mut Departure| ends_all || departure.arrival.strong_count() == 0;
    for Departure { name, epoch, .. } in departures.extract_if(.., has_ended) {
        if let Some((db, _)) = name.key() {
            redo_record::log_key_event(server, db, &Record::DepartureEnd(epoch));
        }
    }
}
