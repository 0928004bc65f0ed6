// A shop with two items: carts from hold to refund, and a job that closes unpaid orders.
//
//   node checkout.js
import { setTimeout as sleep } from "node:timers/promises";
import { close, serialock } from "./connect.js";

/** @import { Cart, Duration, Outcome } from "serialock" */

const orders = serialock.series("SO", 6);

/** @param {Duration} hold */
async function openSales(hold) {
  // The braces keep every key on one Cluster node.
  const stream = "{shop}:events";
  const tea = serialock.sale("{shop}:tea", { limit: 3, hold, stream });
  const cup = serialock.sale("{shop}:cup", { limit: 2, hold, stream });
  await Promise.all([tea.setTotal(4), cup.setTotal(2)]);
  return [tea, cup];
}

const [tea, cup] = await openSales(Temporal.Duration.from({ minutes: 15 }));

/** @type {(teaCount: number, cupCount: number) => Cart} */
const createCart = (teaCount, cupCount) =>
  serialock.cart([
    [tea, teaCount],
    [cup, cupCount],
  ]);

/** @param {Outcome<string>} outcome */
const formatOutcome = (outcome) => (outcome.ok ? "OK" : `${outcome.reason} ${outcome.key}`);

/**
 * Simulates the payment provider: bob's card is declined.
 * @param {string} buyer
 */
const charge = async (buyer) => buyer !== "bob";

/** @type {(buyer: string, order: string, cart: Cart) => Promise<string>} */
async function checkout(buyer, order, cart) {
  const held = await cart.reserve(buyer, order);
  if (!held.ok) return formatOutcome(held);
  if (!(await charge(buyer))) {
    await cart.cancel(order);
    return "DECLINED";
  }
  // A refusal means that the order is closed: refund the payment.
  const confirmed = await cart.confirm(order);
  return confirmed.ok ? `bought ${order}` : formatOutcome(confirmed);
}

/** Run this every minute. The stream also gets each order, in case a reply is lost. */
async function closeUnpaidOrders() {
  for (const sale of [tea, cup]) {
    for (let lapsed; (lapsed = await sale.reap()).length > 0;) {
      console.log("closed", ...lapsed, "in", sale.key);
    }
  }
}

const annsOrder = await orders.next();
const [large, small] = [createCart(3, 1), createCart(1, 1)];
console.log("ann", await checkout("ann", annsOrder, large));
console.log("ann", await checkout("ann", await orders.next(), small));
console.log("bob", await checkout("bob", await orders.next(), small));
console.log("cai", await checkout("cai", await orders.next(), createCart(1, 2)));

// Ann returns two of her teas, and later the rest. The reference makes a repeat safe.
if ((await tea.refundPart(annsOrder, 2, "return-1")).ok) console.log("ann is paid for 2 teas");
if ((await large.refund(annsOrder)).ok) console.log("ann is paid for the rest");

// Dee pays too late. Her hold is short, so that this program need not wait.
await openSales(50);
const deesOrder = await orders.next();
if ((await small.reserve("dee", deesOrder)).ok) {
  await sleep(100);
  await closeUnpaidOrders();
  console.log("dee", formatOutcome(await small.confirm(deesOrder)));
}
await close();
