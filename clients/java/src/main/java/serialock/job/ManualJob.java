package serialock.job;

import java.time.Duration;
import java.util.Optional;
import serialock.lease.LeaseRenewer;

/** Runs a job outside its schedule, but never beside another run of it. It is immutable. */
public final class ManualJob {
  private final JobManager manager;
  private final String key;
  private final Duration lease;

  ManualJob(JobManager manager, String key, Duration lease) {
    this.manager = manager;
    this.key = key;
    this.lease = lease;
  }

  /** How long a run outlives a node that dies; 30 s by default. It renews itself. */
  public ManualJob lease(Duration lease) {
    return new ManualJob(manager, key, LeaseRenewer.requireRenewable("A job's lease", lease));
  }

  /**
   * Runs {@code work} on this thread as a run of the job. It uses up no scheduled tick, and {@link
   * JobRun#tick} is its start time.
   *
   * @param work any code, or a call of the job's own {@link RunOnce} method
   * @return false if another run is in progress or the application is stopping, so nothing ran
   */
  public boolean runNow(Runnable work) {
    Job job = new Job(key, Schedule.MANUAL, lease, null, 1, manager);
    Optional<JobRun> run = job.claim();
    if (run.isEmpty()) {
      return false;
    }
    boolean isSuccess = false;
    try {
      ScopedValue.where(JobRun.CURRENT, run.get()).where(JobRun.MANUAL_KEY, key).run(work);
      isSuccess = true;
    } finally {
      job.finish(run.get(), isSuccess).join();
    }
    return true;
  }
}
