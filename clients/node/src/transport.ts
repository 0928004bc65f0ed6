import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import getSlot from "cluster-key-slot";
import { NodeConnection } from "./connection.ts";
import { createIoredisDriver } from "./driver-ioredis.ts";
import { createNodeRedisDriver } from "./driver-node-redis.ts";
import { type Driver, parseAddress } from "./driver.ts";
import { UnavailableError } from "./errors.ts";
import {
  type Command,
  convertError,
  encodeDuration,
  encodeText,
  getErrorCode,
  type Reply,
} from "./protocol.ts";

/** The time between the attempts of a waiter whose `WAIT` was omitted. */
export const POLL_INTERVAL_MS = 50;

const CLEANUP_TIMEOUT_MS = 2_000;
const MAX_WITHDRAWAL_WAIT_MS = 100;
const MAX_BACKOFF_MS = 200;
/** Below the server's limit for `WAIT`. */
const MAX_WAIT_MS = 86_400_000;
const MIN_CONNECTION_AGE_MS = 1_000;
const TRANSIENT_CODES = new Set(["BUSY", "CLUSTERDOWN", "LOADING", "MOVED", "TOOMANY", "TRYAGAIN"]);
/** These may mean that another server is the primary now. */
const FAILOVER_CODES = new Set(["MASTERDOWN", "NOREPLICAS", "READONLY", "UNBLOCKED"]);

/** Sends commands, and resends them until the server replies or their timeout expires. */
export class Transport {
  readonly #driver: Driver;
  readonly #timeout: number;
  readonly #connections = new Map<string, NodeConnection>();
  readonly #checkpoints = new Map<string, string>();
  readonly #recoveries = new Map<string, Promise<void>>();
  /** Callbacks for `close`, one for each lease that is being renewed. */
  readonly closeListeners = new Set<() => void>();
  #isRefreshing = false;
  #isClosed = false;

  constructor(client: object, timeout: number) {
    const driver = createIoredisDriver(client) ?? createNodeRedisDriver(client);
    if (!driver) {
      throw new TypeError("client must be a client, Sentinel or cluster of node-redis or ioredis");
    }
    if (timeout <= 0) throw new RangeError(`timeout must be positive, got ${timeout}`);
    this.#driver = driver;
    this.#timeout = timeout;
  }

  /** Applies the `keyPrefix` of the application's client. */
  resolveKey(key: string): string {
    return this.#driver.keyPrefix + encodeText(key);
  }

  /** Runs `recover`, or joins the recovery of `key` that is running in this process. */
  recoverOnce(key: string, recover: () => Promise<void>): Promise<void> {
    return this.#recoveries.getOrInsertComputed(key, () =>
      recover().finally(() => this.#recoveries.delete(key)),
    );
  }

