package serialock.transport;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.time.Duration;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;
import java.util.concurrent.Future;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * The connection to each primary. Connecting happens in the background, once for all callers, so
 * that a dead server blocks no thread of the application.
 */
final class ConnectionManager {
  /** Lettuce waits a minute for an unresponsive server's handshake, long after a failover. */
  private static final Duration CONNECT_TIMEOUT = NodeConnection.REPLY_TIMEOUT.multipliedBy(2);

  private final Driver driver;
  private final Executor executor;
  private final @Nullable ClusterTopology topology;
  private final Map<Node, CompletableFuture<NodeConnection>> connections =
      new ConcurrentHashMap<>();
  private final CheckpointStore checkpoints;
  private volatile boolean isClosed;

  ConnectionManager(Driver driver, Executor executor) {
    this.driver = driver;
    this.executor = executor;
    this.topology =
        driver.getClusterSeeds().isEmpty() ? null : new ClusterTopology(driver, executor);
    this.checkpoints = new CheckpointStore(topology == null ? Set::of : topology::getPrimaries);
  }

  boolean isClosed() {
    return isClosed;
  }

  @Nullable ClusterTopology getTopology() {
    return topology;
  }

  /** Returns the connection to the primary that has the command's key. */
  CompletableFuture<NodeConnection> getConnection(Command command) {
    return topology == null
        ? getConnection(Node.ONLY)
        : topology.findOwner(command.getRoutingKey()).thenCompose(this::getConnection);
  }

  CompletableFuture<NodeConnection> getConnection(Node node) {
    CompletableFuture<NodeConnection> connection = connections.get(node);
    return isUsable(connection)
        ? connection
        : connections.compute(node, (_, current) -> isUsable(current) ? current : open(node));
  }

  void refreshTopology() {
    if (topology != null && !isClosed) {
      topology.refresh();
    }
  }

  /**
   * Polls each connection, and replaces a connection without a channel once its node has a slot.
   */
  void pollConnections() {
    long now = System.nanoTime();
    for (CompletableFuture<NodeConnection> future : connections.values()) {
      if (future.state() == Future.State.SUCCESS) {
        NodeConnection connection = future.resultNow();
        connection.poll(now);
        if (!connection.hasChannel() && topology.getPrimaries().contains(connection.getNode())) {
          connection.close();
        }
      }
    }
  }

  /** Closes the open connections. A later call opens a new one. */
  void disconnect() {
    connections.values().stream()
        .filter(connection -> connection.state() == Future.State.SUCCESS)
        .forEach(connection -> connection.resultNow().closeAndWait());
  }

  void close() {
    isClosed = true;
    driver.close();
    for (CompletableFuture<NodeConnection> connection : connections.values()) {
      connection.completeExceptionally(new IllegalStateException("The transport is closed"));
      connection.thenAccept(NodeConnection::close);
    }
  }

  private static boolean isUsable(@Nullable CompletableFuture<NodeConnection> connection) {
    return connection != null
        && (!connection.isDone()
            || !connection.isCompletedExceptionally() && connection.join().isOpen());
  }

  private CompletableFuture<NodeConnection> open(Node node) {
    var opening = CompletableFuture.supplyAsync(() -> connect(node), executor);
    var bounded = opening.copy().orTimeout(CONNECT_TIMEOUT.toMillis(), MILLISECONDS);
    bounded.whenComplete((_, failure) -> {
      if (failure != null || isClosed) {
        opening.thenAccept(NodeConnection::close);
      }
    });
    return bounded;
  }

  private NodeConnection connect(Node node) {
    Supplier<String> names = () -> "serialock:" + UUID.randomUUID();
    String channel = topology == null ? names.get() : topology.createChannelName(node, names);
    return new NodeConnection(driver, node, channel, checkpoints, executor);
  }
}
