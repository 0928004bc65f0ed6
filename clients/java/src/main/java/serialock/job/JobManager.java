package serialock.job;

import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import serialock.lease.LeaseRenewer;
import serialock.transport.Transport;

/** What all jobs share. Internal. */
public final class JobManager {
  private static final Duration DEFAULT_LEASE = Duration.ofSeconds(30);

  final Transport transport;
  final LeaseRenewer renewer;
  private final List<Job> declared = new CopyOnWriteArrayList<>();

  /** The job of each token, from before its claim until its end is reported. */
  private final Map<String, String> activeKeys = new HashMap<>();

  private volatile boolean isStopping;

  /** Created once for an application. */
  public JobManager(Transport transport, LeaseRenewer renewer) {
    this.transport = transport;
    this.renewer = renewer;
  }

  /** Returns the job with this key, with the default lease. */
  public ManualJob getManualJob(String key) {
    return new ManualJob(this, key, DEFAULT_LEASE);
  }

  /** Allows claims again after {@link #stop}. */
  public void start() {
    isStopping = false;
  }

  /** Ends claiming, retrying and watching. Runs that have started continue. */
  public synchronized void stop() {
    isStopping = true;
  }

  /** Returns the keys of the jobs that are being claimed or run. */
  public synchronized List<String> getActiveKeys() {
    return List.copyOf(activeKeys.values());
  }

  /** Throws if the server refuses a schedule that Spring has accepted. */
  public void checkSchedules() {
    declared.forEach(Job::checkSchedule);
  }

  void declare(Job job) {
    declared.add(job);
  }

  boolean isStopping() {
    return isStopping;
  }

  /** Returns false if the application is stopping, so that nothing may be claimed. */
  synchronized boolean tryActivate(String token, String key) {
    if (!isStopping) {
      activeKeys.put(token, key);
    }
    return !isStopping;
  }

  synchronized void deactivate(String token) {
    activeKeys.remove(token);
  }
}
