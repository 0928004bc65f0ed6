package serialock.transport;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import org.springframework.data.redis.connection.RedisConfiguration;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.RedisNode;
import org.springframework.data.redis.connection.RedisPassword;
import org.springframework.data.redis.connection.RedisSentinelConfiguration;
import org.springframework.data.redis.connection.jedis.JedisClientConfiguration;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import org.springframework.util.StringUtils;
import redis.clients.jedis.BinaryJedisPubSub;
import redis.clients.jedis.BinaryJedisShardedPubSub;
import redis.clients.jedis.DefaultJedisClientConfig;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.JedisClientConfig;
import redis.clients.jedis.Protocol;
import redis.clients.jedis.exceptions.JedisConnectionException;
import redis.clients.jedis.exceptions.JedisException;

/**
 * Connections made with the settings of a Jedis connection factory. They are not from its pool,
 * which may close an idle connection; the server would then drop the waiters that were sent on it.
 */
final class JedisDriver implements Driver {
  private static final int REPLY_TIMEOUT_MS = (int) NodeConnection.REPLY_TIMEOUT.toMillis();

  private final JedisConnectionFactory factory;
  private final Executor executor;

  JedisDriver(RedisConnectionFactory factory, Executor executor) {
    this.factory = (JedisConnectionFactory) factory;
    this.executor = executor;
  }

  @Override
  public List<Node> getClusterSeeds() {
    return Node.listSeeds(factory.getClusterConfiguration());
  }

  @Override
  public Duration getCommandTimeout() {
    return factory.getClientConfiguration().getReadTimeout();
  }

  @Override
  public Sender connect(Node node, Runnable onDisconnect) {
    return new JedisSender(open(node), executor);
  }

  @Override
  public Connection subscribe(
      Node node, byte[] channel, Consumer<byte[]> onMessage, Runnable onDisconnect) {
    JedisConnection connection = open(node);
    CompletableFuture<Void> subscribed = new CompletableFuture<>();
    executor.execute(() -> {
      try {
        listen(
            connection.getNativeConnection(), channel, () -> subscribed.complete(null), onMessage);
      } catch (RuntimeException e) {
        subscribed.completeExceptionally(e);
      } finally {
        onDisconnect.run();
      }
    });
    try {
      subscribed.orTimeout(REPLY_TIMEOUT_MS, MILLISECONDS).join();
    } catch (RuntimeException e) {
      connection.close();
      throw e;
    }
    return connection;
  }

  /** Returns when the subscription ends. */
  private void listen(
      redis.clients.jedis.Connection connection,
      byte[] channel,
      Runnable onStart,
      Consumer<byte[]> onMessage) {
    if (factory.isRedisClusterAware()) {
      new BinaryJedisShardedPubSub() {
        @Override
        public void onSSubscribe(byte[] to, int count) {
          onStart.run();
        }

        @Override
        public void onSMessage(byte[] from, byte[] message) {
          onMessage.accept(message);
        }
      }.proceed(connection, channel);
    } else {
      new BinaryJedisPubSub() {
        @Override
        public void onSubscribe(byte[] to, int count) {
          onStart.run();
        }

        @Override
        public void onMessage(byte[] from, byte[] message) {
          onMessage.accept(message);
        }
      }.proceed(connection, channel);
    }
  }

  private JedisConnection open(Node node) {
    RedisConfiguration.WithAuthentication credentials = factory.getStandaloneConfiguration();
    HostAndPort address = new HostAndPort(factory.getHostName(), factory.getPort());
    if (factory.isRedisClusterAware()) {
      credentials = factory.getClusterConfiguration();
      address = new HostAndPort(node.host(), node.port());
    } else if (factory.isRedisSentinelAware()) {
      credentials = factory.getSentinelConfiguration();
      address = findPrimary(factory.getSentinelConfiguration());
    }
    return new JedisConnection(
        address,
        createConfig(factory.getDatabase(), credentials.getUsername(), credentials.getPassword()));
  }

  /** The order is random, so that a Sentinel with an outdated view is not asked every time. */
  private HostAndPort findPrimary(RedisSentinelConfiguration group) {
    JedisClientConfig config =
        createConfig(0, group.getSentinelUsername(), group.getSentinelPassword());
    String name = group.getMaster().getName();
    List<RedisNode> sentinels = new ArrayList<>(group.getSentinels());
    Collections.shuffle(sentinels);
    JedisException failure = new JedisConnectionException("No Sentinel knows the primary " + name);
    for (RedisNode node : sentinels) {
      try (var sentinel =
          new redis.clients.jedis.Connection(
              new HostAndPort(node.getHost(), node.getPort()), config)) {
        sentinel.sendCommand(Protocol.Command.SENTINEL, "get-master-addr-by-name", name);
        List<String> address = sentinel.getMultiBulkReply();
        if (address != null && address.size() == 2) {
          return new HostAndPort(address.getFirst(), Integer.parseInt(address.getLast()));
        }
      } catch (JedisException e) {
        failure = e;
      }
    }
    throw failure;
  }

  /** Builds it as the factory does, which has no public method for it. */
  private JedisClientConfig createConfig(
      int database, @Nullable String username, RedisPassword password) {
    JedisClientConfiguration settings = factory.getClientConfiguration();
    DefaultJedisClientConfig.Builder config =
        DefaultJedisClientConfig.builder()
            .connectionTimeoutMillis((int) settings.getConnectTimeout().toMillis())
            .database(database)
            .user(StringUtils.hasText(username) ? username : null)
            .ssl(settings.isUseSsl());
    password.toOptional().map(String::new).ifPresent(config::password);
    settings.getClientName().ifPresent(config::clientName);
    settings.getSslSocketFactory().ifPresent(config::sslSocketFactory);
    settings.getSslParameters().ifPresent(config::sslParameters);
    settings.getHostnameVerifier().ifPresent(config::hostnameVerifier);
    settings.getCustomizer().ifPresent(customizer -> customizer.customize(config));
    return config.socketTimeoutMillis(REPLY_TIMEOUT_MS).build();
  }
}
