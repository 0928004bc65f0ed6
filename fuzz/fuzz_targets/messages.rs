//! The decoders of messages from peers: heartbeats of both versions, their responses, the cluster
//! bus with slot sync, and Sentinel's replies. `tests/payloads` fuzzes their effects on a server.
#![no_main]

use libfuzzer_sys::fuzz_target;
use redis::Value;
use serialock::codec::{self, Versioned};
use serialock::replication::decoders::{
    BusMessage, HeartbeatMessage, HeartbeatResponse, parse_sentinel_reply,
};

fuzz_target!(|bytes: &[u8]| {
    assert_round_trip::<HeartbeatResponse>(bytes);
    assert_round_trip::<BusMessage>(bytes);
    for uses_first_version in [false, true] {
        let Ok(message) = HeartbeatMessage::decode(bytes) else { break };
        let encoded = message.encode(uses_first_version);
        let decoded = HeartbeatMessage::decode(&encoded).expect("an encoded heartbeat decodes");
        assert_eq!(decoded.encode(uses_first_version), encoded);
    }
    redis::parse_redis_value(bytes).into_iter().for_each(check_sentinel_reply);
    // Valid framing, so that the mutations reach the fields.
    let names = ["last-ok-ping-reply", "num-other-sentinels", "flags"].map(str::as_bytes);
    let fields = names.into_iter().zip(bytes.split(|byte| *byte == b' ')).flat_map(<[_; 2]>::from);
    check_sentinel_reply(Value::Array(fields.map(|text| Value::BulkString(text.into())).collect()));
});

fn assert_round_trip<T: for<'a> Versioned<'a>>(payload: &[u8]) {
    let Ok(message) = codec::decode_one::<T>(payload) else { return };
    let encoded = codec::encode(&[message]);
    let decoded = codec::decode_one::<T>(&encoded).expect("an encoded message decodes");
    assert_eq!(codec::encode(&[decoded]), encoded);
}

fn check_sentinel_reply(reply: Value) {
    if let Ok((report, voter_count)) = parse_sentinel_reply(Ok(reply)) {
        assert!(report.last_seen_age >= 0 && (1..=256).contains(&voter_count));
    }
}
