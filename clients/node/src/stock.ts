import { UnsureError } from "./errors.ts";
import {
  type Command,
  decodeMap,
  type Duration,
  encodeDuration,
  encodeInstant,
  encodeOptions,
  type Instant,
  type OptionTable,
} from "./protocol.ts";
import { recoverSale, type SaleSource } from "./recovery.ts";
import type { Transport } from "./transport.ts";

/** The options of `STOCK.SET`, the stream and the recovery. */
export interface SaleOptions {
  limit?: number;
  hold?: Duration;
  opensAt?: Instant;
  closesAt?: Instant;
  /** The key of a stream that gets an entry for each change. */
  stream?: string;
  /** Reads the sale from the database. It runs when the server may have lost orders. */
  seededBy?: SaleSource;
}

/** `key` is the first sale that refused. */
export type Outcome<Reason extends string> =
  { ok: true } | { ok: false; reason: Reason; key: string };

export type ReserveOutcome = Outcome<
  "EARLY" | "CLOSED" | "SOLDOUT" | "LIMIT" | "EXPIRED" | "CANCELLED"
>;
export type ConfirmOutcome = Outcome<"EXPIRED" | "CANCELLED" | "UNKNOWN">;
export type ExtendOutcome = Outcome<"SOLD" | "EXPIRED" | "CANCELLED" | "UNKNOWN">;
export type CancelOutcome = Outcome<"SOLD">;
export type RefundOutcome = Outcome<"UNKNOWN">;

export interface SaleCounts {
  total: number;
  available: number;
  held: number;
  sold: number;
}

export interface OrderStatus {
  buyer: string;
  quantity: number;
  state: "held" | "sold" | "lapsed" | "expired" | "cancelled" | "refunded";
  deadline: Date | undefined;
  refunded: number;
}

type OrderReply = Omit<OrderStatus, "quantity" | "deadline"> & {
  qty: number;
  deadline: number | null;
};

const OPTIONS: OptionTable<SaleOptions> = {
  limit: ["LIMIT", String],
  hold: ["HOLD", encodeDuration],
  opensAt: ["FROM", encodeInstant],
  closesAt: ["UNTIL", encodeInstant],
  stream: null,
  seededBy: null,
};

/** The sale of one item. The order's name makes each call safe to repeat. */
export class Sale {
  readonly key: string;
  /** @internal */
  readonly serverKey: string;
  /** @internal */
  readonly streamOption: string[];
  readonly #transport: Transport;
  readonly #rules: string[];
  readonly #source: SaleSource | undefined;

  /** @internal */
  constructor(transport: Transport, key: string, options: SaleOptions) {
    this.key = key;
    this.serverKey = transport.resolveKey(key);
    this.streamOption = options.stream ? ["STREAM", transport.resolveKey(options.stream)] : [];
    this.#transport = transport;
    this.#source = options.seededBy;
    this.#rules = encodeOptions(options, OPTIONS);
  }

  /** Creates or changes the sale. `total` is the whole stock, not what is left. */
  async setTotal(total: number): Promise<void> {
    const command = { name: "STOCK.SET", key: this.serverKey, args: [`${total}`, ...this.#rules] };
    try {
      await this.#transport.execute(command);
    } catch (error) {
      if (!(error instanceof UnsureError)) throw error;
      // The recovery sets the total itself: STOCK.SET would release its margin.
      if (!(await this.recover(total))) await this.#transport.execute(command);
    }
  }

  /** Holds `quantity` units, or sells them if the sale has no `hold`. */
  reserve(buyer: string, order: string, quantity = 1): Promise<ReserveOutcome> {
    return this.#toCart(quantity).reserve(buyer, order);
  }

  /** Marks the order sold. After a refusal, return the payment. */
  confirm(order: string): Promise<ConfirmOutcome> {
    return this.#toCart().confirm(order);
  }

  /** Holds an unpaid order until at least `duration` from now. */
  extend(order: string, duration: Duration): Promise<ExtendOutcome> {
    return this.#toCart().extend(order, duration);
  }

  /** Returns the units of an unpaid order to stock. */
  cancel(order: string): Promise<CancelOutcome> {
    return this.#toCart().cancel(order);
  }

  /** Returns all remaining units of an order to stock, even if it is sold. */
  refund(order: string): Promise<RefundOutcome> {
    return this.#toCart().refund(order);
  }

  /** Returns `quantity` units of a sold order, once for each `reference`. */
  refundPart(order: string, quantity: number, reference: string): Promise<RefundOutcome> {
    const args = [order, "REFUND", "QTY", String(quantity), "REF", reference];
    return this.#toCart().changeOrder("STOCK.CANCEL", args);
  }

  /**
   * Expires up to `count` lapsed orders, and returns their names.
   *
   * It is not resent, because the server returns no name twice. After `UnavailableError`, find the
   * orders in the `expire` entries of the stream.
   */
  async reap(count = 100): Promise<string[]> {
    // Waits out an outage, and replaces a dead connection, before the single attempt.
    await this.getCounts();
    return executeWithRecovery(this.#transport, [this], {
      name: "STOCK.REAP",
      key: this.serverKey,
      args: ["COUNT", String(count), ...this.streamOption],
      isDirect: true,
      mayResend: () => false,
    });
  }

  /** Undefined if the sale does not exist. */
  async getCounts(): Promise<SaleCounts | undefined> {
    const fields = await this.#readMap<SaleCounts>("STOCK.INFO");
    if (!fields) return undefined;
    const { total, available, held, sold } = fields;
    return { total, available, held, sold };
  }

  /** Undefined if the sale does not have `order`. */
  async getOrder(order: string): Promise<OrderStatus | undefined> {
    const fields = await this.#readMap<OrderReply>("STOCK.GET", order);
    if (!fields) return undefined;
    const { buyer, qty: quantity, state, refunded } = fields;
    const deadline = fields.deadline === null ? undefined : new Date(fields.deadline);
    return { buyer, quantity, state, deadline, refunded };
  }

  /**
   * Returns false if this call did not end a doubt.
   * @internal
   */
  async recover(total?: number): Promise<boolean> {
    const source = this.#source;
    let hasRecovered = false;
    if (source) {
      await this.#transport.recoverOnce(this.serverKey, async () => {
        hasRecovered = await recoverSale(
          this.#transport,
          this.serverKey,
          source,
          this.#rules,
          total,
        );
      });
    }
    return hasRecovered;
  }

  async #readMap<T>(name: string, ...args: string[]): Promise<T | null> {
    const reply = await this.#transport.callDirect<object | null>(name, this.serverKey, ...args);
    return reply && decodeMap<T>(reply);
  }

  #toCart(quantity = 1): Cart {
    return new Cart(this.#transport, [[this, quantity]]);
  }
}

