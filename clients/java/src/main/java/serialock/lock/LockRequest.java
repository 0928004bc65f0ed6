package serialock.lock;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;
import org.springframework.util.Assert;
import serialock.async.Futures;
import serialock.error.SerialockException;
import serialock.transport.Command;
import serialock.transport.Reply;

/**
 * One acquisition: it enters the locks that its owner holds, and asks the server for the other
 * keys. If it fails or is cancelled, it gives back all that it got.
 */
final class LockRequest extends CompletableFuture<Optional<HeldLock>> {
  /** A longer wait, such as {@code ChronoUnit.FOREVER}, would overflow the deadlines. */
  private static final Duration MAX_WAIT = ChronoUnit.CENTURIES.getDuration();

  private final Lock lock;
  private final LockOwner owner;
  private final Duration wait;
  private final boolean throwsOnTimeout;
  private final HeldLock handle;
  private final long startedAt = System.nanoTime();

  /** The call to LOCK.ACQUIRE whose effect is unknown, and how to undo it. */
  private @Nullable Runnable withdrawal;

  /** The result is empty after a timeout, unless {@code throwsOnTimeout}. */
  LockRequest(Lock lock, LockOwner owner, Duration wait, boolean throwsOnTimeout) {
    this.lock = lock;
    this.owner = owner;
    this.wait = wait.compareTo(MAX_WAIT) < 0 ? wait : MAX_WAIT;
    this.throwsOnTimeout = throwsOnTimeout;
    this.handle = new HeldLock(lock.options.keys(), owner);
  }

  /** Starts once {@code predecessor} has completed. That counts towards the wait. */
  LockRequest startAfter(CompletableFuture<?> predecessor) {
    if (predecessor.isDone()) {
      enter();
    } else {
      predecessor
          .copy()
          .orTimeout(wait.toMillis(), MILLISECONDS)
          .whenCompleteAsync(
              (_, timeout) -> {
                if (timeout == null) {
                  enter();
                } else {
                  completeAsTimedOut();
                }
              },
              Futures.CALLBACK_EXECUTOR);
    }
    return this;
  }

  @Override
  public boolean cancel(boolean mayInterrupt) {
    boolean isCancelled = super.cancel(mayInterrupt);
    if (isCancelled) {
      undo();
    }
    return isCancelled;
  }

  private void enter() {
    try {
      List<String> missingKeys = new ArrayList<>();
      for (String key : lock.options.keys()) {
        if (!reenter(key)) {
          missingKeys.add(key);
        }
      }
      if (missingKeys.isEmpty()) {
        complete(Optional.of(handle));
      } else {
        acquireOnServer(lock.options.withKeys(missingKeys));
      }
    } catch (RuntimeException e) {
      fail(e);
    }
  }

  private boolean reenter(String key) {
    LockEntry entry = owner.findEntry(lock.manager, key);
    if (entry == null) {
      return false;
    }
    Assert.state(
        entry.options.coversMode(lock.options),
        () ->
            "This thread or its transaction holds "
                + key
                + " in another mode, and would wait for itself. Take the exclusive lock first.");
    if (!handle.addEntry(entry)) {
      return false;
    }
    if (!entry.lease.isHeld()) {
      throw new SerialockException.LockLost(entry.options.keys());
    }
    return true;
  }

  private void acquireOnServer(LockOptions options) {
    LockManager manager = lock.manager;
    String token = manager.transport.createToken();
    Command acquire =
        options
            .createCommand("LOCK.ACQUIRE", options.getInitialTtl(), "TOKEN", token)
            .with(options.modeArguments().toArray())
            .waitFor(getRemainingWait());
    CompletableFuture<Reply> call;
    synchronized (this) {
      if (isDone()) {
        return;
      }
      call = manager.transport.send(acquire);
      withdrawal =
          () -> {
            call.cancel(true);
            manager.releaseToken(options, token);
          };
    }
    call.thenCompose(reply -> manager.register(options, token, reply, owner.thread))
        .whenComplete((entry, failure) -> {
          if (failure != null) {
            fail(Futures.unwrap(failure));
          } else if (entry.isPresent()) {
            completeWith(entry.get());
          } else if (getRemainingWait().isPositive()) {
            // This process stalled, so that its queue position or its grant expired.
            acquireOnServer(options);
          } else {
            completeAsTimedOut();
          }
        });
  }

  private void completeWith(LockEntry entry) {
    takeWithdrawal();
    if (handle.addEntry(entry)) {
      complete(Optional.of(handle));
    } else {
      lock.manager.release(entry);
    }
  }

  private void completeAsTimedOut() {
    takeWithdrawal();
    handle.release();
    if (throwsOnTimeout) {
      lock.manager.describeTimeout(lock.options.keys(), wait).thenAccept(this::fail);
    } else {
      complete(Optional.empty());
    }
  }

  private void fail(Throwable failure) {
    if (failure instanceof SerialockException.Refused
        || failure instanceof SerialockException.ModuleMissing) {
      takeWithdrawal();
    }
    undo();
    completeExceptionally(failure);
  }

  private void undo() {
    takeWithdrawal().ifPresent(Runnable::run);
    handle.release();
  }

  private synchronized Optional<Runnable> takeWithdrawal() {
    Optional<Runnable> taken = Optional.ofNullable(withdrawal);
    withdrawal = null;
    return taken;
  }

  private Duration getRemainingWait() {
    return wait.minusNanos(System.nanoTime() - startedAt);
  }
}
