package serialock.lease;

import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;
import serialock.async.Futures;
import serialock.transport.Reply;

/** A lock or a job's run, which the server ends unless it is extended. Internal. */
public final class Lease {
  private static final Log LOG = LogFactory.getLog(Lease.class);

  /** Makes the lease end this long from now. A nil reply means that it has ended already. */
  public interface Extension {
    /** Fails after {@code timeout}. */
    CompletableFuture<Reply> send(Duration ttl, Duration timeout);
  }

  private enum State {
    HELD,
    LOST,
    ENDED
  }

  private final long ttl;
  private final long maxDuration;
  private final long startedAt = System.nanoTime();
  private final Extension extension;
  private final AtomicBoolean isRenewing = new AtomicBoolean();
  private volatile State state = State.HELD;
  private volatile long renewAt;
  private volatile long expiresAt;
  private Runnable onLoss = () -> {};

  Lease(Duration ttl, @Nullable Duration maxDuration, long sentAt, Extension extension) {
    this.ttl = ttl.toNanos();
    this.maxDuration = maxDuration == null ? Long.MAX_VALUE : maxDuration.toNanos();
    this.extension = extension;
    recordGrant(sentAt, this.ttl);
  }

  /** False once the server may have ended it. */
  public boolean isHeld() {
    return state == State.HELD && !getRemainingTime().isNegative();
  }

  /** How long the server will keep it, at least. */
  public Duration getRemainingTime() {
    return Duration.ofNanos(expiresAt - System.nanoTime());
  }

  /** Replaces what happens at the loss. It must be quick, and runs now if the loss is past. */
  public synchronized void onLoss(Runnable action) {
    onLoss = action;
    if (state == State.LOST) {
      action.run();
    }
  }

  /** Stops renewing, and returns whether it was held until now. No loss is reported after this. */
  public synchronized boolean end() {
    boolean wasHeld = isHeld();
    state = State.ENDED;
    return wasHeld;
  }

  boolean isDue(long now) {
    return now - renewAt >= 0;
  }

  /** Starts a renewal if one is due. Returns true if the lease has ended. */
  boolean renewIfDue(long now) {
    if (now - expiresAt >= 0) {
      markLost();
    } else if (state == State.HELD && isDue(now) && isRenewing.compareAndSet(false, true)) {
      renewInBackground();
    }
    return state != State.HELD;
  }

  /** Extends the lease now. The result is false, and the lease is lost, if the server refused. */
  public CompletableFuture<Boolean> renew(Duration timeout) {
    long next = Math.min(ttl, maxDuration - (System.nanoTime() - startedAt));
    return extension
        .send(Duration.ofNanos(Math.max(next, 1)), timeout)
        .thenApply(reply -> {
          if (reply.isNil()) {
            markLost();
          } else {
            recordGrant(reply.sentAt(), next);
          }
          return !reply.isNil();
        });
  }

  /** Counts from the send, as the server cannot have started to count before it. */
  private void recordGrant(long sentAt, long granted) {
    long duration = Math.min(granted, maxDuration - Math.max(sentAt - startedAt, 0));
    expiresAt = sentAt + duration;
    renewAt = granted < ttl ? expiresAt : sentAt + ttl / 3;
  }

  private void renewInBackground() {
    renew(getRemainingTime())
        .whenComplete((_, failure) -> {
          if (failure != null && state == State.HELD) {
            LOG.warn("Could not renew a lock or a job's lease: " + Futures.unwrap(failure));
            renewAt = System.nanoTime() + ttl / 10;
          }
          isRenewing.set(false);
        });
  }

  /** Stops renewing, and runs the action for a loss. */
  public synchronized void markLost() {
    if (state == State.HELD) {
      state = State.LOST;
      onLoss.run();
    }
  }
}
