package serialock.lease;

import static java.util.concurrent.CompletableFuture.completedFuture;

import java.time.Duration;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;
import org.springframework.util.Assert;
import serialock.transport.Reply;
import serialock.transport.Transport;

/**
 * Renews leases. It polls them all, because a timer for each would cost more than most locks are
 * held for. Internal.
 */
public final class LeaseRenewer {
  private static final Duration MIN_TTL = Duration.ofMillis(300);
  private static final long POLL_INTERVAL_MS = 50;

  private final Set<Lease> leases = ConcurrentHashMap.newKeySet();

  /** Polls until the transport is closed. */
  public LeaseRenewer(Transport transport) {
    transport.schedulePeriodically(this::pollLeases, POLL_INTERVAL_MS);
  }

  /** Refuses a lease that would end before it could be renewed. */
  public static Duration requireRenewable(String name, Duration duration) {
    Assert.isTrue(duration.compareTo(MIN_TTL) >= 0, () -> name + " must be at least 300 ms");
    return duration;
  }

  /** Starts to renew a grant. Empty if the grant has ended already. */
  public CompletableFuture<Optional<Lease>> register(
      Reply grant, Duration ttl, @Nullable Duration maxDuration, Lease.Extension extension) {
    Lease lease = new Lease(ttl, maxDuration, grant.sentAt(), extension);
    // After a wait or a resend, only the server knows how much of the lease is left.
    CompletableFuture<Boolean> confirmation =
        grant.wasResent() || lease.isDue(System.nanoTime())
            ? lease.renew(ttl)
            : completedFuture(true);
    return confirmation.thenApply(isHeld -> {
      if (!isHeld) {
        return Optional.empty();
      }
      leases.add(lease);
      return Optional.of(lease);
    });
  }

  /** Ends a lease, and returns whether it was held until now. */
  public boolean unregister(Lease lease) {
    leases.remove(lease);
    return lease.end();
  }

  private void pollLeases() {
    long now = System.nanoTime();
    leases.removeIf(lease -> lease.renewIfDue(now));
  }
}
