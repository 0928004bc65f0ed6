//! Seeded six-field expressions, checked against a brute-force search of every day and second.

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, Timelike, Weekday};

use crate::{A, HOUR, Scheduler};

/// A field's text, and a predicate for the times that it matches.
type Field = (&'static str, fn(NaiveDateTime) -> bool);

const SECONDS: &[Field] = &[
    ("0", |t| t.second() == 0),
    ("*", |_| true),
    ("59", |t| t.second() == 59),
    ("7/20", |t| t.second() % 20 == 7),
];
const MINUTES: &[Field] = &[
    ("0", |t| t.minute() == 0),
    ("*/25", |t| t.minute() % 25 == 0),
    ("10-12,59", |t| matches!(t.minute(), 10..=12 | 59)),
];
const HOURS: &[Field] = &[
    ("0", |t| t.hour() == 0),
    ("*", |_| true),
    ("23", |t| t.hour() == 23),
    ("9-17/4", |t| matches!(t.hour(), 9 | 13 | 17)),
];
const DAYS: &[Field] = &[
    ("?", |_| true),
    ("*", |_| true),
    ("1", |t| t.day() == 1),
    ("29-31", |t| t.day() >= 29),
    ("2/9", |t| t.day() % 9 == 2),
    ("L", |t| days_left(t) == 0),
    ("L-3", |t| days_left(t) == 3),
    ("5,L", |t| t.day() == 5 || days_left(t) == 0),
    ("1W", |t| matches!((t.day(), weekday(t)), (1, 1..=5) | (2 | 3, 1))),
    ("10W", |t| matches!((t.day(), weekday(t)), (10, 1..=5) | (9, 5) | (11, 1))),
    ("LW", |t| matches!((days_left(t), weekday(t)), (0, 1..=5) | (1 | 2, 5))),
];
const MONTHS: &[Field] = &[
    ("*", |_| true),
    ("*", |_| true),
    ("FEB", |t| t.month() == 2),
    ("*/5", |t| t.month() % 5 == 1),
    ("4,NOV-DEC", |t| matches!(t.month(), 4 | 11 | 12)),
];
const WEEKDAYS: &[Field] = &[
    ("?", |_| true),
    ("*", |_| true),
    ("MON-FRI", |t| weekday(t) <= 5),
    ("5-7", |t| weekday(t) >= 5),
    ("0,3", |t| matches!(t.weekday(), Weekday::Sun | Weekday::Wed)),
    ("FRIL", |t| weekday(t) == 5 && days_left(t) < 7),
    ("1#1", |t| weekday(t) == 1 && t.day() <= 7),
];

/// From 1 for Monday to 7 for Sunday.
fn weekday(time: NaiveDateTime) -> u32 {
    time.weekday().number_from_monday()
}

fn days_left(time: NaiveDateTime) -> u32 {
    u32::from(time.num_days_in_month()) - time.day()
}

/// The latest match at or before `now`. Forty years contain every combination of day, month and
/// weekday.
fn find_latest_match(fields: [Field; 6], now: NaiveDateTime) -> Option<NaiveDateTime> {
    let matches = |fields: &[Field], time| fields.iter().all(|(_, matches)| matches(time));
    let (of_time, of_date) = fields.split_at(3);
    std::iter::successors(Some(now.date()), NaiveDate::pred_opt)
        .take(41 * 366)
        .filter(|date| matches(of_date, date.and_time(NaiveTime::MIN)))
        .flat_map(|date| {
            let at = move |s: u32| date.and_hms_opt(s / 3600, s / 60 % 60, s % 60).unwrap();
            (0..86_400).rev().map(at)
        })
        .find(|time| *time <= now && matches(of_time, *time))
}

#[test]
fn tick_is_the_latest_match_on_the_calendar() {
    let mut job = Scheduler::start();
    let mut rng = fastrand::Rng::with_seed(2027);
    for _ in 0..200 {
        let fields = [SECONDS, MINUTES, HOURS, DAYS, MONTHS, WEEKDAYS]
            .map(|choices| *rng.choice(choices).unwrap());
        let schedule =
            format!("CRON '{}' TZ +08:00 EARLY 0s", fields.map(|(text, _)| text).join(" "));
        // From 2024 to 2039.
        let now = rng.i64(1_710_000_000_000..2_200_000_000_000);
        let local = DateTime::from_timestamp_millis(now + 8 * HOUR).unwrap().naive_utc();
        match find_latest_match(fields, local) {
            Some(tick) => {
                let tick = tick.and_utc().timestamp_millis() - 8 * HOUR;
                assert_eq!(job.compute_tick_at(now, &schedule), tick, "{schedule} at {local}");
            }
            None => {
                job.client.call(format!("JOB.CLAIM j {A} {schedule}")).assert_error("ERR", "never")
            }
        }
    }
}
