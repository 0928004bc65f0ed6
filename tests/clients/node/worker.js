// The Node process of polyglot.rs, which describes the log. Its argument is the directory.
import { randomUUID } from "node:crypto";
import { appendFileSync, existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { LockLostError, Serialock } from "serialock";
import { client } from "../../../examples/node/connect.js";

const directory = process.argv[2];
const serialock = new Serialock(client, { timeout: 120_000 });
const logEvent = (event, value) => appendFileSync(`${directory}/log`, `node ${event} ${value}\n`);
const isPaused = () => existsSync(`${directory}/pause-node`);

async function takeLocks() {
  for (;;) {
    try {
      await using lock = await serialock.acquire("door", { ttl: 4000, wait: 600_000 });
      logEvent("enter", lock.fence);
      await sleep(10);
      if (isPaused()) logEvent("pause", lock.fence);
      while (isPaused() && lock.isHeld) await sleep(10);
      logEvent("exit", lock.fence);
      if (lock.isHeld) logEvent("held", lock.fence);
    } catch (error) {
      if (!(error instanceof LockLostError)) throw error;
    }
  }
}

async function placeOrders() {
  const [series, sale] = [serialock.series("WT", 7), serialock.sale("sale")];
  for (;;) {
    logEvent("serial", await series.next());
    const order = randomUUID();
    if ((await sale.reserve(order, order)).ok) logEvent("bought", order);
    await sleep(20);
  }
}

await Promise.all([takeLocks(), placeOrders()]);
