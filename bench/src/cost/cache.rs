//! Cache reads and fills. The Lua cache keeps its lease in a second key.

use super::{Fixture, Load, Row};
use crate::client::Expect::{Error, Nil, Value, Values};
use crate::client::Step;
use crate::client::resp::{OK, ONE};

const MISS: &[Step] = &[("CACHE.GET $new $token LEASE 1h", Nil)];
const LUA_MISS: &[Step] = &[("@lease 2 $new $new:lease $token", Nil)];
const ENTRIES: Fixture = Fixture::new(
    "page",
    &[("CACHE.GET $key $token", Nil), ("CACHE.FILL $key $token 1h $value", OK)],
);
const STRINGS: Fixture = Fixture::new("text", &[("SET $key $value EX 3600", OK)]);

pub const HIT: Load = Load::new("CACHE.GET", &[("CACHE.GET $key $other", Value)]).on(ENTRIES);
pub const GET: Load = Load::new("GET", &[("GET $key", Value)]).on(STRINGS);
pub const LUA_HIT: Load = Load::lua(&[("@lease 2 $key $key:lease $other", Value)]).on(STRINGS);

/// The 100 keys of a fixture that has so many.
macro_rules! hundred_keys {
    ($prefix:literal) => { hundred_keys!($prefix, 0 1 2 3 4 5 6 7 8 9) };
    ($prefix:literal, $($tens:literal)*) => { concat!($(hundred_keys!($prefix, $tens; 0 1 2 3 4 5 6 7 8 9)),*) };
    ($prefix:literal, $tens:literal; $($ones:literal)*) => { concat!($(" ", $prefix, ":0000", $tens, $ones),*) };
}

pub const PEEK_100: Load =
    Load::new("CACHE.PEEK", &[(concat!("CACHE.PEEK", hundred_keys!("page")), Values)]).on(ENTRIES);
pub const MGET_100: Load =
    Load::new("MGET", &[(concat!("MGET", hundred_keys!("text")), Values)]).on(STRINGS);

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    &[HIT.named("CACHE.GET, hit"), LUA_HIT, GET],
    &[
        Load::new("CACHE.PEEK", &[("CACHE.PEEK $key", Values)]).on(ENTRIES),
        Load::new("MGET", &[("MGET $key", Values)]).on(STRINGS),
    ],
    &[
        Load::new("CACHE.SET", &[("CACHE.SET $key 1h $value", OK)]).on(ENTRIES),
        Load::new("SET EX", STRINGS.steps).on(STRINGS),
    ],
    &[Load::new("CACHE.GET, miss", MISS), Load::lua(LUA_MISS)],
    &[
        Load::new("CACHE.GET, PENDING", &[("CACHE.GET $new $other", Error("PENDING"))]).after(MISS),
        Load::lua(&[("@lease 2 $new $new:lease $other", Error("PENDING"))]).after(LUA_MISS),
    ],
    &[
        Load::new("CACHE.FILL", &[("CACHE.FILL $new $token 1h $value", OK)]).after(MISS),
        Load::lua(&[("@fill 2 $new $new:lease $token 3600000 $value", OK)]).after(LUA_MISS),
    ],
    &[
        Load::new("CACHE.FILL, no lease", &[("CACHE.FILL $key $other 1h $value", Nil)]).on(ENTRIES),
        Load::lua(&[("@fill 2 $key $key:lease $other 3600000 $value", Nil)]).on(STRINGS),
    ],
    &[
        Load::new("CACHE.ABORT", &[("CACHE.ABORT $new $token", OK)]).after(MISS),
        Load::lua(&[("@release 1 $new:lease $token", ONE)]).after(LUA_MISS),
        Load::requiring_command("DELEX", &[("DELEX $new:lease IFEQ $token", ONE)]).after(LUA_MISS),
    ],
];
