//! The parts of a date and time that a format can show.

use std::ops::RangeInclusive;

use chrono::{Datelike, Timelike};

use crate::time::calendar::{BusinessTime, Reset};

/// From coarsest to finest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Field {
    Year,
    /// The year of the ISO week.
    WeekYear,
    FiscalYear,
    NextFiscalYear,
    Quarter,
    Month,
    MonthName,
    Week,
    DayOfYear,
    Day,
    Hour,
    Minute,
    Second,
    Millisecond,
}

/// How a field is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Style {
    /// With the last two digits of a year if `is_short`. `year_offset` is added first.
    Plain {
        is_short: bool,
        year_offset: i16,
    },
    Uppercase,
}

/// With an offset, the years from 2024 to 2099 must have from one to four digits.
pub(super) const YEAR_OFFSETS: RangeInclusive<i16> = -2023..=7900;

impl Style {
    pub const FULL: Self = Self::Plain { is_short: false, year_offset: 0 };

    pub fn is_short(self) -> bool {
        matches!(self, Self::Plain { is_short: true, .. })
    }

    pub fn get_year_offset(self) -> i32 {
        if let Self::Plain { year_offset, .. } = self { year_offset.into() } else { 0 }
    }
}

pub(super) const MONTH_NAMES: [&str; 12] =
    ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

impl Field {
    pub fn get_pattern(self, is_short: bool) -> &'static str {
        match (self, is_short) {
            (Self::Year | Self::WeekYear, true) => "yy",
            (Self::Year | Self::WeekYear, _) => "yyyy",
            (Self::FiscalYear, true) => "fy",
            (Self::FiscalYear, _) => "FY",
            (Self::NextFiscalYear, true) => "fy+1",
            (Self::NextFiscalYear, _) => "FY+1",
            (Self::Quarter, _) => "Q",
            (Self::Month, _) => "MM",
            (Self::MonthName, _) => "MMM",
            (Self::Week, _) => "ww",
            (Self::DayOfYear, _) => "DDD",
            (Self::Day, _) => "dd",
            (Self::Hour, _) => "HH",
            (Self::Minute, _) => "mm",
            (Self::Second, _) => "ss",
            (Self::Millisecond, _) => "SSS",
        }
    }

    /// A year with an offset has as many digits as 2099 has with it, so that its width never changes.
    pub fn get_width(self, style: Style) -> usize {
        match self.is_year() {
            true if style.is_short() => 2,
            true => (2099 + style.get_year_offset()).ilog10() as usize + 1,
            false => self.get_pattern(false).len(),
        }
    }

    pub fn is_year(self) -> bool {
        self < Self::Quarter
    }

    pub fn is_fiscal_year(self) -> bool {
        matches!(self, Self::FiscalYear | Self::NextFiscalYear)
    }

    /// Returns the period in which the field is constant, or `None` for a time of day.
    pub fn get_period(self) -> Option<Reset> {
        match self {
            _ if self.is_year() => Some(Reset::Year),
            Self::Quarter => Some(Reset::Quarter),
            Self::Month | Self::MonthName => Some(Reset::Month),
            Self::Week => Some(Reset::Week),
            Self::DayOfYear | Self::Day => Some(Reset::Day),
            _ => None,
        }
    }

    /// Returns the number that the field shows in `style`.
    pub fn get_value(
        self,
        BusinessTime { date, time, year_start }: BusinessTime,
        style: Style,
    ) -> u64 {
        let value = match self {
            Self::Year => date.year().unsigned_abs(),
            Self::WeekYear => date.iso_week().year().unsigned_abs(),
            Self::FiscalYear => year_start.fiscal_year_of(date).unsigned_abs(),
            Self::NextFiscalYear => year_start.fiscal_year_of(date).unsigned_abs() + 1,
            Self::Quarter => year_start.quarter_of(date) + 1,
            Self::Month | Self::MonthName => date.month(),
            Self::Week => date.iso_week().week(),
            Self::DayOfYear => date.ordinal(),
            Self::Day => date.day(),
            Self::Hour => time.hour(),
            Self::Minute => time.minute(),
            Self::Second => time.second(),
            Self::Millisecond => time.nanosecond() / 1_000_000,
        };
        let value = i64::from(value) + i64::from(style.get_year_offset());
        value.rem_euclid(10i64.pow(self.get_width(style) as u32)) as u64
    }
}
