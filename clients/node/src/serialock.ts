import { Cache, type CacheOptions } from "./cache.ts";
import { JobClaim, type JobOptions, type JobResult, type JobRun } from "./job.ts";
import { type HeldLock, type LockOptions, LockRequest } from "./lock.ts";
import { type Duration, type Instant, toMilliseconds } from "./protocol.ts";
import { Ids, Series, type SeriesOptions } from "./serial.ts";
import { Cart, type CartItem, Sale, type SaleOptions } from "./stock.ts";
import { Transport } from "./transport.ts";

/** A client, Sentinel or cluster of node-redis or ioredis. */
export interface RedisClient {
  duplicate(): unknown;
}

export interface SerialockOptions {
  /** How long a call is resent while Redis is unavailable: 10 s by default. */
  timeout?: Duration;
}

const DEFAULT_TIMEOUT_MS = 10_000;

/** The module's commands, on connections that have the settings of the application's client. */
export class Serialock implements Disposable {
  readonly #transport: Transport;

  constructor(client: RedisClient, { timeout = DEFAULT_TIMEOUT_MS }: SerialockOptions = {}) {
    this.#transport = new Transport(client, toMilliseconds(timeout));
  }

  /** A series of serial numbers with `width` digits. Omit that after `SERIAL.DEFINE`. */
  series(key: string, width?: number, options: SeriesOptions = {}): Series {
    return new Series(this.#transport, key, width, options);
  }

  /** A source of IDs. Every user of `key` must give the same `epoch`. */
  ids(key: string, { epoch }: { epoch?: Instant } = {}): Ids {
    return new Ids(this.#transport, key, epoch);
  }

  /** The sale of one item. `Sale.setTotal` creates it on the server. */
  sale(key: string, options: SaleOptions = {}): Sale {
    return new Sale(this.#transport, key, options);
  }

  /** One order in several sales. */
  cart(items: Iterable<CartItem>): Cart {
    return new Cart(this.#transport, items);
  }

  /** A cache with these options. */
  cache(options: CacheOptions = {}): Cache {
    return new Cache(this.#transport, options);
  }

  /** Waits for the lock on all of `keys`. Throws `LockTimeoutError` after `wait`. */
  async acquire(keys: string | readonly string[], options: LockOptions = {}): Promise<HeldLock> {
    return new LockRequest(this.#transport, keys, options).acquire();
  }

  /** Like `acquire`, but `wait` defaults to 0, and a timeout returns undefined. */
  async tryAcquire(
    keys: string | readonly string[],
    options: LockOptions = {},
  ): Promise<HeldLock | undefined> {
    return new LockRequest(this.#transport, keys, options).tryAcquire();
  }

  /** Runs `task` if this caller is granted the current tick, and reports how it ended. */
  async runOnce<T>(
    key: string,
    options: JobOptions,
    task: (run: JobRun) => T | Promise<T>,
  ): Promise<JobResult<T>> {
    return new JobClaim(this.#transport, key, options).run(task);
  }

  /** Closes the package's connections, but not the client. Locks still held are lost. */
  close(): void {
    this.#transport.close();
  }

  [Symbol.dispose](): void {
    this.close();
  }
}
