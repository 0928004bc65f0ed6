// Recovers a sale in doubt from the application's database.
import { UnsureError } from "./errors.ts";
import { decodeMap } from "./protocol.ts";
import type { Transport } from "./transport.ts";

/** An order in the application's database. `quantity` is the one that was reserved. */
export interface StoredOrder {
  buyer: string;
  order: string;
  quantity: number;
  state: "held" | "sold" | "cancelled" | "refunded";
}

/** A sale in the application's database. */
export interface StoredSale {
  /** The whole stock. */
  total: number;
  orders: Iterable<StoredOrder> | AsyncIterable<StoredOrder>;
  /** The most units that buyers may have got, and that the database has not received. */
  margin: number;
}

export type SaleSource = () => StoredSale | Promise<StoredSale>;

const MAX_ATTEMPTS = 3;
const BATCH_SIZE = 256;

/** Returns false if the sale is not in doubt. `total` replaces that of `source`. */
export async function recoverSale(
  transport: Transport,
  key: string,
  source: SaleSource,
  rules: string[],
  total: number | undefined,
): Promise<boolean> {
  for (let attemptCount = 1; ; attemptCount++) {
    // The doubt is read first: a newer one may hide orders that `source` has not seen.
    const info = await transport.callDirect<object | null>("STOCK.INFO", key);
    const doubt = info && decodeMap<{ doubt: number | null }>(info).doubt;
    if (doubt === null) return false;
    const stored = await source();
    const { seeds, cancellations } = encodeOrders(await Array.fromAsync(stored.orders));
    await callInBatches(transport, "STOCK.SEED", key, seeds);
    const args = [doubt, total ?? stored.total, "MARGIN", stored.margin].map(String);
    try {
      await transport.call("STOCK.RESUME", key, ...args, ...rules);
    } catch (error) {
      if (error instanceof UnsureError && attemptCount < MAX_ATTEMPTS) continue;
      throw error;
    }
    // The server refuses these while the sale is in doubt.
    await callInBatches(transport, "STOCK.CANCEL", key, cancellations);
    return true;
  }
}

function encodeOrders(orders: StoredOrder[]): Record<"seeds" | "cancellations", string[][]> {
  const [seeds, cancellations]: [string[][], string[][]] = [[], []];
  for (const { buyer, order, quantity, state } of orders) {
    if (state === "sold") seeds.push([buyer, order, "QTY", String(quantity)]);
    else if (state === "held") seeds.push([buyer, order, "QTY", String(quantity), "HELD"]);
    else if (state === "cancelled") cancellations.push([order]);
    else if (state === "refunded") cancellations.push([order, "REFUND"]);
    else throw new RangeError(`order "${order}" has the unknown state "${String(state)}"`);
  }
  return { seeds, cancellations };
}

async function callInBatches(transport: Transport, name: string, key: string, calls: string[][]) {
  for (let start = 0; start < calls.length; start += BATCH_SIZE) {
    const batch = calls.slice(start, start + BATCH_SIZE);
    await Promise.all(batch.map((args) => transport.call(name, key, ...args)));
  }
}
