//! The options that all calls of one series share.

use std::ops::RangeInclusive;

use super::stored::{OPTION_NAMES, SeriesArguments, decode_arguments};
use crate::commands::serial::counter::kind::{CounterKind, MAX_WIDTH};
use crate::commands::serial::counter::record::{CounterRecord, NUMBER_UPPER_BOUND};
use crate::commands::serial::document::assignment::MAX_SERIAL_BYTES;
use crate::commands::serial::format::Format;
use crate::host::Server;
use crate::invalid;
use crate::request::{Arg, Quoted, Reply, Result, timezone};
use crate::time::calendar::{Calendar, Cycle, Reset};
use crate::time::clock::Millis;
use crate::time::zone::Zone;

const DEFAULT_RETENTION_MS: Millis = 7 * 86_400_000;
const MAX_NUMBER_DIGITS: usize = 19;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Overflow {
    Error,
    Grow,
    Wrap,
}

impl Overflow {
    const NAMES: [(&str, Self); 3] =
        [("ERROR", Self::Error), ("GROW", Self::Grow), ("WRAP", Self::Wrap)];
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Numbering {
    pub width: usize,
    pub start: u64,
    /// The first number that the width does not hold.
    pub width_limit: u64,
    pub overflow: Overflow,
}

impl Numbering {
    /// Returns the number that a serial shows for the counter's `number`.
    #[inline(always)]
    pub fn apply_overflow(&self, number: u64) -> u64 {
        match self.overflow {
            Overflow::Wrap if number >= self.width_limit => {
                self.start + (number - self.start) % (self.width_limit - self.start)
            }
            _ => number,
        }
    }

    pub fn get_kind(&self) -> CounterKind {
        let is_bounded = self.overflow == Overflow::Error && self.width > 0;
        CounterKind::Serial { width: self.width as u8, is_bounded }
    }

    /// Returns how many digits the number in a serial can have.
    pub fn get_digit_counts(&self) -> RangeInclusive<usize> {
        let can_grow = self.overflow == Overflow::Grow || self.width == 0;
        self.width.max(1)..=if can_grow { MAX_NUMBER_DIGITS } else { self.width }
    }
}

#[derive(Clone)]
pub struct SeriesOptions {
    pub numbering: Numbering,
    pub format: Format,
    format_text: Vec<u8>,
    pub cycle: Cycle,
    /// `None` follows the setting `timezone`.
    pub zone: Option<Zone>,
    pub day_start_minutes: u16,
    pub retention: Millis,
    pub requires_seed: bool,
    pub is_gapless: bool,
}

impl SeriesOptions {
    pub fn parse(arguments: &SeriesArguments) -> Result<Self> {
        let mut options = Self {
            numbering: Numbering {
                width: 0,
                start: 1,
                width_limit: NUMBER_UPPER_BOUND,
                overflow: Overflow::Error,
            },
            format: Format::default(),
            format_text: b"{key}{yyyyMMdd}{n}".into(),
            cycle: Reset::Never.into(),
            zone: None,
            day_start_minutes: 0,
            retention: DEFAULT_RETENTION_MS,
            requires_seed: false,
            is_gapless: false,
        };
        options.override_with(arguments)?;
        let ([_, _, reset, ..], cycle) = (arguments, options.cycle);
        options.cycle =
            options.format.resolve_cycle(reset.map(|_| cycle.reset), cycle.year_start)?;
        Ok(options)
    }

    /// Parses the encoded arguments of a definition.
    pub fn decode(encoded: &[u8]) -> Result<Self> {
        Self::parse(&decode_arguments(encoded)?)
    }

    pub fn from_record(record: &CounterRecord) -> Result<Option<Self>> {
        record
            .get_definition()
            .map(|definition| Self::decode(definition.get_encoded_arguments()))
            .transpose()
    }

    fn override_with(&mut self, arguments: &SeriesArguments) -> Result<()> {
        let [
            width,
            format,
            reset,
            zone,
            day_start,
            start,
            overflow,
            year_start,
            retention,
            seeded,
            gapless,
        ] = *arguments;
        let Self { numbering, cycle, .. } = self;
        if let Some(width) = width {
            numbering.width = width.parse_integer(0..=MAX_WIDTH.into())? as usize;
            numbering.width_limit = match numbering.width {
                0 => NUMBER_UPPER_BOUND,
                width => 10u64.pow(width as u32),
            };
        }
        numbering.overflow = overflow
            .map_or(Ok(numbering.overflow), |overflow| overflow.parse_choice(&Overflow::NAMES))?;
        let start_limit = if numbering.overflow == Overflow::Grow {
            NUMBER_UPPER_BOUND
        } else {
            numbering.width_limit
        };
        numbering.start =
            start.map_or(Ok(numbering.start), |start| start.parse_integer(0..=start_limit - 1))?;
        cycle.reset = reset.map_or(Ok(cycle.reset), |reset| reset.parse_choice(&Reset::NAMES))?;
        cycle.year_start = year_start.map_or(Ok(cycle.year_start), Arg::parse_year_start)?;
        if let Some(format) = format {
            (self.format, self.format_text) = (Format::parse(format)?, format.bytes.into());
        }
        self.zone = zone.map(Arg::parse_zone).transpose()?.or(self.zone);
        self.day_start_minutes =
            day_start.map_or(Ok(self.day_start_minutes), Arg::parse_time_of_day)?;
        self.retention = retention.map_or(Ok(self.retention), Arg::parse_positive_duration)?;
        self.requires_seed |= seeded.is_some();
        self.is_gapless |= gapless.is_some();
        Ok(())
    }