  close(): void {
    this.#isClosed = true;
    for (const listener of this.closeListeners) listener();
    for (const connection of this.#connections.values()) connection.close();
  }

  /** For a command that writes and replies with one string. */
  async call(name: string, key: string, ...args: string[]): Promise<string> {
    return (await this.execute<string>({ name, key, args })).value;
  }

  /** For a command that does not take `NOTIFY`. */
  async callDirect<T>(name: string, key: string, ...args: string[]): Promise<T> {
    return (await this.execute<T>({ name, key, args, isDirect: true })).value;
  }

  /**
   * Ends a grant that would otherwise expire. A failure is a warning, and returns undefined. After
   * an outage, it resends `command` in the background until the `performance.now()` `expiresAt`.
   */
  async cleanUp(command: Command, expiresAt = 0): Promise<Reply | undefined> {
    try {
      command.timeout ??= CLEANUP_TIMEOUT_MS;
      return await this.execute(command);
    } catch (error) {
      if (!this.#isClosed) process.emitWarning(error as Error);
      const timeout = expiresAt - performance.now();
      if (error instanceof UnavailableError && timeout > 0) {
        void this.cleanUp({ ...command, timeout });
      }
      return undefined;
    }
  }

  /** Like `cleanUp`, after a failed request. It barely delays the caller's abort. */
  async withdraw(command: Command): Promise<void> {
    await Promise.race([this.cleanUp(command), sleep(MAX_WITHDRAWAL_WAIT_MS)]);
  }

  async execute<T = string | null>(command: Command): Promise<Reply<T>> {
    command.args = command.args.map(encodeText);
    const waitDeadline = performance.now() + (command.wait ?? 0);
    const deadline = waitDeadline + (command.timeout ?? this.#timeout);
    let askTarget: string | undefined;
    for (let attemptCount = 0; !this.#isClosed; attemptCount++) {
      command.signal?.throwIfAborted();
      let [address, connection]: [string, NodeConnection?] = [""];
      try {
        address = askTarget ?? this.#locateKey(command.key);
        connection = this.#getConnection(address, askTarget !== undefined);
        const sentAt = performance.now();
        const value = await send(connection, command, !!askTarget, waitDeadline - sentAt, deadline);
        connection.scheduleCheckpointRefresh();
        return { value: value as T, sentAt, wasResent: attemptCount > 0 };
      } catch (thrown) {
        command.signal?.throwIfAborted();
        const error = thrown as Error;
        askTarget = getAskTarget(error, address);
        if (!askTarget) await this.#prepareResend(error, connection);
        if (!askTarget || attemptCount > 1) {
          await sleep(Math.min(5 * 2 ** attemptCount, MAX_BACKOFF_MS));
        }
        if (performance.now() >= deadline || command.mayResend?.() === false) {
          const message = `${command.name} "${command.key}" failed: ${error.message}`;
          throw new UnavailableError(message, { cause: error });
        }
      }
    }
    throw new UnavailableError("the Serialock client is closed");
  }

  #locateKey(key: string): string {
    const address = this.#driver.cluster ? this.#driver.cluster.locateSlot(getSlot(key)) : "";
    if (address === undefined) throw new Error("the cluster client has no node for the slot");
    return address;
  }

  /** The target of ASK may own no slot, and so no channel: its connection has no subscriber. */
  #getConnection(address: string, isAsking: boolean): NodeConnection {
    const name = isAsking ? `ASK ${address}` : address;
    let connection = this.#connections.get(name);
    if (!connection?.isOpen) {
      const channel = isAsking ? undefined : this.#createChannel(address);
      connection = new NodeConnection(this.#driver, address, channel, this.#checkpoints);
      this.#connections.set(name, connection);
    }
    return connection;
  }

  /** In a cluster, the channel must be in a slot of the node at `address`. */
  #createChannel(address: string): string {
    for (;;) {
      const channel = `serialock:${randomUUID()}`;
      const { cluster } = this.#driver;
      if (!cluster || cluster.locateSlot(getSlot(channel)) === address) return channel;
    }
  }

  /** Throws if `error` is permanent. */
  async #prepareResend(error: Error, connection: NodeConnection | undefined): Promise<void> {
    const code = getErrorCode(error);
    if (code === "MOVED" && !this.#driver.cluster) {
      throw new TypeError("the server is a Cluster node: pass a cluster client");
    }
    if (code && FAILOVER_CODES.has(code)) {
      if (connection && connection.age > MIN_CONNECTION_AGE_MS) connection.close();
    } else if (code === "ERR" && this.#driver.cluster && connection?.isOpen) {
      // The slot of the channel may have moved to another node.
      await connection.probe();
      if (connection.isOpen) throw convertError(error);
    } else if (code && !TRANSIENT_CODES.has(code)) {
      throw convertError(error);
    }
    void this.#refreshSlots();
  }

  async #refreshSlots(): Promise<void> {
    if (this.#isRefreshing || this.#isClosed) return;
    this.#isRefreshing = true;
    // After a failure, the next failed attempt starts another refresh.
    await this.#driver.cluster?.refresh().catch(() => {});
    this.#isRefreshing = false;
  }
}

function send(
  connection: NodeConnection,
  { name, key, args, also = [], isDirect, signal }: Command,
  isAsking: boolean,
  wait: number,
  deadline: number,
): Promise<unknown> {
  const words = [name, key, ...args];
  if (isDirect || isAsking) return connection.call([...words, ...also], isAsking, deadline, signal);
  if (wait > 0) words.push("WAIT", encodeDuration(Math.min(wait, MAX_WAIT_MS)));
  return connection.callWithNotify(words, also, deadline, signal);
}

function getAskTarget(error: Error, source: string): string | undefined {
  const [code, , target] = error.message.split(" ");
  if (code !== "ASK" || !source) return undefined;
  // An empty host means the host of the node that replied.
  return target?.startsWith(":") ? parseAddress(source).host + target : target;
}
