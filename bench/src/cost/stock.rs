//! Flash sales. The Lua sale is a counter, a set of buyers and, where needed, a hash of orders.

use super::{Fixture, Load, Row};
use crate::client::Expect::{Array, Is, Nil, Text};
use crate::client::Step;
use crate::client::resp::{OK, ONE};

const RESERVE_NEW: Step = ("STOCK.RESERVE $key $who $new $async", OK);
const CONFIRM_NEW: Step = ("STOCK.CONFIRM $key $new $async", OK);
const BUY: Step = ("@buy 2 $key $key:buyers $who", Is("0"));
const LUA_OPEN: Step = ("SET $key 1000000000", OK);

const OPEN: Fixture = Fixture::new("sale", &[("STOCK.SET $key 1000000000", OK)]);
const LUA_SALE: Fixture = Fixture::new("sale-lua", &[LUA_OPEN]);
const GONE: Fixture = Fixture::new("gone", &[("STOCK.SET $key 0", OK)]);
const LUA_GONE: Fixture = Fixture::new("gone-lua", &[("SET $key 0", OK)]);
const HOLDING: Fixture = Fixture::new("hold", &[("STOCK.SET $key 1000000000 HOLD 1h", OK)]);
const UNLIMITED: Fixture = Fixture::new("many", &[("STOCK.SET $key 1000000000 LIMIT 0", OK)]);
const LISTED: Fixture = Fixture::new("list", OPEN.steps).with_members(&[RESERVE_NEW]);
const LUA_LISTED: Fixture =
    Fixture::new("list-lua", &[]).with_members(&[("HSET $key $new $who", ONE)]);
const LUA_HOLD: &[Step] = &[BUY, ("@order 1 $key:orders $new H $who", ONE)];
const LUA_SELL: &[Step] = &[BUY, ("@order 1 $key:orders $new S $who", ONE)];

pub const RESERVE: Load = Load::new("STOCK.RESERVE", &[RESERVE_NEW]).on(OPEN);
pub const LUA: Load = Load::lua(&[BUY]).on(LUA_SALE);
pub const RESERVE_HELD: Load = RESERVE.on(HOLDING);
pub const SOLD_OUT: Load =
    Load::new("STOCK.RESERVE", &[("STOCK.RESERVE $key $who $new", Nil)]).on(GONE);
pub const LUA_SOLD_OUT: Load = Load::lua(&[("@buy 2 $key $key:buyers $who", ONE)]).on(LUA_GONE);
pub const STREAMED: Load =
    Load::new("STOCK.RESERVE", &[("STOCK.RESERVE $key $who $new STREAM events $async", OK)])
        .on(OPEN);
pub const LUA_STREAMED: Load = Load::new(
    "Lua with XADD",
    &[("@buy_and_log 3 $key $key:buyers events-lua $who $new", Is("0"))],
)
.on(LUA_SALE);

const THREE: Fixture = Fixture::new(
    "cart",
    &[
        ("STOCK.SET $key 1000000000", OK),
        ("STOCK.SET $key:b 1000000000", OK),
        ("STOCK.SET $key:c 1000000000", OK),
    ],
);
const LUA_THREE: Fixture =
    Fixture::new("cart-lua", &[("MSET $key 1000000000 $key:b 1000000000 $key:c 1000000000", OK)]);
pub const CART: Load = Load::new(
    "STOCK.RESERVE, a cart of three",
    &[("STOCK.RESERVE $key $who $new $async ALSO $key:b 1 ALSO $key:c 1", OK)],
)
.on(THREE);
pub const LUA_CART: Load = Load::lua(&[(
    "@buy_cart 6 $key $key:buyers $key:b $key:b:buyers $key:c $key:c:buyers $who 1 1 1",
    Is("0"),
)])
.on(LUA_THREE);