    /// Rejects an argument of a call that differs from this definition.
    pub fn check_call(&self, server: &Server, arguments: &SeriesArguments) -> Result<()> {
        let mut defined = self.clone();
        if let [_, _, _, Some(_zone), ..] = arguments {
            defined.zone = Some(timezone::resolve_zone(self.zone, server)?);
        }
        let mut requested = defined.clone();
        requested.override_with(arguments)?;
        defined.find_difference(&requested).map_or(Ok(()), |difference| {
            Err(invalid!("{difference}: leave it out, or change the definition with SERIAL.DEFINE and REPLACE"))
        })
    }

    /// Describes the first option in which `requested` differs from this definition.
    pub fn find_difference(&self, requested: &Self) -> Option<String> {
        let mut pairs = OPTION_NAMES
            .into_iter()
            .zip(self.list_values().into_iter().zip(requested.list_values()));
        let (name, (defined, requested)) = pairs.find(|(name, (left, right))| match *name {
            "FORMAT" => self.format != requested.format,
            _ => left != right,
        })?;
        let show = |value: Reply| match (name, value) {
            ("SEEDED" | "GAPLESS", Reply::Integer(0)) | (_, Reply::Nil) => format!("no {name}"),
            ("SEEDED" | "GAPLESS", _) => name.into(),
            ("KEEP", Reply::Integer(ms)) => format!("{name} {ms}ms"),
            (_, Reply::Integer(number)) => format!("{name} {number}"),
            // `Quoted` would cut off the end, where two formats may differ.
            ("FORMAT", text) => {
                format!("{name} '{}'", String::from_utf8_lossy(text.as_text()).escape_debug())
            }
            (_, text) => format!("{name} {}", Quoted(text.as_text())),
        };
        Some(format!(
            "the key is defined with {}, but the call has {}",
            show(defined),
            show(requested)
        ))
    }

    pub fn describe_layout(&self) -> String {
        format!("width {} and FORMAT {}", self.numbering.width, Quoted(&self.format_text))
    }

    /// In the order of [`OPTION_NAMES`].
    fn list_values(&self) -> [Reply; OPTION_NAMES.len()] {
        let Self { numbering, cycle, day_start_minutes: minutes, .. } = self;
        [
            Reply::count(numbering.width),
            Reply::text(&self.format_text),
            Reply::text(cycle.reset.name().to_lowercase()),
            self.zone.map(|zone| Reply::text(zone.to_string())).into(),
            Reply::text(format!("{:02}:{:02}", minutes / 60, minutes % 60)),
            Reply::decimal(numbering.start),
            Reply::text(Overflow::NAMES[numbering.overflow as usize].0.to_lowercase()),
            Reply::text(cycle.year_start.to_string()),
            Reply::Integer(self.retention),
            Reply::Integer(self.requires_seed.into()),
            Reply::Integer(self.is_gapless.into()),
        ]
    }

    /// The field `definition` of `SERIAL.INFO`.
    pub fn to_reply(&self) -> Reply {
        let names = [
            "width",
            "format",
            "reset",
            "tz",
            "daystart",
            "start",
            "overflow",
            "yearstart",
            "keep",
            "seeded",
            "gapless",
        ];
        Reply::Map(names.into_iter().zip(self.list_values()).collect())
    }

    #[inline]
    pub fn get_calendar(&self, server: &Server) -> Result<Calendar> {
        let zone = timezone::resolve_zone(self.zone, server)?;
        Ok(Calendar { zone, day_start_minutes: self.day_start_minutes, cycle: self.cycle })
    }
}

/// `fixed_length` is the length of a serial without its number.
#[inline(always)]
pub fn check_serial_length(fixed_length: usize) -> Result<()> {
    if fixed_length + MAX_NUMBER_DIGITS > MAX_SERIAL_BYTES {
        return Err(invalid!(
            "a serial may be {MAX_SERIAL_BYTES} bytes at most: shorten the prefix, or show it less often in FORMAT"
        ));
    }
    Ok(())
}
