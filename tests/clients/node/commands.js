// Series, IDs, jobs, stock and the cache.
import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { Redis } from "ioredis";
import { createClient } from "redis";
import { FullError, PendingError, RefusedError, Serialock } from "serialock";
import { admin, client, createKey, getInfo, serialock, TIMEOUT_MS, waitUntil } from "./support.js";

describe("serials and IDs", { concurrency: true }, () => {
  it("pass their options", async () => {
    const options = { format: "É{yyyy}-{n}", tz: "Asia/Shanghai", start: 5, keep: 60_000 };
    const series = serialock.series(createKey(), 2, options);
    assert.equal(await series.next(), "É2027-05");
    assert.deepEqual(await series.nextBatch(2), ["É2027-06", "É2027-07"]);
    assert.equal(await series.nextFor("order:1"), "É2027-08");
    assert.equal(await series.nextFor("order:1"), "É2027-08");
    assert.equal(await series.next({ date: Temporal.PlainDate.from("2026-12-31") }), "É2026-05");
    await series.seed("É2027-90", { margin: 9 });
    await assert.rejects(series.next(), FullError);
    await assert.rejects(serialock.series(createKey(), 99).next(), RefusedError);
  });

  it("are seeded once for concurrent callers", async (t) => {
    const seededBy = t.mock.fn(async () => "A0041");
    const series = serialock.series(createKey(), 4, { format: "A{n}", seededBy });
    const serials = await Promise.all([series.next(), series.next(), series.next()]);
    assert.deepEqual(new Set(serials), new Set(["A0142", "A0143", "A0144"]));
    assert.equal(seededBy.mock.callCount(), 1);
  });

  it("skip the margin after start if the table is empty", async () => {
    const options = { format: "{n}", start: 500, seededBy: () => null, margin: 10 };
    assert.equal(await serialock.series(createKey(), 0, options).next(), "510");
  });

  it("use the server's definition", async () => {
    const key = createKey();
    await admin.call("SERIAL.DEFINE", key, 3, "FORMAT", "D{n}", "SEEDED");
    assert.equal(await serialock.series(key, undefined, { seededBy: () => "D007" }).next(), "D108");
  });

  it("refuse a seed that may have been rounded", async () => {
    const rounded = Number(2n ** 57n + 1n);
    const series = serialock.series(createKey(), 0, { format: "{n}", seededBy: () => rounded });
    await assert.rejects(series.next(), TypeError);
    await assert.rejects(serialock.ids(createKey()).seed(rounded), TypeError);
  });

  it("keep the precision of an ID", async () => {
    const ids = serialock.ids(createKey(), { epoch: new Date("2020-01-01") });
    const first = await ids.next();
    await ids.seed(first + 1000n);
    const [second, third] = await ids.nextBatch(2);
    assert(first > 2n ** 59n && second > first + 1000n && third === second + 1n);
  });
});

describe("a job", { concurrency: true }, () => {
  it("is repeated after a failure, and not after a success", async () => {
    const [key, options] = [createKey(), { every: 86_400_000, attempts: 3 }];
    const failure = serialock.runOnce(key, options, () => Promise.reject(new RangeError()));
    await assert.rejects(failure, RangeError);
    assert.equal(await getInfo("JOB.INFO", key, "state"), "failed");
    const getTick = () => serialock.runOnce(key, options, ({ tick }) => tick);
    assert.deepEqual(await getTick(), { hasRun: true, value: new Date("2027-01-02") });
    assert.deepEqual(await getTick(), { hasRun: false });
    assert.equal(await getInfo("JOB.INFO", key, "state"), "done");
  });

  it("runs manually in spite of its delay", async () => {
    const key = createKey();
    const tryRun = async (options) => (await serialock.runOnce(key, options, () => {})).hasRun;
    assert(await tryRun({ delay: 3_600_000 }));
    assert(!(await tryRun({ delay: 3_600_000 })));
    assert(await tryRun({ manual: true }));
  });

  it("renews its lease", async () => {
    const key = createKey();
    const { hasRun } = await serialock.runOnce(key, { cron: "@daily", lease: 3000 }, async () => {
      const firstDeadline = await getInfo("JOB.INFO", key, "lease_until");
      await waitUntil(async () => (await getInfo("JOB.INFO", key, "lease_until")) > firstDeadline);
    });
    assert(hasRun);
  });
});

