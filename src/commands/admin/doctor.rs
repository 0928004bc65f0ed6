//! `SERIALOCK.DOCTOR`, and doubt in `INFO`.

use chrono::Datelike;

use crate::commands::{job, lock};
use crate::host::Server;
use crate::host::info::Info;
use crate::ledger::{self, RecordKey};
use crate::recovery::{self, Cause, Doubt, EndCondition, key_doubt, redo_log, slot_doubt};
use crate::replication;
use crate::request::{Call, Outcome, Quoted, Reply, Result, timezone};
use crate::time::clock::Millis;
use crate::time::zone::{self, Zone};

/// `SERIALOCK.RESUME` reopens a sale with the orders that it has, so it must come after this.
const SALE_RECOVERY: &str = "read the sale's doubt from STOCK.INFO, STOCK.SEED each order that your database has, and run STOCK.RESUME with that doubt";
/// The approximate memory of a ledger record with a short key.
const BYTES_PER_RECORD: usize = 100;
const MAX_LISTED_SALES: usize = 3;
/// Bounds the search for those sales, which also visits the records of ended doubts.
const MAX_SCANNED_RECORDS: usize = 5000;

pub fn run_doctor(call: &Call) -> Result<Outcome> {
    let mut findings = Vec::new();
    diagnose_doubt(call, &mut findings);
    replication::collect_diagnostics(call, &mut findings);
    ledger::add_diagnostics(&call.ledger, &mut findings);
    redo_log::add_diagnostics(call, &mut findings);
    diagnose_ledger_memory(call, &mut findings);
    diagnose_settings(call, &mut findings);
    diagnose_default_user(call, &mut findings);
    diagnose_time_zone(call, &mut findings);
    let text = match (&findings[..], timezone::resolve_zone(None, call)) {
        ([], Ok(zone)) => {
            let (keys, bytes) = call.ledger.get_size();
            format!(
                "Nothing here is unsafe or stuck: the time zone is {zone} (UTC{}), and the ledger holds {keys} keys in {} kB.\n",
                zone.to_local_time(call.now().0).offset(),
                bytes / 1024
            )
        }
        _ => findings.iter().fold("These need your attention:\n".into(), |text, finding| {
            format!("{text}\n * {finding}\n")
        }),
    };
    Ok(Outcome::Reply(Reply::Verbatim(text)))
}

fn diagnose_doubt(server: &Server, findings: &mut Vec<String>) {
    let status = recovery::get_status(server, &RecordKey::SERVER);
    for doubt in status.filter_doubts(Cause::affects_ledger) {
        let serials = if doubt.cause.affects_serials() {
            "Serials answer NOSEED until they are seeded or their period ends. "
        } else {
            ""
        };
        findings.push(format!(
            "The server has been in doubt since {} UTC, because {}. {serials}Ticks up to that time answer UNSURE, and so do sales. First recover every sale: {SALE_RECOVERY}. Only then choose a margin above the numbers that one key may have issued unseen, and run: SERIALOCK.RESUME MARGIN 1000",
            Zone::UTC.to_local_time(doubt.since.0).format("%F %T"),
            doubt.cause.get_description(),
        ));
    }
    let slots = slot_doubt::scan_active(&server.ledger).count();
    findings.extend(slot_doubt::scan_active(&server.ledger).next().map(|doubt| format!(
        "{slots} of the slots {}, because {}. On their new node, serials may answer NOSEED, and sales UNSURE. First recover every sale in those slots: {SALE_RECOVERY}. Only then run on each node that reports doubt: SERIALOCK.RESUME MARGIN 1000",
        if doubt.cause == Cause::LostSource { "are in doubt" } else { "left a node that was in doubt" },
        doubt.cause.get_description()
    )));
    let unsynced = status.doubts.iter().filter(|doubt| doubt.end == EndCondition::Sync);
    findings.extend(unsynced.map(|Doubt { cause, .. }| format!(
        "This replica would be in doubt if it were promoted now, because {}. Let it sync with its primary.",
        cause.get_description()
    )));
    let sale_count = key_doubt::count_active(server);
    let sales = key_doubt::scan_active(&server.ledger, MAX_SCANNED_RECORDS).take(MAX_LISTED_SALES);
    let sales = Vec::from_iter(sales);
    let names = sales.iter().filter_map(ledger::RecordKey::key);
    let examples = String::from_iter(
        names.map(|(db, key)| format!("One is {} in database {db}. ", Quoted(key))),
    );
    findings.extend((sale_count > 0).then(|| format!(
        "{sale_count} of the sales may lack orders, and answer UNSURE. {examples}SERIALOCK.SCAN STOCK lists them. For each, read its doubt from STOCK.INFO, and STOCK.SEED each order that your database has. Then choose a margin above the units that your database may not have received, and run: STOCK.RESUME key doubt total MARGIN margin"
    )));
    findings.extend(get_lock_doubt_ms(server).map(|remaining_ms| format!(
        "No lock is granted for {remaining_ms} ms more, because one that the server has lost may still be held. Wait or, if all holders have stopped and no sale is in doubt, run: SERIALOCK.RESUME"
    )));
}

