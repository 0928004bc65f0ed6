//! The ledger's tables, in each version of its format.

use std::io;

use rusqlite::{Connection, Transaction, params};

use super::memtable::{EncodedRow, Row};
use super::namespace::namespace_id;
use super::record_key::RecordKey;
use super::row_loader::{self, FileRow};
use super::rows::{Batch, Contents, Namespaces, OpenState};
use crate::codec::{self, DecodeError};

/// `PRAGMA user_version`.
pub const FORMAT: u8 = 2;

pub const RECORDS: &str = "
    CREATE TABLE records (
        namespace INTEGER, name BLOB, record BLOB NOT NULL, touched_hour INTEGER NOT NULL,
        checksum INTEGER NOT NULL, PRIMARY KEY (namespace, name)
    ) WITHOUT ROWID;";
pub const OTHER_TABLES: &str = "
    CREATE TABLE parting_notes (payload BLOB NOT NULL, checksum INTEGER NOT NULL);
    CREATE TABLE state (commits INTEGER NOT NULL, running_hours INTEGER NOT NULL, open_as INTEGER);
    INSERT INTO state VALUES (0, 0, NULL);";

/// Format 1 had one namespace, and bit 31 of the hour marked a record as from a backup.
const RECORDS_OF_FORMAT_1: &str = "SELECT 1, name, record, touched_hour & 0x7fffffff, checksum + 1";

fn compute_checksum(namespace: u8, parts: &[&[u8]]) -> i64 {
    let mut hasher = crc32fast::Hasher::new();
    parts.iter().for_each(|part| hasher.update(part));
    i64::from(hasher.finalize()) + i64::from(namespace)
}

/// Returns the number of commits too. `identity` distinguishes this file from its copies.
pub fn read<E: From<rusqlite::Error> + From<io::Error> + From<DecodeError>>(
    connection: &Connection,
    format: u8,
    identity: i64,
    namespaces: Namespaces,
) -> Result<(i64, Contents), E> {
    let (columns, checkpoint_table, open_as) = match format {
        1 => (RECORDS_OF_FORMAT_1, "bookmarks", "NULL"),
        _ => ("SELECT *", "parting_notes", "open_as"),
    };
    let state = format!("SELECT commits, running_hours, {open_as} FROM state");
    let (commits, running_hours, open_as) =
        connection.query_row(&state, [], |row| row.try_into())?;
    let open_state = match open_as {
        None::<i64> if format > 1 => OpenState::Closed,
        Some(other) if other != identity => OpenState::Copied,
        _ => OpenState::UncleanShutdown,
    };
    let unknown_error = DecodeError::UnsupportedVersion(FORMAT + 1);
    let memtables = row_loader::load_rows(namespaces, unknown_error, |on_row| {
        read_records::<E>(connection, columns, on_row)
    })?;
    let mut contents = Contents { open_state, memtables, running_hours, ..Contents::default() };
    if format == 1 {
        for ((id, _), row) in read_extra_rows_of_format_1(connection)?.rows {
            row.inspect(|encoded| _ = contents.memtables.get_mut(id).put(encoded.row()));
        }
    }
    // An invalid checkpoint payload is ignored, which only skips numbers.
    let mut select = connection.prepare(&format!("SELECT * FROM {checkpoint_table}"))?;
    let checkpoint_rows = select.query_map([], |row| <(Vec<u8>, i64)>::try_from(row))?.flatten();
    let valid_rows =
        checkpoint_rows.filter(|(payload, sum)| compute_checksum(0, &[payload]) == *sum);
    contents.shutdown_checkpoint.extend(valid_rows.map(|(payload, _)| payload));
    Ok((commits, contents))
}

fn read_records<E: From<rusqlite::Error> + From<DecodeError>>(
    connection: &Connection,
    columns: &str,
    on_row: &mut dyn FnMut(FileRow),
) -> Result<(), E> {
    let mut select = connection.prepare(&format!("{columns} FROM records"))?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let get_blob = |column| {
            row.get_ref(column)
                .ok()
                .and_then(|value| value.as_blob().ok())
                .ok_or(DecodeError::Corrupt)
        };
        let (namespace, key, payload) = (row.get(0)?, get_blob(1)?, get_blob(2)?);
        let checksum = compute_checksum(namespace, &[key, payload]);
        DecodeError::ensure_valid(row.get::<_, i64>(4)? == checksum)?;
        on_row(FileRow { namespace, key, payload, touched_hour: row.get(3)? });
    }
    Ok(())
}

