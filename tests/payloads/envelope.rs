//! The module's payloads inside a `DUMP` or an RDB file.

use harness::Client;

/// The type of the object, then the module type's ID as a 64-bit length.
const DUMP_HEADER: usize = 10;
const CHECKSUM: usize = 8;
const OPCODE_STRING: u8 = 5;
const OPCODE_MODULE_AUX: u8 = 247;
const LENGTH_32_BITS: u8 = 0x80;

#[derive(Clone)]
pub struct Envelope {
    before: Vec<u8>,
    pub payloads: Vec<Vec<u8>>,
    after: Vec<u8>,
}

impl Envelope {
    /// The server must have `rdbcompression no`.
    pub fn dump(client: &mut Client, key: &str) -> Self {
        Self::open(client.call_args(&["DUMP", key]).bytes(), DUMP_HEADER)
    }

    /// Finds, in the RDB `file`, the aux data of this dump's module type.
    pub fn find_aux_data(&self, file: &[u8]) -> Self {
        let marker = [&[OPCODE_MODULE_AUX], &self.before[1..]].concat();
        let start = file.windows(marker.len()).position(|bytes| bytes == marker).expect("aux data");
        // Two more bytes say that it was saved before the keys.
        Self::open(file, start + marker.len() + 2)
    }

    fn open(encoded: &[u8], start: usize) -> Self {
        let (before, mut rest) = encoded[..encoded.len() - CHECKSUM].split_at(start);
        let mut payloads = Vec::new();
        loop {
            let (length, tail) = match rest {
                [OPCODE_STRING, 0, ..] => break,
                [OPCODE_STRING, short @ ..0x40, tail @ ..] => (usize::from(*short), tail),
                [OPCODE_STRING, high @ ..LENGTH_32_BITS, low, tail @ ..] => {
                    (u16::from_be_bytes([high & 0x3f, *low]).into(), tail)
                }
                _ => panic!("not a plain string under 16 KB: {}", rest.escape_ascii()),
            };
            payloads.push(tail[..length].to_vec());
            rest = &tail[length..];
        }
        Self { before: before.to_vec(), payloads, after: rest.to_vec() }
    }

    pub fn encode(&self) -> Vec<u8> {
        self.encode_with(|_| {})
    }

    /// Lets `corrupt` change the strings, including their lengths, before the checksum is computed.
    pub fn encode_with(&self, corrupt: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let mut strings = Vec::new();
        for payload in &self.payloads {
            strings.extend([OPCODE_STRING, LENGTH_32_BITS]);
            strings.extend((payload.len() as u32).to_be_bytes());
            strings.extend(payload);
        }
        corrupt(&mut strings);
        let mut encoded = [&self.before[..], &strings, &self.after].concat();
        encoded.extend(crc::Crc::<u64>::new(&crc::CRC_64_REDIS).checksum(&encoded).to_le_bytes());
        encoded
    }
}
