package serialock.transport;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.net.InetAddress;
import java.net.UnknownHostException;
import java.time.Duration;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.util.Assert;
import serialock.async.Futures;

/** Sends calls without blocking. {@link Futures} says how to use the results. Internal. */
public final class Transport implements AutoCloseable {
  private static final long POLL_INTERVAL_MS = 100;

  /** Platform threads, so that an application's busy virtual threads cannot delay a renewal. */
  private final ScheduledThreadPoolExecutor timer =
      new ScheduledThreadPoolExecutor(
          1, Thread.ofPlatform().daemon().name("serialock-timer").factory());

  private final Driver driver;
  private final ConnectionManager connections;
  private final Duration timeout;
  private final String keyPrefix;
  private final AtomicLong tokenCount = new AtomicLong();
  private volatile UUID tokenBase = UUID.randomUUID();
  private volatile String tokenPrefix = createTokenPrefix();
  private volatile @Nullable Observer observer;

  /** Receives each completed call. */
  public interface Observer {
    /** The outcome is {@code ok}, {@code nil} or the simple name of the exception. */
    void record(String command, String outcome, long nanos);
  }

  /** Connects when it is first used. {@code timeout} is the default retry timeout. */
  public Transport(RedisConnectionFactory factory, Duration timeout, String keyPrefix) {
    Executor ioThreads = task -> Thread.ofPlatform().daemon().name("serialock-io").start(task);
    this.driver = createDriver(factory, ioThreads);
    this.connections = new ConnectionManager(driver, ioThreads);
    this.timeout = timeout;
    this.keyPrefix = keyPrefix;
    timer.setRemoveOnCancelPolicy(true);
    schedulePeriodically(connections::pollConnections, POLL_INTERVAL_MS);
  }

  /** Replaces the observer. */
  public void setObserver(Observer observer) {
    this.observer = observer;
  }

  /** Returns the Redis key for a name that the application uses. */
  public String toRedisKey(String name) {
    Assert.notNull(name, "A key is null");
    return keyPrefix.isEmpty() ? name : keyPrefix + name;
  }

  /** Returns the shorter of the retry timeout and the connection factory's command timeout. */
  public Duration getCommandTimeout() {
    Duration configured = driver.getCommandTimeout();
    return configured.isPositive() && configured.compareTo(timeout) < 0 ? configured : timeout;
  }

  /** Returns {@code host:pid:uuid}. The UUID counts from a random one, as SecureRandom is slow. */
  public String createToken() {
    UUID base = tokenBase;
    long lowBits = base.getLeastSignificantBits() + tokenCount.incrementAndGet();
    return tokenPrefix + new UUID(base.getMostSignificantBits(), lowBits);
  }

  private static String createTokenPrefix() {
    String host;
    try {
      host = InetAddress.getLocalHost().getHostName();
    } catch (UnknownHostException unresolved) {
      host = "unknown";
    }
    return host + ":" + ProcessHandle.current().pid() + ":";
  }

  /** Must follow a restore from a checkpoint, so that copies of one process differ. */
  public void reseedTokens() {
    tokenBase = UUID.randomUUID();
    tokenPrefix = createTokenPrefix();
  }

  /** Runs a task that does not block, until the transport is closed. */
  public void schedulePeriodically(Runnable task, long intervalMs) {
    timer.scheduleWithFixedDelay(task, intervalMs, intervalMs, MILLISECONDS);
  }

  /** Sends the command to the primary of its key. The future completes on an I/O thread. */
  public CompletableFuture<Reply> send(Command command) {
    return executeWithRetry(command, () -> connections.getConnection(command));
  }

  /** Sends the command, and blocks for its reply. */
  public Reply call(Command command) {
    return Futures.await(send(command));
  }

  /** Returns a blocking way to call each primary, for commands that have no key. */
  public List<Function<Command, Reply>> getPrimaries() {
    return getPrimaries(timeout);
  }

  /** The same, with another timeout for the discovery. */
  public List<Function<Command, Reply>> getPrimaries(Duration discoveryTimeout) {
    ClusterTopology topology = connections.getTopology();
    if (topology == null) {
      return List.of(this::call);
    }
    Command ping = new Command("PING").routeBy("").timeout(discoveryTimeout);
    Futures.await(
        executeWithRetry(
            ping, () -> topology.refresh().thenCompose(_ -> connections.getConnection(ping))));
    return topology.getPrimaries().stream().map(this::createCaller).toList();
  }

  /** Closes the connections, so that the driver does not see them break when it stops. */
  public void disconnect() {
    connections.disconnect();
  }

  /** Fails every call that is in progress. */
  @Override
  public void close() {
    connections.close();
    // Retries that are already scheduled still run, and fail their calls.
    timer.shutdown();
  }

  private Function<Command, Reply> createCaller(Node node) {
    return command ->
        Futures.await(executeWithRetry(command, () -> connections.getConnection(node)));
  }

  private CompletableFuture<Reply> executeWithRetry(
      Command command, Supplier<CompletableFuture<NodeConnection>> route) {
    var call = new RetryingCall(command, route, connections, timer, timeout);
    Observer current = observer;
    long start = System.nanoTime();
    CompletableFuture<Reply> result =
        current == null
            ? call
            : call.whenComplete((reply, failure) ->
                current.record(
                    command.getName(), describeOutcome(reply, failure), System.nanoTime() - start));
    call.start();
    return result;
  }

  private static String describeOutcome(Reply reply, @Nullable Throwable failure) {
    if (failure != null) {
      return failure.getClass().getSimpleName();
    }
    return reply.isNil() ? "nil" : "ok";
  }

  private static Driver createDriver(RedisConnectionFactory factory, Executor executor) {
    if (factory instanceof LettuceConnectionFactory) {
      return new LettuceDriver(factory);
    }
    if (factory instanceof JedisConnectionFactory) {
      return new JedisDriver(factory, executor);
    }
    throw new IllegalArgumentException(
        """
        serialock needs a Lettuce or Jedis connection factory, not %s. To keep that factory for \
        the rest of the application, add these beans, with the address of your server:

          @Bean(defaultCandidate = false)
          LettuceConnectionFactory serialockFactory() {
            return new LettuceConnectionFactory("localhost", 6379);
          }

          @Bean
          Serialock serialock(
              @Qualifier("serialockFactory") LettuceConnectionFactory factory,
              SerialockProperties properties) {
            return new Serialock(factory, properties);
          }
        """
            .formatted(factory.getClass().getName()));
  }
}
