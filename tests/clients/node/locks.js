import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:net";
import { hostname } from "node:os";
import { describe, it } from "node:test";
import { setImmediate } from "node:timers/promises";
import { Redis } from "ioredis";
import { LockLostError, LockTimeoutError, Serialock } from "serialock";
import { admin, client, createKey, getInfo, serialock, TIMEOUT_MS, waitUntil } from "./support.js";

const waitForWaiters = (key, count) =>
  waitUntil(async () => (await getInfo("LOCK.INFO", key, "waiters")) === count);

describe("a lock", { concurrency: true }, () => {
  it("excludes others, and its fences rise", async () => {
    const key = createKey();
    const first = await serialock.acquire(key);
    const token = await getInfo("LOCK.INFO", key, "token");
    assert(token.startsWith(`${hostname()}:${process.pid}:`));
    assert.equal(await serialock.tryAcquire(key), undefined);
    await assert.rejects(serialock.acquire(key, { wait: 50 }), LockTimeoutError);
    await first.release();
    await first.release();
    await using second = await serialock.acquire(key, { wait: 0 });
    assert(!first.isHeld && second.isHeld && second.fence > first.fence);
  });

  it("can be shared, counted, or on several keys", async () => {
    for (const mode of [{ shared: true }, { permits: 2 }]) {
      const key = createKey();
      await using _first = await serialock.acquire(key, mode);
      await using _second = await serialock.acquire(key, mode);
      assert.equal(await serialock.tryAcquire(key, mode.shared ? {} : mode), undefined);
    }
    const key = createKey();
    const lock = await serialock.acquire([key, `${key}b`, key]);
    assert.equal(await serialock.tryAcquire(`${key}b`), undefined);
    await lock.release();
    assert.equal(await admin.exists(key, `${key}b`), 0);
  });

  it("serves waiters in order", async () => {
    const [key, order] = [createKey(), []];
    const lock = await serialock.acquire(key);
    const numbers = [...Array(200).keys()];
    const waiters = numbers.map(async (number) => {
      await using _ = await serialock.acquire(key, { wait: TIMEOUT_MS });
      order.push(number);
    });
    await waitForWaiters(key, 200);
    await lock.release();
    await Promise.all(waiters);
    assert.deepEqual(order, numbers);
  });

  it("is renewed until a renewal is refused", async () => {
    const key = createKey();
    const lock = await serialock.acquire(key, { ttl: Temporal.Duration.from({ seconds: 3 }) });
    const firstDeadline = await admin.pexpiretime(key);
    await waitUntil(async () => (await admin.pexpiretime(key)) > firstDeadline);
    await admin.set(key, "another holder");
    await waitUntil(() => lock.signal.aborted);
    assert(lock.signal.reason instanceof LockLostError && !lock.isHeld);
    await assert.rejects(lock.release(), LockLostError);
    assert.equal(await admin.get(key), "another holder");
  });

  it("reports at its release a loss that no renewal has seen", async () => {
    const key = createKey();
    const lock = await serialock.acquire(key);
    await admin.del(key);
    await assert.rejects(lock.release(), LockLostError);
  });

  it("ends at maxHold", async () => {
    const key = createKey();
    const lock = await serialock.acquire(key, { maxHold: 300 });
    await waitUntil(() => lock.signal.aborted);
    await using _ = await serialock.acquire(key);
  });

  it("removes an aborted waiter from the queue", async () => {
    const [key, controller] = [createKey(), new AbortController()];
    await using _ = await serialock.acquire(key);
    const waiter = serialock.acquire(key, { wait: TIMEOUT_MS, signal: controller.signal });
    await waitForWaiters(key, 1);
    controller.abort(new Error("the request ended"));
    await assert.rejects(waiter, /the request ended/);
    await waitForWaiters(key, 0);
  });

  it("does not delay an abort until the withdrawal has failed", async (t) => {
    const server = createServer((socket) => socket.destroy()).listen(0, "127.0.0.1");
    await once(server, "listening");
    t.after(() => server.close());
    const { port } = server.address();
    using own = new Serialock(new Redis({ host: "127.0.0.1", port, lazyConnect: true }));
    const [key, warnings] = [createKey(), []];
    process.on("warning", ({ message }) => warnings.push(message));
    const request = own.acquire(key, { signal: AbortSignal.timeout(10) });
    await assert.rejects(request, { name: "TimeoutError" });
    await setImmediate();
    assert(!warnings.some((message) => message.includes(key)));
  });

  it("is not left behind by an abort at any step", async () => {
    const key = createKey();
    for (let stepCount = 0; stepCount < 20; stepCount++) {
      const controller = new AbortController();
      const options = { ttl: 600_000, signal: controller.signal };
      const request = serialock.acquire(key, options).catch(() => {});
      for (let step = 0; step < stepCount; step++) await setImmediate();
      controller.abort();
      await (await request)?.release();
      await waitUntil(async () => (await admin.exists(key)) === 0);
    }
  });

  it("is lost and no longer renewed after close", async () => {
    const [key, own] = [createKey(), new Serialock(client)];
    const lock = await own.acquire(key, { ttl: 600 });
    own.close();
    assert(lock.signal.aborted);
    await waitUntil(async () => (await admin.exists(key)) === 0);
  });

  it("refuses invalid options", async () => {
    await assert.rejects(serialock.acquire("k", { timeout: 1 }), /unknown option "timeout"/);
    await assert.rejects(serialock.acquire("k", { ttl: 30 }), /ttl must be at least 300 ms/);
    await assert.rejects(serialock.acquire("k", { ttl: "30s" }), /expected milliseconds/);
    await assert.rejects(serialock.acquire(undefined), /expected a string .* got undefined/);
  });
});
