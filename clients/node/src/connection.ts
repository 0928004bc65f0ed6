import { addAbortListener } from "node:events";
import type { Driver, Socket } from "./driver.ts";

const WATCHDOG_INTERVAL_MS = 250;
const PROBE_INTERVAL_MS = 1_000;
const PROBE_TIMEOUT_MS = 5_000;
const CHECKPOINT_REFRESH_DELAY_MS = 1_000;

/**
 * After these errors the server has compared the checkpoint, or never will. After any other, such
 * as MISCONF or that of min-replicas-to-write, it may later grant without the comparison.
 */
const FINAL_VERIFY_ERRORS = /^(ERR|NOPERM|IOERR|NOREPLICAS(?! Not enough good))\b/;

let hasWarnedOfVerify = false;

/** Sends a call on `socket`, and completes it, or leaves that to the message with its id. */
type Dispatch = (socket: Socket, call: PendingCall) => void;

interface PendingCall {
  id: number;
  dispatch: Dispatch;
  resolve: (value: unknown) => void;
  reject: (error: unknown) => void;
  startedAt: number;
  deadline: number;
}

/**
 * Three connections to one primary: for all calls, for the replies that `NOTIFY` publishes, and for
 * checkpoints. If one fails, all close and every pending call fails, so that it is resent.
 */
export class NodeConnection {
  readonly #driver: Driver;
  readonly #address: string;
  readonly #channel: string | undefined;
  readonly #checkpoints: Map<string, string>;
  readonly #sockets: Socket[] = [];
  readonly #pendingCalls = new Map<number, PendingCall>();
  readonly #watchdog = setInterval(() => this.#checkPendingCalls(), WATCHDOG_INTERVAL_MS);
  readonly #openedAt = performance.now();
  /** Undefined until it and the subscriber are ready. */
  #sender: Socket | undefined;
  /** `SERIALOCK.VERIFY` blocks its connection, which Valkey does not allow for a subscriber. */
  #checkpointSocket: Promise<Socket> | undefined;
  #closeReason: Error | undefined;
  #lastCallId = 0;
  #nextProbeAt = 0;
  #checkpointTimer: NodeJS.Timeout | undefined;

  /**
   * `checkpoints` has the latest reply of `SERIALOCK.VERIFY` from each address. Without `channel`
   * there is no subscriber, and only `call` works.
   */
  constructor(
    driver: Driver,
    address: string,
    channel: string | undefined,
    checkpoints: Map<string, string>,
  ) {
    this.#driver = driver;
    this.#address = address;
    this.#channel = channel;
    this.#checkpoints = checkpoints;
    this.#open().catch((error: Error) => this.close(error));
  }

  get isOpen(): boolean {
    return !this.#closeReason;
  }

  /** In milliseconds. */
  get age(): number {
    return performance.now() - this.#openedAt;
  }

