package serialock.job;

import java.time.Duration;
import java.time.Instant;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Supplier;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;
import org.springframework.aop.interceptor.AsyncExecutionInterceptor;
import serialock.async.Futures;
import serialock.error.SerialockException;
import serialock.lease.Lease;
import serialock.transport.Command;
import serialock.transport.Reply;
import serialock.transport.Transport;

/** The calls for one job. Each is retried through an outage, until the application stops. */
final class Job {
  private static final Log LOG = LogFactory.getLog(Job.class);
  private static final Duration POLL_INTERVAL = Duration.ofMillis(250);

  /** After this long, a claim logs the outage, and a shutdown ends its retries. */
  private static final Duration CLAIM_TIMEOUT = Duration.ofSeconds(1);

  private final String key;
  private final Schedule schedule;
  private final Duration lease;
  private final @Nullable Duration late;
  private final int attempts;
  private final JobManager manager;
  private final Transport transport;

  Job(
      String key,
      Schedule schedule,
      Duration lease,
      @Nullable Duration late,
      int attempts,
      JobManager manager) {
    this.key = manager.transport.toRedisKey(key);
    this.schedule = schedule;
    this.lease = lease;
    this.late = late;
    this.attempts = attempts;
    this.manager = manager;
    this.transport = manager.transport;
  }

  /** Claims the tick that is due. Blocks. */
  Optional<JobRun> claim() {
    return claimWith(schedule.early(System.currentTimeMillis())).or(this::claimRetry);
  }

  /**
   * Returns the claim for a call of the job's method on this thread. A refusal is normal for the
   * scheduler, which fires on every node, but another caller expects a run and gets a warning.
   */
  Supplier<Optional<JobRun>> prepareClaim() {
    boolean isScheduled = isCalledByScheduler();
    return () -> {
      Optional<JobRun> run = claim();
      if (run.isEmpty() && !isScheduled && !manager.isStopping()) {
        LOG.warn(
            "The job "
                + key
                + " was called directly and did not run, because it is running or not due. To run"
                + " it outside its schedule, use serialock.job(key).runNow");
      }
      return run;
    };
  }

  /** Claims another attempt after a run of this node threw {@code failure}. Blocks. */
  Optional<JobRun> claimAfterFailure(Throwable failure) {
    try {
      Optional<JobRun> retry = failure instanceof Exception ? claimRetry() : Optional.empty();
      retry.ifPresent(_ -> LOG.error("An attempt of the job " + key + " failed", failure));
      return retry;
    } catch (SerialockException e) {
      failure.addSuppressed(e);
      return Optional.empty();
    }
  }

  /** Tells the server how the run ended. It never fails, which would hide the run's own result. */
  CompletableFuture<?> finish(JobRun run, boolean isSuccess) {
    manager.renewer.unregister(run.lease);
    return transport
        .send(createCommand(isSuccess ? "JOB.DONE" : "JOB.FAIL", run.token))
        .handle((reply, failure) -> {
          if (failure != null) {
            LOG.warn("Could not report the end of the job " + key + ": " + Futures.unwrap(failure));
          } else if (reply.isNil()) {
            LOG.warn("The job " + key + " lost its lease, and another run started before it ended");
          }
          manager.deactivate(run.token);
          return null;
        });
  }

  /** Throws if the server refuses the options of the claim. It claims nothing. */
  void checkSchedule() {
    try {
      transport.call(
          createClaim(transport.createToken())
              .with("DRYRUN")
              .timeout(CLAIM_TIMEOUT)
              .retryWhile(() -> false));
    } catch (SerialockException.Refused e) {
      throw new IllegalStateException("Redis refuses the job " + key + ": " + e.getMessage(), e);
    }
  }

  /**
   * Waits for the latest run to end, and claims the next attempt. The server decides whether there
   * is one: a refusal is final unless another node has started a run in the meantime.
   */
  private Optional<JobRun> claimRetry() {
    Map<String, String> refusedAfter = null;
    while (attempts > 1 && !manager.isStopping()) {
      Map<String, String> latest =
          transport.call(createCommand("JOB.INFO").timeout(CLAIM_TIMEOUT)).getFields();
      if (latest.equals(refusedAfter)) {
        break;
      }
      sleep();
      if (!"running".equals(latest.get("state"))) {
        Optional<JobRun> retry = claimWith(Duration.ZERO);
        if (retry.isPresent()) {
          return retry;
        }
        refusedAfter = latest;
      }
    }
    return Optional.empty();
  }

  private Optional<JobRun> claimWith(@Nullable Duration early) {
    String token = transport.createToken();
    if (!manager.tryActivate(token, key)) {
      return Optional.empty();
    }
    Optional<JobRun> run = Optional.empty();
    try {
      run = sendClaim(token, early);
      return run;
    } finally {
      if (run.isEmpty()) {
        manager.deactivate(token);
      }
    }
  }

  private Optional<JobRun> sendClaim(String token, @Nullable Duration early) {
    Command claim = createClaim(token).option("EARLY", early).deferrable();
    if (schedule == Schedule.MANUAL) {
      // Its caller is waiting, so it fails like any other call.
      claim.retryWhile(() -> false);
    } else {
      claim.timeout(CLAIM_TIMEOUT);
    }
    Lease.Extension extension =
        (ttl, timeout) ->
            transport.send(createCommand("JOB.EXTEND", token, ttl).deferrable().timeout(timeout));
    // Repeats only if the lease ended before its grant arrived. The same token gets a new one.
    for (Reply reply = transport.call(claim); !reply.isNil(); reply = transport.call(claim)) {
      Optional<Lease> registered =
          Futures.awaitUninterruptibly(manager.renewer.register(reply, lease, null, extension));
      if (registered.isPresent()) {
        Instant tick = Instant.ofEpochMilli(Long.parseLong(reply.getText()));
        return Optional.of(new JobRun(token, tick, registered.get()));
      }
    }
    return Optional.empty();
  }

  private Command createClaim(String token) {
    return createCommand("JOB.CLAIM", token, "LEASE", lease)
        .option("ATTEMPTS", attempts > 1 ? attempts : null)
        .with(schedule.options())
        .option("LATE", late);
  }

  private Command createCommand(String name, Object... operands) {
    var hasLogged = new AtomicBoolean();
    return new Command(name, key)
        .with(operands)
        .retryWhile(() -> {
          if (!hasLogged.getAndSet(true)) {
            LOG.warn("The job " + key + " waits for Redis to answer " + name);
          }
          return !manager.isStopping();
        });
  }

  /** With {@code @Async}, the stack does not show the original caller, so that counts too. */
  private static boolean isCalledByScheduler() {
    return StackWalker.getInstance()
        .walk(frames ->
            frames
                .map(StackWalker.StackFrame::getClassName)
                .anyMatch(name ->
                    name.startsWith("org.springframework.scheduling.")
                        || name.equals(AsyncExecutionInterceptor.class.getName())));
  }

  private static void sleep() {
    try {
      Thread.sleep(POLL_INTERVAL);
    } catch (InterruptedException e) {
      throw new SerialockException.Interrupted(e);
    }
  }
}
