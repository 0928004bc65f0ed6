import { LockLostError } from "./errors.ts";
import { type Command, type Duration, type Reply, toMilliseconds } from "./protocol.ts";
import type { Transport } from "./transport.ts";

const MIN_TTL_MS = 300;
/** `setTimeout` treats a longer delay as 1 ms. */
const MAX_TIMER_DELAY_MS = 2 ** 31 - 1;

export interface LeaseTerms {
  /** Names the lease in its `LockLostError`. */
  description: string;
  ttl: number;
  maxHold: number;
  /** The command that makes the lease end `ttl` from now. Nil means that it has ended. */
  buildExtension(ttl: number): Command;
}

/** Converts `duration` to milliseconds, and refuses one that would end before its renewal. */
export function requireRenewable(name: string, duration: Duration): number {
  const milliseconds = toMilliseconds(duration);
  if (milliseconds < MIN_TTL_MS) {
    throw new RangeError(`${name} must be at least ${MIN_TTL_MS} ms, got ${milliseconds}`);
  }
  return milliseconds;
}

/** A lock or a job's run, which the server ends unless it is extended. */
export class Lease {
  readonly #transport: Transport;
  readonly #terms: LeaseTerms;
  readonly #endsAt: number;
  readonly #controller = new AbortController();
  #isActive = true;
  #expiresAt = 0;
  #renewAt = 0;
  #timer: NodeJS.Timeout | undefined;

  private constructor(transport: Transport, terms: LeaseTerms) {
    this.#transport = transport;
    this.#terms = terms;
    this.#endsAt = performance.now() + terms.maxHold;
  }

  /** Starts to renew a grant. Returns undefined if the grant has ended already. */
  static async register(
    transport: Transport,
    grant: Reply,
    terms: LeaseTerms,
  ): Promise<Lease | undefined> {
    const lease = new Lease(transport, terms);
    lease.#recordGrant(grant.sentAt, terms.ttl);
    // After a wait or a resend, only the server knows how much of the lease is left.
    const isDue = grant.wasResent || performance.now() >= lease.#renewAt;
    if (isDue && !((await lease.#renew()) && lease.isHeld)) return undefined;
    transport.closeListeners.add(lease.#markLost);
    lease.#scheduleCheck();
    return lease;
  }

  get isHeld(): boolean {
    return this.#isActive && performance.now() < this.#expiresAt;
  }

  /** The `performance.now()` until which the server keeps it, at least. */
  get expiresAt(): number {
    return this.#expiresAt;
  }

  get signal(): AbortSignal {
    return this.#controller.signal;
  }

  createLostError(): LockLostError {
    return new LockLostError(`${this.#terms.description} was lost before it was released`);
  }

  /** Stops the renewal, and returns whether the lease was held until now. */
  end(): boolean {
    const wasHeld = this.isHeld;
    this.#isActive = false;
    clearTimeout(this.#timer);
    this.#transport.closeListeners.delete(this.#markLost);
    return wasHeld;
  }

  readonly #markLost = (): void => {
    if (!this.#isActive) return;
    this.end();
    this.#controller.abort(this.createLostError());
  };

  /** Counts from the send, because the server cannot have started to count before it. */
  #recordGrant(sentAt: number, ttl: number): void {
    this.#expiresAt = Math.min(sentAt + ttl, this.#endsAt);
    this.#renewAt = ttl < this.#terms.ttl ? Infinity : sentAt + ttl / 3;
  }

  #scheduleCheck(): void {
    clearTimeout(this.#timer);
    if (!this.#isActive) return;
    const delay = Math.ceil(Math.min(this.#renewAt, this.#expiresAt) - performance.now());
    this.#timer = setTimeout(() => this.#check(), Math.min(Math.max(delay, 1), MAX_TIMER_DELAY_MS));
  }

  #check(): void {
    if (!this.isHeld) return this.#markLost();
    if (performance.now() >= this.#renewAt) {
      this.#renewAt = Infinity;
      void this.#renewInBackground();
    }
    this.#scheduleCheck();
  }

  /** Returns whether the server still had the lease. */
  async #renew(timeout?: number): Promise<boolean> {
    const ttl = Math.max(Math.min(this.#terms.ttl, this.#endsAt - performance.now()), 1);
    const command = {
      ...this.#terms.buildExtension(ttl),
      timeout,
      mayResend: () => this.#isActive,
    };
    const reply = await this.#transport.execute(command);
    if (reply.value !== null) this.#recordGrant(reply.sentAt, ttl);
    return reply.value !== null;
  }

  async #renewInBackground(): Promise<void> {
    try {
      if (!(await this.#renew(this.#expiresAt - performance.now()))) this.#markLost();
    } catch (error) {
      if (this.isHeld) process.emitWarning(error as Error);
      this.#renewAt = performance.now() + this.#terms.ttl / 10;
    }
    this.#scheduleCheck();
  }
}
