package serialock.job;

import java.time.Instant;

/** For tests of code that calls {@link JobRun#current}. It needs neither Redis nor Spring. */
public final class TestJobRuns {
  private TestJobRuns() {}

  /** Runs {@code test} with a current run that is for {@code tick} and never loses its lease. */
  public static void runWithTick(Instant tick, Runnable test) {
    ScopedValue.where(JobRun.CURRENT, JobRun.createStub(tick)).run(test);
  }
}