/// Includes the doubt of single slots.
fn get_lock_doubt_ms(server: &Server) -> Option<Millis> {
    lock::get_doubt_remaining_ms(server, None).max(slot_doubt::get_max_lock_doubt_ms(server))
}

/// Reports the records if they take about a quarter of `maxmemory` or more.
fn diagnose_ledger_memory(server: &Server, findings: &mut Vec<String>) {
    let memory = server.get_info_section(c"memory");
    let max_memory =
        memory.get_field("maxmemory").and_then(|bytes| bytes.parse().ok()).unwrap_or(0);
    let (record_count, job_count) = (server.ledger.get_size().0, job::count_job_records(server));
    if max_memory > 0 && record_count * BYTES_PER_RECORD >= max_memory / 4 {
        findings.push(format!(
            "The ledger holds {record_count} records, of which {job_count} are jobs. They count against maxmemory, and those of jobs and serial keys outlast DEL and FLUSHALL. Raise maxmemory, or run SERIAL.FORGET for each serial key that you no longer use. SERIALOCK.SCAN JOB lists the jobs; for each that you no longer use, run: JOB.FORGET key"
        ));
    }
}

fn diagnose_settings(server: &Server, findings: &mut Vec<String>) {
    findings.extend((!server.has_aof()).then(|| {
        "There is no append-only file. A power cut or a crash of the machine would lose the orders since the last snapshot, stop their sales until they are recovered, and stop locks for up to a minute. Run this, and then CONFIG REWRITE: CONFIG SET appendonly yes".into()
    }));
    findings.extend(server.may_evict().then(|| {
        "The server may evict keys. That can end a sale, and makes locks cost more. Run this, and then CONFIG REWRITE: CONFIG SET maxmemory-policy noeviction".into()
    }));
}

fn diagnose_default_user(server: &Server, findings: &mut Vec<String>) {
    findings.extend((server.has_aof() && !recovery::startup::may_default_user_load_aof(server)).then(|| {
"The default user lacks permissions, so at a start the server skips the transactions in its own append-only file, including orders. Run BGREWRITEAOF, and use this ACL line, which still lets no client log in as that user: user default off ~* &* +@all".into()
}));
}

fn diagnose_time_zone(call: &Call, findings: &mut Vec<String>) {
    if timezone::resolve_zone(None, call).is_err() {
        findings.push("The system's time zone is not installed, so serials and cron without TZ are refused. Install tzdata and restart, or name a zone: CONFIG SET serialock.timezone UTC".into());
    }
    // A tzdata version starts with its year, and every year has at least one version.
    let current_year = Zone::UTC.to_local_time(call.now().0).year();
    let is_outdated = |version: &&String| {
        version.get(..4).and_then(|year| year.parse().ok()) < Some(current_year - 1)
    };
    findings.extend(zone::get_tzdata_release().map(|release| &release.version).filter(is_outdated).map(|version| format!(
        "The time zone rules are of version {version}, which is over a year old, so days and ticks may begin at the wrong hour. Restart the server after you run: apt-get install tzdata"
    )));
}

pub fn add_info_fields(server: &Server, info: &mut Info) {
    let (lock_doubt_ms, sale_count) = (get_lock_doubt_ms(server), key_doubt::count_active(server));
    let has_lost_data = lock_doubt_ms.is_some() || sale_count > 0;
    let default_cause = if has_lost_data { "lost_data" } else { "none" };
    let doubt = recovery::get_status(server, &RecordKey::SERVER)
        .find_latest_doubt(Cause::affects_ledger)
        .or_else(|| slot_doubt::scan_active(&server.ledger).next());
    info.add_field("doubt", doubt.map_or(default_cause, |doubt| doubt.cause.get_info_name()));
    info.add_field("doubt_locks_ms", lock_doubt_ms.unwrap_or(0));
    info.add_field("doubt_sales", sale_count);
    info.add_field("jobs_overdue", job::count_overdue_jobs(server));
}
