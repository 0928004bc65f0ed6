package serialock.lock;

import static java.util.concurrent.CompletableFuture.completedFuture;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Predicate;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;
import org.springframework.util.Assert;
import serialock.async.Futures;
import serialock.error.SerialockException;
import serialock.lease.Lease;
import serialock.lease.LeaseRenewer;
import serialock.transport.Command;
import serialock.transport.Reply;
import serialock.transport.Transport;

/** Sends the commands of locks, and knows which locks this application holds. Internal. */
public final class LockManager {
  private static final Log LOG = LogFactory.getLog(LockManager.class);
  private static final Duration DEFAULT_TTL = Duration.ofSeconds(30);
  private static final Duration RELEASE_TIMEOUT = Duration.ofSeconds(2);

  final Transport transport;
  private final LeaseRenewer renewer;

  /** Each grant, until it is lost or the server has confirmed its release. */
  private final Set<LockEntry> entries = ConcurrentHashMap.newKeySet();

  /** Created once for an application. */
  public LockManager(Transport transport, LeaseRenewer renewer) {
    this.transport = transport;
    this.renewer = renewer;
  }

  /** Returns the exclusive lock on these names. A name that is given twice counts once. */
  public Lock getLock(Collection<String> names) {
    Assert.notEmpty(names, "A lock needs a key");
    List<String> keys = new ArrayList<>(names.size() == 1 ? names : new TreeSet<>(names));
    keys.replaceAll(transport::toRedisKey);
    return new Lock(this, new LockOptions(keys, LockOptions.EXCLUSIVE, DEFAULT_TTL, null));
  }

  /** Returns the keys of all locks that are held. */
  public List<String> getHeldKeys() {
    return entries.stream().flatMap(entry -> entry.options.keys().stream()).toList();
  }

  /** Releases the locks that were acquired by a thread for which {@code isIdle} is true. */
  public void releaseLocksOf(Predicate<Thread> isIdle) {
    entries.stream()
        .filter(entry -> entry.thread != null && isIdle.test(entry.thread))
        .forEach(LockEntry::releaseAtShutdown);
  }

  /** Reports every lock as lost. Its holder may still be working, so the lock is left to expire. */
  public void abandonLocks() {
    entries.forEach(entry -> entry.lease.markLost());
  }

  /** Starts to renew what LOCK.ACQUIRE granted. Empty if it granted nothing that still lasts. */
  CompletableFuture<Optional<LockEntry>> register(
      LockOptions options, String token, Reply reply, @Nullable Thread thread) {
    if (reply.isNil()) {
      // An earlier attempt may still be in the queue.
      return reply.wasResent()
          ? releaseToken(options, token).thenApply(_ -> Optional.empty())
          : completedFuture(Optional.empty());
    }
    long fence = Long.parseLong(reply.getText());
    Lease.Extension extension =
        (ttl, timeout) ->
            transport.send(
                options.createCommand("LOCK.EXTEND", token, ttl).deferrable().timeout(timeout));
    return renewer
        .register(reply, options.getInitialTtl(), options.longestHold(), extension)
        .thenApply(registered ->
            registered.map(lease -> {
              var entry = new LockEntry(this, options, token, fence, lease, thread);
              entries.add(entry);
              return entry;
            }));
  }

  /** The result is whether the lock was held until now. */
  CompletableFuture<Boolean> release(LockEntry entry) {
    boolean wasHeld = renewer.unregister(entry.lease);
    return releaseToken(entry.options, entry.token, entry.lease)
        .thenApply(isReleased -> {
          forget(entry);
          return wasHeld && isReleased;
        });
  }

  void forget(LockEntry entry) {
    entries.remove(entry);
  }

  /**
   * Frees the token's lock or its queue position. If that fails, both expire. The result is false
   * only if the token certainly held nothing.
   */
  CompletableFuture<Boolean> releaseToken(LockOptions options, String token) {
    return releaseToken(options, token, null);
  }

  /** After a failure, it resends the release in the background until {@code lease} expires. */
  private CompletableFuture<Boolean> releaseToken(
      LockOptions options, String token, @Nullable Lease lease) {
    return transport
        .send(options.createCommand("LOCK.RELEASE", token).timeout(RELEASE_TIMEOUT))
        .handle((reply, failure) -> {
          if (failure != null) {
            LOG.warn(
                "Could not release the lock " + options.keys() + ": " + Futures.unwrap(failure));
            if (lease != null && lease.getRemainingTime().isPositive()) {
              transport.send(
                  options.createCommand("LOCK.RELEASE", token).timeout(lease.getRemainingTime()));
            }
            return true;
          }
          // After a resend, nil may only mean that the first attempt released it.
          return !reply.isNil() || reply.wasResent();
        });
  }

  /** A server in doubt refuses a lock as if it were held, so INFO must tell the two apart. */
  CompletableFuture<SerialockException> describeTimeout(List<String> keys, Duration wait) {
    return transport
        .send(new Command("INFO", "serialock").routeBy(keys.getFirst()).timeout(Duration.ZERO))
        .thenApply(Reply::getInfoFields)
        .exceptionally(_ -> Map.of())
        .thenApply(info -> {
          long doubtMs = Long.parseLong(info.getOrDefault("doubt_locks_ms", "0"));
          return doubtMs > 0
              ? new SerialockException.LockTimeout(keys, wait, info.get("doubt"), doubtMs)
              : new SerialockException.LockTimeout(keys, wait);
        });
  }
}
