//! This process's position in one period's reservation, and the size of the next reservation.

use std::hint::cold_path;

use super::kind::CounterKind;
use crate::commands::serial::seed::list::{Seed, SeedTime};
use crate::request::{Error, Result};
use crate::time::calendar::{Calendar, Cycle, Day};
use crate::time::clock::{Uptime, WallTime};

const MIN_STEP: u64 = 32;
/// Gaps between IDs are harmless, and 2^32 IDs a day allow for 400,000 lost reservations of this
/// size.
const MIN_ID_STEP: u64 = 10_000;
const MAX_STEP: u64 = 100_000_000;
/// How long a reservation should last. Half of it outlasts the grace period of a silent replica.
const TARGET_RESERVATION_MS: u64 = 60_000;
/// Limits the growth of the step, since a short burst does not predict the next minute.
const MAX_GROWTH_FACTOR: u64 = 16;
/// At any request rate, half of a reservation must cover the next call's `COUNT`.
const MIN_CALLS_PER_RESERVATION: u64 = 4;

/// The numbers that one call requests.
#[derive(Clone, Copy)]
pub struct AllocationRequest {
    pub calendar: Calendar,
    pub period: Day,
    pub count: u64,
    pub start: u64,
    /// The exclusive upper limit of the numbers.
    pub upper_bound: u64,
    /// How many numbers the width holds.
    pub capacity: u64,
    /// The width grows with the number.
    pub can_grow: bool,
    pub kind: CounterKind,
    pub requires_seed: bool,
    /// The period is that of a `DATE`.
    pub is_dated: bool,
    pub full_message: &'static str,
}

