use chrono::{NaiveDate, NaiveTime};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::read::ParsedSerial;
use super::segments::Format;
use crate::commands::serial::seed::parser::SeedParser;
use crate::request::{Arg, Result, Text};
use crate::time::calendar::{BusinessTime, Calendar, Cycle, Reset, YearStart, to_date};
use crate::time::zone::Zone;

const JANUARY: YearStart = YearStart::JANUARY;

fn parse(text: &str) -> Result<Format> {
    Format::parse(Arg::new("FORMAT", text.as_bytes()))
}

fn create_moment(date: NaiveDate) -> BusinessTime {
    BusinessTime { date, time: NaiveTime::from_hms_opt(9, 5, 7).unwrap(), year_start: JANUARY }
}

fn get_today() -> NaiveDate {
    NaiveDate::from_ymd_opt(2027, 1, 2).unwrap()
}

fn render(format: &Format, date: NaiveDate, key: &[u8], number: u64, width: usize) -> Text {
    let mut serial = Text::from(b"the one before");
    format.create_template(create_moment(date)).render(key, number, width, &mut serial);
    serial
}

#[test]
fn serials_are_rendered_as_the_format_specifies() {
    assert_eq!(parse("{key}{yyyyMMdd}{n}"), Ok(Format::default()));
    for (format, serial) in [
        ("{KEY}-{yy/MM}-{N}", "WT-27/01-042"),
        ("{{{n}}}", "{042}"),
        ("{yyyy年MM月dd日HH:mm:ss}{n}", "2027年01月02日09:05:07042"),
    ] {
        assert_eq!(
            &render(&parse(format).unwrap(), get_today(), b"WT", 42, 3)[..],
            serial.as_bytes()
        );
    }
}

#[test]
fn a_typo_is_rejected_with_the_correct_pattern() {
    for (format, advice) in [
        ("{yyyymmdd}{n}", "{yyyyMMdd}"),
        ("{YYYY-MM-DD}{n}", "{yyyy-MM-dd}"),
        ("{yyyyMMdd}{hh}{n}", "{yyyyMMddHH}{n}"),
        ("{yyyyMMddHHMM}{n}", "{yyyyMMddHHmm}"),
        ("%Y%m%d{n}", "{yyyyMMdd}"),
        ("yyyyMMdd{n}", "{yyyyMMdd}"),
        ("{yyyydd}{n}", "{yyyyMMdd}{n}"),
        ("{n}{n}", "exactly once"),
        ("{seq}", "unknown placeholder"),
        ("{n", "not closed"),
    ] {
        let error_message = parse(format).unwrap_err().to_string();
        assert!(error_message.contains(advice), "{error_message}");
    }
}

#[test]
fn the_reset_follows_the_finest_field_and_is_never_finer() {
    let reset = |format, requested_reset| {
        parse(format).unwrap().resolve_cycle(requested_reset, JANUARY).ok().map(|cycle| cycle.reset)
    };
    assert_eq!(reset("{yyyyMMddHH}{n}", None), Some(Reset::Day));
    assert_eq!(reset("{yy}{n}", None), Some(Reset::Year));
    assert_eq!(reset("{n}", None), Some(Reset::Never));
    assert_eq!(reset("{n}", Some(Reset::Day)), Some(Reset::Day));
    assert_eq!(reset("{MMdd}{n}", None), None);
    assert_eq!(reset("{yyyyMM}{n}", Some(Reset::Day)), None);
}

#[test]
fn only_a_date_that_comes_first_and_from_the_year_down_sorts() {
    for format in ["{key}{yyyyMMdd}{n}", "{yy}-{n}-{yy}", "{yyyy}/{yyMM}/{n}", "{yyMMddHH}{n}{mm}"]
    {
        assert!(parse(format).unwrap().sorts_by_date(JANUARY), "{format}");
    }
    for format in
        ["{n}{yy}", "{yyyy}{n}{MM}", "{ddMMyy}{n}", "{MMdd}{n}", "{HH}{yyMMdd}{n}", "{yyddMM}{n}"]
    {
        assert!(!parse(format).unwrap().sorts_by_date(JANUARY), "{format}");
    }
}

#[test]
fn every_suggested_format_is_accepted() {
    let parts: Vec<_> = "{n} {n} {n} {key} { } {{ }} yyyy YY MM mm dd DD DDD HH hh ss y M d {yyyy} {YY} {mm} \
        {MM} {DD} {HHmm} {hh} {yymmdd} {dd.mm.yyyy} %Y %m %d %H %M %j %05d {%y%m} %(year)s ${month} \
        {0:D5} {seq} {ww} {Q} {MMM} {DDD} {SSS} {FY} {Fy} {fy+1} {yyyy+543} {YY-11} {MMM:upper} {luhn} {mod97} {MM+1} {WW} %b [ ] # . .### - / : $ % A 单"
        .split_whitespace()
        .collect();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut suggestion_count = 0;
    for _ in 0..20_000 {
        let text: String =
            (0..rng.usize(1..6)).filter_map(|_| rng.choice(&parts).copied()).collect();
        let Err(error) = parse(&text).and_then(|format| format.resolve_cycle(None, JANUARY)) else {
            continue;
        };
        let error = error.to_string();
        let Some((before, suggested)) = error.split_once("write ") else { continue };
        let reset = before.split_once("SERIAL.NEXT RESET ").map(|(_, rest)| {
            Arg::new("", rest.split(',').next().unwrap().as_bytes())
                .parse_choice(&Reset::NAMES)
                .unwrap()
        });
        let outcome = parse(suggested).and_then(|format| format.resolve_cycle(reset, JANUARY));
        assert!(outcome.is_ok(), "{text}: {error}: {outcome:?}");
        suggestion_count += 1;
    }
    assert!(suggestion_count > 5000, "{suggestion_count}");
}

