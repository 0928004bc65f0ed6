import type { RedisClientType, RedisClusterType, RedisSentinelType } from "redis";
import { type Driver, parseAddress, type Socket } from "./driver.ts";
import { getErrorCode } from "./protocol.ts";

/** Returns undefined if `client` is not of node-redis. */
export function createNodeRedisDriver(client: object): Driver | undefined {
  if (!("_keyPrefix" in client && "duplicate" in client)) return undefined;
  const keyPrefix = (client as RedisClientType)._keyPrefix?.toString() ?? "";
  if ("getSlotMaster" in client) return createClusterDriver(client as RedisClusterType, keyPrefix);
  let database: number | undefined;
  return {
    keyPrefix,
    async createSocket(_, onClose) {
      // Only the primary's own client has the options of a Sentinel's data nodes.
      const primary = (
        "getMasterNode" in client
          ? await (client as RedisSentinelType)._execute(false, async (node) => node)
          : client
      ) as RedisClientType;
      database ??= await getSelectedDatabase(primary);
      return duplicateClient(primary, { database }, false, onClose);
    },
  };
}

/** node-redis does not expose the result of `select`, so the server is asked. */
async function getSelectedDatabase(client: RedisClientType): Promise<number> {
  try {
    if (client.isOpen) return (await client.clientInfo()).db;
  } catch (error) {
    if (!["ERR", "NOPERM"].includes(getErrorCode(error as Error) ?? "")) throw error;
  }
  return client.options.database ?? 0;
}

function createClusterDriver(cluster: RedisClusterType, keyPrefix: string): Driver {
  return {
    keyPrefix,
    cluster: {
      locateSlot: (slot) => cluster.slots[slot]?.master.address,
      refresh: () => cluster._slots.rediscover(),
    },
    async createSocket(address, onClose) {
      // The target of ASK may have no slots yet, and so be unknown to the client.
      const knownNode = cluster.nodeByAddress.get(address);
      const node = knownNode ?? cluster.getRandomNode();
      const template = node.client ?? (await cluster.nodeClient(node));
      return duplicateClient(
        template,
        knownNode ? {} : { socket: parseAddress(address) },
        true,
        onClose,
      );
    },
  };
}

function duplicateClient(
  template: RedisClientType,
  overrides: { database?: number; socket?: object },
  isCluster: boolean,
  onClose: (error?: Error) => void,
): Socket {
  const client = template.duplicate({
    RESP: 3,
    clientSideCache: undefined,
    commandOptions: { timeout: undefined },
    database: overrides.database,
    maintNotifications: "disabled",
    socket: {
      ...template.options.socket,
      ...overrides.socket,
      reconnectStrategy: false,
      socketTimeout: undefined,
    },
    // Its parts are in the other options already, and it would replace the overrides.
    url: undefined,
  });
  client.on("error", onClose).on("sharded-channel-moved", () => onClose());
  return {
    connect: () => client.connect(),
    send: (args) => client.sendCommand(args),
    subscribe: (channel, onMessage) =>
      isCluster ? client.sSubscribe(channel, onMessage) : client.subscribe(channel, onMessage),
    destroy() {
      if (client.isOpen) client.destroy();
    },
  };
}
