import { RefusedError, UnavailableError, UnsureError } from "./errors.ts";
import { Lease, type LeaseTerms, requireRenewable } from "./lease.ts";
import {
  type Command,
  createToken,
  type Duration,
  encodeDuration,
  encodeOptions,
  type OptionTable,
  toMilliseconds,
} from "./protocol.ts";
import type { Transport } from "./transport.ts";

/** The options of `JOB.CLAIM`. Give one of `every`, `cron`, `quartz`, `delay` and `manual`. */
export interface JobOptions {
  every?: Duration;
  cron?: string;
  quartz?: string;
  delay?: Duration;
  manual?: boolean;
  tz?: string;
  early?: Duration;
  late?: Duration;
  attempts?: number;
  /** How long a run outlives a process that dies: 30 s by default. It renews itself. */
  lease?: Duration;
  /** How long the claim and the report are resent during an outage: 60 s by default. */
  timeout?: Duration;
  /** Ends the claim. It has no effect once the run has started. */
  signal?: AbortSignal;
}

/** A run that this process was granted. */
export interface JobRun {
  /** The scheduled time of the run; with `delay` or `manual`, its start. */
  tick: Date;
  /** Aborts with a `LockLostError` when the run's lease is lost. */
  signal: AbortSignal;
}

export type JobResult<T> = { hasRun: true; value: T } | { hasRun: false };

const DEFAULT_LEASE_MS = 30_000;
/** Longer than serialock.replica-grace: an unconfirmed claim may own the tick. */
const DEFAULT_TIMEOUT_MS = 60_000;
const OPTIONS: OptionTable<JobOptions> = {
  every: ["EVERY", encodeDuration],
  cron: ["CRON", String],
  quartz: ["QUARTZ", String],
  delay: ["DELAY", encodeDuration],
  tz: ["TZ", String],
  early: ["EARLY", encodeDuration],
  late: ["LATE", encodeDuration],
  attempts: ["ATTEMPTS", String],
  manual: null,
  lease: null,
  timeout: null,
  signal: null,
};

/** One attempt to run a job, with its own token. */
export class JobClaim {
  readonly #transport: Transport;
  readonly #key: string;
  readonly #token = createToken();
  readonly #timeout: number;
  readonly #terms: LeaseTerms;
  readonly #claimCommand: Command;

  constructor(transport: Transport, key: string, options: JobOptions) {
    this.#transport = transport;
    this.#key = transport.resolveKey(key);
    this.#timeout = toMilliseconds(options.timeout ?? DEFAULT_TIMEOUT_MS);
    this.#terms = {
      description: `the lease of the job "${key}"`,
      ttl: requireRenewable("lease", options.lease ?? DEFAULT_LEASE_MS),
      maxHold: Infinity,
      buildExtension: (ttl) => this.#buildCommand("JOB.EXTEND", encodeDuration(ttl)),
    };
    const args = ["LEASE", encodeDuration(this.#terms.ttl), ...encodeOptions(options, OPTIONS)];
    if (options.manual) args.push("MANUAL");
    this.#claimCommand = { ...this.#buildCommand("JOB.CLAIM", ...args), signal: options.signal };
  }

  async run<T>(task: (run: JobRun) => T | Promise<T>): Promise<JobResult<T>> {
    const grant = await this.#claim();
    if (!grant) return { hasRun: false };
    let report = "JOB.FAIL";
    try {
      const value = await task({ tick: grant.tick, signal: grant.lease.signal });
      report = "JOB.DONE";
      return { hasRun: true, value };
    } finally {
      grant.lease.end();
      const reply = await this.#transport.cleanUp(this.#buildCommand(report));
      if (reply?.value === null) process.emitWarning(grant.lease.createLostError());
    }
  }

  async #claim(): Promise<{ tick: Date; lease: Lease } | undefined> {
    const deadline = performance.now() + this.#timeout;
    try {
      // Repeats if the lease lapsed before it was registered: the resend starts a new one.
      for (;;) {
        const reply = await this.#transport.execute(this.#claimCommand);
        if (reply.value === null) return undefined;
        const lease = await Lease.register(this.#transport, reply, this.#terms);
        if (lease) return { tick: new Date(Number(reply.value)), lease };
        if (performance.now() >= deadline) {
          const message = `JOB.CLAIM "${this.#key}" failed: each reply outlasted the lease`;
          throw new UnavailableError(message);
        }
      }
    } catch (error) {
      if (!(error instanceof RefusedError || error instanceof UnsureError)) {
        await this.#transport.withdraw({ name: "JOB.FAIL", key: this.#key, args: [this.#token] });
      }
      throw error;
    }
  }

  #buildCommand(name: string, ...args: string[]): Command {
    return { name, key: this.#key, args: [this.#token, ...args], timeout: this.#timeout };
  }
}
