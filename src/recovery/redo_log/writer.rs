//! Appends entries to the rings of a new log.

use std::ops::Range;

use super::format::{
    self, EntryHeader, EntryKind, FileHeader, LAST_EPOCH_OFFSET, MAX_EMPTY_FRAME_BYTES, Topic,
    Watermark,
};
use crate::host::mapped_file::MappedFile;
use crate::recovery::state::DataEpoch;

/// The frame buffer is shrunk to this capacity after a larger entry.
const MAX_BUFFER_BYTES: usize = 64 * 1024;

/// Writes reach it in order, and a crash may end them at any byte.
pub trait Storage {
    fn write(&mut self, offset: u64, bytes: &[u8]);
    /// Writes `value` atomically.
    fn publish(&mut self, offset: u64, value: u64);
    /// Reports that `range` will not be written again soon.
    fn release(&mut self, _range: Range<u64>) {}
}

impl Storage for MappedFile {
    #[inline]
    fn write(&mut self, offset: u64, bytes: &[u8]) {
        self.write(offset as usize, bytes);
    }

    #[inline]
    fn publish(&mut self, offset: u64, value: u64) {
        self.publish(offset as usize, value);
    }

    fn release(&mut self, range: Range<u64>) {
        self.release_pages(range.start as usize..range.end as usize);
    }
}

#[derive(Default)]
struct Ring {
    segment_number: u64,
    /// The file offsets of the unused part of the current segment.
    free: Range<u64>,
    position: u64,
    watermark: Watermark,
}

pub struct Writer<S> {
    pub storage: S,
    pub header: FileHeader,
    last_epoch: DataEpoch,
    rings: [Ring; 2],
    frame: Vec<u8>,
}

impl<S: Storage> Writer<S> {
    /// `storage` must be zeroed. `watermark` covers the changes from before the log.
    pub fn new(mut storage: S, header: FileHeader, watermark: Watermark) -> Self {
        storage.write(0, &header.encode());
        let rings = Topic::ALL.map(|_| Ring { watermark, ..Ring::default() });
        let mut writer =
            Self { storage, header, last_epoch: DataEpoch::NONE, rings, frame: Vec::new() };
        Topic::ALL.into_iter().for_each(|topic| writer.start_segment(topic, 0));
        writer
    }

    #[inline]
    pub fn raise_last_epoch(&mut self, epoch: DataEpoch) {
        if epoch > self.last_epoch {
            self.last_epoch = epoch;
            self.storage.publish(LAST_EPOCH_OFFSET, epoch.0 as u64);
        }
    }

    pub fn get_position(&self, topic: Topic) -> u64 {
        self.rings[topic as usize].position
    }

    /// An entry that does not fit in a segment is stored as a gap.
    #[inline]
    pub fn append(
        &mut self,
        topic: Topic,
        header: EntryHeader,
        encode_payload: impl FnOnce(&mut Vec<u8>),
    ) {
        let mut frame = std::mem::take(&mut self.frame);
        format::start_frame(&mut frame, &header);
        encode_payload(&mut frame);
        let free = &self.rings[topic as usize].free;
        if frame.len() as u64 + MAX_EMPTY_FRAME_BYTES > free.end - free.start {
            self.make_room(topic, header, &mut frame);
        }
        self.write_frame(topic, &mut frame);
        let ring = &mut self.rings[topic as usize];
        ring.watermark = ring.watermark.max(header.watermark);
        frame.clear();
        frame.shrink_to(MAX_BUFFER_BYTES);
        self.frame = frame;
    }

    #[cold]
    fn make_room(&mut self, topic: Topic, header: EntryHeader, frame: &mut Vec<u8>) {
        if frame.len() as u64 + 2 * MAX_EMPTY_FRAME_BYTES > self.header.segment_bytes(topic) {
            format::start_frame(frame, &EntryHeader { kind: EntryKind::Gap, ..header });
        }
        let Ring { segment_number, ref free, .. } = self.rings[topic as usize];
        if frame.len() as u64 + MAX_EMPTY_FRAME_BYTES > free.end - free.start {
            self.write_boundary(topic, EntryKind::SegmentEnd);
            self.storage.release(self.header.locate_segment(topic, segment_number));
            self.start_segment(topic, segment_number + 1);
        }
    }

    fn start_segment(&mut self, topic: Topic, number: u64) {
        let ring = &mut self.rings[topic as usize];
        ring.segment_number = number;
        ring.free = self.header.locate_segment(topic, number);
        ring.position = number * self.header.segment_bytes(topic);
        self.write_boundary(topic, EntryKind::SegmentStart);
    }

    fn write_boundary(&mut self, topic: Topic, kind: EntryKind) {
        let (mut frame, watermark) = (Vec::new(), self.rings[topic as usize].watermark);
        format::start_frame(&mut frame, &EntryHeader { kind, watermark });
        self.write_frame(topic, &mut frame);
    }

    #[inline]
    fn write_frame(&mut self, topic: Topic, frame: &mut [u8]) {
        let ring = &mut self.rings[topic as usize];
        self.header.seal_frame(ring.position, frame);
        self.storage.write(ring.free.start, frame);
        ring.free.start += frame.len() as u64;
        ring.position += frame.len() as u64;
        self.storage.publish(topic.end_offset(), ring.position);
    }
}
