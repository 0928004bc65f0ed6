//! The Lua scripts that the commands are compared with, each as short as its task allows.

use anyhow::{Context, Result};

pub fn get_source(name: &str) -> Result<&'static str> {
    let script = SCRIPTS.iter().find(|(known, _)| *known == name);
    Ok(script.with_context(|| format!("no script {name}"))?.1)
}

const SCRIPTS: &[(&str, &str)] = &[
    (
        "call",
        "return redis.pcall(ARGV[1], KEYS[1], unpack(ARGV, 2))",
    ),
    // The caller computes the date, so that is not part of the script's cost.
    (
        "serial",
        "local n = redis.call('INCR', KEYS[1])
         if n == 1 then redis.call('EXPIRE', KEYS[1], 172800) end
         return string.format('%s%07d', ARGV[1], n)",
    ),
    (
        "serial_always_expire",
        "local n = redis.call('INCR', KEYS[1])
         redis.call('EXPIRE', KEYS[1], '172800')
         return string.format('%s%07d', ARGV[1], n)",
    ),
    (
        "serial_batch",
        "local count, serials = tonumber(ARGV[2]), {}
         local last = redis.call('INCRBY', KEYS[1], ARGV[2])
         if last == count then redis.call('EXPIRE', KEYS[1], 172800) end
         for i = 1, count do serials[i] = string.format('%s%07d', ARGV[1], last - count + i) end
         return serials",
    ),
    (
        "serial_for",
        "local known = redis.call('HGET', KEYS[2], ARGV[2])
         if known then return known end
         local serial = string.format('%s%07d', ARGV[1], redis.call('INCR', KEYS[1]))
         redis.call('HSET', KEYS[2], ARGV[2], serial)
         return serial",
    ),
    (
        "serial_checked",
        "local last = redis.call('GET', KEYS[1])
         if not last then return redis.error_reply('NOSEED seed it first') end
         if tonumber(last) >= 9 then return redis.error_reply('FULL out of digits') end
         return string.format('%s%d', ARGV[1], redis.call('INCR', KEYS[1]))",
    ),
    (
        "seed",
        "if tonumber(redis.call('GET', KEYS[1]) or 0) < tonumber(ARGV[1]) then
           redis.call('SET', KEYS[1], ARGV[1], 'KEEPTTL')
         end
         return 'OK'",
    ),
    // Lua's numbers cannot hold 64 bits, so the caller joins the two halves.
    (
        "id",
        "local count = redis.call('INCRBY', KEYS[1], ARGV[1])
         if count == tonumber(ARGV[1]) then redis.call('EXPIRE', KEYS[1], 172800) end
         return {redis.call('TIME')[1], count}",
    ),
    (
        "acquire",
        "if redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2]) then
           return redis.call('INCR', KEYS[2])
         end
         return false",
    ),
    (
        "release",
        "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end
         return false",
    ),
    // The last key is the fence.
    (
        "acquire_all",
        "if redis.call('EXISTS', unpack(KEYS, 1, #KEYS - 1)) > 0 then return false end
         for i = 1, #KEYS - 1 do redis.call('SET', KEYS[i], ARGV[1], 'PX', ARGV[2]) end
         return redis.call('INCR', KEYS[#KEYS])",
    ),
    (
        "release_all",
        "for i = 1, #KEYS do
           if redis.call('GET', KEYS[i]) ~= ARGV[1] then return false end
         end
         return redis.call('DEL', unpack(KEYS))",
    ),
    // The form that client libraries use: a hash of the owner's hold count, so the lock is
    // re-entrant.
    (
        "acquire_owned",
        "if redis.call('EXISTS', KEYS[1]) == 1 and redis.call('HEXISTS', KEYS[1], ARGV[1]) == 0 then
           return false
         end
         redis.call('HINCRBY', KEYS[1], ARGV[1], '1')
         redis.call('PEXPIRE', KEYS[1], ARGV[2])
         return redis.call('INCR', KEYS[2])",
    ),
    (
        "release_owned",
        "if redis.call('HEXISTS', KEYS[1], ARGV[1]) == 0 then return false end
         if redis.call('HINCRBY', KEYS[1], ARGV[1], '-1') > 0 then return 0 end
         return redis.call('DEL', KEYS[1])",
    ),
    // A sorted set of tokens, scored by expiry time. A limit of 0 makes it a read lock.
    (
        "acquire_share",
        "local time = redis.call('TIME')
         local now = time[1] * 1000 + math.floor(time[2] / 1000)
         redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
         if ARGV[3] ~= '0' and redis.call('ZCARD', KEYS[1]) >= tonumber(ARGV[3]) then return false end
         redis.call('ZADD', KEYS[1], now + ARGV[2], ARGV[1])
         redis.call('PEXPIRE', KEYS[1], ARGV[2])
         return redis.call('INCR', KEYS[2])",
    ),
    (
        "release_share",
        "return redis.call('ZREM', KEYS[1], ARGV[1])",
    ),
    (
        "release_and_signal",
        "if redis.call('GET', KEYS[1]) ~= ARGV[1] then return false end
         if redis.call('LPUSH', KEYS[2], '1') > 1 then redis.call('LPOP', KEYS[2]) end
         return redis.call('DEL', KEYS[1])",
    ),
    (
        "extend",
        "if redis.call('GET', KEYS[1]) ~= ARGV[1] then return false end
         return redis.call('PEXPIRE', KEYS[1], ARGV[2])",
    ),
    (
        "holder",
        "return {redis.call('GET', KEYS[1]), redis.call('PTTL', KEYS[1])}",
    ),
    (
        "claim",
        "local now, every = redis.call('TIME')[1] * 1000, tonumber(ARGV[2])
         local tick = math.floor((now + 10000) / every) * every
         local run = redis.call('HMGET', KEYS[1], 'tick', 'token')
         if run[1] and tonumber(run[1]) >= tick then return run[2] == ARGV[1] and run[1] end
         tick = string.format('%d', tick)
         redis.call('HSET', KEYS[1], 'tick', tick, 'token', ARGV[1], 'state', 'running')
         return tick",
    ),
    (
        "job_extend",
        "if redis.call('HGET', KEYS[1], 'token') ~= ARGV[1] then return false end
         redis.call('HSET', KEYS[1], 'lease', redis.call('TIME')[1] * 1000 + ARGV[2])
         return 'OK'",
    ),
    (
        "job_finish",
        "if redis.call('HGET', KEYS[1], 'token') ~= ARGV[1] then return false end
         redis.call('HSET', KEYS[1], 'state', ARGV[2])
         return 'OK'",
    ),
    // The usual flash-sale script: 0 is sold, 1 sold out, 2 a repeat buyer.
    (
        "buy",
        "if tonumber(redis.call('GET', KEYS[1])) <= 0 then return 1 end
         if redis.call('SISMEMBER', KEYS[2], ARGV[1]) == 1 then return 2 end
         redis.call('DECR', KEYS[1])
         redis.call('SADD', KEYS[2], ARGV[1])
         return 0",
    ),
    (
        "buy_and_log",
        "if tonumber(redis.call('GET', KEYS[1])) <= 0 then return 1 end
         if redis.call('SISMEMBER', KEYS[2], ARGV[1]) == 1 then return 2 end
         redis.call('DECR', KEYS[1])
         redis.call('SADD', KEYS[2], ARGV[1])
         redis.call('XADD', KEYS[3], '*', 'event', 'reserve', 'sale', KEYS[1],
                    'order', ARGV[2], 'buyer', ARGV[1], 'qty', '1')
         return 0",
    ),
    // The same for a cart: KEYS alternate between a counter and its buyers, and ARGV is a buyer and
    // quantities.
    (
        "buy_cart",
        "for i = 1, #KEYS / 2 do
           if tonumber(redis.call('GET', KEYS[2 * i - 1])) < tonumber(ARGV[i + 1]) then return 1 end
           if redis.call('SISMEMBER', KEYS[2 * i], ARGV[1]) == 1 then return 2 end
         end
         for i = 1, #KEYS / 2 do
           redis.call('DECRBY', KEYS[2 * i - 1], ARGV[i + 1])
           redis.call('SADD', KEYS[2 * i], ARGV[1])
         end
         return 0",
    ),
    (
        "refund_part",
        "local left = tonumber(redis.call('HGET', KEYS[2], ARGV[1]))
         if not left or left < tonumber(ARGV[3]) then return false end
         if redis.call('SADD', KEYS[3], ARGV[1] .. ' ' .. ARGV[2]) == 0 then return 'OK' end
         redis.call('HINCRBY', KEYS[2], ARGV[1], '-' .. ARGV[3])
         redis.call('INCRBY', KEYS[1], ARGV[3])
         return 'OK'",
    ),
    // An order is a hash field: H (held), S (sold) or C (cancelled), then its buyer.
    (
        "order",
        "return redis.call('HSET', KEYS[1], ARGV[1], ARGV[2] .. ARGV[3])",
    ),
    (
        "confirm",
        "local order = redis.call('HGET', KEYS[1], ARGV[1])
         if not order or order:sub(1, 1) == 'C' then return false end
         redis.call('HSET', KEYS[1], ARGV[1], 'S' .. order:sub(2))
         return 'OK'",
    ),
    (
        "cancel",
        "local order = redis.call('HGET', KEYS[3], ARGV[1])
         if not order or order:sub(1, 1) ~= ARGV[2] then return false end
         redis.call('HSET', KEYS[3], ARGV[1], 'C')
         redis.call('SREM', KEYS[2], order:sub(2))
         redis.call('INCR', KEYS[1])
         return 'OK'",
    ),
    (
        "sale_info",
        "return {redis.call('GET', KEYS[1]), redis.call('SCARD', KEYS[2])}",
    ),
    (
        "lease",
        "local value = redis.call('GET', KEYS[1])
         if value then return value end
         if redis.call('SET', KEYS[2], ARGV[1], 'NX', 'PX', '3600000') then return false end
         return redis.error_reply('PENDING another caller is loading it')",
    ),
    (
        "fill",
        "if redis.call('GET', KEYS[2]) ~= ARGV[1] then return false end
         redis.call('DEL', KEYS[2])
         return redis.call('SET', KEYS[1], ARGV[3], 'PX', ARGV[2])",
    ),
];
