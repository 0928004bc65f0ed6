//! The keyspace events of serials and IDs.

use crate::request::Notification;

pub static ISSUED: Notification = Notification::new(c"serial.next");
pub static DEFINED: Notification = Notification::new(c"serial.define");
pub static SEEDED: Notification = Notification::new(c"serial.seed");
pub static FORGOTTEN: Notification = Notification::new(c"serial.forget");
pub static ID_ISSUED: Notification = Notification::new(c"id.next");
pub static ID_SEEDED: Notification = Notification::new(c"id.seed");
