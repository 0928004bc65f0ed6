//! Random histories of a shop with three sales.

use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::Index;

pub const KEYS: [&str; 3] = ["s", "t", "u"];

#[derive(Clone, Copy)]
pub struct Scale {
    pub histories: u32,
    pub steps: usize,
    /// The maximum number of calls in one step.
    pub burst: u32,
    /// The percentage of steps that are a [`Step::BulkReserve`].
    pub bulk_percent: u32,
    pub buyers: u32,
    pub total: i64,
}

#[derive(Clone, Debug)]
pub enum Step {
    Set(usize, Settings),
    /// Reserves orders with new IDs.
    NewOrders {
        count: u32,
        flags: Flags,
    },
    /// Thousands of new orders, in waves of `(count, pause)`. Then, after `wait`, when all, some or
    /// none of their holds have lapsed, a few more.
    BulkReserve {
        waves: Vec<(u32, i64)>,
        wait: i64,
        flags: Flags,
    },
    /// Calls on earlier order IDs, whether or not they were granted.
    ExistingOrders {
        verb: Verb,
        first: Index,
        count: u32,
        stride: usize,
        flags: Flags,
    },
    /// New orders are paid for, and then get each of these refunds.
    Refunds {
        count: u32,
        refunds: Vec<Verb>,
        flags: Flags,
    },
    Reap {
        sale: usize,
        count: usize,
        stream: bool,
    },
    Clock {
        delta_ms: i64,
    },
    Reload(Reload),
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub total: i64,
    pub limit: Option<i64>,
    pub hold: Option<i64>,
    /// `FROM` and `UNTIL`, relative to now; zero clears them.
    pub window: Option<(i64, i64)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Flags {
    pub why: bool,
    pub stream: bool,
    pub cart: Cart,
    /// Every call is sent twice, and the second must change nothing.
    pub resent: bool,
}

/// Which sales a call names.
#[derive(Clone, Copy, Debug)]
pub enum Cart {
    /// Those derived from the order's ID.
    Own,
    OwnReversed,
    /// Only the last of them.
    Part,
    EverySale,
}

#[derive(Clone, Copy, Debug)]
pub enum Verb {
    Reserve,
    ReserveAsAnotherBuyer,
    Confirm,
    Cancel,
    Refund,
    RefundPart { name: u8, qty: i64 },
}

#[derive(Clone, Copy, Debug)]
pub enum Reload {
    Rdb,
    Aof,
    RewrittenAof { preamble: bool },
    DumpAndRestore,
    Copy,
}

/// Times are mostly whole seconds, so that the clock often lands exactly on a deadline.
fn generate_time(seconds: std::ops::Range<i64>) -> impl Strategy<Value = i64> {
    (seconds, prop_oneof![8 => Just(0), 1 => Just(1), 1 => Just(999)])
        .prop_map(|(s, ms)| s * 1000 + ms)
}

fn generate_settings(scale: Scale) -> impl Strategy<Value = Settings> {
    let hold = prop_oneof![1 => Just(0), 6 => generate_time(1..12)];
    let window = prop_oneof![
        3 => Just((0, 0)),
        1 => (generate_time(-2..3), generate_time(1..20)).prop_map(|(from, length)| (from, from + length)),
    ];
    (
        scale.total / 8..scale.total,
        weighted(0.3, 0..7_i64),
        weighted(0.5, hold),
        weighted(0.4, window),
    )
        .prop_map(|(total, limit, hold, window)| Settings { total, limit, hold, window })
}

fn refund_part() -> impl Strategy<Value = Verb> {
    (0..3_u8, prop_oneof![3 => Just(1), 1 => 2..4_i64])
        .prop_map(|(name, qty)| Verb::RefundPart { name, qty })
}

pub fn generate_step(scale: Scale) -> impl Strategy<Value = Step> {
    let count = || prop_oneof![1..=scale.burst, 1..=scale.burst.div_ceil(20)];
    let flags = || {
        let cart = prop_oneof![
            12 => Just(Cart::Own),
            2 => Just(Cart::OwnReversed),
            1 => Just(Cart::Part),
            1 => Just(Cart::EverySale),
        ];
        (prop::bool::weighted(0.8), any::<bool>(), cart, prop::bool::weighted(0.2))
            .prop_map(|(why, stream, cart, resent)| Flags { why, stream, cart, resent })
    };
    let sale = || prop_oneof![2 => Just(0), 1 => 1..KEYS.len()];
    let verb = prop_oneof![
        4 => Just(Verb::Reserve),
        1 => Just(Verb::ReserveAsAnotherBuyer),
        6 => Just(Verb::Confirm),
        3 => Just(Verb::Cancel),
        2 => Just(Verb::Refund),
        3 => refund_part(),
    ];
    let reload = prop_oneof![
        3 => Just(Reload::Rdb),
        3 => Just(Reload::Aof),
        1 => any::<bool>().prop_map(|preamble| Reload::RewrittenAof { preamble }),
        2 => Just(Reload::DumpAndRestore),
        2 => Just(Reload::Copy),
    ];
    let bulk_reserve = (vec((100..400_u32, 0..100_i64), 15..30), generate_time(2..10), flags())
        .prop_map(|(waves, wait, flags)| Step::BulkReserve { waves, wait, flags });
    let ordinary = prop_oneof![
        10 => (sale(), generate_settings(scale)).prop_map(|(sale, settings)| Step::Set(sale, settings)),
        5 => (sale(), 1..=3 * scale.burst as usize, any::<bool>())
            .prop_map(|(sale, count, stream)| Step::Reap { sale, count, stream }),
        30 => (count(), flags()).prop_map(|(count, flags)| Step::NewOrders { count, flags }),
        50 => (verb, any::<Index>(), count(), 1..9_usize, flags())
            .prop_map(|(verb, first, count, stride, flags)| Step::ExistingOrders { verb, first, count, stride, flags }),
        8 => (count(), vec(prop_oneof![5 => refund_part(), 1 => Just(Verb::Refund)], 1..4), flags())
            .prop_map(|(count, refunds, flags)| Step::Refunds { count, refunds, flags }),
        14 => generate_time(0..4).prop_map(|delta_ms| Step::Clock { delta_ms }),
        1 => Just(Step::Clock { delta_ms: 3_600_000 }),
        3 => generate_time(-15..0).prop_map(|delta_ms| Step::Clock { delta_ms }),
        4 => reload.prop_map(Step::Reload),
    ];
    match scale.bulk_percent {
        0 => ordinary.boxed(),
        bulk_percent => {
            prop_oneof![100 - bulk_percent => ordinary, bulk_percent => bulk_reserve].boxed()
        }
    }
}
