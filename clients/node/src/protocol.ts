// Conversion between JavaScript values and the module's arguments and replies.
import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { inspect } from "node:util";
import * as errors from "./errors.ts";

/** Milliseconds, or a `Temporal.Duration`. */
export type Duration = number | { total(unit: "milliseconds"): number };

/** A `Date`, or a `Temporal.Instant` or `Temporal.ZonedDateTime`. */
export type Instant = Date | { epochMilliseconds: number };

export interface Command {
  name: string;
  key: string;
  args: readonly string[];
  /** The `ALSO` clauses, which must follow every other option. */
  also?: readonly string[];
  /** True for a command that does not take `NOTIFY`: it reads, or replies with an array. */
  isDirect?: boolean;
  /** Milliseconds of `WAIT`. The transport may shorten it, so the caller repeats an early nil. */
  wait?: number;
  /** Replaces the transport's timeout. */
  timeout?: number;
  signal?: AbortSignal | undefined;
  mayResend?: () => boolean;
}

export interface Reply<T = string | null> {
  value: T;
  /** The `performance.now()` at which the command that got this reply was sent. */
  sentAt: number;
  wasResent: boolean;
}

const TOKEN_PREFIX = `${hostname()}:${process.pid}:`;

const ERROR_TYPES: Record<string, typeof errors.SerialockError> = {
  FULL: errors.FullError,
  NOSEED: errors.NoSeedError,
  UNSURE: errors.UnsureError,
  PENDING: errors.PendingError,
  IOERR: errors.UnavailableError,
  MISCONF: errors.UnavailableError,
  OOM: errors.UnavailableError,
};

export const createToken = (): string => TOKEN_PREFIX + randomUUID();

export function toMilliseconds(duration: Duration): number {
  const milliseconds = typeof duration === "object" ? duration.total("milliseconds") : duration;
  if (typeof milliseconds !== "number" || Number.isNaN(milliseconds)) {
    throw new TypeError(
      `expected milliseconds or a Temporal.Duration, got ${String(milliseconds)}`,
    );
  }
  return milliseconds;
}

/** Also accepts a database's integer ID. node-redis and ioredis disagree on other types. */
export function encodeText(value: unknown): string {
  if (typeof value === "string") return value;
  if (typeof value === "bigint" || Number.isSafeInteger(value)) return String(value);
  throw new TypeError(`expected a string or an exact integer, got ${inspect(value)}`);
}

export const encodeDuration = (duration: Duration): string =>
  `${Math.ceil(toMilliseconds(duration))}ms`;

export const encodeInstant = (instant: Instant): string =>
  String(instant instanceof Date ? instant.getTime() : instant.epochMilliseconds);

/** The keyword and encoder of each option, or null for an option that the client applies. */
export type OptionTable<T> = {
  [Name in keyof T]-?: [keyword: string, encode: (value: NonNullable<T[Name]>) => string] | null;
};

/** Omits undefined options, and throws a `TypeError` for one that `table` lacks. */
export function encodeOptions<T extends object>(options: T, table: OptionTable<T>): string[] {
  const args = [];
  for (const name in options) {
    const [entry, value] = [table[name], options[name]];
    if (entry === undefined) {
      const names = Object.keys(table).join(", ");
      throw new TypeError(`unknown option "${name}", expected one of: ${names}`);
    }
    if (entry && value != null) args.push(entry[0], entry[1](value));
  }
  return args;
}

/** Accepts a map as an object, or as the flat array of ioredis. */
export function decodeMap<T>(reply: object): T {
  if (!Array.isArray(reply)) return reply as T;
  const pairs = reply.flatMap((name, index) => (index % 2 ? [] : [[name, reply[index + 1]]]));
  return Object.fromEntries(pairs) as T;
}

/** The code of an error reply, such as `NOSEED`. Undefined for a failure of the connection. */
export const getErrorCode = (error: Error): string | undefined =>
  /^[A-Z]+(?= |$)/.exec(error.message)?.[0];

/** The error for a reply that a resend would not resolve. */
export function convertError(error: Error): errors.SerialockError {
  if (error.message.startsWith("ERR unknown command")) {
    return new errors.ModuleMissingError(
      "Redis does not have the serialock module, or has an older version than this package. " +
        "Add this line to redis.conf on every server, and restart it: " +
        "loadmodule /usr/lib/redis/modules/libserialock.so",
    );
  }
  return new (ERROR_TYPES[getErrorCode(error) ?? ""] ?? errors.RefusedError)(error.message);
}
