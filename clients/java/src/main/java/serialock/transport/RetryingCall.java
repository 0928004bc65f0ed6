package serialock.transport;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.ScheduledExecutorService;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import org.springframework.core.NestedExceptionUtils;
import serialock.async.CallFuture;
import serialock.error.SerialockException;

/**
 * The retry loop of every call: it sends one command until the server replies, the error is
 * permanent, the timeout expires, or the future is cancelled. At most one attempt is in progress.
 */
final class RetryingCall extends CallFuture<Reply> implements Driver.ReplyHandler {
  private static final Set<String> TRANSIENT_ERRORS =
      Set.of("MOVED", "LOADING", "BUSY", "TRYAGAIN", "CLUSTERDOWN");

  /** These may mean that another server is the primary now. */
  private static final Set<String> FAILOVER_ERRORS =
      Set.of("READONLY", "UNBLOCKED", "MASTERDOWN", "NOREPLICAS");

  /** The slot of the connection's channel has moved, and its subscriber has not been told yet. */
  private static final String FOREIGN_CHANNEL = "is in a slot of another node: give it the key's";

  private static final Duration MIN_CONNECTION_AGE = Duration.ofSeconds(1);
  private static final Duration MAX_WAIT_SLICE = NodeConnection.RESEND_INTERVAL.multipliedBy(3);
  private static final long MAX_BACKOFF_MS = 200;

  private final Command command;
  private final Supplier<CompletableFuture<NodeConnection>> route;
  private final ConnectionManager connections;
  private final ScheduledExecutorService timer;
  private final Duration timeout;
  private final long startedAt = System.nanoTime();

  private int attemptIndex;
  private long sentAt;
  private @Nullable NodeConnection connection;
  private @Nullable Node askTarget;
  private boolean isAbandoned;

  RetryingCall(
      Command command,
      Supplier<CompletableFuture<NodeConnection>> route,
      ConnectionManager connections,
      ScheduledExecutorService timer,
      Duration defaultTimeout) {
    this.command = command;
    this.route = route;
    this.connections = connections;
    this.timer = timer;
    this.timeout = command.getWait().plus(command.getTimeoutOrDefault(defaultTimeout));
  }

  void start() {
    if (command.isTimeoutStrict()) {
      schedule(this::failAsTimedOut, timeout.toMillis())
          .ifPresent(task -> whenComplete((_, _) -> task.cancel(false)));
    }
    startAttempt();
  }

  /** No attempt is queued after this returns, so the caller's next command cannot be overtaken. */
  @Override
  public boolean cancel(boolean mayInterrupt) {
    synchronized (this) {
      isAbandoned = true;
    }
    return super.cancel(mayInterrupt);
  }

  @Override
  public void onReply(List<?> items) {
    Reply reply = new Reply(items, sentAt, attemptIndex > 0);
    if (connection.hasChannel() || !command.getWait().isPositive()) {
      complete(reply);
    } else {
      // WAIT was not sent, so the caller polls. The delay limits its rate.
      schedule(() -> complete(reply), MAX_BACKOFF_MS);
    }
  }

  @Override
  public void onFailure(CallFailure failure) {
    try {
      boolean needsBackoff = prepareRetry(failure);
      // Even MOVED can replace the reply of a call that has run.
      boolean mayHaveRun = connection != null;
      if (command.isOnce() && mayHaveRun
          || getElapsedTime().compareTo(timeout) > 0 && !command.mayRetryAfterTimeout()) {
        throw new SerialockException.Unavailable(failure.getMessage(), failure.getCause());
      }
      long backoffMs = Math.min(5L << Math.min(attemptIndex++, 8), MAX_BACKOFF_MS);
      schedule(this::startAttempt, needsBackoff ? backoffMs : 0);
    } catch (RuntimeException e) {
      completeExceptionally(e);
    }
  }

