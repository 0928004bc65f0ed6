package runner;

import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Supplier;

/**
 * Lets one application of all suites start at a time. A start-up is CPU-bound, so concurrent ones
 * would delay the renewal of other tests' short leases.
 */
public final class StartupLock {
  private static final ReentrantLock LOCK = new ReentrantLock(true);

  private StartupLock() {}

  public static <T> T runExclusively(Supplier<T> startup) {
    LOCK.lock();
    try {
      return startup.get();
    } finally {
      LOCK.unlock();
    }
  }
}
