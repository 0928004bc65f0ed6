//! The layout of the redo log's file.
//!
//! The file is a header, and then one ring for each [`Topic`]. A ring has [`SEGMENT_COUNT`] segments,
//! and overwrites its oldest segment when it is full. A position in a ring counts bytes from the start
//! of its first segment, and never wraps. A segment is a sequence of frames:
//!
//! | Bytes | Field |
//! |---|---|
//! | 4 | Checksum of the body, seeded with the file's salt and the frame's position |
//! | 4 | Length of the body |
//! | length | Body: an [`EntryHeader`] in postcard's format, and then the payload |
//!
//! Integers of fixed width are little-endian.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::codec::DecodeError;
use crate::recovery::state::DataEpoch;
use crate::time::clock::WallTime;

const MAGIC: [u8; 8] = *b"SL-REDO\n";
/// Covers this layout, and the payloads of every topic.
const VERSION: u8 = 1;

/// Rings and segments start at multiples of this, which is a multiple of every page size.
const ALIGNMENT: u64 = 64 * 1024;
pub const SEGMENT_COUNT: u64 = 16;
pub const MIN_FILE_BYTES: u64 = 4 * SEGMENT_COUNT * ALIGNMENT;
pub const MAX_FILE_BYTES: u64 = 16 << 30;

/// The length of the header's constant part, with its checksum.
const FILE_HEADER_BYTES: usize = 48;
/// The offset of the latest data epoch that the writer knew.
pub const LAST_EPOCH_OFFSET: u64 = FILE_HEADER_BYTES as u64;
pub const FRAME_PREFIX_BYTES: usize = 8;
/// No frame with an empty payload is longer.
pub const MAX_EMPTY_FRAME_BYTES: u64 = 64;

/// Each topic has its own ring, so that lock traffic does not overwrite orders.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Sales,
    Locks,
}

impl Topic {
    pub const ALL: [Self; 2] = [Self::Sales, Self::Locks];

    /// The offset of the position up to which the topic's ring must have valid frames.
    pub fn end_offset(self) -> u64 {
        LAST_EPOCH_OFFSET + 8 * (1 + self as u64)
    }
}

/// Stored by position: add new variants at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EntryKind {
    /// The payload describes changes to keys of this database.
    Change {
        db: i32,
    },
    /// One database was flushed, or all if `db` is `None`.
    Flush {
        db: Option<i32>,
    },
    SwapDb {
        dbs: [i32; 2],
    },
    /// Changes are missing here, up to the entry's watermark.
    Gap,
    /// The first frame of a segment. Its watermark covers all earlier entries.
    SegmentStart,
    SegmentEnd,
}

/// Upper bounds for one or more changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watermark {
    pub epoch: DataEpoch,
    /// When the short locks among them have expired.
    pub expires_at: WallTime,
}

impl Watermark {
    pub const UNKNOWN: Self = Self { epoch: DataEpoch(i64::MAX), expires_at: WallTime(i64::MAX) };

    #[inline]
    pub fn max(self, other: Self) -> Self {
        Self {
            epoch: self.epoch.max(other.epoch),
            expires_at: self.expires_at.max(other.expires_at),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EntryHeader {
    pub kind: EntryKind,
    pub watermark: Watermark,
}

/// The AOF contains every lock entry before `position` in the file that has `salt`.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct AofPosition {
    pub salt: u64,
    pub position: u64,
}
crate::first_version!(AofPosition);

/// The constant part of the file's header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileHeader {
    /// The segment size of the lock ring. The sale ring's is three times that.
    unit_bytes: u64,
    /// Random, so that neither another file's frames nor bytes from a client pass as valid.
    pub salt: u64,
    /// A hash of the kernel's boot ID. The file is never synced, so it is complete only in that boot.
    boot_hash: u64,
}

impl FileHeader {
    /// The rings take at most `file_bytes`.
    pub fn new(file_bytes: u64, salt: u64, boot_id: &str) -> Self {
        let unit_count = file_bytes.clamp(MIN_FILE_BYTES, MAX_FILE_BYTES) / MIN_FILE_BYTES;
        Self { unit_bytes: unit_count * ALIGNMENT, salt, boot_hash: xxh3_64(boot_id.as_bytes()) }
    }

