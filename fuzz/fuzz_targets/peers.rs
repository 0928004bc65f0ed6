//! The text from which a server discovers its peers: Sentinels' hellos and connections,
//! `INFO replication` and `CLUSTER NODES`. Also the checkpoints that clients present.
#![no_main]

use libfuzzer_sys::fuzz_target;
use serialock::recovery::history::Checkpoint;
use serialock::replication::decoders::ReplicaInfo;
use serialock::replication::hello::{Hello, SentinelConnection};
use serialock::request::cluster::ClusterNode;

fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    if let Some(hello) = Hello::parse(bytes) {
        let fields = Vec::from_iter(text.split(','));
        assert!(hello.short_id.len() == 8 && fields[2].starts_with(&hello.short_id));
        assert_eq!((fields[1].parse(), fields[4]), (Ok(hello.port), &*hello.service_name));
    }
    if let Some(subscriber) = SentinelConnection::parse(&text) {
        assert!(text.contains(&format!("name=sentinel-{}-pubsub", subscriber.short_id)));
    }
    if let Some(replica) = ReplicaInfo::parse(&text) {
        assert!(replica.offset > 0 && text.contains("state=online"));
    }
    if let Some(checkpoint) = Checkpoint::parse(bytes) {
        assert_eq!(checkpoint.to_string(), text);
    }
    for node in ClusterNode::parse_table(&text) {
        for range in node.slot_ranges().filter(|range| !range.is_empty()) {
            assert!(node.has_slots() && node.serves_slot(*range.end()));
        }
        node.migrating_slots()
            .chain(node.importing_slots())
            .for_each(|slot| _ = node.find_migration_peer(slot, "->-"));
        assert!(node.address(&[]).ends_with(node.port));
    }
});
