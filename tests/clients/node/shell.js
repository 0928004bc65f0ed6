// Runs each line of standard input as a call, and prints its result or the name of its error.
import { createInterface } from "node:readline";
import { Serialock } from "serialock";
import { client, close } from "../../../examples/node/connect.js";

using serialock = new Serialock(client, { timeout: 60_000 });
const locks = new Map();

/** An order of two units with the name of each state, and 40 more cancelled ones. */
function readStoredSale() {
  const states = ["sold", "held", "cancelled", "refunded"];
  const orders = states.map((state) => ({
    buyer: `buyer:${state}`,
    order: state,
    quantity: 2,
    state,
  }));
  for (let index = 0; index < 40; index++) {
    orders.push({ buyer: "ann", order: `late:${index}`, quantity: 1, state: "cancelled" });
  }
  return { total: 20, orders, margin: 3 };
}

const getSale = (key) => serialock.sale(key, { limit: 2, hold: 600_000, seededBy: readStoredSale });
const calls = {
  async acquire(key, ttl) {
    locks.set(key, await serialock.acquire(key, { ttl: ttl * 1000, wait: Infinity }));
    return locks.get(key).fence;
  },
  "is-held": (key) => locks.get(key).isHeld,
  release: (key) => locks.get(key).release(),
  async run(key, lease) {
    const options = { cron: "@yearly", lease: lease * 1000 };
    return (await serialock.runOnce(key, options, ({ tick }) => tick.getTime())).value;
  },
  peek: (key) => serialock.cache().peek(key),
  "set-total": (key, total) => getSale(key).setTotal(Number(total)),
  reserve: async (key, order) => (await getSale(key).reserve(`buyer:${order}`, order, 2)).reason,
  next: (key) => serialock.series(key, 0, { format: "{n}" }).next(),
};
for await (const line of createInterface(process.stdin)) {
  const [name, ...args] = line.split(" ");
  const result = await Promise.try(calls[name], ...args).catch((e) => `${e.name} ${e.message}`);
  console.log(String(result ?? "OK"));
}
await close();
