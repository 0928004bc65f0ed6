//! `TZ`, the default zone and daylight saving.

use std::fs;

use harness::Server;

use crate::periods::assert_expires_after_period;
use crate::{NOW, assert_rejected, assert_replies, assert_timeline, start_server, start_server_at};

const SHOW_TIME: &str = "SERIAL.NEXT k 0 RESET NEVER FORMAT {MMdd-HHmm}/{n}";

fn get_local_time(client: &mut harness::Client, options: &str) -> String {
    client.call(format!("{SHOW_TIME} {options}")).text()[..9].to_owned()
}

#[test]
fn common_zone_spellings_are_accepted() {
    let (_server, mut client) = start_server();
    for (zone, rendered) in [
        ("UTC", "0102-1020"),
        ("Asia/Shanghai", "0102-1820"),
        ("asia/shanghai", "0102-1820"),
        ("+08:00", "0102-1820"),
        ("+8", "0102-1820"),
        ("GMT+8", "0102-1820"),
        ("UTC+8", "0102-1820"),
        ("+0800", "0102-1820"),
        ("+08", "0102-1820"),
        ("utc+08:00", "0102-1820"),
        ("'China Standard Time'", "0102-1820"),
        ("'pacific standard time'", "0102-0220"),
        ("'Asia/Shanghai '", "0102-1820"),
        ("Etc/GMT+8", "0102-0220"),
        ("Z", "0102-1020"),
        ("GMT+5:45", "0102-1605"),
        ("Asia/Kathmandu", "0102-1605"),
        ("+05:45", "0102-1605"),
        ("-03:30", "0102-0650"),
        ("Pacific/Kiritimati", "0103-0020"),
        ("Pacific/Pago_Pago", "0101-2320"),
    ] {
        assert_eq!(get_local_time(&mut client, &format!("TZ {zone}")), rendered, "{zone}");
    }
}

#[test]
fn unknown_zone_is_named_in_the_error() {
    let (server, _) = start_server();
    for zone in [
        "Asia/Beijing",
        "Shanghai",
        "+25:00",
        "+08:60",
        "8",
        "北京",
        "+8:3",
        "+一8",
        "CST",
        "CST-8",
        "Asia",
        "zone.tab",
        "Factory",
        "Etc/Unknown",
        "../../etc/passwd",
    ] {
        assert_rejected(&server, &format!("SERIAL.NEXT k 3 TZ {zone}"), "ERR", zone);
        assert_rejected(&server, &format!("SERIAL.SEED k 3 TZ {zone}"), "ERR", zone);
    }
}

/// Writes a zone database with one zone: Vancouver, with the rules of the zone `rules_of`.
fn write_zone_database(version: &str, rules_of: &str, directory: &std::path::Path) {
    fs::create_dir_all(directory.join("America")).unwrap();
    fs::copy(format!("/usr/share/zoneinfo/{rules_of}"), directory.join("America/Vancouver"))
        .unwrap();
    fs::write(directory.join("tzdata.zi"), format!("# version {version}\n")).unwrap();
}

#[test]
fn system_zone_database_is_used_and_an_update_applies_after_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    write_zone_database("2025b", "America/Los_Angeles", directory.path());
    let builder = Server::builder().env("TZDIR", directory.path().to_str().unwrap());
    let mut server = builder.env("TZ", "America/Vancouver").clock_at(NOW).start();
    let spellings = ["", "TZ America/Vancouver", "TZ america/vancouver"];
    assert_eq!(get_local_time(&mut server.client(), spellings[1]), "0102-0220");

    write_zone_database("2026b", "America/Phoenix", directory.path());
    assert_eq!(spellings.map(|zone| get_local_time(&mut server.client(), zone)), ["0102-0220"; 3]);
    server.restart();
    assert_eq!(spellings.map(|zone| get_local_time(&mut server.client(), zone)), ["0102-0320"; 3]);
    assert!(server.log().contains("zone rules 2026b"), "{}", server.log());
}

#[test]
fn zone_that_is_not_installed_is_an_error_and_never_utc() {
    let directory = tempfile::tempdir().unwrap();
    write_zone_database("2025b", "America/Phoenix", directory.path());
    let builder = Server::builder().env("TZDIR", directory.path().to_str().unwrap());
    let server = builder.env("TZ", "Asia/Shanghai").clock_at(NOW).start();
    assert!(server.log().contains("not installed"), "{}", server.log());
    for call in [
        "SERIAL.NEXT k 3",
        "SERIAL.SEED k 3",
        "SERIAL.NEXT k 3 TZ system",
        "SERIAL.NEXT k 3 TZ Asia/Shanghai",
        "SERIAL.NEXT k 3 TZ 'China Standard Time'",
        "JOB.CLAIM k token-of-node-aaaa CRON @daily",
    ] {
        assert_rejected(&server, call, "ERR", "tzdata");
    }
    let mut client = server.client();
    assert_eq!(client.get_info("serialock_timezone"), "unknown");
    client.call("ID.NEXT id").number();
    client.call("JOB.CLAIM j token-of-node-aaaa EVERY 1h").number();
    client.assert_ok("CONFIG SET serialock.timezone +08:00");
    assert_eq!(get_local_time(&mut client, ""), "0102-1820");
}

#[test]
fn default_zone_is_the_servers_and_is_logged() {
    let server = Server::builder().env("TZ", "Asia/Tokyo").clock_at(NOW).start();
    let mut client = server.client();
    assert_eq!(get_local_time(&mut client, ""), "0102-1920");
    assert!(server.log().contains("time zone: system (UTC+09:00)"), "{}", server.log());
    assert_eq!(client.get_info("serialock_timezone"), "system");
}

