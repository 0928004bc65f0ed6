package serialock.lock;

import static java.util.concurrent.CompletableFuture.completedFuture;

import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import serialock.async.Futures;
import serialock.error.SerialockException;
import serialock.lease.LeaseRenewer;

/** A lock that can be taken. It is immutable: each option gives a new one. */
public final class Lock {
  final LockManager manager;
  final LockOptions options;

  Lock(LockManager manager, LockOptions options) {
    this.manager = manager;
    this.options = options;
  }

  /** The read lock: many hold it at once, but never with a holder of the plain lock. */
  public Lock shared() {
    return withMode(LockOptions.SHARED);
  }

  /** A semaphore: at most this many hold it at once. */
  public Lock permits(int permits) {
    return withMode(List.of("PERMITS", Integer.toString(permits)));
  }

  /** How long the lock outlives a holder that dies; 30 s by default. Renewed at a third of it. */
  public Lock ttl(Duration ttl) {
    LeaseRenewer.requireRenewable("A lock's ttl", ttl);
    return new Lock(
        manager,
        new LockOptions(options.keys(), options.modeArguments(), ttl, options.longestHold()));
  }

  /** The lock is lost after this long, even if its holder lives. By default there is no limit. */
  public Lock longestHold(Duration longestHold) {
    LeaseRenewer.requireRenewable("A lock's longest hold", longestHold);
    return new Lock(
        manager,
        new LockOptions(options.keys(), options.modeArguments(), options.ttl(), longestHold));
  }

  /**
   * Waits in the queue and takes the lock. In a transaction, it lasts at least until that ends.
   *
   * @param wait how long to queue
   * @return the handle, which must be closed
   * @throws SerialockException.LockTimeout if the wait runs out
   */
  public HeldLock acquire(Duration wait) {
    return acquireOnThread(wait, true).orElseThrow();
  }

  /** Takes the lock if it is free now. */
  public Optional<HeldLock> tryAcquire() {
    return tryAcquire(Duration.ZERO);
  }

  /** Like {@link #acquire}, but empty if the wait runs out. */
  public Optional<HeldLock> tryAcquire(Duration wait) {
    return acquireOnThread(wait, false);
  }

  /**
   * Like {@link #acquire}, without blocking. The lock belongs to no thread, so it is not reentrant
   * and its loss interrupts nobody. Cancelling the future leaves the queue.
   *
   * @param wait how long to queue
   * @return the handle, which must be closed, or {@code LockTimeout} if the wait runs out
   */
  public CompletableFuture<HeldLock> acquireAsync(Duration wait) {
    return acquireAsync(wait, LockOwner.createAsync(List.of()), completedFuture(null));
  }

  CompletableFuture<HeldLock> acquireAsync(
      Duration wait, LockOwner owner, CompletableFuture<?> predecessor) {
    LockRequest request = new LockRequest(this, owner, wait, true).startAfter(predecessor);
    return Futures.handOff(request, Optional::orElseThrow, Lock::discard);
  }

  /** Like {@link #acquireAsync(Duration)}, but empty if the wait runs out. */
  public CompletableFuture<Optional<HeldLock>> tryAcquireAsync(Duration wait) {
    LockRequest request = new LockRequest(this, LockOwner.createAsync(List.of()), wait, false);
    return Futures.handOff(request.startAfter(completedFuture(null)), held -> held, Lock::discard);
  }

  /** Returns a reentrant view for code that expects the JDK's interface. It has no conditions. */
  public java.util.concurrent.locks.Lock asJdkLock() {
    return new JdkLock(this);
  }

  private Optional<HeldLock> acquireOnThread(Duration wait, boolean throwsOnTimeout) {
    LockOwner owner = LockOwner.ofCurrentThread();
    LockRequest request = new LockRequest(this, owner, wait, throwsOnTimeout);
    Optional<HeldLock> held = Futures.await(request.startAfter(owner.getAsyncWork(this)));
    held.ifPresent(handle -> LockSynchronization.joinTransaction(handle.getEntries()));
    return held;
  }

  private static void discard(Optional<HeldLock> held) {
    held.ifPresent(HeldLock::release);
  }

  private Lock withMode(List<String> modeArguments) {
    return new Lock(
        manager,
        new LockOptions(options.keys(), modeArguments, options.ttl(), options.longestHold()));
  }
}
