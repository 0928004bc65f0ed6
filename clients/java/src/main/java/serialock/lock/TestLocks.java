package serialock.lock;

/** For tests of code that calls {@link HeldLock#current}. It needs neither Redis nor Spring. */
public final class TestLocks {
  private TestLocks() {}

  /** Runs {@code test} with a current lock that has {@code fence} and is never lost. */
  public static void runWithLock(long fence, Runnable test) {
    ScopedValue.where(HeldLock.CURRENT, HeldLock.createStub(fence)).run(test);
  }
}