#[test]
fn setting_overrides_the_servers_zone_and_tz_overrides_both() {
    let server = Server::builder().config("serialock.timezone Asia/Shanghai").clock_at(NOW).start();
    let mut client = server.client();
    assert_eq!(get_local_time(&mut client, ""), "0102-1820");
    assert_eq!(get_local_time(&mut client, "TZ Europe/Berlin"), "0102-1120");
    client.call("CONFIG SET serialock.timezone Mars/Olympus").assert_error("ERR", "timezone");
    assert_eq!(get_local_time(&mut client, ""), "0102-1820");
}

#[test]
fn changed_setting_applies_to_keys_in_use() {
    let (_server, mut client) = start_server();
    assert_replies(
        &mut client,
        &[
            ("SERIAL.NEXT k 3", "k20270102001"),
            ("CONFIG SET serialock.timezone +14:00", "OK"),
            ("SERIAL.NEXT k 3", "k20270103001"),
            ("CONFIG SET serialock.timezone system", "OK"),
            ("SERIAL.NEXT k 3", "k20270102002"),
        ],
    );
}

#[test]
fn zones_alternating_on_one_key_share_each_dates_counter() {
    let (server, mut client) = start_server();
    for n in 1..=100 {
        for (zone, date) in
            [("Pacific/Kiritimati", "20270103"), ("UTC", "20270102"), ("-12:00", "20270101")]
        {
            assert_eq!(client.call(format!("SERIAL.NEXT k 4 TZ {zone}")), format!("k{date}{n:04}"));
        }
    }
    assert_timeline(
        &server,
        "SERIAL.NEXT k 4 TZ UTC",
        &[("2027-01-03T00:00:00Z", "k202701030101")],
    );
}

#[test]
fn day_of_23_hours_is_one_period() {
    let (server, mut client) = start_server();
    let next = "SERIAL.NEXT k 2 FORMAT {yyMMdd-HHmm}-{n} TZ America/New_York";
    assert_timeline(
        &server,
        next,
        &[
            ("2027-03-14T05:00:00Z", "270314-0000-01"),
            ("2027-03-14T06:59:59Z", "270314-0159-02"),
            ("2027-03-14T07:00:00Z", "270314-0300-03"),
            ("2027-03-15T03:59:59Z", "270314-2359-04"),
        ],
    );
    assert_expires_after_period(&mut client, "k", "2027-03-15T00:00:00-04:00");
    assert_timeline(&server, next, &[("2027-03-15T04:00:00Z", "270315-0000-01")]);
}

#[test]
fn day_of_25_hours_is_one_period() {
    let (server, mut client) = start_server();
    let next = "SERIAL.NEXT k 2 FORMAT {yyMMdd-HHmm}-{n} TZ America/New_York";
    assert_timeline(
        &server,
        next,
        &[
            ("2027-11-07T04:00:00Z", "271107-0000-01"),
            ("2027-11-07T05:30:00Z", "271107-0130-02"),
            ("2027-11-07T06:30:00Z", "271107-0130-03"),
            ("2027-11-08T04:59:59Z", "271107-2359-04"),
        ],
    );
    assert_expires_after_period(&mut client, "k", "2027-11-08T00:00:00-05:00");
    assert_timeline(&server, next, &[("2027-11-08T05:00:00Z", "271108-0000-01")]);
}

#[test]
fn day_whose_midnight_is_skipped_starts_when_the_clocks_jump() {
    let (server, _) = start_server_at("2027-03-13T12:00:00Z");
    assert_timeline(
        &server,
        "SERIAL.NEXT k 2 TZ America/Havana",
        &[
            ("2027-03-13T23:59:59-05:00", "k2027031301"),
            ("2027-03-14T01:00:00-04:00", "k2027031401"),
        ],
    );
}

#[test]
fn skipped_daystart_starts_the_day_when_the_clocks_jump() {
    let (server, _) = start_server();
    assert_timeline(
        &server,
        "SERIAL.NEXT k 2 TZ Europe/Berlin DAYSTART 02:30",
        &[
            ("2027-03-28T01:59:59+01:00", "k2027032701"),
            ("2027-03-28T03:00:00+02:00", "k2027032801"),
        ],
    );
}

#[test]
fn repeated_daystart_repeats_no_number() {
    let (server, mut client) = start_server();
    let mut serials = std::collections::HashSet::new();
    for time in
        ["02:15:00+02:00", "02:45:00+02:00", "02:15:00+01:00", "02:45:00+01:00", "12:00:00+01:00"]
    {
        server.clock().freeze_at(&format!("2027-10-31T{time}"));
        let serial = client.call("SERIAL.NEXT k 2 TZ Europe/Berlin DAYSTART 02:30").text();
        assert!(serials.insert(serial), "a duplicate at {time}: {serials:?}");
    }
    assert!(serials.contains("k2027103001") && serials.contains("k2027103103"), "{serials:?}");
}

#[test]
fn servers_own_zone_follows_daylight_saving() {
    let server = Server::builder().env("TZ", "Europe/Berlin").clock_at(NOW).start();
    assert_timeline(
        &server,
        "SERIAL.NEXT k 2",
        &[("2027-01-02T22:30:00Z", "k2027010201"), ("2027-07-02T22:30:00Z", "k2027070301")],
    );
}