/// Returns records for what format 1 stored in a spare bit and in a column.
fn read_extra_rows_of_format_1(connection: &Connection) -> rusqlite::Result<Batch> {
    let mut batch = Batch::default();
    let mut add = |id, name: RecordKey, record: Vec<u8>| {
        let payload = &[vec![1], record].concat();
        let row = EncodedRow::new(Row { key: name.as_bytes(), touched_hour: 0, payload });
        batch.rows.insert((id, name), Some(row));
    };
    let replicas: String =
        connection.query_row("SELECT replicas FROM state", [], |row| row.get(0))?;
    add(
        namespace_id::IN_SYNC_REPLICAS,
        RecordKey::SERVER,
        codec::encode_unversioned(&Vec::from_iter(replicas.lines())),
    );
    let mut select = connection.prepare("SELECT name FROM records WHERE touched_hour >> 31")?;
    for name in select.query_map([], |row| row.get::<_, Vec<u8>>(0))? {
        if let Ok(name) = RecordKey::from_bytes(&name?) {
            add(namespace_id::FROM_BACKUP, name, codec::encode_unversioned(&true));
        }
    }
    Ok(batch)
}

/// It shares the transaction of the first commit, so the migration is atomic.
pub fn migrate_from_format_1(transaction: &Transaction) -> rusqlite::Result<()> {
    let new_rows = read_extra_rows_of_format_1(transaction)?;
    transaction.execute_batch(&format!(
        "ALTER TABLE records RENAME TO old; {RECORDS} INSERT INTO records {RECORDS_OF_FORMAT_1} FROM old;
         DROP TABLE old; ALTER TABLE bookmarks RENAME TO parting_notes;
         ALTER TABLE state DROP COLUMN replicas; ALTER TABLE state ADD open_as INTEGER;
         PRAGMA user_version = {FORMAT};"
    ))?;
    write(transaction, &new_rows, 0, 0)
}

pub fn write(
    transaction: &Transaction,
    batch: &Batch,
    commits: i64,
    identity: i64,
) -> rusqlite::Result<()> {
    for (id, range) in &batch.removed_ranges {
        let delete = "DELETE FROM records WHERE namespace = ? AND name >= ? AND name < ?";
        transaction.execute(delete, params![id, range.start.as_bytes(), range.end.as_bytes()])?;
    }
    let mut replace = transaction.prepare_cached("REPLACE INTO records VALUES (?, ?, ?, ?, ?)")?;
    let mut delete =
        transaction.prepare_cached("DELETE FROM records WHERE namespace = ? AND name = ?")?;
    for ((id, name), row) in &batch.rows {
        match row.as_ref().map(EncodedRow::row) {
            Some(Row { key: name, touched_hour, payload }) => {
                let sum = compute_checksum(*id, &[name, payload]);
                replace.execute(params![id, name, payload, touched_hour, sum])?
            }
            None => delete.execute(params![id, name.as_bytes()])?,
        };
    }
    // A shutdown checkpoint is valid only for the records of the commit that wrote it.
    transaction.prepare_cached("DELETE FROM parting_notes WHERE true")?.execute([])?;
    for payload in batch.shutdown_checkpoint.iter().flatten() {
        let values = params![payload, compute_checksum(0, &[payload])];
        transaction.execute("INSERT INTO parting_notes VALUES (?, ?)", values)?;
    }
    let update =
        "UPDATE state SET commits = ?, running_hours = ifnull(?, running_hours), open_as = ?";
    let open_as = batch.shutdown_checkpoint.is_none().then_some(identity);
    transaction
        .prepare_cached(update)?
        .execute(params![commits, batch.running_hours, open_as])
        .map(drop)
}
