//! Clocks, zones, calendars and schedules. A parser's error is a phrase that follows the quoted
//! input in a message.

pub mod calendar;
pub mod clock;
pub mod cron;
pub mod cron_field;
pub mod duration;
pub mod instant;
pub mod zone;
