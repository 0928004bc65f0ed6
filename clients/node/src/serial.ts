import { NoSeedError } from "./errors.ts";
import {
  type Duration,
  encodeDuration,
  encodeInstant,
  encodeOptions,
  encodeText,
  type Instant,
  type OptionTable,
} from "./protocol.ts";
import type { Transport } from "./transport.ts";

type StoredSerial = string | number | bigint;

/** The options of `SERIAL.NEXT`, and those of the recovery. */
export interface SeriesOptions {
  format?: string;
  reset?: "never" | "year" | "quarter" | "month" | "week" | "day";
  tz?: string;
  /** `HH:mm`. */
  dayStart?: string;
  /** `MM-dd`. */
  yearStart?: string;
  start?: number;
  overflow?: "error" | "grow" | "wrap";
  /** How long `nextFor` remembers a document: 7 days by default. */
  keep?: Duration;
  /** Returns the latest stored serial, if any. It runs when the server has no sure record. */
  seededBy?: () => StoredSerial | null | undefined | Promise<StoredSerial | null | undefined>;
  /** How many numbers `seededBy` skips, for those that are not stored yet: 100 by default. */
  margin?: number;
}

export interface DateOption {
  /** Backdates the call: `yyyy-MM-dd`, or a `Temporal.PlainDate`. */
  date?: string | { readonly dayOfYear: number; toString(): string };
}

const DEFAULT_MARGIN = 100;
const OPTIONS: OptionTable<SeriesOptions> = {
  format: ["FORMAT", String],
  reset: ["RESET", String],
  tz: ["TZ", String],
  dayStart: ["DAYSTART", String],
  yearStart: ["YEARSTART", String],
  start: ["START", String],
  overflow: ["OVERFLOW", String],
  keep: null,
  seededBy: null,
  margin: null,
};

const encodeDate = ({ date }: DateOption): string[] => (date ? ["DATE", date.toString()] : []);

/** A series of serial numbers. */
export class Series {
  readonly #transport: Transport;
  readonly #key: string;
  readonly #options: SeriesOptions;
  readonly #nextArgs: string[];

  /** @internal */
  constructor(
    transport: Transport,
    key: string,
    width: number | undefined,
    options: SeriesOptions,
  ) {
    this.#transport = transport;
    this.#key = transport.resolveKey(key);
    this.#options = options;
    this.#nextArgs = encodeOptions(options, OPTIONS);
    if (width !== undefined) this.#nextArgs.unshift(String(width));
    if (options.seededBy) this.#nextArgs.push("SEEDED");
  }

  /** The next serial. A resend can skip a number, but never repeats one. */
  next(options: DateOption = {}): Promise<string> {
    return this.#issue(options, []);
  }

  /** `count` consecutive serials. */
  nextBatch(count: number, options: DateOption = {}): Promise<string[]> {
    return this.#issue(options, ["COUNT", String(count)], true);
  }

  /** The serial of `document`, which is the same on every call within `keep`. */
  nextFor(document: string, options: DateOption = {}): Promise<string> {
    const { keep } = this.#options;
    const keepOption = keep === undefined ? [] : ["KEEP", encodeDuration(keep)];
    return this.#issue(options, ["FOR", document, ...keepOption]);
  }

  /** States that a serial or a plain number is used, and skips `margin` more. */
  async seed(used: StoredSerial, options: DateOption & { margin?: number } = {}): Promise<void> {
    const { format, tz, yearStart, start } = this.#options;
    const series = encodeOptions({ format, tz, yearStart, start }, OPTIONS);
    const args = [...series, ...encodeDate(options)];
    const margin = String(options.margin ?? 0);
    await this.#transport.call(
      "SERIAL.SEED",
      this.#key,
      encodeText(used),
      "MARGIN",
      margin,
      ...args,
    );
  }

  async #issue<T>(options: DateOption, extraArgs: string[], isDirect = false): Promise<T> {
    const args = [...this.#nextArgs, ...extraArgs, ...encodeDate(options)];
    const command = { name: "SERIAL.NEXT", key: this.#key, args, isDirect };
    const callNext = async () => (await this.#transport.execute<T>(command)).value;
    try {
      return await callNext();
    } catch (error) {
      if (!(error instanceof NoSeedError && this.#options.seededBy)) throw error;
      // The latest serial says nothing about another period, and its margin would be a gap.
      if (options.date && error.message.startsWith("NOSEED period ")) throw error;
    }
    // One caller seeds: a second seed, read after new serials were stored, would skip again.
    let issued: T | undefined;
    await this.#transport.recoverOnce(this.#key, async () => {
      try {
        issued = await callNext();
      } catch (error) {
        if (!(error instanceof NoSeedError)) throw error;
        await this.#seedFromSource();
      }
    });
    return issued ?? callNext();
  }

  async #seedFromSource(): Promise<void> {
    const { seededBy, margin = DEFAULT_MARGIN } = this.#options;
    await this.seed((await seededBy?.()) ?? 0, { margin });
  }
}

/** A source of time-ordered 64-bit IDs. */
export class Ids {
  readonly #transport: Transport;
  readonly #key: string;
  readonly #epochOption: string[];

  /** @internal */
  constructor(transport: Transport, key: string, epoch: Instant | undefined) {
    this.#transport = transport;
    this.#key = transport.resolveKey(key);
    this.#epochOption = epoch ? ["EPOCH", encodeInstant(epoch)] : [];
  }

  /** The next ID. */
  async next(): Promise<bigint> {
    return BigInt(await this.#transport.call("ID.NEXT", this.#key, ...this.#epochOption));
  }

  /** `count` consecutive IDs. */
  async nextBatch(count: number): Promise<bigint[]> {
    const args = ["COUNT", String(count), "RANGE", ...this.#epochOption];
    const first = BigInt(await this.#transport.call("ID.NEXT", this.#key, ...args));
    return Array.from({ length: count }, (_, index) => first + BigInt(index));
  }

  /** Makes every later ID larger than `used`. */
  async seed(used: bigint): Promise<void> {
    await this.#transport.call("ID.SEED", this.#key, encodeText(used), ...this.#epochOption);
  }
}
