// Connects the examples through node-redis or ioredis.
//
// REDIS_CLIENT   node-redis (default) or ioredis
// REDIS_MODE     plain (default), sentinel or cluster
// REDIS_HOST     the server, a Sentinel or any Cluster node; default 127.0.0.1
// REDIS_PORT     default 6379
// REDIS_PRIMARY  Sentinel's name for the primary; default mymaster
// REDIS_PASSWORD default none
import { Serialock } from "serialock";

const node = {
  host: process.env.REDIS_HOST ?? "127.0.0.1",
  port: Number(process.env.REDIS_PORT ?? 6379),
};
const {
  REDIS_MODE: mode,
  REDIS_PRIMARY: name = "mymaster",
  REDIS_PASSWORD: password,
} = process.env;

async function connectNodeRedis() {
  const { createClient, createCluster, createSentinel } = await import("redis");
  const client =
    mode === "cluster"
      ? createCluster({ rootNodes: [{ socket: node }], defaults: { password } })
      : mode === "sentinel"
        ? createSentinel({ name, sentinelRootNodes: [node], nodeClientOptions: { password } })
        : createClient({ socket: node, password });
  client.on("error", console.error);
  await client.connect();
  return { client, disconnect: () => client.destroy() };
}

async function connectIoredis() {
  const { Cluster, Redis } = await import("ioredis");
  const client =
    mode === "cluster"
      ? new Cluster([node], { redisOptions: { password } })
      : new Redis(
          mode === "sentinel" ? { name, sentinels: [node], password } : { ...node, password },
        );
  return { client, disconnect: () => client.disconnect() };
}

const connect = process.env.REDIS_CLIENT === "ioredis" ? connectIoredis : connectNodeRedis;
const connection = await connect();

export const { client } = connection;
export const serialock = new Serialock(client);

export async function close() {
  serialock.close();
  await connection.disconnect();
}