  private void startAttempt() {
    connection = null;
    if (connections.isClosed()) {
      failAsClosed();
    } else if (!isDone()) {
      var future = askTarget == null ? route.get() : connections.getConnection(askTarget);
      if (future.state() == Future.State.SUCCESS) {
        send(future.resultNow());
        return;
      }
      future
          .copy()
          .orTimeout(NodeConnection.REPLY_TIMEOUT.toMillis(), MILLISECONDS)
          .whenComplete((opened, failure) -> {
            if (failure == null) {
              send(opened);
            } else {
              onFailure(CallFailure.of(failure));
            }
          });
    }
  }

  /**
   * A long wait is sent as short ones that overlap. They share one queue position, a missed reply
   * is requested again soon, and a frozen client leaves the queue.
   */
  private synchronized void send(NodeConnection target) {
    if (isAbandoned || isDone()) {
      return;
    }
    connection = target;
    sentAt = System.nanoTime();
    boolean isAsked = askTarget != null;
    if (!command.isDeferrable() || !target.hasChannel()) {
      target.send(command, isAsked, this);
      return;
    }
    Duration wait = command.getWait().minusNanos(sentAt - startedAt);
    // With slow replicas, each attempt needs a longer timeout, or none would see its reply.
    int factor = wait.isPositive() ? 1 : 1 + Math.min(attemptIndex, 2);
    target.sendWithNotify(
        command,
        isAsked,
        wait.compareTo(MAX_WAIT_SLICE) < 0 ? wait : MAX_WAIT_SLICE,
        NodeConnection.RESEND_INTERVAL.multipliedBy(factor),
        this);
  }

  /** Prepares the next attempt, and returns whether to back off. Throws a permanent error. */
  private boolean prepareRetry(CallFailure failure) {
    String code = failure.getCode();
    askTarget = code.equals("ASK") ? failure.getRedirectTarget(connection.getNode()) : null;
    if (askTarget != null || code.equals(CallFailure.UNANSWERED)) {
      return false;
    }
    boolean mustReconnect;
    if (code.equals(CallFailure.DISCONNECTED)) {
      rejectConfigurationError(failure);
      mustReconnect = true;
    } else if (TRANSIENT_ERRORS.contains(code)) {
      mustReconnect = false;
    } else if (FAILOVER_ERRORS.contains(code)) {
      mustReconnect = connection != null && connection.isOlderThan(MIN_CONNECTION_AGE);
    } else if (failure.getMessage().contains(FOREIGN_CHANNEL)) {
      mustReconnect = true;
    } else {
      throw SerialockException.of(code, failure.getMessage());
    }
    connections.refreshTopology();
    if (mustReconnect && connection != null) {
      connection.close();
    }
    return true;
  }

  private static void rejectConfigurationError(CallFailure failure) {
    String reason = String.valueOf(NestedExceptionUtils.getMostSpecificCause(failure).getMessage());
    if (reason.startsWith("NOPERM")) {
      throw SerialockException.of("NOPERM", reason + ". The ACL user needs: &serialock:* +@pubsub");
    }
    if (reason.startsWith("RedisURI is not available")) {
      throw SerialockException.of(
          "ERR", "serialock needs one server, Sentinel or Cluster, not a static list of nodes");
    }
  }

  private Optional<Future<?>> schedule(Runnable task, long delayMs) {
    try {
      return Optional.of(timer.schedule(task, delayMs, MILLISECONDS));
    } catch (RejectedExecutionException _) {
      failAsClosed();
      return Optional.empty();
    }
  }

  private Duration getElapsedTime() {
    return Duration.ofNanos(System.nanoTime() - startedAt);
  }

  private void failAsTimedOut() {
    String message = "Redis did not reply to %s within %d ms";
    completeExceptionally(
        new SerialockException.Unavailable(
            message.formatted(command.getName(), timeout.toMillis()), null));
  }

  private void failAsClosed() {
    completeExceptionally(
        new SerialockException.Unavailable("The application is shutting down", null));
  }
}
