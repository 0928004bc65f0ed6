import { setTimeout as sleep } from "node:timers/promises";
import { LockTimeoutError, RefusedError } from "./errors.ts";
import { Lease, type LeaseTerms, requireRenewable } from "./lease.ts";
import {
  type Command,
  createToken,
  type Duration,
  encodeDuration,
  encodeOptions,
  type OptionTable,
  type Reply,
  toMilliseconds,
} from "./protocol.ts";
import { POLL_INTERVAL_MS, type Transport } from "./transport.ts";

export interface LockOptions {
  /** How long to wait in the queue: 10 s by default, 0 for `tryAcquire`, or `Infinity`. */
  wait?: Duration;
  /** How long the lock outlives a holder that dies: 30 s by default. */
  ttl?: Duration;
  /** The lock is lost after this long, even if its holder lives. No limit by default. */
  maxHold?: Duration;
  /** A read lock: many hold it at once, but never with a holder of the exclusive lock. */
  shared?: boolean;
  /** A semaphore: at most this many hold it at once. */
  permits?: number;
  /** Ends the wait. It has no effect once the lock is granted. */
  signal?: AbortSignal;
}

const DEFAULT_WAIT_MS = 10_000;
const DEFAULT_TTL_MS = 30_000;
const OPTIONS: OptionTable<LockOptions> = {
  permits: ["PERMITS", String],
  wait: null,
  ttl: null,
  maxHold: null,
  shared: null,
  signal: null,
};

/** A lock that this process holds. It renews itself until it is released. */
export class HeldLock implements AsyncDisposable {
  /** A number that rises with every grant. Store it with each write, and refuse lower ones. */
  readonly fence: number;
  readonly #request: LockRequest;
  readonly #lease: Lease;
  #isReleased = false;

  /** @internal */
  constructor(request: LockRequest, fence: number, lease: Lease) {
    this.fence = fence;
    this.#request = request;
    this.#lease = lease;
  }

  /** False once the lock is released or may be lost. It sends nothing. */
  get isHeld(): boolean {
    return this.#lease.isHeld;
  }

  /** Aborts with a `LockLostError` when the lock is lost. */
  get signal(): AbortSignal {
    return this.#lease.signal;
  }

  /** Throws `LockLostError` if the lock was not held the whole time. */
  async release(): Promise<void> {
    if (this.#isReleased) return;
    this.#isReleased = true;
    const wasHeld = this.#lease.end();
    const reply = await this.#request.release(this.#lease.expiresAt);
    // After a resend, nil may only mean that the first send released the lock.
    if (!wasHeld || (reply?.value === null && !reply.wasResent)) {
      throw this.#lease.createLostError();
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.release();
  }
}

/** One attempt to take a lock, with its own token. */
export class LockRequest {
  readonly #transport: Transport;
  readonly #options: LockOptions;
  readonly #token = createToken();
  readonly #key: string;
  readonly #also: string[];
  readonly #terms: LeaseTerms;

  constructor(transport: Transport, keys: string | readonly string[], options: LockOptions) {
    const distinctKeys = typeof keys === "object" ? [...new Set(keys)] : [keys];
    const [first, ...others] = distinctKeys.map((key) => transport.resolveKey(key));
    if (first === undefined) throw new RangeError("keys must not be empty");
    this.#transport = transport;
    this.#options = options;
    this.#key = first;
    this.#also = others.flatMap((key) => ["ALSO", key]);
    const maxHold = requireRenewable("maxHold", options.maxHold ?? Infinity);
    this.#terms = {
      description: `the lock [${distinctKeys.join(", ")}]`,
      ttl: Math.min(requireRenewable("ttl", options.ttl ?? DEFAULT_TTL_MS), maxHold),
      maxHold,
      buildExtension: (ttl) => this.#buildCommand("LOCK.EXTEND", this.#token, encodeDuration(ttl)),
    };
  }

  async acquire(): Promise<HeldLock> {
    const wait = toMilliseconds(this.#options.wait ?? DEFAULT_WAIT_MS);
    const lock = await this.tryAcquire(wait);
    if (lock) return lock;
    throw new LockTimeoutError(`${this.#terms.description} was not granted within ${wait} ms`);
  }

  async tryAcquire(wait = toMilliseconds(this.#options.wait ?? 0)): Promise<HeldLock | undefined> {
    this.#options.signal?.throwIfAborted();
    const deadline = performance.now() + wait;
    const mode = encodeOptions(this.#options, OPTIONS);
    if (this.#options.shared) mode.push("SHARED");
    const ttl = encodeDuration(this.#terms.ttl);
    const command = this.#buildCommand("LOCK.ACQUIRE", ttl, "TOKEN", this.#token, ...mode);
    command.signal = this.#options.signal;
    try {
      for (;;) {
        command.wait = Math.max(deadline - performance.now(), 0);
        const reply = await this.#transport.execute(command);
        if (reply.value !== null) {
          const lease = await Lease.register(this.#transport, reply, this.#terms);
          if (lease) return new HeldLock(this, Number(reply.value), lease);
        } else if (reply.wasResent) {
          // The server may not have noticed that an earlier connection is closed.
          await this.release();
        }
        const remaining = deadline - performance.now();
        if (remaining <= 0) return undefined;
        await sleep(Math.min(remaining, POLL_INTERVAL_MS));
      }
    } catch (error) {
      if (!(error instanceof RefusedError)) {
        await this.#transport.withdraw(this.#buildCommand("LOCK.RELEASE", this.#token));
      }
      throw error;
    }
  }

  /** Frees the token's lock or its queue position. See `Transport.cleanUp`. */
  release(expiresAt?: number): Promise<Reply | undefined> {
    return this.#transport.cleanUp(this.#buildCommand("LOCK.RELEASE", this.#token), expiresAt);
  }

  #buildCommand(name: string, ...args: string[]): Command {
    return { name, key: this.#key, args, also: this.#also };
  }
}
