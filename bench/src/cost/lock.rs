//! Uncontended locks.

use super::{Fixture, Load, Row};
use crate::client::Expect::{Array, Integer, Is, Nil, Text};
use crate::client::Step;
use crate::client::resp::{OK, ONE};

const SET_NX: Step = ("SET $key $token NX PX 30000", OK);
const LUA_RELEASE: Step = ("@release 1 $key $token", ONE);
const TAKE_NEW: &[Step] = &[("SET $new $token NX PX 3600000", OK)];
const HELD: Fixture = Fixture::new("lock", &[("SET $key $token PX 3600000", OK)]);

pub const CYCLE: Load = Load::new(
    "LOCK.ACQUIRE, RELEASE",
    &[("LOCK.ACQUIRE $key 30s TOKEN $token $async", Text), ("LOCK.RELEASE $key $token", OK)],
);
pub const FENCED_LUA: Load =
    Load::new("fenced Lua lock", &[("@acquire 2 $key fence $token 30000", Integer), LUA_RELEASE]);
pub const OWNED_LUA: Load = Load::new(
    "fenced Lua lock, owner hash",
    &[("@acquire_owned 2 $key fence $token 30000", Integer), ("@release_owned 1 $key $token", ONE)],
);
pub const SET_AND_LUA: Load = Load::new("SET NX PX, Lua release", &[SET_NX, LUA_RELEASE]);
pub const SET_AND_DELEX: Load =
    Load::new("SET NX PX, DELEX", &[SET_NX, ("DELEX $key IFEQ $token", ONE)]).needing("DELEX");
pub const SET_AND_DEL: Load = Load::new("SET NX PX, unchecked DEL", &[SET_NX, ("DEL $key", ONE)]);

const READERS: Fixture =
    Fixture::new("readers", &[]).with_members(&[("LOCK.ACQUIRE $key 1m TOKEN $new SHARED", Text)]);
const PERMITTED: Fixture = Fixture::new("permits", &[])
    .with_members(&[("LOCK.ACQUIRE $key 1m TOKEN $new PERMITS 10000", Text)]);
const LUA_HOLDERS: Fixture = Fixture::new("sorted", &[])
    .with_members(&[("@acquire_share 2 $key fence $new 60000 0", Integer)]);
const RELEASE_SHARE: Step = ("LOCK.RELEASE $key $new", OK);
const LUA_RELEASE_SHARE: Step = ("@release_share 1 $key $new", ONE);

/// A cycle whose client is the last of `holders` holders, and its Lua equivalent.
pub const fn shared_cycle(holders: u64) -> [Load; 2] {
    const OURS: &[Step] =
        &[("LOCK.ACQUIRE $key 30s TOKEN $new SHARED $async", Text), RELEASE_SHARE];
    const LUA: &[Step] =
        &[("@acquire_share 2 $key fence $new 30000 0", Integer), LUA_RELEASE_SHARE];
    [
        Load::new("SHARED", OURS).on(READERS.with_member_count(holders - 1)),
        Load::lua(LUA).on(LUA_HOLDERS.with_member_count(holders - 1)),
    ]
}

/// Like [`shared_cycle`], with `PERMITS`.
pub const fn permit_cycle(holders: u64) -> [Load; 2] {
    const OURS: &[Step] =
        &[("LOCK.ACQUIRE $key 30s TOKEN $new PERMITS 10000 $async", Text), RELEASE_SHARE];
    const LUA: &[Step] =
        &[("@acquire_share 2 $key fence $new 30000 10000", Integer), LUA_RELEASE_SHARE];
    [
        Load::new("PERMITS", OURS).on(PERMITTED.with_member_count(holders - 1)),
        Load::lua(LUA).on(LUA_HOLDERS.with_member_count(holders - 1)),
    ]
}

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    &[
        Load::new("LOCK.ACQUIRE", &[("LOCK.ACQUIRE $new 1m TOKEN $token $async", Text)]),
        Load::lua(&[("@acquire 2 $new fence $token 3600000", Integer)]),
        Load::new("SET NX", TAKE_NEW),
    ],
    &[
        Load::new("LOCK.ACQUIRE, over a minute †", &[("LOCK.ACQUIRE $new 1h TOKEN $token $async", Text)]),
        Load::lua(&[("@acquire 2 $new fence $token 3600000", Integer)]),
    ],
    &[shared_cycle(2)[0].named("LOCK.ACQUIRE SHARED, RELEASE"), shared_cycle(2)[1]],
    &[permit_cycle(2)[0].named("LOCK.ACQUIRE PERMITS, RELEASE"), permit_cycle(2)[1]],
    &[
        Load::new("LOCK.ACQUIRE, RELEASE of three keys", &[
            ("LOCK.ACQUIRE $key 30s TOKEN $token $async ALSO $key:b ALSO $key:c", Text),
            ("LOCK.RELEASE $key $token ALSO $key:b ALSO $key:c", OK),
        ]),
        Load::lua(&[
            ("@acquire_all 4 $key $key:b $key:c fence $token 30000", Integer),
            ("@release_all 3 $key $key:b $key:c $token", Is("3")),
        ]),
    ],
    &[
        Load::new("LOCK.ACQUIRE, taken", &[("LOCK.ACQUIRE $key 1m TOKEN $other", Nil)]).on(HELD),
        Load::lua(&[("@acquire 2 $key fence $other 3600000", Nil)]).on(HELD),
        Load::new("SET NX", &[("SET $key $other NX PX 3600000", Nil)]).on(HELD),
    ],
    &[
        Load::new("LOCK.EXTEND", &[("LOCK.EXTEND $key $token 1m $async", OK)]).on(HELD),
        Load::lua(&[("@extend 1 $key $token 3600000", ONE)]).on(HELD),
        Load::new("SET IFEQ", &[("SET $key $token IFEQ $token PX 3600000", OK)]).on(HELD).needing("DELEX"),
    ],
    &[
        Load::new("LOCK.EXTEND, not the holder", &[("LOCK.EXTEND $key $other 1m", Nil)]).on(HELD),
        Load::lua(&[("@extend 1 $key $other 3600000", Nil)]).on(HELD),
    ],
    &[
        Load::new("LOCK.RELEASE", &[("LOCK.RELEASE $new $token", OK)]).after(TAKE_NEW),
        Load::lua(&[("@release 1 $new $token", ONE)]).after(TAKE_NEW),
        Load::requiring_command("DELEX", &[("DELEX $new IFEQ $token", ONE)]).after(TAKE_NEW),
    ],
    &[
        Load::new("LOCK.RELEASE, not the holder", &[("LOCK.RELEASE $key $other", Nil)]).on(HELD),
        Load::lua(&[("@release 1 $key $other", Nil)]).on(HELD),
        Load::requiring_command("DELEX", &[("DELEX $key IFEQ $other", Is("0"))]).on(HELD),
    ],
    &[
        Load::new("LOCK.INFO", &[("LOCK.INFO $key", Array)]).on(HELD),
        Load::lua(&[("@holder 1 $key", Array)]).on(HELD),
    ],
];
