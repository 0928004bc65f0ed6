use proptest::prelude::*;

use super::format::{EntryHeader, EntryKind, FileHeader, MIN_FILE_BYTES, Topic, Watermark};
use super::reader::Reader;
use super::writer::{Storage, Writer};
use crate::codec::DecodeError;
use crate::recovery::state::DataEpoch;
use crate::time::clock::WallTime;

/// A file whose writer crashes after `byte_budget` more bytes.
struct CrashingFile {
    bytes: Vec<u8>,
    byte_budget: usize,
}

impl Storage for CrashingFile {
    fn write(&mut self, offset: u64, bytes: &[u8]) {
        let length = bytes.len().min(self.byte_budget);
        self.bytes[offset as usize..][..length].copy_from_slice(&bytes[..length]);
        self.byte_budget -= length;
    }

    fn publish(&mut self, offset: u64, value: u64) {
        self.byte_budget = if self.byte_budget < 8 { 0 } else { self.byte_budget };
        self.write(offset, &value.to_le_bytes());
    }
}

fn create_writer() -> Writer<CrashingFile> {
    let header = FileHeader::new(MIN_FILE_BYTES, 7, "boot");
    let file =
        CrashingFile { bytes: vec![0; header.file_bytes() as usize], byte_budget: usize::MAX };
    Writer::new(file, header, Watermark::default())
}

/// The entry with this number has it as its epoch, and as every byte of its payload.
fn append_entry(writer: &mut Writer<CrashingFile>, topic: Topic, number: i64, length: usize) {
    let watermark = Watermark { epoch: DataEpoch(number), expires_at: WallTime(number) };
    let header = EntryHeader { kind: EntryKind::Change { db: 3 }, watermark };
    writer.append(topic, header, |frame| frame.extend_from_slice(&vec![number as u8; length]));
}

fn write_entries(lengths: &[usize]) -> Writer<CrashingFile> {
    let mut writer = create_writer();
    (1..)
        .zip(lengths)
        .for_each(|(number, length)| append_entry(&mut writer, Topic::Locks, number, *length));
    writer
}

/// Returns the numbers of the entries that are read, and the epochs of the gaps. Asserts that entries
/// are intact and in order, and that a gap covers each entry up to `last` that is missing.
fn read_and_verify(bytes: &[u8], topic: Topic, after: i64, last: i64) -> (Vec<i64>, Vec<i64>) {
    let (mut numbers, mut gaps, mut covered) = (Vec::new(), Vec::new(), after);
    Reader::open(bytes).unwrap().read(topic, DataEpoch(after), |header, payload| {
        let number = header.watermark.epoch.0;
        if header.kind == EntryKind::Gap {
            assert!(header.watermark.expires_at.0 >= number);
            gaps.push(number);
        } else {
            assert_eq!((header.kind, number), (EntryKind::Change { db: 3 }, covered + 1));
            assert!(payload == vec![number as u8; payload.len()]);
            numbers.push(number);
        }
        covered = number;
    });
    assert!(covered >= last, "entries {covered} to {last} are missing without a gap");
    (numbers, gaps)
}

#[test]
fn full_ring_reports_overwritten_entries_only_if_they_are_needed() {
    let mut writer = write_entries(&[1000; 3000]);
    append_entry(&mut writer, Topic::Sales, 1, 10);
    let bytes = &writer.storage.bytes;
    let (numbers, gaps) = read_and_verify(bytes, Topic::Locks, 0, 3000);
    assert!(numbers.len() > 950 && gaps == [numbers[0] - 1], "{gaps:?}");
    assert_eq!(read_and_verify(bytes, Topic::Locks, gaps[0], 3000), (numbers, vec![]));
    assert_eq!(read_and_verify(bytes, Topic::Sales, 0, 1), (vec![1], vec![]));
}

#[test]
fn entry_larger_than_a_segment_becomes_a_gap() {
    let writer = write_entries(&[10, 100_000, 10]);
    assert_eq!(read_and_verify(&writer.storage.bytes, Topic::Locks, 0, 3), (vec![1, 3], vec![2]));
}

#[test]
fn rejects_a_newer_or_damaged_header() {
    let bytes = create_writer().storage.bytes;
    let open_with = |offset: usize| {
        let mut bytes = bytes[..4096].to_vec();
        bytes[offset] += 1;
        Reader::open(&bytes[..]).err()
    };
    assert_eq!(open_with(8), Some(DecodeError::UnsupportedVersion(2)));
    assert_eq!([0, 18, 24, 32, 40].map(open_with), [Some(DecodeError::Corrupt); 5]);
    assert_eq!(Reader::open(&bytes[..60]).err(), Some(DecodeError::Corrupt));
}

fn generate_lengths() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(prop_oneof![0..100usize, 0..60_000usize], 1..120)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn crash_during_an_append_loses_no_earlier_entry(lengths in generate_lengths(), byte_budget in 0..120usize, length in prop_oneof![Just(20), Just(65_000)]) {
        let (mut writer, last) = (write_entries(&lengths), lengths.len() as i64);
        writer.storage.byte_budget = byte_budget;
        append_entry(&mut writer, Topic::Locks, last + 1, length);
        read_and_verify(&writer.storage.bytes, Topic::Locks, 0, last);
        let (_, gaps) = read_and_verify(&writer.storage.bytes, Topic::Locks, (last - 10).max(0), last);
        prop_assert_eq!(gaps, []);
    }

    #[test]
    fn damage_never_passes_for_a_complete_log(lengths in generate_lengths(), offset in 0..1usize << 20, damage_length in 1..200_000usize, is_truncated: bool) {
        let Writer { storage: CrashingFile { mut bytes, .. }, .. } = write_entries(&lengths);
        let start = bytes.len() - (1 << 20) + offset % lengths.iter().sum::<usize>().max(1);
        match is_truncated {
            true => bytes.truncate(start),
            false => bytes[start..].iter_mut().take(damage_length).for_each(|byte| *byte ^= 0x55),
        }
        read_and_verify(&bytes, Topic::Locks, 0, lengths.len() as i64);
    }

    #[test]
    fn a_start_position_omits_exactly_the_earlier_entries_and_gaps(lengths in generate_lengths(), later_count in 0..10i64) {
        let (mut writer, last) = (write_entries(&lengths), lengths.len() as i64);
        let start = writer.get_position(Topic::Locks);
        let later = Vec::from_iter(last + 1..=last + later_count);
        later.iter().for_each(|number| append_entry(&mut writer, Topic::Locks, *number, 20_000));
        let (mut reader, mut numbers) = (Reader::open(&writer.storage.bytes[..]).unwrap(), Vec::new());
        reader.starts[Topic::Locks as usize] = start;
        reader.read(Topic::Locks, DataEpoch::NONE, |header, _| numbers.push(header.watermark.epoch.0));
        prop_assert_eq!(numbers, later);
    }

    #[test]
    fn damaged_end_position_never_passes_for_a_complete_log(lengths in generate_lengths(), end in 1..1u64 << 22) {
        let mut writer = write_entries(&lengths);
        writer.storage.publish(Topic::Locks.end_offset(), end);
        read_and_verify(&writer.storage.bytes, Topic::Locks, 0, lengths.len() as i64);
    }
}
