import { addAbortListener } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { PendingError } from "./errors.ts";
import {
  createToken,
  type Duration,
  encodeDuration,
  encodeOptions,
  encodeText,
  type OptionTable,
  toMilliseconds,
} from "./protocol.ts";
import { POLL_INTERVAL_MS, type Transport } from "./transport.ts";

/** The interface of `JSON`. */
export interface Codec {
  stringify(value: unknown): string;
  parse(text: string): unknown;
}

export interface CacheOptions {
  /** How long a value is fresh: 10 minutes by default. */
  ttl?: Duration;
  /** The same for null and undefined: 30 s by default. */
  nullTtl?: Duration;
  /** How long an old value is served while one caller loads the new one. */
  stale?: Duration;
  /** Shortens each TTL by up to this percentage: 10 by default. */
  jitter?: number;
  /** Set it above the slowest load: 10 s by default. */
  lease?: Duration;
  /** How long to wait for another caller's load: three times `lease` by default. */
  wait?: Duration;
  /** `JSON` by default. */
  codec?: Codec;
}

const DEFAULT_TTL_MS = 600_000;
const DEFAULT_NULL_TTL_MS = 30_000;
const DEFAULT_LEASE_MS = 10_000;
const OPTIONS: OptionTable<CacheOptions> = {
  stale: ["STALE", encodeDuration],
  jitter: ["JITTER", String],
  ttl: null,
  nullTtl: null,
  lease: null,
  wait: null,
  codec: null,
};

/** A cache in which one caller of all processes loads a missing entry. */
export class Cache {
  readonly #transport: Transport;
  readonly #options: CacheOptions;
  readonly #codec: Codec;
  readonly #storeOptions: string[];

  /** @internal */
  constructor(transport: Transport, options: CacheOptions) {
    this.#transport = transport;
    this.#options = options;
    this.#codec = options.codec ?? JSON;
    this.#storeOptions = encodeOptions(options, OPTIONS);
  }

  /** The cached value, or the result of `load`, which it stores. `signal` ends the wait. */
  async get<T>(
    key: string,
    load: () => T | Promise<T>,
    { signal }: { signal?: AbortSignal } = {},
  ): Promise<T> {
    signal?.throwIfAborted();
    const [serverKey, token] = [this.#transport.resolveKey(key), createToken()];
    const abortLease = () =>
      this.#transport.cleanUp({ name: "CACHE.ABORT", key: serverKey, args: [token] });
    const request = this.#getOrLease(serverKey, token, signal);
    let text;
    try {
      text = await raceWithSignal(request, signal);
    } catch (error) {
      // No command removes a cache waiter, so its token may still become the loader.
      request.then(async (lateText) => lateText ?? abortLease()).catch(() => {});
      throw error;
    }
    if (text !== null) return this.#decode(text) as T;
    try {
      const value = await load();
      const args = [token, ...this.#encodeEntry(value)];
      await this.#transport.cleanUp({ name: "CACHE.FILL", key: serverKey, args });
      return value;
    } catch (error) {
      await abortLease();
      throw error;
    }
  }

  /** The cached value, or undefined. It never loads or waits. */
  async peek(key: string): Promise<unknown> {
    const serverKey = this.#transport.resolveKey(key);
    const [text] = await this.#transport.callDirect<[string | null]>("CACHE.PEEK", serverKey);
    return text === null ? undefined : this.#decode(text);
  }

  /** Stores `value`. A load that is in progress is not stored. */
  async set(key: string, value: unknown): Promise<void> {
    const serverKey = this.#transport.resolveKey(key);
    await this.#transport.call("CACHE.SET", serverKey, ...this.#encodeEntry(value));
  }

  /** Deletes the entry. A load that is in progress is not stored. */
  async invalidate(key: string): Promise<void> {
    await this.#transport.callDirect("UNLINK", this.#transport.resolveKey(key));
  }

  async #getOrLease(key: string, token: string, signal?: AbortSignal): Promise<string | null> {
    const lease = toMilliseconds(this.#options.lease ?? DEFAULT_LEASE_MS);
    const deadline = performance.now() + toMilliseconds(this.#options.wait ?? 3 * lease);
    const args = [token, "LEASE", encodeDuration(lease)];
    const mayResend = () => !signal?.aborted;
    for (;;) {
      const wait = Math.max(deadline - performance.now(), 0);
      try {
        const command = { name: "CACHE.GET", key, args, wait, mayResend };
        return (await this.#transport.execute(command)).value;
      } catch (error) {
        if (!(error instanceof PendingError) || performance.now() >= deadline) throw error;
      }
      await sleep(POLL_INTERVAL_MS, undefined, { signal });
    }
  }

  /** Undefined, which JSON cannot represent, is stored as the empty string. */
  #encodeEntry(value: unknown): string[] {
    const { ttl = DEFAULT_TTL_MS, nullTtl = DEFAULT_NULL_TTL_MS } = this.#options;
    const text = value === undefined ? "" : encodeText(this.#codec.stringify(value));
    return [encodeDuration(value == null ? nullTtl : ttl), text, ...this.#storeOptions];
  }

  #decode(text: string): unknown {
    return text === "" ? undefined : this.#codec.parse(text);
  }
}

async function raceWithSignal<T>(promise: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return promise;
  const aborted = Promise.withResolvers<never>();
  using _listener = addAbortListener(signal, () => aborted.reject(signal.reason));
  return await Promise.race([promise, aborted.promise]);
}
