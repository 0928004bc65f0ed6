// Takes a lock over TLS. The arguments are the files of the CA, the certificate and its key.
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { Cluster, Redis } from "ioredis";
import { createClient, createCluster, createSentinel } from "redis";
import { Serialock } from "serialock";

const [ca, cert, key] = process.argv.slice(2).map((file) => readFileSync(file));
const tls = { ca, cert, key };
const node = { host: "127.0.0.1", port: Number(process.env.REDIS_PORT) };
const url = `rediss://${node.host}:${node.port}`;
const nodeRedisOptions = { socket: { ...tls, tls: true } };

const factories = {
  ioredis: {
    plain: () => new Redis(url, { tls }),
    sentinel: () =>
      new Redis({
        name: "main",
        sentinels: [node],
        enableTLSForSentinelMode: true,
        sentinelTLS: tls,
        tls,
      }),
    cluster: () => new Cluster([node], { redisOptions: { tls } }),
  },
  "node-redis": {
    plain: () => createClient({ url, socket: tls }).connect(),
    sentinel: () =>
      createSentinel({
        name: "main",
        sentinelRootNodes: [node],
        nodeClientOptions: nodeRedisOptions,
        sentinelClientOptions: nodeRedisOptions,
      }).connect(),
    cluster: () => createCluster({ rootNodes: [{ url }], defaults: nodeRedisOptions }).connect(),
  },
};

const client = await factories[process.env.REDIS_CLIENT][process.env.REDIS_MODE]();
{
  using serialock = new Serialock(client);
  const name = randomUUID();
  await using _ = await serialock.acquire(name);
  // The end of the wait arrives on the subscriber's connection.
  console.log((await serialock.tryAcquire(name, { wait: 50 })) ? "free" : "held");
}
await (client.destroy ? client.destroy() : client.disconnect());