#[test]
fn a_date_with_no_year_is_the_nearest_one() {
    let date = |serial: &str| {
        parse("{MMdd}{n}")
            .unwrap()
            .parse_serial(b"", serial.as_bytes(), get_today(), JANUARY)
            .map(|reading| reading.date.unwrap().to_string())
    };
    assert_eq!(
        ["12317", "01037", "02307"].map(date),
        [Some("2026-12-31".into()), Some("2027-01-03".into()), None]
    );
}

const YEAR_STARTS: [&str; 7] = ["01-01", "04-01", "02-01", "04-06", "01-15", "12-31", "03-01"];
const DATE_FIELDS: [&str; 13] = [
    "yyyy",
    "yy",
    "yyyy-2018",
    "yy+72",
    "FY",
    "fy+1",
    "Q",
    "MM",
    "MMM",
    "MMM:upper",
    "ww",
    "DDD",
    "dd",
];

/// Formats of up to five fields that have a year, each with a `YEARSTART`.
fn generate_dated_formats(count: usize) -> impl Iterator<Item = (String, Format, YearStart)> {
    let mut rng = fastrand::Rng::with_seed(2);
    let candidates = std::iter::repeat_with(move || {
        let mut fields = vec![rng.choice(&DATE_FIELDS[..6])?];
        fields.extend((0..rng.usize(..5)).filter_map(|_| rng.choice(&DATE_FIELDS)));
        let mut segments: Vec<_> = fields.iter().map(|field| format!("{{{field}}}")).collect();
        let extra = rng.choice(["{key}", "-", "单", "{HHmmssSSS}"])?;
        segments.extend(["{n}".into(), extra.into()]);
        if rng.bool() {
            rng.shuffle(&mut segments);
        }
        let year_start = YearStart::parse(rng.choice(YEAR_STARTS)?.as_bytes()).ok()?;
        Some((segments.concat(), parse(&segments.concat()).ok()?, year_start))
    });
    candidates.flatten().take(count)
}

/// From before week 53 of 2026 until after 29 February 2028 has come round again.
fn render_serials_by_date(format: &Format, year_start: YearStart) -> Vec<(NaiveDate, Text)> {
    let serial = |date| {
        let mut serial = Text::new();
        format.create_template(BusinessTime { year_start, ..create_moment(date) }).render(
            b"k",
            7,
            3,
            &mut serial,
        );
        (date, serial)
    };
    (20_780..21_700).map(to_date).map(serial).collect()
}

#[test]
fn an_accepted_format_distinguishes_periods_and_sorts_as_reported() {
    for (text, format, year_start) in generate_dated_formats(400) {
        let mut serials = render_serials_by_date(&format, year_start);
        if format.sorts_by_date(year_start) {
            let finest = Cycle { reset: format.get_finest_period().unwrap(), year_start };
            let is_in_order = |(before, left): &(_, Text), (after, right): &(_, Text)| {
                left < right || finest.period_of(*before) == finest.period_of(*after)
            };
            assert!(serials.is_sorted_by(is_in_order), "{text} {year_start}");
        }
        serials.sort_by(|left, right| left.1.cmp(&right.1));
        for (_, reset) in Reset::NAMES {
            let Ok(cycle) = format.resolve_cycle(Some(reset), year_start) else { continue };
            for pair in serials.windows(2).filter(|pair| pair[0].1 == pair[1].1) {
                let periods = [0, 1].map(|index| cycle.period_of(pair[index].0));
                assert_eq!(periods[0], periods[1], "{text} {cycle:?} {}", pair[0].0);
            }
        }
    }
}

#[test]
fn every_serial_that_can_be_rendered_seeds_its_own_period() {
    let (mut rng, mut seeded) = (fastrand::Rng::with_seed(3), 0);
    for (text, format, year_start) in generate_dated_formats(3000) {
        let Ok(cycle) = format.resolve_cycle(None, year_start) else { continue };
        let calendar = Calendar::with_midnight_start(Zone::UTC, cycle);
        let (now, number) = (rng.i64(1_700_000_000_000..2_100_000_000_000), rng.u64(1..1 << 40));
        let mut serial = Text::new();
        format.create_template(calendar.business_time_at(now)).render(
            b"k",
            number,
            13,
            &mut serial,
        );
        let seed_parser = SeedParser {
            key: b"k",
            format: Some(&format),
            defined_format: None,
            margin: 0,
            now,
            zone: Zone::UTC,
            year_start: Some(year_start),
            date: None,
            reset: None,
            kind: None,
        };
        let seed = seed_parser.parse(Arg::new("value", &serial)).expect(&text);
        let expected = (calendar.period_at(now), number + 1);
        assert_eq!((seed.get_period(&calendar), seed.floor), expected, "{text} {year_start} {now}");
        seeded += 1;
    }
    assert!(seeded > 2000, "{seeded}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_serial_reads_back_as_it_was_written(
        format in prop::sample::select(vec!["{key}{yyyyMMdd}{n}", "{n}/{dd.MM.yy}/{key}", "单{yyyy}{yyMMddHHmmss}{n}号", "{key}{yyyy-1911}{ddMMM:upper}{n}{luhn}-{mod97}", "{yy+543MMdd}{n}{mod97}"]),
        key in any::<Vec<u8>>(),
        day in 11_000..47_000,
        number in 0..1u64 << 63,
        width in 0..=18usize,
    ) {
        let (format, date) = (parse(format).unwrap(), to_date(day));
        let serial = render(&format, date, &key, number, width);
        prop_assert_eq!(format.parse_serial(&key, &serial, get_today(), JANUARY), Some(ParsedSerial { date: Some(date), number, has_wrong_check_digit: false }));
    }
}