  close(reason = new Error("the connection closed")): void {
    if (this.#closeReason) return;
    this.#closeReason = reason;
    clearInterval(this.#watchdog);
    clearTimeout(this.#checkpointTimer);
    for (const call of this.#pendingCalls.values()) call.reject(reason);
    for (const socket of this.#sockets) socket.destroy();
  }

  /** Sends `args` as they are, after `ASKING` if `isAsking`. */
  call(
    args: string[],
    isAsking: boolean,
    deadline: number,
    signal?: AbortSignal,
  ): Promise<unknown> {
    return this.#track(deadline, signal, (socket, call) => {
      if (isAsking) socket.send(["ASKING"]).catch(call.reject);
      socket.send(args).then(call.resolve, call.reject);
    });
  }

  /** Sends `args` with `NOTIFY`, and returns the reply, whether immediate or published. */
  callWithNotify(
    args: string[],
    also: readonly string[],
    deadline: number,
    signal?: AbortSignal,
  ): Promise<unknown> {
    return this.#track(deadline, signal, (socket, call) => {
      socket
        .send(args.concat("NOTIFY", this.#channel!, String(call.id), also))
        .then((reply) => reply === null || completeCall(call, reply as string), call.reject);
    });
  }

  /** Closes the connection unless a message that it publishes reaches its subscriber. */
  async probe(): Promise<void> {
    this.#nextProbeAt = Infinity;
    const deadline = performance.now() + PROBE_TIMEOUT_MS;
    const publish = this.#driver.cluster ? "SPUBLISH" : "PUBLISH";
    try {
      await (this.#channel
        ? this.#track(deadline, undefined, (socket, call) => {
            socket.send([publish, this.#channel!, `${call.id} _`]).catch(call.reject);
          })
        : this.call(["PING"], false, deadline));
    } catch (error) {
      this.close(new Error("the connection failed its probe", { cause: error }));
    }
    this.#nextProbeAt = performance.now() + PROBE_INTERVAL_MS;
  }

  /** Gets a checkpoint that covers the grants so far, at most once in each refresh delay. */
  scheduleCheckpointRefresh(): void {
    if (this.#checkpointTimer || !this.#channel || !this.isOpen) return;
    this.#checkpointTimer = setTimeout(() => {
      this.#checkpointTimer = undefined;
      this.#checkpointSocket ??= this.#openSocket();
      this.#checkpointSocket
        .then(
          (socket) => this.#verify(socket, this.#checkpoints.get(this.#address)),
          (error: Error) => this.close(error),
        )
        .catch(() => {});
    }, CHECKPOINT_REFRESH_DELAY_MS);
  }

  async #open(): Promise<void> {
    const [sender] = await Promise.all([this.#openSender(), this.#openSubscriber()]);
    this.#sender = sender;
    for (const call of this.#pendingCalls.values()) call.dispatch(sender, call);
  }

  async #openSender(): Promise<Socket> {
    const socket = await this.#openSocket();
    // After a failover, any node's checkpoint may be of this shard. The server ignores the rest.
    const checkpoints = this.#checkpoints.size ? [...this.#checkpoints.values()] : [undefined];
    await Promise.all(checkpoints.map((checkpoint) => this.#verify(socket, checkpoint)));
    return socket;
  }

  async #openSubscriber(): Promise<void> {
    if (!this.#channel) return;
    const subscriber = await this.#openSocket();
    await subscriber.subscribe(this.#channel, (message) => {
      const space = message.indexOf(" ");
      const call = this.#pendingCalls.get(Number(message.slice(0, space)));
      if (call) completeCall(call, message.slice(space + 1));
    });
  }

  async #openSocket(): Promise<Socket> {
    const socket = await this.#driver.createSocket(this.#address, (error) => this.close(error));
    if (this.#closeReason) throw this.#closeReason;
    this.#sockets.push(socket);
    await socket.connect();
    if (!this.isOpen) socket.destroy();
    return socket;
  }

  async #verify(socket: Socket, checkpoint: string | undefined): Promise<void> {
    try {
      const reply = await socket.send(["SERIALOCK.VERIFY", ...(checkpoint ? [checkpoint] : [])]);
      this.#checkpoints.set(this.#address, reply as string);
    } catch (error) {
      const { message } = error as Error;
      if (!FINAL_VERIFY_ERRORS.test(message)) throw error;
      if (message.startsWith("NOPERM") && !hasWarnedOfVerify) {
        hasWarnedOfVerify = true;
        process.emitWarning(`without SERIALOCK.VERIFY, no rollback is detected: ${message}`);
      }
    }
  }

  #track(deadline: number, signal: AbortSignal | undefined, dispatch: Dispatch): Promise<unknown> {
    return new Promise((resolve, reject) => {
      if (this.#closeReason) throw this.#closeReason;
      const id = ++this.#lastCallId;
      const listener = signal && addAbortListener(signal, () => call.reject(signal.reason));
      const settleWith = (settle: (result: unknown) => void) => (result: unknown) => {
        this.#pendingCalls.delete(id);
        listener?.[Symbol.dispose]();
        settle(result);
      };
      const call: PendingCall = {
        id,
        dispatch,
        resolve: settleWith(resolve),
        reject: settleWith(reject),
        startedAt: performance.now(),
        deadline,
      };
      this.#pendingCalls.set(id, call);
      if (this.#sender) dispatch(this.#sender, call);
    });
  }

  #checkPendingCalls(): void {
    const now = performance.now();
    for (const call of this.#pendingCalls.values()) {
      if (now >= call.deadline) call.reject(new Error("no reply within the timeout"));
    }
    // A frozen server, a dropped subscription and a long wait all look the same until probed.
    const [oldest] = this.#pendingCalls.values();
    if (oldest && now - oldest.startedAt > PROBE_INTERVAL_MS && now > this.#nextProbeAt) {
      void this.probe();
    }
  }
}

function completeCall(call: PendingCall, reply: string): void {
  if (reply.startsWith("-")) call.reject(new Error(reply.slice(1)));
  else call.resolve(reply === "_" ? null : reply.slice(1));
}
