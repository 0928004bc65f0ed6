//! The cluster, as this node sees it.

use std::ops::RangeInclusive;

use crc::{CRC_16_XMODEM, Crc};

use crate::host::Server;

pub const SLOT_COUNT: usize = 16_384;

pub fn get_key_slot(key: &[u8]) -> usize {
    static CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_XMODEM);
    let after_brace = key.iter().position(|byte| *byte == b'{').map(|brace| &key[brace + 1..]);
    let tag =
        after_brace.and_then(|rest| Some(&rest[..rest.iter().position(|byte| *byte == b'}')?]));
    usize::from(CRC.checksum(tag.filter(|tag| !tag.is_empty()).unwrap_or(key))) % SLOT_COUNT
}

/// A line of `CLUSTER NODES`.
pub struct ClusterNode<'a> {
    pub id: &'a str,
    pub port: &'a str,
    pub is_myself: bool,
    pub is_primary: bool,
    /// It has the flag `fail` or `fail?`.
    pub has_failed: bool,
    /// For a replica, the ID of its primary.
    pub primary: Option<&'a str>,
    slots: Vec<&'a str>,
}

impl<'a> ClusterNode<'a> {
    pub fn fetch_table(server: &Server) -> String {
        server.call_command(c"CLUSTER", &[b"NODES"]).unwrap_or_default().concat()
    }

    pub fn parse_table(table: &'a str) -> impl Iterator<Item = Self> {
        table.lines().filter_map(Self::parse)
    }

    fn parse(line: &'a str) -> Option<Self> {
        let mut fields = line.split(' ');
        let (id, address, flags) = (fields.next()?, fields.next()?, fields.next()?);
        let has_flag = |expected| flags.split(',').any(|flag| flag == expected);
        Some(Self {
            id,
            port: address.split('@').next()?.rsplit(':').next()?,
            is_myself: has_flag("myself"),
            is_primary: has_flag("master"),
            has_failed: has_flag("fail") || has_flag("fail?"),
            primary: fields.next().filter(|primary| *primary != "-"),
            slots: fields.skip(4).collect(),
        })
    }

    pub fn slot_ranges(&self) -> impl Iterator<Item = RangeInclusive<usize>> {
        self.slots.iter().filter_map(|range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            Some(first.parse().ok()?..=last.parse().ok()?)
        })
    }

    pub fn has_slots(&self) -> bool {
        self.slot_ranges().next().is_some()
    }

    pub fn serves_slot(&self, slot: usize) -> bool {
        self.slot_ranges().any(|range| range.contains(&slot))
    }

    pub fn migrating_slots(&self) -> impl Iterator<Item = usize> {
        self.slots_with_marker("->-")
    }

    pub fn importing_slots(&self) -> impl Iterator<Item = usize> {
        self.slots_with_marker("-<-")
    }

    fn slots_with_marker(&self, marker: &str) -> impl Iterator<Item = usize> {
        self.slots
            .iter()
            .filter_map(move |entry| entry.strip_prefix('[')?.split_once(marker)?.0.parse().ok())
    }

    /// The other node in the migration of `slot`. `marker` is `->-` if it is migrating, and `-<-`
    /// if it is importing.
    pub fn find_migration_peer(&self, slot: usize, marker: &str) -> Option<&'a str> {
        let start = format!("[{slot}{marker}");
        self.slots.iter().find_map(|entry| entry.strip_prefix(&start)?.strip_suffix(']'))
    }

    /// Returns `host:port`. `shards`, the reply to `CLUSTER SHARDS`, has the host that
    /// `cluster-preferred-endpoint-type` selects.
    pub fn address(&self, shards: &[String]) -> String {
        let fields = shards.iter().skip_while(|argument| *argument != self.id);
        let host = fields.skip_while(|argument| *argument != "endpoint").nth(1);
        format!("{}:{}", host.map_or("", String::as_str), self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn key_slot_matches_the_cluster_specification() {
        let slots =
            ["123456789", "x{123456789}y", "{}123456789"].map(|key| get_key_slot(key.as_bytes()));
        assert_eq!(slots[..2], [0x31c3; 2]);
        assert_ne!(slots[2], 0);
    }
}