describe("stock", { concurrency: true }, () => {
  it("has typed outcomes", async () => {
    const key = createKey();
    const sale = serialock.sale(key, { limit: 3, hold: 300_000 });
    assert.equal(await sale.getCounts(), undefined);
    await sale.setTotal(4);
    assert.deepEqual(await sale.reserve("ann", "1", 3), { ok: true });
    assert((await sale.getOrder("1")).deadline > new Date("2027-01-02T10:05Z"));
    assert((await sale.extend("1", 3_600_000)).ok);
    assert.equal((await sale.getOrder("1")).deadline.getUTCHours(), 11);
    assert.deepEqual(await sale.reserve("ann", "2"), { ok: false, reason: "LIMIT", key });
    assert((await sale.confirm("1")).ok && (await sale.refundPart("1", 1, "return:1")).ok);
    assert.equal((await sale.cancel("1")).reason, "SOLD");
    const order = { buyer: "ann", quantity: 3, state: "sold", deadline: undefined, refunded: 1 };
    assert.deepEqual(await sale.getOrder("1"), order);
    assert.deepEqual(await sale.getCounts(), { total: 4, available: 2, held: 0, sold: 2 });
    assert((await sale.refund("1")).ok);
  });

  it("takes an integer as a name, unless it may have been rounded", async () => {
    const sale = serialock.sale(createKey());
    await sale.setTotal(2);
    assert((await sale.reserve(7, 81n)).ok);
    assert.equal((await sale.getOrder("81")).buyer, "7");
    await assert.rejects(sale.reserve("ann", 2 ** 53), TypeError);
    await assert.rejects(sale.reserve(undefined, "82"), TypeError);
  });

  it("names the sale of a cart that refused", async () => {
    const key = createKey();
    const tea = serialock.sale(`${key} tea`);
    const cup = serialock.sale(`${key} cup`, { opensAt: new Date("2030-01-01") });
    await Promise.all([tea.setTotal(1), cup.setTotal(1)]);
    const refusal = await serialock.cart([tea, cup].map((sale) => [sale, 1])).reserve("ann", "1");
    assert.deepEqual(refusal, { ok: false, reason: "EARLY", key: cup.key });
  });
});

describe("the cache", { concurrency: true }, () => {
  it("stores, peeks and invalidates", async () => {
    const [key, cache] = [createKey(), serialock.cache({ nullTtl: 5000 })];
    await cache.get(key, () => ({ title: "欢迎" }));
    assert.deepEqual(await cache.get(key, assert.fail), { title: "欢迎" });
    await cache.set(key, "");
    assert.equal(await cache.peek(key), "");
    await cache.invalidate(key);
    await cache.get(key, () => undefined);
    assert((await admin.pttl(key)) <= 5000);
  });

  it("frees the lease of a failed load", async () => {
    const [key, cache] = [createKey(), serialock.cache({ lease: 60_000, wait: 50 })];
    const load = () => cache.get(key, assert.fail);
    await assert.rejects(cache.get(key, load), PendingError);
    assert.equal(await cache.get(key, () => "loaded"), "loaded");
  });

  it("passes on a lease that reaches an aborted waiter", async () => {
    const [key, cache] = [createKey(), serialock.cache({ lease: 600_000, wait: TIMEOUT_MS })];
    const failedLoad = cache.get(key, async () => {
      const waiter = cache.get(key, assert.fail, { signal: AbortSignal.timeout(50) });
      await assert.rejects(waiter, { name: "TimeoutError" });
      throw new RangeError();
    });
    await assert.rejects(failedLoad, RangeError);
    assert.equal(await cache.get(key, () => "loaded"), "loaded");
  });
});

it("applies the client's keyPrefix", async (t) => {
  const isIoredis = process.env.REDIS_CLIENT === "ioredis";
  const options = { keyPrefix: "shop:" };
  const prefixed = client.isCluster ? client.duplicate([], options) : client.duplicate(options);
  if (!isIoredis) await prefixed.connect();
  t.after(() => (isIoredis ? prefixed.disconnect() : prefixed.destroy()));
  using own = new Serialock(prefixed);
  const key = createKey();
  await using _ = await own.acquire([key, `${key}b`]);
  assert.equal(await admin.exists(`shop:${key}`, `shop:${key}b`), 2);
});

if (process.env.REDIS_MODE === "plain") {
  it("uses the database that the client has selected", async (t) => {
    const isIoredis = process.env.REDIS_CLIENT === "ioredis";
    const url = `redis://${process.env.REDIS_HOST}:${process.env.REDIS_PORT}/3`;
    const selecting = isIoredis ? new Redis(url) : await createClient({ url }).connect();
    t.after(() => (isIoredis ? selecting.disconnect() : selecting.destroy()));
    await selecting.select(4);
    using own = new Serialock(selecting);
    const key = createKey();
    await using _ = await own.acquire(key);
    assert.equal(await selecting.exists(key), 1);
  });
}
