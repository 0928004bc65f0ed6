import { promisify } from "node:util";
import type { Cluster, Redis, RedisOptions } from "ioredis";
import { type Driver, parseAddress, type Socket } from "./driver.ts";

/** With larger writes, the server and this process would take turns instead of working at once. */
const MAX_COMMANDS_PER_WRITE = 16;

const SOCKET_OPTIONS = {
  autoResendUnfulfilledCommands: false,
  commandTimeout: undefined,
  enableAutoPipelining: false,
  enableReadyCheck: false,
  keyPrefix: "",
  lazyConnect: true,
  maintNotifications: "disabled",
  protocol: 3,
  reconnectOnError: null,
  retryStrategy: null,
  sentinelRetryStrategy: () => null,
  socketTimeout: undefined,
  stringNumbers: false,
} satisfies RedisOptions;

/** Returns undefined if `client` is not of ioredis. */
export function createIoredisDriver(client: object): Driver | undefined {
  if (!("isCluster" in client && "defineCommand" in client)) return undefined;
  if (client.isCluster) return createClusterDriver(client as Cluster);
  const redis = client as Redis;
  let db: number | undefined;
  return {
    keyPrefix: redis.options.keyPrefix ?? "",
    async createSocket(_, onClose) {
      db ??= redis.condition?.select ?? redis.options.db;
      return wrapClient(redis.duplicate({ ...SOCKET_OPTIONS, db }), false, onClose);
    },
  };
}

function createClusterDriver(cluster: Cluster): Driver {
  return {
    keyPrefix: cluster.options.keyPrefix ?? "",
    cluster: {
      locateSlot: (slot) => cluster.slots[slot]?.[0],
      refresh: () =>
        cluster.status === "wait"
          ? cluster.connect()
          : promisify(cluster.refreshSlotsCache.bind(cluster))(),
    },
    async createSocket(address, onClose) {
      const [template] = cluster.nodes();
      if (!template) throw new Error("the cluster client has no nodes");
      const options = { ...SOCKET_OPTIONS, ...parseAddress(address), readOnly: false };
      return wrapClient(template.duplicate(options), true, onClose);
    },
  };
}

function wrapClient(redis: Redis, isCluster: boolean, onClose: (error?: Error) => void): Socket {
  redis.on("error", onClose).on("close", () => onClose());
  let corkedCount = 0;
  return {
    connect: () => redis.connect(),
    send(args) {
      // ioredis makes one system call for each command. This joins those of one tick.
      const { stream } = redis;
      if (!stream.writableCorked) {
        stream.cork();
        corkedCount = 0;
        process.nextTick(() => stream.uncork());
      }
      const reply = redis.call(args[0]!, args.slice(1));
      if (++corkedCount === MAX_COMMANDS_PER_WRITE) stream.uncork();
      return reply;
    },
    subscribe(channel, onMessage) {
      redis.on(isCluster ? "smessage" : "message", (_: string, message: string) =>
        onMessage(message),
      );
      return isCluster ? redis.ssubscribe(channel) : redis.subscribe(channel);
    },
    destroy: () => redis.disconnect(),
  };
}
