package serialock.boot;

import java.time.Duration;
import java.util.List;
import java.util.stream.Stream;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.context.ApplicationContext;
import org.springframework.context.ApplicationListener;
import org.springframework.context.SmartLifecycle;
import org.springframework.context.event.ContextClosedEvent;
import serialock.Serialock;

/**
 * The order of a shutdown: claiming stops at once, leases are renewed while work ends, and only
 * then may the connection factory stop.
 */
final class SerialockLifecycle implements SmartLifecycle, ApplicationListener<ContextClosedEvent> {
  private static final Log LOG = LogFactory.getLog(SerialockLifecycle.class);
  private static final Duration POLL_INTERVAL = Duration.ofMillis(10);

  private final Serialock serialock;
  private final ApplicationContext context;
  private final Duration timeout;
  private final Thread startupThread = Thread.currentThread();
  private volatile boolean isRunning;

  SerialockLifecycle(Serialock serialock, ApplicationContext context, Duration timeout) {
    this.serialock = serialock;
    this.context = context;
    this.timeout = timeout;
  }

  /** Stops directly before the connection factory, and so after web servers and schedulers. */
  @Override
  public int getPhase() {
    return serialock.getFactoryPhase() + 1;
  }

  @Override
  public boolean isRunning() {
    return isRunning;
  }

  @Override
  public void start() {
    serialock.getTransport().reseedTokens();
    serialock.getJobManager().start();
    isRunning = true;
  }

  @Override
  public void onApplicationEvent(ContextClosedEvent event) {
    // A child context's events come here too.
    if (event.getApplicationContext() == context) {
      serialock.getJobManager().stop();
    }
  }

  @Override
  public void stop() {
    isRunning = false;
    serialock.getJobManager().stop();
    // These threads cannot finish any work, so their locks were for the application's lifetime.
    Thread current = Thread.currentThread();
    serialock
        .getLockManager()
        .releaseLocksOf(
            holder -> holder == current || holder == startupThread && !holder.isAlive());
    if (!awaitIdle()) {
      LOG.warn(
          "Shutting down after %d ms with jobs or locks still active, which are left to expire: %s"
              .formatted(timeout.toMillis(), getActiveKeys()));
      serialock.getLockManager().abandonLocks();
    }
    serialock.getTransport().disconnect();
  }

  private boolean awaitIdle() {
    List<String> activeKeys = getActiveKeys();
    if (!activeKeys.isEmpty()) {
      LOG.info("Waiting up to " + timeout.toMillis() + " ms for jobs and locks: " + activeKeys);
    }
    long deadline = System.nanoTime() + timeout.toNanos();
    try {
      while (!getActiveKeys().isEmpty() && System.nanoTime() - deadline < 0) {
        Thread.sleep(POLL_INTERVAL);
      }
    } catch (InterruptedException _) {
      Thread.currentThread().interrupt();
    }
    return getActiveKeys().isEmpty();
  }

  private List<String> getActiveKeys() {
    return Stream.concat(
            serialock.getJobManager().getActiveKeys().stream(),
            serialock.getLockManager().getHeldKeys().stream())
        .toList();
  }
}
