export type { Cache, CacheOptions, Codec } from "./cache.ts";
export * from "./errors.ts";
export type { JobOptions, JobResult, JobRun } from "./job.ts";
export type { HeldLock, LockOptions } from "./lock.ts";
export type { Duration, Instant } from "./protocol.ts";
export type { StoredOrder, StoredSale } from "./recovery.ts";
export type { DateOption, Ids, Series, SeriesOptions } from "./serial.ts";
export { type RedisClient, Serialock, type SerialockOptions } from "./serialock.ts";
export type * from "./stock.ts";
