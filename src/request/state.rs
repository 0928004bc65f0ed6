//! The state that handlers share: the default time zone, and the counts of notifications.

use std::cell::{Cell, RefCell};
use std::ffi::CStr;
use std::hint::cold_path;
use std::ptr;

use crate::time::zone::Zone;

/// A kind of change: the name of its keyspace notification, and of its counter in `INFO`.
pub struct Notification {
    pub name: &'static CStr,
}

impl Notification {
    pub const fn new(name: &'static CStr) -> Self {
        Self { name }
    }
}

#[derive(Default)]
pub struct RequestState {
    /// `None` is the system's zone. If that is missing, only the calls that need it fail.
    pub default_zone: Cell<Option<Zone>>,
    /// By the address of the name. It has only the few notifications that have been raised.
    notification_counts: RefCell<Vec<(&'static CStr, u64)>>,
}

impl RequestState {
    #[inline(always)]
    pub fn count_notifications(&self, notification: &Notification, added_count: u64) {
        let mut counts = self.notification_counts.borrow_mut();
        match counts.iter_mut().find(|(name, _)| ptr::addr_eq(*name, notification.name)) {
            Some((_, count)) => *count += added_count,
            None => {
                cold_path();
                counts.push((notification.name, added_count))
            }
        }
    }

    pub fn get_notification_count(&self, notification: &Notification) -> u64 {
        let counts = self.notification_counts.borrow();
        counts.iter().filter(|(name, _)| *name == notification.name).map(|(_, count)| count).sum()
    }
}
