package serialock.cache;

import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;
import org.springframework.core.Ordered;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import serialock.async.Futures;
import serialock.error.SerialockException;

/**
 * What one transaction has written to one cache. The transaction reads its own writes, and others
 * see them only after the commit.
 */
final class TransactionWrites implements TransactionSynchronization {
  private final LeasedCache cache;
  private final CacheStore store;
  private final Map<String, CacheWrite> writes = new LinkedHashMap<>();
  private final List<CacheWrite> fills = new ArrayList<>();
  private boolean isCleared;
  private boolean isCommitted;

  private TransactionWrites(LeasedCache cache, CacheStore store) {
    this.cache = cache;
    this.store = store;
  }

  /** Returns null if the current thread has no transaction, or has already committed it. */
  static @Nullable TransactionWrites find(LeasedCache cache, CacheStore store) {
    if (!TransactionSynchronizationManager.isSynchronizationActive()
        || !TransactionSynchronizationManager.isActualTransactionActive()) {
      return null;
    }
    for (var registered : TransactionSynchronizationManager.getSynchronizations()) {
      if (registered instanceof TransactionWrites existing && existing.cache == cache) {
        return existing.isCommitted ? null : existing;
      }
    }
    var created = new TransactionWrites(cache, store);
    TransactionSynchronizationManager.registerSynchronization(created);
    return created;
  }

  /** Whether what this transaction loads may include changes that are not committed. */
  boolean mayHaveChangedData() {
    return !TransactionSynchronizationManager.isCurrentTransactionReadOnly();
  }

  /** Returns the write that hides the server's entry for {@code key}, if there is one. */
  @Nullable CacheWrite getWrite(Object key) {
    return writes.getOrDefault(
        store.toRedisKey(key), isCleared ? CacheWrite.ofEviction(key) : null);
  }

  void add(CacheWrite write) {
    writes.put(store.toRedisKey(write.key()), write);
    if (write.token() != null) {
      fills.add(write);
    }
  }

  void clear() {
    writes.clear();
    isCleared = true;
  }

  /** Before the release of locks, so that the next holder finds the cache up to date. */
  @Override
  public int getOrder() {
    return Ordered.HIGHEST_PRECEDENCE;
  }

  @Override
  public void savepointRollback(Object savepoint) {
    replaceWithEvictions();
  }

  @Override
  public void afterCommit() {
    isCommitted = true;
    sendWrites();
  }

  @Override
  public void afterCompletion(int status) {
    if (status == STATUS_ROLLED_BACK) {
      fills.stream()
          .map(fill -> store.abortLease(fill.key(), fill.token()))
          .toList()
          .forEach(CompletableFuture::join);
    } else if (!isCommitted) {
      // The outcome is unknown, or this was registered too late for afterCommit.
      if (status == STATUS_UNKNOWN) {
        replaceWithEvictions();
      }
      sendWrites();
    }
  }

  private void replaceWithEvictions() {
    writes.replaceAll((_, write) -> CacheWrite.ofEviction(write.key()));
  }

  /** Sends every write before it reports a failure, since the error handler may throw. */
  private void sendWrites() {
    RuntimeException clearFailure = null;
    try {
      if (isCleared) {
        store.clear();
      }
    } catch (SerialockException e) {
      clearFailure = e;
    }
    List<Map.Entry<CacheWrite, CompletableFuture<?>>> results = new ArrayList<>();
    writes.values().forEach(write -> results.add(Map.entry(write, write.send(store))));
    if (clearFailure != null) {
      cache.getErrorHandler().handleCacheClearError(clearFailure, cache);
    }
    for (var result : results) {
      try {
        Futures.awaitUninterruptibly(result.getValue());
      } catch (SerialockException e) {
        result.getKey().reportFailure(e, cache, cache.getErrorHandler());
      }
    }
  }
}
