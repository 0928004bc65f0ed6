package serialock.lock;

import static java.util.concurrent.CompletableFuture.completedFuture;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import org.jspecify.annotations.Nullable;
import serialock.async.Futures;

/**
 * Who may enter a lock again: a thread, a reactive subscription, or a reactive transaction. An
 * owner also has the locks of its parents.
 */
final class LockOwner {
  private static final ThreadLocal<LockOwner> THREAD_OWNER =
      ThreadLocal.withInitial(() -> new LockOwner(Thread.currentThread(), List.of()));

  /** The thread to interrupt when a lock is lost, if this owner is a thread. */
  final @Nullable Thread thread;

  /** How many open handles have interrupted {@code thread}. */
  final AtomicInteger interruptCount = new AtomicInteger();

  private final List<LockOwner> parents;
  private final Map<Key, Reference> references = new HashMap<>();

  /** For each key, the end of the asynchronous work that runs under this owner's lock. */
  private final Map<Key, CompletableFuture<?>> asyncWork = new HashMap<>();

  private record Key(LockManager manager, String name) {}

  private record Reference(LockEntry entry, int count) {}

  private LockOwner(@Nullable Thread thread, List<LockOwner> parents) {
    this.thread = thread;
    this.parents = parents;
  }

  static LockOwner ofCurrentThread() {
    return THREAD_OWNER.get();
  }

  static LockOwner createAsync(List<LockOwner> parents) {
    return new LockOwner(null, parents);
  }

  synchronized @Nullable LockEntry findEntry(LockManager manager, String key) {
    Reference reference = references.get(new Key(manager, key));
    LockEntry entry = reference == null ? null : reference.entry;
    for (int index = 0; entry == null && index < parents.size(); index++) {
      entry = parents.get(index).findEntry(manager, key);
    }
    return entry;
  }

  synchronized List<LockEntry> getEntries() {
    return references.values().stream().map(Reference::entry).distinct().toList();
  }

  /** Adds {@code delta} to the number of this owner's handles that refer to {@code entry}. */
  synchronized void countReferences(LockEntry entry, int delta) {
    for (String name : entry.options.keys()) {
      references.compute(
          new Key(entry.manager, name),
          (_, current) -> {
            if (current != null && current.entry != entry) {
              return current;
            }
            int count = delta + (current == null ? 0 : current.count);
            return count > 0 ? new Reference(entry, count) : null;
          });
    }
  }

  /** Returns the end of the asynchronous work that a request for {@code lock} must wait for. */
  synchronized CompletableFuture<?> getAsyncWork(Lock lock) {
    if (asyncWork.isEmpty()) {
      return completedFuture(null);
    }
    return CompletableFuture.allOf(
        lock.options.keys().stream()
            .map(name -> asyncWork.get(new Key(lock.manager, name)))
            .filter(Objects::nonNull)
            .toArray(CompletableFuture<?>[]::new));
  }

  /**
   * Makes later requests of this owner wait for {@code workEnd}, and returns the work before it.
   * Without this, concurrent tasks of one owner would all enter the owner's lock at once.
   */
  synchronized CompletableFuture<?> enqueueAsyncWork(Lock lock, CompletableFuture<?> workEnd) {
    CompletableFuture<?> predecessor = getAsyncWork(lock);
    if (!lock.options.modeArguments().equals(LockOptions.SHARED)) {
      CompletableFuture<?> tail = CompletableFuture.allOf(predecessor, workEnd);
      for (String name : lock.options.keys()) {
        Key key = new Key(lock.manager, name);
        asyncWork.put(key, tail);
        // Not inline: a long queue would complete recursively.
        tail.thenRunAsync(() -> removeAsyncWork(key, tail), Futures.CALLBACK_EXECUTOR);
      }
    }
    return predecessor;
  }

  private synchronized void removeAsyncWork(Key key, CompletableFuture<?> tail) {
    asyncWork.remove(key, tail);
  }
}
