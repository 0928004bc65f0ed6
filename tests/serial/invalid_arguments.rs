//! Invalid arguments: each is named in the error, and nothing changes, on an existing key and on a
//! new one.

use crate::{assert_rejected, start_server};

const BAD_CALLS: &[(&str, &str)] = &[
    ("SERIAL.NEXT KEY seven", "width"),
    ("SERIAL.NEXT KEY -1", "width"),
    ("SERIAL.NEXT KEY 7.5", "width"),
    ("SERIAL.NEXT KEY FORMAT {n}", "width"),
    ("SERIAL.NEXT KEY", "SERIAL.DEFINE"),
    ("SERIAL.NEXT KEY FORMT {n}", "'FORMT'"),
    ("SERIAL.DEFINE KEY 19", "width"),
    ("SERIAL.DEFINE KEY 7 COUNT 2", "COUNT"),
    ("SERIAL.DEFINE KEY 2 START 100", "START"),
    ("SERIAL.DEFINE KEY 7 FORMAT {MMdd}{n}", "year"),
    ("SERIAL.NEXT KEY 7 PREFIX x", "PREFIX"),
    ("SERIAL.NEXT KEY 7 MARGIN 5", "MARGIN"),
    ("SERIAL.NEXT KEY 7 ASYNC", "ASYNC"),
    ("SERIAL.NEXT KEY 7 RESET HOUR", "HOUR"),
    ("SERIAL.NEXT KEY 7 RESET daily", "DAY"),
    ("SERIAL.NEXT KEY 7 OVERFLOW SATURATE", "SATURATE"),
    ("SERIAL.NEXT KEY 7 START -1", "START"),
    ("SERIAL.NEXT KEY 7 START one", "START"),
    ("SERIAL.NEXT KEY 7 COUNT 1.5", "COUNT"),
    ("SERIAL.NEXT KEY 7 SEEDED seeded", "SEEDED"),
    ("SERIAL.SEED KEY 900 RESET DAY", "RESET"),
    ("SERIAL.SEED KEY 900 MARGIN -1", "MARGIN"),
    ("SERIAL.SEED KEY 900 MARGIN many", "MARGIN"),
    ("SERIAL.SEED KEY 900 FORMAT {yyyymmdd}{n}", "MM"),
    ("SERIAL.FORGET KEY NOW", "SEEDS"),
    ("SERIAL.INFO KEY FULL", "argument"),
    ("ID.NEXT KEY 7", "7"),
    ("ID.SEED KEY 7 MARGIN 5", "MARGIN"),
    ("ID.NEXT KEY TZ UTC", "TZ"),
];

/// Each command's options, with a valid value.
const OPTIONS: &[(&str, &[&str])] = &[
    (
        "SERIAL.NEXT KEY 7",
        &[
            "FORMAT {yyMMdd}{n}",
            "RESET DAY",
            "TZ UTC",
            "DAYSTART 04:00",
            "START 5",
            "OVERFLOW GROW",
            "COUNT 2",
        ],
    ),
    ("SERIAL.SEED KEY 900", &["FORMAT A{n}", "TZ UTC", "MARGIN 5"]),
    ("ID.NEXT KEY", &["EPOCH 0", "COUNT 2"]),
];

fn assert_all_rejected<'a>(calls: impl IntoIterator<Item = (String, &'a str)>) {
    let (server, mut client) = start_server();
    assert_eq!(client.call("SERIAL.NEXT used 7"), "used202701020000001");
    for (line, substring) in calls {
        for key in ["used", "new"] {
            assert_rejected(&server, &line.replace("KEY", key), "ERR", substring);
        }
    }
    assert_eq!(client.call("SERIAL.NEXT used 7"), "used202701020000002");
    client.call("SERIAL.NEXT new 7 SEEDED").assert_error("NOSEED", "");
}

#[test]
fn invalid_value_or_an_unknown_keyword_is_named() {
    assert_all_rejected(BAD_CALLS.iter().map(|&(line, substring)| (line.to_owned(), substring)));
}

#[test]
fn keyword_that_is_repeated_or_has_no_value_is_named() {
    assert_all_rejected(OPTIONS.iter().flat_map(|(call, options)| {
        options.iter().flat_map(move |option| {
            let (keyword, _) = option.split_once(' ').unwrap();
            [(format!("{call} {option} {option}"), keyword), (format!("{call} {keyword}"), keyword)]
        })
    }));
}

#[test]
fn old_incr_counter_is_the_wrong_type() {
    let (server, mut client) = start_server();
    assert_eq!(client.call("INCR k"), 1);
    for line in [
        "SERIAL.NEXT k 7",
        "SERIAL.DEFINE k 7",
        "SERIAL.SEED k 5",
        "SERIAL.INFO k",
        "SERIAL.FORGET k",
        "SERIAL.FORGET k SEEDS",
        "ID.NEXT k",
        "ID.SEED k 5",
    ] {
        assert_rejected(&server, line, "WRONGTYPE", "");
    }
}

#[test]
fn java_serialized_arguments_point_to_string_redis_template() {
    let (_server, mut client) = start_server();
    let (key, seed): (&[u8], &[u8]) =
        (b"\xac\xed\x00\x05t\x00\x02WT", b"\xac\xed\x00\x05t\x00\x03500");
    let calls: [&[&[u8]]; 5] = [
        &[b"SERIAL.NEXT", key, b"7"],
        &[b"SERIAL.NEXT", key, b"\xac\xed\x00\x05t\x00\x017"],
        &[b"SERIAL.SEED", key, b"500"],
        &[b"SERIAL.SEED", b"WT", seed],
        &[b"ID.NEXT", key],
    ];
    for call in calls {
        client.call_args(call).assert_error("ERR", "StringRedisTemplate");
    }
    assert_eq!(client.call("DBSIZE"), 0);
}
