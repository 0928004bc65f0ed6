package serialock.lock;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Condition;
import serialock.error.SerialockException;

/** A {@link Lock} behind the JDK's interface. All views of one lock share a thread's holds. */
record JdkLock(Lock delegate) implements java.util.concurrent.locks.Lock {
  /** A wait without a limit is a series of these. */
  private static final Duration MAX_WAIT = Duration.ofDays(365);

  private static final ThreadLocal<Map<Identity, Deque<HeldLock>>> HANDLES =
      ThreadLocal.withInitial(HashMap::new);

  private record Identity(LockManager manager, List<String> keys, List<String> modeArguments) {}

  @Override
  public void lock() {
    boolean wasInterrupted = false;
    try {
      while (true) {
        try {
          lockInterruptibly();
          return;
        } catch (InterruptedException _) {
          wasInterrupted = true;
        }
      }
    } finally {
      if (wasInterrupted) {
        Thread.currentThread().interrupt();
      }
    }
  }

  @Override
  public void lockInterruptibly() throws InterruptedException {
    boolean isLocked = false;
    while (!isLocked) {
      isLocked = tryLock(MAX_WAIT.toMillis(), MILLISECONDS);
    }
  }

  @Override
  public boolean tryLock() {
    return acquire(Duration.ZERO);
  }

  @Override
  public boolean tryLock(long time, TimeUnit unit) throws InterruptedException {
    if (Thread.interrupted()) {
      throw new InterruptedException();
    }
    try {
      return acquire(Duration.ofNanos(Math.clamp(unit.toNanos(time), 0, MAX_WAIT.toNanos())));
    } catch (SerialockException.Interrupted e) {
      Thread.interrupted();
      throw (InterruptedException) e.getCause();
    }
  }

  @Override
  public void unlock() {
    Deque<HeldLock> handles = HANDLES.get().get(getIdentity());
    if (handles == null) {
      throw new IllegalMonitorStateException(
          "This thread does not hold the lock " + delegate.options.keys());
    }
    if (handles.size() == 1) {
      HANDLES.get().remove(getIdentity());
    }
    handles.pop().close();
  }

  @Override
  public Condition newCondition() {
    throw new UnsupportedOperationException("A distributed lock has no conditions");
  }

  private boolean acquire(Duration wait) {
    Optional<HeldLock> held = delegate.tryAcquire(wait);
    held.ifPresent(handle ->
        HANDLES.get().computeIfAbsent(getIdentity(), _ -> new ArrayDeque<>()).push(handle));
    return held.isPresent();
  }

  private Identity getIdentity() {
    return new Identity(
        delegate.manager, delegate.options.keys(), delegate.options.modeArguments());
  }
}
