import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { Cluster, Redis } from "ioredis";

export { client, serialock } from "../../../examples/node/connect.js";

export const TIMEOUT_MS = 60_000;

const node = { host: process.env.REDIS_HOST, port: Number(process.env.REDIS_PORT) };

/** Inspects and changes keys directly. */
export const admin = {
  plain: () => new Redis(node),
  sentinel: () => new Redis({ name: process.env.REDIS_PRIMARY, sentinels: [node] }),
  cluster: () => new Cluster([node]),
}[process.env.REDIS_MODE]();

/** A new key. It is a hash tag, so keys that start with it are in one slot. */
export const createKey = () => `{${randomUUID()}}`;

/** One field of `LOCK.INFO` or `JOB.INFO`. */
export async function getInfo(command, key, field) {
  const reply = await admin.call(command, key);
  return reply?.[reply.indexOf(field) + 1];
}

export async function waitUntil(condition) {
  const deadline = performance.now() + TIMEOUT_MS;
  while (!(await condition())) {
    assert(performance.now() < deadline, "the condition stayed false");
    await sleep(10);
  }
}