async function executeWithRecovery<T>(
  transport: Transport,
  sales: Sale[],
  command: Command,
): Promise<T> {
  try {
    return (await transport.execute<T>(command)).value;
  } catch (error) {
    if (!(error instanceof UnsureError)) throw error;
  }
  for (const sale of sales) await sale.recover();
  return (await transport.execute<T>(command)).value;
}

export type CartItem = readonly [sale: Sale, quantity: number];

/** One order in several sales. Each call changes all of them or none. */
export class Cart {
  readonly #transport: Transport;
  readonly #first: CartItem;
  readonly #others: CartItem[];

  /** @internal */
  constructor(transport: Transport, items: Iterable<CartItem>) {
    const [first, ...others] = items;
    if (!first) throw new RangeError("items must not be empty");
    if (others.some(([sale]) => sale.streamOption[1] !== first[0].streamOption[1])) {
      throw new RangeError("every sale of a cart must have the same stream");
    }
    this.#transport = transport;
    this.#first = first;
    this.#others = others;
  }

  /** Holds the quantity of each sale. */
  reserve(buyer: string, order: string): Promise<ReserveOutcome> {
    const also = this.#others.flatMap(([sale, quantity]) => [
      "ALSO",
      sale.serverKey,
      `${quantity}`,
    ]);
    return this.changeOrder("STOCK.RESERVE", [buyer, order, "QTY", `${this.#first[1]}`], also);
  }

  /** Marks the order sold. After a refusal, return the payment. */
  confirm(order: string): Promise<ConfirmOutcome> {
    return this.changeOrder("STOCK.CONFIRM", [order]);
  }

  /** Holds an unpaid order until at least `duration` from now. */
  extend(order: string, duration: Duration): Promise<ExtendOutcome> {
    return this.changeOrder("STOCK.EXTEND", [order, encodeDuration(duration)]);
  }

  /** Returns the units of an unpaid order to stock. */
  cancel(order: string): Promise<CancelOutcome> {
    return this.changeOrder("STOCK.CANCEL", [order]);
  }

  /** Returns all remaining units of an order to stock, even if it is sold. */
  refund(order: string): Promise<RefundOutcome> {
    return this.changeOrder("STOCK.CANCEL", [order, "REFUND"]);
  }

  /** @internal */
  async changeOrder<Reason extends string>(
    name: string,
    args: string[],
    also = this.#others.flatMap(([sale]) => ["ALSO", sale.serverKey]),
  ): Promise<Outcome<Reason>> {
    const [first] = this.#first;
    const command = {
      name,
      key: first.serverKey,
      args: [...args, ...first.streamOption, "WHY"],
      also,
    };
    const sales = [first, ...this.#others.map(([sale]) => sale)];
    const value = await executeWithRecovery<string>(this.#transport, sales, command);
    if (value === "OK") return { ok: true };
    const reason = value.split(" ", 1)[0] as Reason;
    const serverKey = value.slice(reason.length + 1);
    const refusingSale = sales.find((sale) => sale.serverKey === serverKey) ?? first;
    return { ok: false, reason, key: refusingSale.key };
  }
}
