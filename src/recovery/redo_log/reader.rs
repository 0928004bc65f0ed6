//! Reads a log that may be torn, truncated or damaged. Whatever is unreadable is reported as a gap.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::format::{
    EntryHeader, EntryKind, FileHeader, LAST_EPOCH_OFFSET, MAX_EMPTY_FRAME_BYTES, SEGMENT_COUNT,
    Topic, Watermark,
};
use crate::codec::DecodeError;
use crate::recovery::state::DataEpoch;

/// No writer reaches this position, and arithmetic on lower ones cannot overflow.
const MAX_POSITION: u64 = 1 << 62;

pub trait Source {
    /// Fills a prefix of `buffer` with what is readable at `offset`, and returns its length.
    fn read_into(&self, offset: u64, buffer: &mut [u8]) -> usize;
}

impl Source for File {
    fn read_into(&self, offset: u64, buffer: &mut [u8]) -> usize {
        self.read_at(buffer, offset).unwrap_or(0)
    }
}

impl Source for &[u8] {
    fn read_into(&self, offset: u64, buffer: &mut [u8]) -> usize {
        let mut rest = self.get(offset as usize..).unwrap_or_default();
        std::io::Read::read(&mut rest, buffer).unwrap_or(0)
    }
}

pub struct Reader<S> {
    source: S,
    pub header: FileHeader,
    pub last_epoch: DataEpoch,
    /// For each topic, the position up to which frames were completely written.
    ends: [u64; 2],
    /// For each topic, the position before which entries and gaps are omitted.
    pub starts: [u64; 2],
}

impl<S: Source> Reader<S> {
    pub fn open(source: S) -> Result<Self, DecodeError> {
        let header = FileHeader::decode(&read_array(&source, 0)?)?;
        let read_word = |offset| read_array(&source, offset).map(u64::from_le_bytes);
        let last_epoch = DataEpoch(read_word(LAST_EPOCH_OFFSET)? as i64);
        let ends = [read_word(Topic::Sales.end_offset())?, read_word(Topic::Locks.end_offset())?];
        DecodeError::ensure_valid(ends.iter().all(|end| (1..MAX_POSITION).contains(end)))?;
        Ok(Self { source, header, last_epoch, ends, starts: [0; 2] })
    }

    /// Calls `visit` with each entry of `topic` whose epoch is greater than `after`, oldest first.
    pub fn read(&self, topic: Topic, after: DataEpoch, mut visit: impl FnMut(EntryHeader, &[u8])) {
        let mut emit = |kind, watermark: Watermark, payload: &[u8]| {
            if watermark.epoch > after {
                visit(EntryHeader { kind, watermark }, payload);
            }
        };
        let (end, segment_bytes) = (self.ends[topic as usize], self.header.segment_bytes(topic));
        let mut buffer = vec![0; segment_bytes as usize];
        // Whether entries are missing before the current position.
        let mut has_gap = true;
        for number in self.find_first_segment(topic, after).. {
            let mut position = number * segment_bytes;
            let length =
                self.source.read_into(self.header.locate_segment(topic, number).start, &mut buffer);
            let (mut rest, mut is_complete) = (&buffer[..length], false);
            while !is_complete
                && let Some((header, payload, length)) = self.header.decode_frame(position, rest)
            {
                (position, rest) = (position + length as u64, &rest[length..]);
                match header.kind {
                    EntryKind::SegmentEnd => is_complete = true,
                    _ if position <= self.starts[topic as usize] => {}
                    EntryKind::SegmentStart if has_gap => {
                        emit(EntryKind::Gap, header.watermark, &[])
                    }
                    EntryKind::SegmentStart => {}
                    kind => emit(kind, header.watermark, payload),
                }
                has_gap = false;
            }
            // `end` is only a lower bound: valid frames after it are read too.
            has_gap |= !is_complete && position < end;
            if !is_complete && (number + 1) * segment_bytes >= end {
                break;
            }
        }
        if has_gap {
            emit(EntryKind::Gap, Watermark::UNKNOWN, &[]);
        }
    }

    /// Returns the newest segment that starts before all entries after `after`, or else the oldest
    /// that the ring can still hold.
    fn find_first_segment(&self, topic: Topic, after: DataEpoch) -> u64 {
        let segment_bytes = self.header.segment_bytes(topic);
        let newest = (self.ends[topic as usize] - 1) / segment_bytes;
        let oldest = newest.saturating_sub(SEGMENT_COUNT - 1);
        let starts_early_enough = |number: &u64| {
            let mut bytes = [0; MAX_EMPTY_FRAME_BYTES as usize];
            self.source.read_into(self.header.locate_segment(topic, *number).start, &mut bytes);
            let frame = self.header.decode_frame(number * segment_bytes, &bytes);
            frame.is_some_and(|(header, ..)| header.watermark.epoch <= after)
        };
        (oldest..=newest).rev().find(starts_early_enough).unwrap_or(oldest)
    }
}

fn read_array<const N: usize>(source: &impl Source, offset: u64) -> Result<[u8; N], DecodeError> {
    let mut bytes = [0; N];
    DecodeError::ensure_valid(source.read_into(offset, &mut bytes) == N).map(|()| bytes)
}
