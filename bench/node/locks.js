// Times the Node package's lock and the package `redlock`, each at its defaults.
// redlock always runs on ioredis, because it does not support the current node-redis.
//
// Usage: locks.js ioredis|node-redis PORT SECONDS ROUNDS
// Prints `result|library|workload|cycles a second|longest wait in ms` for each round.
import { setTimeout as sleep } from "node:timers/promises";
import { Redis } from "ioredis";
import { createClient } from "redis";
import Redlock from "redlock";
import { Serialock } from "serialock";

const CALLER_COUNT = 64;
const HOLD_MS = { contended: 1, uncontended: 0 };
const [port, runSeconds, roundCount] = process.argv.slice(3).map(Number);

const ioredis = new Redis(port, "127.0.0.1");
const clients = { ioredis, "node-redis": createClient({ socket: { host: "127.0.0.1", port } }) };
const [serialock, redlock] = [new Serialock(clients[process.argv[2]]), new Redlock([ioredis])];

/** Each takes a lock, and returns the function that releases it. */
const libraries = {
  async serialock(key) {
    const lock = await serialock.acquire(key);
    return () => lock.release();
  },
  async redlock(key) {
    // It gives up after ten retries. The caller then asks again, and its wait continues.
    for (;;) {
      try {
        const lock = await redlock.lock(key, 30_000);
        return () => lock.unlock();
      } catch (error) {
        if (error.name !== "LockError") throw error;
      }
    }
  },
};

async function measureCallers(acquire, workload, seconds) {
  const startedAt = performance.now();
  let [cycleCount, longestWait] = [0, 0];
  async function runCaller(_, caller) {
    const key = workload === "contended" ? "shared" : `own:${caller}`;
    for (let start; (start = performance.now()) < startedAt + seconds * 1000; cycleCount++) {
      const release = await acquire(key);
      longestWait = Math.max(longestWait, performance.now() - start);
      if (HOLD_MS[workload]) await sleep(HOLD_MS[workload]);
      await release();
    }
  }
  await Promise.all(Array.from({ length: CALLER_COUNT }, runCaller));
  return [(cycleCount * 1000) / (performance.now() - startedAt), longestWait];
}

for (const workload in HOLD_MS) {
  // Round 0 opens the connections and warms the compiler.
  for (let round = 0; round <= roundCount; round++) {
    for (const [library, acquire] of Object.entries(libraries)) {
      const figures = await measureCallers(acquire, workload, round ? runSeconds : 0.3);
      if (round) console.log(["result", library, workload, ...figures].join("|"));
    }
  }
}
serialock.close();
ioredis.disconnect();