    pub fn is_from_boot(&self, boot_id: &str) -> bool {
        !boot_id.is_empty() && self.boot_hash == xxh3_64(boot_id.as_bytes())
    }

    pub fn file_bytes(&self) -> u64 {
        ALIGNMENT + 4 * SEGMENT_COUNT * self.unit_bytes
    }

    #[inline]
    pub fn segment_bytes(&self, topic: Topic) -> u64 {
        self.unit_bytes * if topic == Topic::Sales { 3 } else { 1 }
    }

    /// Returns the file offsets of the segment with this number.
    pub fn locate_segment(&self, topic: Topic, number: u64) -> Range<u64> {
        let preceding_bytes = if topic == Topic::Sales {
            0
        } else {
            SEGMENT_COUNT * self.segment_bytes(Topic::Sales)
        };
        let start =
            ALIGNMENT + preceding_bytes + number % SEGMENT_COUNT * self.segment_bytes(topic);
        start..start + self.segment_bytes(topic)
    }

    pub fn encode(&self) -> Vec<u8> {
        let fields = [VERSION.into(), self.unit_bytes, self.salt, self.boot_hash];
        let mut bytes = [&MAGIC, fields.map(u64::to_le_bytes).as_flattened()].concat();
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8; FILE_HEADER_BYTES]) -> Result<Self, DecodeError> {
        let [magic, version, unit_bytes, salt, boot_hash, _checksum] =
            std::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index]));
        DecodeError::ensure_valid(magic.to_le_bytes() == MAGIC)?;
        if let Ok(version) = u8::try_from(version)
            && version > VERSION
        {
            return Err(DecodeError::UnsupportedVersion(version));
        }
        let header = Self { unit_bytes, salt, boot_hash };
        let is_valid_size =
            (ALIGNMENT..=MAX_FILE_BYTES / (4 * SEGMENT_COUNT)).contains(&unit_bytes);
        DecodeError::ensure_valid(is_valid_size && header.encode() == bytes).map(|()| header)
    }

    /// Fills in the prefix of a frame that [`start_frame`] began.
    #[inline]
    pub fn seal_frame(&self, position: u64, frame: &mut [u8]) {
        let body_length = (frame.len() - FRAME_PREFIX_BYTES) as u32;
        frame[4..8].copy_from_slice(&body_length.to_le_bytes());
        let checksum = self.compute_checksum(position, &frame[FRAME_PREFIX_BYTES..]);
        frame[..4].copy_from_slice(&checksum);
    }

    /// Returns the header, the payload and the length of the valid frame that `bytes` start with.
    pub fn decode_frame<'a>(
        &self,
        position: u64,
        bytes: &'a [u8],
    ) -> Option<(EntryHeader, &'a [u8], usize)> {
        let (checksum, rest) = bytes.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let body = rest.get(..u32::from_le_bytes(*length) as usize)?;
        (*checksum == self.compute_checksum(position, body)).then_some(())?;
        let (header, payload) = postcard::take_from_bytes(body).ok()?;
        Some((header, payload, FRAME_PREFIX_BYTES + body.len()))
    }

    #[inline]
    fn compute_checksum(&self, position: u64, body: &[u8]) -> [u8; 4] {
        (xxh3_64_with_seed(body, self.salt ^ position) as u32).to_le_bytes()
    }
}

/// Replaces the contents of `frame` with an empty prefix and `header`. The payload follows.
#[inline]
pub fn start_frame(frame: &mut Vec<u8>, header: &EntryHeader) {
    frame.clear();
    frame.extend_from_slice(&[0; FRAME_PREFIX_BYTES]);
    crate::codec::encode_into(frame, header);
}