impl AllocationRequest {
    /// Whether `DATE` is in a period other than the one that contains `now`.
    pub fn is_outside_current_period(&self, now: WallTime) -> bool {
        self.is_dated && self.period != self.calendar.period_at(now.0)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Cursor {
    pub next: u64,
    /// Numbers below this are reserved on the disk and on the replicas.
    pub durable_ceiling: u64,
    /// Numbers below this are reserved, but the reservation may not be durable yet.
    pub ceiling: u64,
    pub period: Day,
    pub cycle: Cycle,
    /// The kind of the latest request, which seeds are validated against.
    pub kind: CounterKind,
    /// False after a seed, until a request has applied the seeds with its calendar.
    pub has_applied_seeds: bool,
    /// The end of `period` in the calendar of the request that created the cursor, in Unix minutes.
    period_end_minutes: u32,
    step: u32,
    /// Milliseconds of uptime, wrapping.
    reserved_at_ms: u32,
}

impl Cursor {
    /// `next` is the ceiling itself, unless the numbers between are known to be unused.
    pub fn new(request: &AllocationRequest, next: u64, ceiling: u64) -> Self {
        Self {
            next,
            durable_ceiling: ceiling,
            ceiling,
            period: request.period,
            cycle: request.calendar.cycle,
            kind: request.kind,
            has_applied_seeds: false,
            period_end_minutes: request
                .calendar
                .period_end_ms(request.period)
                .map_or(u32::MAX, |end| (end / 60_000) as u32),
            step: 0,
            reserved_at_ms: 0,
        }
    }

    /// Whether `seed` certainly belongs to `period` and has a floor of at most `next`.
    pub fn is_past_seed(&self, seed: Seed, calendar: &Calendar) -> bool {
        let is_after_period = matches!(seed.time, SeedTime::At(instant) if instant / 60_000 >= self.period_end_minutes.into());
        !is_after_period && seed.get_period(calendar) == self.period && seed.floor <= self.next
    }

    pub fn apply_seed_floor(&mut self, floor: u64) {
        if floor > self.next.max(self.ceiling) {
            // A jump is not traffic, and must not make the next reservation larger.
            self.step = 0;
        }
        self.next = self.next.max(floor);
        self.has_applied_seeds = true;
    }

    /// Returns the exclusive end of the range that `request` would get, or `FULL`.
    pub fn get_range_end(&self, request: &AllocationRequest) -> Result<u64> {
        Some(self.next.max(request.start) + request.count)
            .filter(|end| *end <= request.upper_bound)
            .ok_or_else(|| Error::Full(request.full_message.into()))
    }

    /// Returns the first requested number, if the whole range is below `durable_ceiling`.
    #[inline(always)]
    pub fn allocate(&mut self, request: &AllocationRequest) -> Option<u64> {
        let is_current = self.has_applied_seeds
            && self.period == request.period
            && self.cycle == request.calendar.cycle
            && self.kind.is_id() == request.kind.is_id();
        let first = self.next.max(request.start);
        let end = first + request.count;
        if !is_current || end > self.durable_ceiling.min(request.upper_bound) {
            cold_path();
            return None;
        }
        (self.next, self.kind) = (end, request.kind);
        Some(first)
    }

    pub fn needs_reservation(&self, request: &AllocationRequest) -> bool {
        self.ceiling.saturating_sub(self.next) <= u64::from(self.step / 2)
            && self.ceiling < request.upper_bound
    }

    /// Raises `ceiling` to cover `request` and about one more minute of traffic. Returns the age of
    /// the previous reservation in milliseconds, which estimates how long its second half will
    /// last.
    pub fn extend_reservation(&mut self, request: &AllocationRequest, now: Uptime) -> u64 {
        let (first, step) = (self.next.max(request.start), u64::from(self.step));
        let elapsed_ms =
            if step == 0 { 0 } else { u64::from((now.0 as u32).wrapping_sub(self.reserved_at_ms)) };
        let used = (first + step).saturating_sub(self.ceiling).min(step);
        let min_step = if request.kind == CounterKind::Id { MIN_ID_STEP } else { MIN_STEP };
        let target_step = (used * TARGET_RESERVATION_MS / elapsed_ms.max(1))
            .min(step * MAX_GROWTH_FACTOR)
            .clamp(min_step.max(MIN_CALLS_PER_RESERVATION * request.count), MAX_STEP);
        let capacity =
            if request.can_grow { request.capacity.max(first) } else { request.capacity };
        let step = target_step.min(capacity / 100).max(1);
        self.ceiling = self.ceiling.max((first + step.max(request.count)).min(request.upper_bound));
        (self.step, self.reserved_at_ms) = (step as u32, now.0 as u32);
        elapsed_ms
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::calendar::Reset;
    use crate::time::zone::Zone;

    fn create_request(capacity: u64) -> AllocationRequest {
        let calendar = Calendar::with_midnight_start(Zone::UTC, Reset::Never);
        AllocationRequest {
            calendar,
            period: 0,
            count: 1,
            start: 1,
            upper_bound: capacity + 1,
            capacity,
            can_grow: false,
            kind: CounterKind::Serial { width: 7, is_bounded: true },
            requires_seed: false,
            is_dated: false,
            full_message: "",
        }
    }

    /// Issues `calls` numbers, `gap_ms` apart, and returns the largest gap that a crash could have
    /// caused.
    fn measure_max_gap(request: AllocationRequest, calls: u64, gap_ms: f64) -> u64 {
        let mut cursor = Cursor::new(&request, 0, 0);
        cursor.apply_seed_floor(0);
        let gaps = (1..=calls).map(|call| {
            if cursor.needs_reservation(&request) {
                cursor.extend_reservation(&request, Uptime((call as f64 * gap_ms) as i64));
                cursor.durable_ceiling = cursor.ceiling;
            }
            assert_eq!(cursor.allocate(&request), Some(call));
            cursor.ceiling - call
        });
        gaps.max().unwrap()
    }

    #[test]
    fn a_reservation_covers_one_minute_of_traffic_within_its_limits() {
        assert_eq!(measure_max_gap(create_request(9_999_999), 1000, 60_000.0), 32);
        assert!((5900..6100).contains(&measure_max_gap(create_request(9_999_999), 50_000, 10.0)));
        assert_eq!(measure_max_gap(create_request(9_999_999), 500_000, 0.001), 99_999);
        assert_eq!(measure_max_gap(create_request(99), 99, 1.0), 1);
    }

    #[test]
    fn a_slow_key_for_ids_reserves_more() {
        let request = AllocationRequest { kind: CounterKind::Id, ..create_request(1 << 32) };
        assert_eq!(measure_max_gap(request, 1000, 60_000.0), 10_000);
    }

    #[test]
    fn a_slow_key_that_takes_batches_always_has_the_next_one_reserved() {
        let request = AllocationRequest { count: 100, ..create_request(9_999_999) };
        let mut cursor = Cursor::new(&request, 0, 0);
        cursor.apply_seed_floor(0);
        for hour in 0..20 {
            if cursor.needs_reservation(&request) {
                cursor.extend_reservation(&request, Uptime(hour * 3_600_000));
                cursor.durable_ceiling = cursor.ceiling;
            }
            assert!(
                cursor.allocate(&request).is_some()
                    && cursor.next + request.count <= cursor.durable_ceiling
            );
        }
    }

    #[test]
    fn no_number_past_the_durable_ceiling_or_the_width_is_allocated() {
        let (request, mut cursor) = (
            AllocationRequest { count: 3, ..create_request(9) },
            Cursor::new(&create_request(9), 0, 0),
        );
        cursor.apply_seed_floor(5);
        cursor.extend_reservation(&request, Uptime(0));
        assert_eq!(cursor.allocate(&request), None);
        cursor.durable_ceiling = cursor.ceiling;
        assert_eq!(cursor.allocate(&request), Some(5));
        assert!(cursor.get_range_end(&request).is_err());
    }
}
