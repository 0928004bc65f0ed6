package serialock.cache;

import static java.util.concurrent.CompletableFuture.completedFuture;

import java.time.Duration;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import org.springframework.cache.Cache;
import org.springframework.cache.interceptor.CacheErrorHandler;
import org.springframework.cache.support.SimpleValueWrapper;
import org.springframework.util.Assert;
import serialock.async.Futures;
import serialock.cache.CacheStore.Lookup;
import serialock.transport.Reply;

/** A cache in which one caller at a time, of all nodes, loads a missing entry. */
final class LeasedCache implements Cache {
  /** A caller waits for this many leases before it loads the value itself. */
  private static final int MAX_AWAITED_LEASES = 3;

  /**
   * A writing transaction keeps its leases until it ends. If it waited long for another one's, the
   * two could wait for each other, through the cache or through a row lock.
   */
  private static final Duration MAX_WAIT_IN_TRANSACTION = Duration.ofSeconds(1);

  private final String name;
  private final CacheStore store;
  private final Duration maxWait;
  private final Supplier<CacheErrorHandler> errorHandler;

  LeasedCache(
      String name, CacheStore store, Duration lease, Supplier<CacheErrorHandler> errorHandler) {
    this.name = name;
    this.store = store;
    this.maxWait = lease.multipliedBy(MAX_AWAITED_LEASES);
    this.errorHandler = errorHandler;
  }

  @Override
  public String getName() {
    return name;
  }

  @Override
  public Object getNativeCache() {
    return this;
  }

  @Override
  public @Nullable ValueWrapper get(Object key) {
    return toWrapper(Futures.await(read(key)));
  }

  @Override
  @SuppressWarnings("unchecked")
  public <T> @Nullable T get(Object key, @Nullable Class<T> type) {
    ValueWrapper wrapper = get(key);
    Object value = wrapper == null ? null : wrapper.get();
    Assert.state(
        value == null || type == null || type.isInstance(value),
        () -> "The cached value is not of the type " + type.getName());
    return (T) value;
  }

  @Override
  public <T> @Nullable T get(Object key, Callable<T> loader) {
    TransactionWrites transaction = TransactionWrites.find(this, store);
    CacheWrite ownWrite = transaction == null ? null : transaction.getWrite(key);
    if (ownWrite != null) {
      return ownWrite.bytes() == null ? load(key, loader) : deserialize(ownWrite.bytes());
    }
    boolean defersFill = transaction != null && transaction.mayHaveChangedData();
    Lookup lookup =
        Futures.await(store.getOrLease(key, defersFill ? MAX_WAIT_IN_TRANSACTION : maxWait));
    if (lookup.token() == null) {
      return lookup.value() == null ? load(key, loader) : deserialize(lookup.value());
    }
    try {
      T value = load(key, loader);
      var fill = new CacheWrite(key, value, store.serialize(value), lookup.token());
      // The loader itself may have evicted the key.
      if (!defersFill) {
        fill.send(store).join();
      } else if (transaction.getWrite(key) == null) {
        transaction.add(fill);
      } else {
        store.abortLease(key, lookup.token());
      }
      return value;
    } catch (RuntimeException | Error e) {
      store.abortLease(key, lookup.token()).join();
      throw e;
    }
  }

  @Override
  public CompletableFuture<?> retrieve(Object key) {
    return Futures.handOff(read(key)).thenApply(this::toWrapper);
  }

  @Override
  public <T> CompletableFuture<T> retrieve(Object key, Supplier<CompletableFuture<T>> loader) {
    TransactionWrites transaction = TransactionWrites.find(this, store);
    CacheWrite ownWrite = transaction == null ? null : transaction.getWrite(key);
    if (ownWrite != null) {
      return ownWrite.bytes() == null
          ? loader.get()
          : completedFuture(deserialize(ownWrite.bytes()));
    }
    // A load continues if its caller cancels, since other callers may be waiting for it.
    // It never runs on the caller's thread, where it could read uncommitted data.
    return Futures.handOff(store.getOrLease(key, maxWait))
        .thenApplyAsync(
            lookup -> {
              if (lookup.token() != null) {
                return loadAndFill(key, lookup.token(), loader);
              }
              return lookup.value() == null
                  ? loader.get()
                  : completedFuture(this.<T>deserialize(lookup.value()));
            },
            Futures.CALLBACK_EXECUTOR)
        .thenCompose(result -> result);
  }

