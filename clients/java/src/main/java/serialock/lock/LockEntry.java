package serialock.lock;

import static java.util.concurrent.CompletableFuture.completedFuture;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;
import serialock.lease.Lease;

/** One grant of the server. It is released when the last handle that refers to it closes. */
final class LockEntry {
  final LockManager manager;
  final LockOptions options;
  final String token;
  final long fence;
  final Lease lease;

  /** The thread that acquired it, or null for an asynchronous call. */
  final @Nullable Thread thread;

  private final List<HeldLock> handles = new ArrayList<>(1);
  private boolean isLost;
  private boolean isReleased;
  private volatile boolean isReleasedByShutdown;

  LockEntry(
      LockManager manager,
      LockOptions options,
      String token,
      long fence,
      Lease lease,
      @Nullable Thread thread) {
    this.manager = manager;
    this.options = options;
    this.token = token;
    this.fence = fence;
    this.lease = lease;
    this.thread = thread;
    lease.onLoss(this::markLost);
  }

  /** Returns false if the entry is already released. */
  boolean addHandle(HeldLock handle) {
    synchronized (this) {
      if (isReleased) {
        return false;
      }
      handles.add(handle);
      if (!isLost) {
        return true;
      }
    }
    handle.notifyLoss();
    return true;
  }

  /** Releases the lock if that was the last handle. The result is whether it was held until now. */
  CompletableFuture<Boolean> removeHandle(HeldLock handle) {
    synchronized (this) {
      handles.remove(handle);
      if (isReleased || !handles.isEmpty()) {
        return completedFuture(isReleasedByShutdown || lease.isHeld());
      }
      isReleased = true;
    }
    return manager.release(this);
  }

  /** Releases the lock although it has open handles. Closing them later is no error. */
  void releaseAtShutdown() {
    synchronized (this) {
      if (isReleased) {
        return;
      }
      isReleased = true;
      isReleasedByShutdown = true;
    }
    manager.release(this);
  }

  private void markLost() {
    List<HeldLock> open;
    synchronized (this) {
      isLost = true;
      open = List.copyOf(handles);
    }
    manager.forget(this);
    open.forEach(HeldLock::notifyLoss);
  }
}
