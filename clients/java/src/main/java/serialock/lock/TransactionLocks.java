package serialock.lock;

import static java.util.concurrent.CompletableFuture.completedFuture;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import serialock.error.SerialockException;
import serialock.lease.Lease;

/** The locks that one transaction keeps until it completes. */
final class TransactionLocks {
  private static final Duration VERIFY_TIMEOUT = Duration.ofSeconds(2);

  final LockOwner owner;
  private final Map<LockEntry, HeldLock> handles = new ConcurrentHashMap<>();

  TransactionLocks(LockOwner owner) {
    this.owner = owner;
  }

  void addAll(List<LockEntry> entries) {
    for (LockEntry entry : entries) {
      handles.computeIfAbsent(
          entry,
          _ -> {
            HeldLock handle = new HeldLock(entry.options.keys(), owner);
            // The loss rolls the transaction back, so it needs no interrupt.
            handle.onLost(() -> {});
            return handle.addEntry(entry) ? handle : null;
          });
    }
  }

  /**
   * Fails with LockLost unless every lock is still held. It renews them, which finds a lock that
   * was deleted and gives the commit a whole TTL. If the server is unreachable, the lease decides.
   */
  CompletableFuture<Void> verify() {
    return CompletableFuture.allOf(
        handles.keySet().stream()
            .map(TransactionLocks::verifyEntry)
            .toArray(CompletableFuture<?>[]::new));
  }

  /** Never fails: the outcome of the transaction is already decided. */
  CompletableFuture<Void> release() {
    return CompletableFuture.allOf(
            handles.values().stream().map(HeldLock::release).toArray(CompletableFuture<?>[]::new))
        .exceptionally(_ -> null);
  }

  private static CompletableFuture<?> verifyEntry(LockEntry entry) {
    Lease lease = entry.lease;
    return (lease.isHeld() ? lease.renew(VERIFY_TIMEOUT) : completedFuture(false))
        .handle((_, _) -> {
          if (!lease.isHeld()) {
            throw new SerialockException.LockLost(entry.options.keys());
          }
          return null;
        });
  }
}
