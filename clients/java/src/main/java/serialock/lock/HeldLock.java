package serialock.lock;

import static java.util.concurrent.CompletableFuture.completedFuture;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;
import org.springframework.util.Assert;
import serialock.async.Futures;
import serialock.error.SerialockException;

/**
 * A lock that is held. It renews itself until it is closed. If it is lost, the thread that acquired
 * it is interrupted, unless {@link #onLost} says otherwise.
 */
public final class HeldLock implements AutoCloseable {
  static final ScopedValue<HeldLock> CURRENT = ScopedValue.newInstance();

  private final List<String> keys;
  private final LockOwner owner;

  /** More than one if the owner already held some of the keys. */
  private final List<LockEntry> entries = new ArrayList<>(1);

  private long fence;
  private boolean isClosed;
  private boolean isLost;
  private boolean isDetached;
  private boolean hasInterrupted;
  private @Nullable Runnable lossCallback;

  HeldLock(List<String> keys, LockOwner owner) {
    this.keys = keys;
    this.owner = owner;
  }

  /** Creates a handle that no server backs, for tests. */
  static HeldLock createStub(long fence) {
    HeldLock stub = new HeldLock(List.of(), LockOwner.createAsync(List.of()));
    stub.fence = fence;
    return stub;
  }

  /**
   * Returns the lock of the innermost {@link Locked} method that this thread is running. Reactive
   * code finds it in Reactor's context, under the key {@code HeldLock.class}.
   */
  public static HeldLock current() {
    Assert.state(
        CURRENT.isBound(),
        "This thread is not in a @Locked method that was called on its bean. In a unit test, use"
            + " TestLocks.runWithLock");
    return CURRENT.get();
  }

  /** A number that rises with every grant. Store it with each write, and refuse lower ones. */
  public synchronized long fence() {
    return fence;
  }

  /** False once the lock is closed or may be lost. It does not ask the server. */
  public synchronized boolean isHeld() {
    return !isClosed && entries.stream().allMatch(entry -> entry.lease.isHeld());
  }

  /**
   * Runs {@code callback} on another thread when the lock is lost, in place of the interrupt. If
   * the thread has entered the lock more than once, each open handle keeps its own action.
   */
  public synchronized void onLost(Runnable callback) {
    lossCallback = callback;
    if (isLost && !isClosed) {
      Futures.CALLBACK_EXECUTOR.execute(callback);
    }
  }

  /**
   * Releases the lock, unless an outer handle or the current transaction still needs it.
   *
   * @throws SerialockException.LockLost if it was not held the whole time
   */
  @Override
  public void close() {
    joinTransactionIfAsync();
    Futures.awaitUninterruptibly(release());
  }

  /** Like {@link #close}, without blocking. */
  public CompletableFuture<Void> closeAsync() {
    joinTransactionIfAsync();
    return Futures.handOff(release());
  }

  /** A lock that a thread acquired has joined its transaction already. */
  private void joinTransactionIfAsync() {
    if (owner.thread == null) {
      LockSynchronization.joinTransaction(getEntries());
    }
  }

  /** Closes the handle. The future completes on an I/O thread, and cannot cancel the release. */
  CompletableFuture<Void> release() {
    synchronized (this) {
      if (isClosed) {
        return completedFuture(null);
      }
      isClosed = true;
      detachFromOwner();
    }
    CompletableFuture<Boolean> wasHeld = completedFuture(true);
    for (LockEntry entry : entries) {
      wasHeld = wasHeld.thenCombine(entry.removeHandle(this), Boolean::logicalAnd);
    }
    return wasHeld.thenAccept(isIntact -> {
      if (!isIntact) {
        throw new SerialockException.LockLost(keys);
      }
    });
  }

  /** Returns false if the handle is closed or {@code entry} is released. */
  synchronized boolean addEntry(LockEntry entry) {
    if (isClosed) {
      return false;
    }
    if (!entries.contains(entry)) {
      if (!entry.addHandle(this)) {
        return false;
      }
      entries.add(entry);
      fence = Math.max(fence, entry.fence);
      owner.countReferences(entry, 1);
    }
    return true;
  }

  synchronized List<LockEntry> getEntries() {
    return isClosed ? List.of() : List.copyOf(entries);
  }

  /** From now on, the owner can neither enter through this handle nor be interrupted by it. */
  synchronized void detachFromOwner() {
    if (isDetached) {
      return;
    }
    isDetached = true;
    entries.forEach(entry -> owner.countReferences(entry, -1));
    // The interrupt was for the code under this lock, not for what the thread does next.
    if (hasInterrupted
        && owner.interruptCount.decrementAndGet() == 0
        && Thread.currentThread() == owner.thread) {
      Thread.interrupted();
    }
  }

  synchronized void notifyLoss() {
    if (isLost || isClosed) {
      return;
    }
    isLost = true;
    if (lossCallback != null) {
      Futures.CALLBACK_EXECUTOR.execute(lossCallback);
    } else if (owner.thread != null && !isDetached) {
      hasInterrupted = true;
      owner.interruptCount.incrementAndGet();
      owner.thread.interrupt();
    }
  }
}
