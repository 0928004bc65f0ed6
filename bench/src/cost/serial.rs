//! Serials and IDs, and the usual ways to make them.

use super::{Fixture, Load, Row};
use crate::client::Expect::{Array, Error, Integer, Text};
use crate::client::Step;
use crate::client::resp::{OK, ONE};

const NEXT_STEP: &[Step] = &[("SERIAL.NEXT $key 7", Text)];
const WIDE_STEP: &[Step] = &[("SERIAL.NEXT $key 12", Text)];
const FORMATTED_STEP: &[Step] =
    &[("SERIAL.NEXT $key 7 FORMAT PO-{yyyy}-{MM}-{dd}-{n} TZ America/New_York", Text)];
const LUA_STEP: &[Step] = &[("@serial 1 $key WT20270102", Text)];

const SERIALS: Fixture = Fixture::new("WT", WIDE_STEP);
const COUNTERS: Fixture = Fixture::new("WL", LUA_STEP);

pub const NEXT: Load = Load::new("SERIAL.NEXT", NEXT_STEP).on(SERIALS);
pub const FORMATTED: Load =
    Load::new("SERIAL.NEXT", FORMATTED_STEP).on(Fixture::new("PO", FORMATTED_STEP));
pub const LUA: Load = Load::lua(LUA_STEP).on(COUNTERS);
pub const LUA_ALWAYS_EXPIRE: Load =
    Load::new("Lua, EXPIRE on every call", &[("@serial_always_expire 1 $key WT20270102", Text)])
        .on(COUNTERS);
pub const INCR: Load = Load::new("INCR", &[("INCR $key", Integer)]).on(COUNTERS);
pub const INCREX: Load =
    Load::requiring_command("INCREX", &[("INCREX $key EX 172800 ENX", Array)]).on(COUNTERS);

const DEFINED_STEP: &[Step] = &[("SERIAL.NEXT $key", Text)];
const DEFINE_STEP: &[Step] =
    &[("SERIAL.DEFINE $key 12 FORMAT PO-{yyyy}-{MM}-{dd}-{n} TZ Etc/UTC", OK)];
const DEFINED_SETUP_STEPS: &[Step] = &[DEFINE_STEP[0], DEFINED_STEP[0]];
const DEFINED_SERIALS: Fixture = Fixture::new("defined", DEFINED_SETUP_STEPS);
pub const DEFINED: Load = Load::new("SERIAL.NEXT, defined", DEFINED_STEP).on(DEFINED_SERIALS);
const CHECKED_STEP: &[Step] = &[("SERIAL.NEXT $key 12 FORMAT {yyyy+543}{n}{luhn}", Text)];

const FULL_SERIAL: Fixture = Fixture::new("full", &[]).with_members(&[("SERIAL.SEED $key 9", OK)]);
const FULL_COUNTER: Fixture = Fixture::new("full-lua", &[]).with_members(&[("SET $key 9", OK)]);
const ID_STEP: &[Step] = &[("ID.NEXT $key", Text)];
const IDS: Fixture = Fixture::new("id", ID_STEP);
pub const ID_RANGE: Load =
    Load::new("ID.NEXT COUNT 100 RANGE", &[("ID.NEXT $key COUNT 100 RANGE", Text)]).on(IDS);
pub const LUA_ID_RANGE: Load = Load::lua(&[("@id 1 $key 100", Array)]).on(COUNTERS);

const FOR_NEW: &[Step] = &[("SERIAL.NEXT $key 12 FOR $new", Text)];
const LUA_FOR_NEW: &[Step] = &[("@serial_for 2 $key $key:names WT20270102 $new", Text)];
const TODAY: &[Step] = &[("SERIAL.NEXT $key 12 DATE $today", Text)];
const TOMORROW: &[Step] = &[("SERIAL.NEXT $key 12 DATE $tomorrow", Text)];
const FISCAL: &[Step] = &[("SERIAL.NEXT $key 12 FORMAT {FY}-{n} YEARSTART 04-01", Text)];
const NAMED: Fixture = Fixture::new("named", &[]).with_members(FOR_NEW);
const LUA_NAMED: Fixture = Fixture::new("named-lua", &[]).with_members(LUA_FOR_NEW);