  @Override
  public void put(Object key, @Nullable Object value) {
    write(new CacheWrite(key, value, store.serialize(value), null));
  }

  @Override
  public void evict(Object key) {
    write(CacheWrite.ofEviction(key));
  }

  /** Evicts at once, and again after the commit: others may load the old value until then. */
  @Override
  public boolean evictIfPresent(Object key) {
    TransactionWrites transaction = TransactionWrites.find(this, store);
    if (transaction != null) {
      transaction.add(CacheWrite.ofEviction(key));
    }
    return writeNow(CacheWrite.ofEviction(key)) instanceof Reply reply
        && reply.getText().equals("1");
  }

  @Override
  public void clear() {
    TransactionWrites transaction = TransactionWrites.find(this, store);
    if (transaction == null) {
      clearNow();
    } else {
      transaction.clear();
    }
  }

  /** Clears at once, and again after the commit. */
  @Override
  public boolean invalidate() {
    TransactionWrites transaction = TransactionWrites.find(this, store);
    if (transaction != null) {
      transaction.clear();
    }
    clearNow();
    return false;
  }

  CacheErrorHandler getErrorHandler() {
    return errorHandler.get();
  }

  private CompletableFuture<byte @Nullable []> read(Object key) {
    TransactionWrites transaction = TransactionWrites.find(this, store);
    CacheWrite ownWrite = transaction == null ? null : transaction.getWrite(key);
    return ownWrite == null ? store.peek(key) : completedFuture(ownWrite.bytes());
  }

  private void write(CacheWrite write) {
    TransactionWrites transaction = TransactionWrites.find(this, store);
    if (transaction == null) {
      writeNow(write);
    } else {
      transaction.add(write);
    }
  }

  /** Spring writes the result of an asynchronous method on whichever thread completes it. */
  private @Nullable Object writeNow(CacheWrite write) {
    CompletableFuture<?> result = write.send(store);
    if (!Futures.isOnEventLoop()) {
      return Futures.await(result);
    }
    reportInBackground(result, failure -> write.reportFailure(failure, this, getErrorHandler()));
    return null;
  }

  private void clearNow() {
    if (Futures.isOnEventLoop()) {
      reportInBackground(
          CompletableFuture.runAsync(store::clear, Futures.CALLBACK_EXECUTOR),
          failure -> getErrorHandler().handleCacheClearError(failure, this));
    } else {
      store.clear();
    }
  }

  /** If {@code reporter} throws, the thread's handler for uncaught exceptions prints that. */
  private static void reportInBackground(
      CompletableFuture<?> result, Consumer<RuntimeException> reporter) {
    result.whenComplete((_, failure) -> {
      if (failure != null && Futures.unwrap(failure) instanceof RuntimeException cause) {
        Futures.CALLBACK_EXECUTOR.execute(() -> reporter.accept(cause));
      }
    });
  }

  private <T> CompletableFuture<T> loadAndFill(
      Object key, String token, Supplier<CompletableFuture<T>> loader) {
    return completedFuture(null)
        .thenCompose(_ -> loader.get())
        .thenCompose(value -> {
          var fill = new CacheWrite(key, value, store.serialize(value), token);
          return Futures.handOff(fill.send(store)).thenApply(_ -> value);
        })
        .whenComplete((_, failure) -> {
          if (failure != null) {
            store.abortLease(key, token);
          }
        });
  }

  private static <T> @Nullable T load(Object key, Callable<T> loader) {
    try {
      return loader.call();
    } catch (Exception e) {
      throw new ValueRetrievalException(key, loader, e);
    }
  }

  private @Nullable ValueWrapper toWrapper(byte @Nullable [] bytes) {
    return bytes == null ? null : new SimpleValueWrapper(store.deserialize(bytes));
  }

  @SuppressWarnings("unchecked")
  private <T> @Nullable T deserialize(byte[] bytes) {
    return (T) store.deserialize(bytes);
  }
}
