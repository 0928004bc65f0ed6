package serialock.job;

import java.time.Instant;
import org.jspecify.annotations.Nullable;
import org.springframework.util.Assert;
import serialock.lease.Lease;

/** One run of a {@link RunOnce} method. */
public final class JobRun {
  static final ScopedValue<JobRun> CURRENT = ScopedValue.newInstance();

  /** The key of the job whose run {@link ManualJob} has claimed for this thread. */
  static final ScopedValue<String> MANUAL_KEY = ScopedValue.newInstance();

  final String token;

  /** Null in a stub. */
  final @Nullable Lease lease;

  private final Instant tick;

  JobRun(String token, Instant tick, @Nullable Lease lease) {
    this.token = token;
    this.tick = tick;
    this.lease = lease;
  }

  /** Creates a run that no server backs, for tests. */
  static JobRun createStub(Instant tick) {
    return new JobRun("", tick, null);
  }

  /**
   * Returns the run that this thread is in. Reactive code finds it in Reactor's context, under the
   * key {@code JobRun.class}.
   */
  public static JobRun current() {
    Assert.state(
        CURRENT.isBound(),
        "This thread is not in a @RunOnce method that was called on its bean. In a unit test, use"
            + " TestJobRuns.runWithTick");
    return CURRENT.get();
  }

  /** The scheduled time that this run is for. Work on its period, not on that of the clock. */
  public Instant tick() {
    return tick;
  }

  /** False once the lease may have ended, so that another run may start. */
  public boolean isHeld() {
    return lease == null || lease.isHeld();
  }
}
