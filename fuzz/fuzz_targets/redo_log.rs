//! The redo log's reader: after any damage, it returns only entries that were written, in order, and
//! a gap for each one that it skips. Any payload decodes or is rejected.
#![no_main]

use libfuzzer_sys::fuzz_target;
use serialock::codec::Decoder;
use serialock::commands::lock::redo::LockChange;
use serialock::commands::stock::decode_entry;
use serialock::recovery::DataEpoch;
use serialock::recovery::redo_log::format::{
    EntryHeader, EntryKind, FileHeader, MIN_FILE_BYTES, Topic, Watermark,
};
use serialock::recovery::redo_log::reader::Reader;
use serialock::recovery::redo_log::writer::{Storage, Writer};

struct MemoryFile(Vec<u8>);

impl Storage for MemoryFile {
    fn write(&mut self, offset: u64, bytes: &[u8]) {
        self.0[offset as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    fn publish(&mut self, offset: u64, value: u64) {
        self.write(offset, &value.to_le_bytes());
    }
}

/// The lengths of the entries, the damage as (segment, offset, bytes), and the file's new length.
type Input<'a> = (Vec<u16>, Vec<(Option<u8>, u16, &'a [u8])>, Option<u32>);

fuzz_target!(|input: Input| {
    let (lengths, patches, truncated_length) = input;
    let (header, topic) = (FileHeader::new(MIN_FILE_BYTES, 1, "boot"), Topic::Locks);
    let file = MemoryFile(vec![0; header.file_bytes() as usize]);
    let (mut writer, mut last) = (Writer::new(file, header, Watermark::default()), 0);
    for length in lengths.into_iter().take(100) {
        last += 1;
        let watermark = Watermark { epoch: DataEpoch(last), ..Watermark::default() };
        let payload = vec![last as u8; length.into()];
        let header = EntryHeader { kind: EntryKind::Change { db: 0 }, watermark };
        writer.append(topic, header, |frame| frame.extend(payload));
    }

    let mut bytes = writer.storage.0;
    let original_end = bytes[topic.end_offset() as usize..][..8].to_vec();
    for (segment, offset, patch) in patches {
        _ = decode_entry(patch);
        _ = Decoder::new(patch).read_item::<LockChange>();
        let start = segment.map_or(0, |number| header.locate_segment(topic, number.into()).start);
        let damaged = &mut bytes[start as usize + usize::from(offset)..];
        damaged.iter_mut().zip(patch).for_each(|(byte, mask)| *byte ^= mask);
    }
    bytes.truncate(truncated_length.map_or(usize::MAX, |length| length as usize));

    let Ok(reader) = Reader::open(&bytes[..]) else { return };
    let mut covered = 0;
    reader.read(topic, DataEpoch::NONE, |header, payload| {
        let number = header.watermark.epoch.0;
        if header.kind != EntryKind::Gap {
            assert_eq!(number, covered + 1);
            assert!(payload.iter().all(|byte| *byte == number as u8));
        }
        covered = number;
    });
    // A position that is too low hides the entries after it only if they are damaged as well.
    let end = &bytes[topic.end_offset() as usize..][..8];
    assert!(covered >= last || end != original_end);
});
