//! Builds the memtables from the rows of the ledger's file. Validating and indexing a row takes as long
//! as reading it from SQLite, so a second thread does that.

use std::sync::mpsc::{self, Receiver};
use std::{io, mem, thread};

use serde::{Deserialize, Serialize};

use super::memtable::{MemTables, Row};
use super::record_key::RecordKey;
use super::rows::{Namespaces, find_namespace};
use crate::codec::{self, DecodeError, Decoder};

const CHUNK_BYTES: usize = 64 * 1024;
const MAX_QUEUED_CHUNKS: usize = 16;

#[derive(Serialize, Deserialize)]
pub struct FileRow<'a> {
    pub namespace: u8,
    #[serde(with = "serde_bytes")]
    pub key: &'a [u8],
    #[serde(with = "serde_bytes")]
    pub payload: &'a [u8],
    pub touched_hour: u32,
}

/// `read_rows` calls its argument with each row. A row of an unknown namespace gives `unknown_error`.
pub fn load_rows<E: From<io::Error> + From<DecodeError>>(
    namespaces: Namespaces,
    unknown_error: DecodeError,
    read_rows: impl FnOnce(&mut dyn FnMut(FileRow)) -> Result<(), E>,
) -> Result<MemTables, E> {
    let (sender, receiver) = mpsc::sync_channel(MAX_QUEUED_CHUNKS);
    let loader = thread::Builder::new()
        .name("serialock-load".into())
        .spawn(move || build_memtables(receiver, namespaces, unknown_error))?;
    let mut chunk = Vec::new();
    // A send fails only after the loader has failed, which `join` reports.
    let read_result = read_rows(&mut |row| {
        codec::encode_into(&mut chunk, &row);
        if chunk.len() >= CHUNK_BYTES {
            _ = sender.send(mem::take(&mut chunk));
        }
    });
    _ = sender.send(chunk);
    drop(sender);
    let memtables = loader.join().unwrap_or(Err(DecodeError::Corrupt))?;
    read_result.map(|()| memtables)
}

fn build_memtables(
    chunks: Receiver<Vec<u8>>,
    namespaces: Namespaces,
    unknown_error: DecodeError,
) -> Result<MemTables, DecodeError> {
    let mut memtables = MemTables::default();
    for chunk in chunks {
        let mut input = Decoder::new(&chunk);
        while !input.is_empty() {
            let FileRow { namespace: id, key, payload, touched_hour } = input.read_item()?;
            (find_namespace(namespaces, id).ok_or(unknown_error)?.validate)(payload)?;
            RecordKey::validate(key)?;
            memtables.get_mut(id).put(Row { key, touched_hour, payload });
        }
    }
    Ok(memtables)
}