/// Twelve digits, as some rows consume numbers in bulk. The zone is the fixture's, to stay on its
/// day.
#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    &[Load::new("SERIAL.NEXT", WIDE_STEP).on(SERIALS), LUA, INCREX],
    &[
        Load::new("SERIAL.NEXT FORMAT TZ", &[("SERIAL.NEXT $key 12 FORMAT PO-{yyyy}-{MM}-{dd}-{n} TZ Etc/UTC", Text)]).on(SERIALS),
        LUA,
    ],
    &[DEFINED, LUA],
    &[Load::new("SERIAL.NEXT, check digit", CHECKED_STEP).on(Fixture::new("checked", CHECKED_STEP)), LUA],
    &[
        Load::new("SERIAL.DEFINE, no change", DEFINE_STEP).on(DEFINED_SERIALS),
        Load::lua(&[("@seed 1 $key 1", OK)]).on(COUNTERS),
    ],
    &[
        Load::new("SERIAL.NEXT COUNT 100", &[("SERIAL.NEXT $key 12 COUNT 100", Array)]).on(SERIALS),
        Load::lua(&[("@serial_batch 1 $key WT20270102 100", Array)]).on(COUNTERS),
    ],
    &[Load::new("SERIAL.NEXT FOR †", FOR_NEW).on(SERIALS), Load::lua(LUA_FOR_NEW).on(COUNTERS)],
    &[
        Load::new("SERIAL.NEXT FOR, a resend", FOR_NEW).on(SERIALS).after(FOR_NEW),
        Load::lua(LUA_FOR_NEW).on(COUNTERS).after(LUA_FOR_NEW),
    ],
    &[Load::new("SERIAL.NEXT DATE, today", TODAY).on(Fixture::new("dated", TODAY)), LUA],
    &[Load::new("SERIAL.NEXT DATE, another day †", TOMORROW).on(Fixture::new("ahead", TOMORROW)), LUA],
    &[
        Load::new("SERIAL.NEXT YEARSTART", FISCAL).on(Fixture::new("fiscal", FISCAL)),
        LUA,
    ],
    &[
        Load::new("SERIAL.SCAN COUNT 100", &[("SERIAL.SCAN $key 0 COUNT 100", Array)]).on(NAMED),
        Load::new("HSCAN", &[("HSCAN $key:names 0 COUNT 100", Array)]).on(LUA_NAMED),
    ],
    &[
        Load::new("SERIAL.NEXT, FULL", &[("SERIAL.NEXT $key 1", Error("FULL"))]).on(FULL_SERIAL),
        Load::lua(&[("@serial_checked 1 $key WT", Error("FULL"))]).on(FULL_COUNTER),
    ],
    &[
        Load::new("SERIAL.NEXT, NOSEED", &[("SERIAL.NEXT $key 7 SEEDED", Error("NOSEED"))]),
        Load::lua(&[("@serial_checked 1 $key WT", Error("NOSEED"))]),
    ],
    &[
        Load::new("SERIAL.NEXT, bad argument", &[("SERIAL.NEXT $key 99", Error("ERR"))]),
        Load::new("INCRBY", &[("INCRBY $key x", Error("ERR"))]),
    ],
    &[
        Load::new("SERIAL.SEED, no change", &[("SERIAL.SEED $key 1", OK)]).on(SERIALS),
        Load::lua(&[("@seed 1 $key 1", OK)]).on(COUNTERS),
    ],
    &[
        Load::new("SERIAL.SEED, raising †", &[("SERIAL.SEED $key $count", OK)]).on(SERIALS),
        Load::lua(&[("@seed 1 $key $count", OK)]).on(COUNTERS),
    ],
    &[
        Load::new("SERIAL.INFO", &[("SERIAL.INFO $key", Array)]).on(SERIALS),
        Load::lua(&[("@holder 1 $key", Array)]).on(COUNTERS),
    ],
    &[
        Load::new("SERIAL.NEXT, first call †", &[("SERIAL.NEXT $new 7", Text)]),
        Load::lua(&[("@serial 1 $new WT20270102", Text)]),
    ],
    &[
        Load::new("SERIAL.FORGET †", &[("SERIAL.FORGET $new", OK)]).after(&[("SERIAL.NEXT $new 7", Text)]),
        Load::new("DEL", &[("DEL $new", ONE)]).after(&[("INCR $new", ONE)]),
    ],
    &[
        Load::new("ID.NEXT", ID_STEP).on(IDS),
        Load::lua(&[("@id 1 $key 1", Array)]).on(COUNTERS),
        INCREX,
    ],
    &[
        Load::new("ID.SEED, no change", &[("ID.SEED $key 0", OK)]).on(IDS),
        Load::lua(&[("@seed 1 $key 1", OK)]).on(COUNTERS),
    ],
    &[ID_RANGE, LUA_ID_RANGE],
    &[
        Load::new("ID.NEXT COUNT 100", &[("ID.NEXT $key COUNT 100", Array)]).on(IDS),
        Load::new("Lua, as a range", &[("@id 1 $key 100", Array)]).on(COUNTERS),
    ],
];
