//! Seeded expressions, most of them valid, with many ticks in the hours when clocks change.

use fastrand::Rng;

const MONTHS: [&str; 12] =
    ["JAN", "feb", "MAR", "APR", "May", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"];
const WEEKDAYS: [&str; 7] = ["SUN", "MON", "tue", "WED", "THU", "Fri", "SAT"];

pub fn generate(rng: &mut Rng, is_quartz: bool) -> String {
    let sunday = u32::from(is_quartz);
    let mut fields = vec![
        choose_weighted(rng, 80, "0", |rng| {
            generate_list(rng, |rng| generate_range(rng, 0, 59, &[]))
        }),
        choose_weighted(rng, 30, "0", |rng| {
            generate_list(rng, |rng| generate_range(rng, 0, 59, &[]))
        }),
        generate_list(rng, |rng| match rng.u8(..3) {
            0 => generate_range(rng, 0, 23, &[]),
            _ => rng.choice(["0", "1", "2", "02", "3", "23", "0/1", "0-23", "*/2"]).unwrap().into(),
        }),
        choose_weighted(rng, 50, "*", |rng| generate_list(rng, generate_day)),
        choose_weighted(rng, 70, "*", |rng| {
            generate_list(rng, |rng| generate_range(rng, 1, 12, &MONTHS))
        }),
        choose_weighted(rng, 50, "*", |rng| {
            generate_list(rng, |rng| generate_weekday(rng, sunday))
        }),
    ];
    if rng.u8(..100) < if is_quartz { 97 } else { 50 } {
        fields[if rng.bool() { 3 } else { 5 }] = "?".into();
    }
    if is_quartz && rng.u8(..4) == 0 {
        fields.push(generate_list(rng, |rng| generate_range(rng, 2020, 2027, &[])));
    }
    fields.join(" ")
}

fn choose_weighted(
    rng: &mut Rng,
    percent: u8,
    default: &str,
    other: impl Fn(&mut Rng) -> String,
) -> String {
    if rng.u8(..100) < percent { default.into() } else { other(rng) }
}

fn generate_list(rng: &mut Rng, item: impl Fn(&mut Rng) -> String) -> String {
    let length = rng.choice([1, 1, 1, 1, 2, 3]).unwrap();
    Vec::from_iter((0..length).map(|_| item(rng))).join(",")
}

fn generate_day(rng: &mut Rng) -> String {
    match rng.u8(..20) {
        0 | 1 => "L".into(),
        2 | 3 => format!("L-{}", rng.u8(..32)),
        4 => "LW".into(),
        5 | 6 => format!("{}W", rng.u8(1..32)),
        7 => format!("L-{}W", rng.u8(1..5)),
        _ => generate_range(rng, 1, 31, &[]),
    }
}

fn generate_weekday(rng: &mut Rng, sunday: u32) -> String {
    let number = rng.u32(sunday..=7);
    let day = format_value(rng, number, sunday, &WEEKDAYS);
    match rng.u8(..20) {
        0 | 1 => format!("{day}L"),
        2..=4 => format!("{day}#{}", rng.u8(1..=6)),
        5 if rng.bool() => "L".into(),
        _ => generate_range(rng, sunday, 7, &WEEKDAYS),
    }
}

fn generate_range(rng: &mut Rng, min: u32, max: u32, names: &[&str]) -> String {
    let past_the_end = u32::from(rng.u8(..40) == 0);
    let mut ends = [rng.u32(min..=max), rng.u32(min..=max) + past_the_end];
    if rng.u8(..8) > 0 {
        ends.sort();
    }
    // Both ends are names, or neither: Quartz does not mix them.
    let names =
        if ends.iter().all(|end| ((end - min) as usize) < names.len()) { names } else { &[] };
    let mut spelling_rng = rng.fork();
    let [first, last] = ends.map(|end| format_value(&mut spelling_rng.clone(), end, min, names));
    let length = max - min + 1;
    let step = if spelling_rng.u8(..20) == 0 {
        rng.u32(length..length + 3)
    } else {
        rng.u32(1..=length / 2)
    };
    match rng.u8(..30) {
        0..=9 => first,
        10..=12 => "*".into(),
        13..=18 => format!("{first}-{last}"),
        19..=21 => format!("*/{step}"),
        22..=25 => format!("{first}/{step}"),
        26..=28 => format!("{first}-{last}/{step}"),
        _ if rng.u8(..5) == 0 => format!("/{step}"),
        _ => first,
    }
}

fn format_value(rng: &mut Rng, number: u32, min: u32, names: &[&str]) -> String {
    let name = names.get((number - min) as usize).filter(|_| rng.bool());
    name.map_or(number.to_string(), |name| name.to_string())
}
