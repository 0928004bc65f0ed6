//! The options of a `SERIAL.NEXT` call, parsed and resolved for the current time.

use std::ops::Range;
use std::rc::Rc;

use chrono::NaiveDate;

use super::counter::cursor::AllocationRequest;
use super::counter::record::NUMBER_UPPER_BOUND;
use super::definition::options::{Numbering, Overflow, SeriesOptions, check_serial_length};
use super::format::Template;
use crate::request::args::MAX_COUNT;
use crate::request::{Arg, Call, Result, Text};
use crate::time::calendar::{BusinessTime, Calendar};
use crate::time::zone::Zone;
use crate::{invalid, replication};

pub const OPTION_COUNT: usize = 13;

/// A key's definition and a call's options, parsed once for all the calls that repeat them.
pub struct Plan {
    pub options: SeriesOptions,
    count: Option<u64>,
    resolved_plan: Option<Rc<ResolvedPlan>>,
    /// The value of `serialock.timezone` that `resolved_plan` is for.
    default_zone: Option<Zone>,
}

/// A plan resolved for one second, so that calls do no calendar arithmetic.
pub struct ResolvedPlan {
    /// Unix milliseconds. The range is one millisecond long if the format has `SSS`.
    valid_range_ms: Range<i64>,
    pub request: AllocationRequest,
    template: Template,
    numbering: Numbering,
    pub is_array: bool,
}

impl ResolvedPlan {
    #[inline(always)]
    pub fn check_length(&self, key_name: Arg) -> Result<()> {
        check_serial_length(self.template.get_fixed_length(key_name.bytes))
    }

    #[inline]
    pub fn create_renderer(&self, key_name: Arg) -> impl Fn(u64, &mut Text) {
        let Self { template, numbering, .. } = self;
        #[inline(always)]
        move |number, text| {
            template.render(key_name.bytes, numbering.apply_overflow(number), numbering.width, text)
        }
    }
}

impl Plan {
    /// `definition` has the encoded arguments of the key's definition, or is empty.
    pub fn parse(call: &Call, definition: &[u8]) -> Result<Self> {
        let [
            width,
            format,
            reset,
            zone,
            day_start,
            start,
            overflow,
            count,
            seeded,
            _,
            year_start,
            document,
            keep,
        ] = call.parse_options()?;
        if document.is_some() && count.is_some() {
            return Err(invalid!("FOR names one document, so it cannot be given with COUNT"));
        } else if document.is_none() && keep.is_some() {
            return Err(invalid!("KEEP says how long a name is kept, so it needs FOR"));
        }
        let arguments = [
            width, format, reset, zone, day_start, start, overflow, year_start, keep, seeded, None,
        ];
        let options = if !definition.is_empty() {
            let options = SeriesOptions::decode(definition)?;
            options.check_call(call, &arguments)?;
            options
        } else if width.is_some() {
            SeriesOptions::parse(&arguments)?
        } else {
            // The definition may be on its way from another server.
            replication::check_records(call)?;
            return Err(invalid!(
                "width is missing, and the key has no definition: pass a width after the key, or send SERIAL.DEFINE first"
            ));
        };
        if options.is_gapless && document.is_none() {
            return Err(invalid!(
                "the key is defined as GAPLESS, so each call must name its document: add FOR"
            ));
        }
        let count = count.map(|count| count.parse_integer(1..=MAX_COUNT)).transpose()?;
        Ok(Self { options, count, resolved_plan: None, default_zone: None })
    }

    #[inline(always)]
    pub fn resolve_current(&mut self, call: &Call) -> Result<Rc<ResolvedPlan>> {
        match &self.resolved_plan {
            Some(resolved_plan)
                if resolved_plan.valid_range_ms.contains(&call.now().0)
                    && self.default_zone == call.request.default_zone.get() =>
            {
                Ok(resolved_plan.clone())
            }
            _ => self.replace_resolved_plan(call),
        }
    }

    #[cold]
    fn replace_resolved_plan(&mut self, call: &Call) -> Result<Rc<ResolvedPlan>> {
        let resolved_plan = self.resolve_at(self.options.get_calendar(call)?, call.now().0, None);
        self.default_zone = call.request.default_zone.get();
        Ok(self.resolved_plan.insert(Rc::new(resolved_plan)).clone())
    }

    pub fn resolve_at(
        &self,
        calendar: Calendar,
        unix_ms: i64,
        date: Option<NaiveDate>,
    ) -> ResolvedPlan {
        let SeriesOptions { ref format, numbering, requires_seed, .. } = self.options;
        let (now, resolution) = (calendar.business_time_at(unix_ms), format.get_resolution_ms());
        let moment = BusinessTime { date: date.unwrap_or(now.date), ..now };
        let starts_at = unix_ms - unix_ms.rem_euclid(resolution);
        let kind = numbering.get_kind();
        let (upper_bound, full_message) = match kind.get_limit() {
            Some(limit) => (
                limit,
                "the width has too few numbers left in this period: use a larger width, or OVERFLOW GROW",
            ),
            None => (NUMBER_UPPER_BOUND, "the counter would reach 2^63: use another key"),
        };
        let request = AllocationRequest {
            calendar,
            period: calendar.cycle.period_of(moment.date),
            count: self.count.unwrap_or(1),
            start: numbering.start,
            upper_bound,
            capacity: numbering.width_limit - 1,
            can_grow: numbering.overflow == Overflow::Grow,
            kind,
            requires_seed,
            is_dated: date.is_some(),
            full_message,
        };
        ResolvedPlan {
            valid_range_ms: starts_at..starts_at + resolution,
            request,
            template: format.create_template(moment),
            numbering,
            is_array: self.count.is_some(),
        }
    }
}
