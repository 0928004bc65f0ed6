//! Which periods a format's date distinguishes, and whether its serials sort by date.

use super::field::{Field, Style};
use super::segments::{Format, Segment};
use crate::time::calendar::{Cycle, Reset, YearStart};

impl Format {
    /// Returns the period of the finest date field, or `None` if the format has no date.
    pub fn get_finest_period(&self) -> Option<Reset> {
        self.iter_fields().filter(|field| field.get_period().is_some()).max()?.get_period()
    }

    /// Whether a serial reads differently with another `YEARSTART`.
    pub fn has_fiscal_date(&self) -> bool {
        self.iter_fields().any(|field| field.is_fiscal_year() || field == Field::Quarter)
    }

    pub fn has_only_fiscal_year(&self) -> bool {
        self.has_fiscal_date() && self.iter_fields().all(Field::is_fiscal_year)
    }

    /// Whether a serial can come again in a later period, as a pickup code does.
    pub fn repeats_across_periods(&self, cycle: Cycle) -> bool {
        cycle.reset != Reset::Never && !self.iter_fields().any(Field::is_year)
    }

    /// Whether two dates that render identically are always in one period. A date with no year
    /// repeats anyway, so it is treated as if it had the most suitable year field.
    pub(super) fn distinguishes_periods(&self, Cycle { reset, year_start }: Cycle) -> bool {
        let has_no_year = !self.iter_fields().any(Field::is_year);
        let starts_in_january = year_start == YearStart::JANUARY;
        let starts_with_a_month = year_start.day == 1;
        let shows_fiscal_year = self.iter_fields().any(Field::is_fiscal_year);
        let year =
            has_no_year || self.has_field(Field::Year) || (shows_fiscal_year && starts_in_january);
        let fiscal_year = has_no_year || shows_fiscal_year || (year && starts_in_january);

        let week = self.has_field(Field::Week) && (has_no_year || self.has_field(Field::WeekYear));
        let shows_month = self.has_field(Field::Month) || self.has_field(Field::MonthName);
        let day =
            self.has_field(Field::Day) || (self.has_field(Field::DayOfYear) && (year || week));
        let month = day || (shows_month && (year || week || (fiscal_year && starts_with_a_month)));
        let quarters_stay_in_a_year = starts_with_a_month && year_start.month % 3 == 1;
        let quarter = day
            || (month && starts_with_a_month)
            || (self.has_field(Field::Quarter)
                && (fiscal_year || month || week || (year && quarters_stay_in_a_year)));
        match reset {
            Reset::Never => true,
            Reset::Year => fiscal_year || quarter,
            Reset::Quarter => quarter,
            Reset::Month => month,
            Reset::Week => week || day,
            Reset::Day => day,
        }
    }

    /// The fields that decide the order of serials as text before the number does.
    fn iter_leading_fields(&self) -> impl Iterator<Item = Field> {
        self.0
            .iter()
            .take_while(|segment| **segment != Segment::Number)
            .filter_map(Segment::get_field)
    }

    /// Whether a serial of a later date is always greater as text.
    pub fn sorts_by_date(&self, year_start: YearStart) -> bool {
        // `{yy+543}` goes from 99 to 00 within this century.
        let wraps = |segment: &Segment| matches!(segment, Segment::Field(_, style) if style.is_short() && style.get_year_offset() != 0);
        if self.0.iter().any(wraps) {
            return false;
        }
        let counts_with_the_year = |field| match field {
            Field::FiscalYear | Field::NextFiscalYear | Field::Quarter => {
                year_start == YearStart::JANUARY
            }
            _ => matches!(field, Field::Year | Field::Month | Field::DayOfYear),
        };
        let mut sorted = Self(Vec::new());
        for field in self.iter_leading_fields() {
            let follows_in_order = match sorted.iter_fields().next() {
                None => field.is_year(),
                Some(Field::WeekYear) => matches!(field, Field::WeekYear | Field::Week),
                Some(_) if field == Field::Day => sorted.has_field(Field::Month),
                Some(year) if year.is_fiscal_year() && !counts_with_the_year(year) => {
                    field.is_fiscal_year() || field == Field::Quarter
                }
                Some(_) => counts_with_the_year(field),
            };
            if !follows_in_order {
                break;
            }
            sorted.0.push(Segment::Field(field, Style::FULL));
        }
        self.get_finest_period().is_none_or(|reset| {
            !sorted.0.is_empty() && sorted.distinguishes_periods(Cycle { reset, year_start })
        })
    }

    pub fn sorts_by_number(&self) -> bool {
        self.iter_leading_fields().next().is_none()
    }
}
