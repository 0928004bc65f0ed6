package serialock.cache;

import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;
import org.springframework.cache.Cache;
import org.springframework.cache.interceptor.CacheErrorHandler;
import serialock.transport.Command;

/**
 * A put, an eviction, or the fill of a lease.
 *
 * @param key the application's key
 * @param value the application's value
 * @param bytes what a read sees after the write; null for an eviction
 * @param token the lease, for a fill
 */
record CacheWrite(
    Object key, @Nullable Object value, byte @Nullable [] bytes, @Nullable String token) {
  static CacheWrite ofEviction(Object key) {
    return new CacheWrite(key, null, null, null);
  }

  CompletableFuture<?> send(CacheStore store) {
    if (bytes == null) {
      return store.send(store.createEviction(key));
    }
    Command write = store.createWrite(key, value, bytes, token);
    return token == null ? store.send(write) : store.endLease(write);
  }

  void reportFailure(RuntimeException failure, Cache cache, CacheErrorHandler handler) {
    if (bytes == null) {
      handler.handleCacheEvictError(failure, cache, key);
    } else {
      handler.handleCachePutError(failure, cache, key, value);
    }
  }
}
