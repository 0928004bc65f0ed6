// Moves money both ways between two accounts, while auditors add up the balances.
//
//   node transfers.js
import { setTimeout as sleep } from "node:timers/promises";
import { close, serialock } from "./connect.js";

/** Simulates the database. */
const balances = { ann: 100, bob: 100 };

/**
 * The braces keep the keys of one call on one Cluster node.
 * @param {string} account
 */
const getLockKey = (account) => `{bank}:${account}`;

/** @type {(source: "ann" | "bob", target: "ann" | "bob", amount: number) => Promise<void>} */
async function transfer(source, target, amount) {
  // Both accounts or neither, so the order of the keys cannot deadlock.
  await using lock = await serialock.acquire([source, target].map(getLockKey));
  balances[source] -= amount;
  // The signal aborts if the lock is lost.
  await sleep(1, undefined, { signal: lock.signal });
  balances[target] += amount;
}

async function audit() {
  // Auditors run concurrently with each other, but never with a transfer.
  await using _ = await serialock.acquire(Object.keys(balances).map(getLockKey), { shared: true });
  return balances.ann + balances.bob;
}

const rounds = Array.from({ length: 10 }, () =>
  Promise.all([audit(), transfer("ann", "bob", 3), transfer("bob", "ann", 2)]),
);
console.log("every audit found", ...new Set((await Promise.all(rounds)).map(([total]) => total)));
console.log(`ann ${balances.ann}, bob ${balances.bob}`);
await close();
