package serialock.transport;

import static java.util.concurrent.CompletableFuture.completedFuture;

import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;

/**
 * Keeps one primary's checkpoint recent while its connection is in use. SERIALOCK.VERIFY waits for
 * the disk and the replicas, so it gets a connection of its own.
 */
final class CheckpointRefresher {
  private static final Log LOG = LogFactory.getLog(CheckpointRefresher.class);
  private static final Duration REFRESH_INTERVAL = Duration.ofSeconds(2);

  private final Driver driver;
  private final Node node;
  private final CheckpointStore store;
  private final Executor executor;
  private volatile CompletableFuture<?> refresh = completedFuture(null);
  private volatile long coveredCallCount;
  private long startedAt = System.nanoTime() - REFRESH_INTERVAL.toNanos();
  private Driver.@Nullable Sender sender;
  private boolean isClosed;

  CheckpointRefresher(Driver driver, Node node, CheckpointStore store, Executor executor) {
    this.driver = driver;
    this.node = node;
    this.store = store;
    this.executor = executor;
  }

  /** Does not block. {@code callCount} is how many calls the connection has completed. */
  void refreshIfDue(long now, long callCount) {
    if (callCount != coveredCallCount
        && now - startedAt >= REFRESH_INTERVAL.toNanos()
        && refresh.isDone()) {
      startedAt = now;
      refresh = CompletableFuture.runAsync(() -> refresh(callCount), executor);
    }
  }

  synchronized void close() {
    isClosed = true;
    replaceSender(null);
  }

  private void refresh(long callCount) {
    try {
      Driver.Sender current = getSender();
      if (current == null) {
        current = driver.connect(node, () -> {});
        replaceSender(current);
      }
      store.refresh(node, current);
      coveredCallCount = callCount;
    } catch (RuntimeException e) {
      LOG.debug("Could not refresh the checkpoint", e);
      replaceSender(null);
    }
  }

  private synchronized Driver.@Nullable Sender getSender() {
    return sender;
  }

  private synchronized void replaceSender(Driver.@Nullable Sender next) {
    if (sender != null) {
      sender.close();
    }
    sender = next;
    if (isClosed && next != null) {
      replaceSender(null);
    }
  }
}