pub const XADD: Load = Load::new(
    "XADD alone",
    &[("XADD events-alone * event reserve sale $key order $new buyer $who qty 1", Text)],
);

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    &[
        Load::new("STOCK.SET", &[("STOCK.SET $key $count", OK)]).on(OPEN),
        Load::new("SET", &[("SET $key $count", OK)]).on(LUA_SALE),
    ],
    &[RESERVE, LUA],
    &[CART, LUA_CART],
    &[STREAMED.named("STOCK.RESERVE STREAM"), LUA_STREAMED.named("Lua")],
    &[SOLD_OUT.named("STOCK.RESERVE, sold out"), LUA_SOLD_OUT],
    &[
        Load::new("STOCK.RESERVE WHY, over the limit", &[("STOCK.RESERVE $key $who $other WHY", Is("LIMIT"))])
            .on(OPEN).after(&[RESERVE_NEW]),
        Load::lua(&[("@buy 2 $key $key:buyers $who", Is("2"))]).on(LUA_SALE).after(&[BUY]),
    ],
    &[
        Load::new("STOCK.CONFIRM", &[CONFIRM_NEW]).on(HOLDING).after(&[RESERVE_NEW]),
        Load::lua(&[("@confirm 1 $key:orders $new", OK)]).on(LUA_SALE).after(LUA_HOLD),
    ],
    &[
        Load::new("STOCK.CONFIRM, unknown order", &[("STOCK.CONFIRM $key $new", Nil)]).on(HOLDING),
        Load::lua(&[("@confirm 1 $key:orders $new", Nil)]).on(LUA_SALE),
    ],
    &[
        Load::new("STOCK.CANCEL", &[("STOCK.CANCEL $key $new", OK)]).on(HOLDING).after(&[RESERVE_NEW]),
        Load::lua(&[("@cancel 3 $key $key:buyers $key:orders $new H", OK)]).on(LUA_SALE).after(LUA_HOLD),
    ],
    &[
        Load::new("STOCK.CANCEL REFUND", &[("STOCK.CANCEL $key $new REFUND $async", OK)]).on(OPEN).after(&[RESERVE_NEW]),
        Load::lua(&[("@cancel 3 $key $key:buyers $key:orders $new S", OK)]).on(LUA_SALE).after(LUA_SELL),
    ],
    &[
        Load::new("STOCK.CANCEL REFUND QTY", &[("STOCK.CANCEL $key $new REFUND QTY 1 REF $who $async", OK)])
            .on(UNLIMITED).after(&[("STOCK.RESERVE $key $who $new QTY 2 $async", OK)]),
        Load::lua(&[("@refund_part 3 $key $key:units $key:refunds $new $who 1", OK)])
            .on(LUA_SALE).after(&[("HSET $key:units $new 2", ONE)]),
    ],
    &[
        Load::new("STOCK.CANCEL, already sold", &[("STOCK.CANCEL $key $new", Nil)]).on(OPEN).after(&[RESERVE_NEW]),
        Load::lua(&[("@cancel 3 $key $key:buyers $key:orders $new H", Nil)]).on(LUA_SALE).after(LUA_SELL),
    ],
    &[
        Load::new("STOCK.GET", &[("STOCK.GET $key $new", Array)]).on(OPEN).after(&[RESERVE_NEW]),
        Load::new("HGET", &[("HGET $key:orders $new", Text)]).on(LUA_SALE).after(LUA_SELL),
    ],
    &[
        Load::new("STOCK.SCAN COUNT 100", &[("STOCK.SCAN $key 0 COUNT 100", Array)]).on(LISTED),
        Load::new("HSCAN", &[("HSCAN $key 0 COUNT 100", Array)]).on(LUA_LISTED),
    ],
    &[
        Load::new("STOCK.SCAN BUYER", &[("STOCK.SCAN $key 0 BUYER $who", Array)]).on(OPEN).after(&[RESERVE_NEW]),
        Load::new("HGETALL", &[("HGETALL $who", Array)]).after(&[("HSET $who $new 1", ONE)]),
    ],
    &[
        Load::new("STOCK.INFO", &[("STOCK.INFO $key", Array)]).on(OPEN),
        Load::lua(&[("@sale_info 2 $key $key:buyers", Array)]).on(LUA_SALE),
    ],
];
