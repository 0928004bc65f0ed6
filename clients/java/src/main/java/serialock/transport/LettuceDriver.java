package serialock.transport;

import static serialock.transport.LettuceSender.BYTES;
import static serialock.transport.LettuceSender.closeOnce;

import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.RedisChannelHandler;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisConnectionStateListener;
import io.lettuce.core.RedisURI;
import io.lettuce.core.api.StatefulConnection;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.pubsub.RedisPubSubAdapter;
import io.lettuce.core.pubsub.StatefulRedisPubSubConnection;
import java.time.Duration;
import java.util.List;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import org.springframework.data.redis.connection.RedisClusterConfiguration;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceClientConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.util.Assert;
import org.springframework.util.StringUtils;

/** Connections made with the client, and so with the settings, of a Lettuce connection factory. */
final class LettuceDriver implements Driver {
  private final LettuceConnectionFactory factory;
  private @Nullable NodeClient nodeClient;
  private volatile boolean isClosed;

  /** A client for single cluster nodes, which shares the threads of {@code factoryClient}. */
  private record NodeClient(AbstractRedisClient factoryClient, RedisClient client) {}

  LettuceDriver(RedisConnectionFactory factory) {
    this.factory = (LettuceConnectionFactory) factory;
  }

  @Override
  public List<Node> getClusterSeeds() {
    return Node.listSeeds(factory.getClusterConfiguration());
  }

  @Override
  public Duration getCommandTimeout() {
    return factory.getClientConfiguration().getCommandTimeout();
  }

  @Override
  public Sender connect(Node node, Runnable onDisconnect) {
    StatefulRedisConnection<byte[], byte[]> connection =
        isCluster()
            ? getNodeClient().connect(BYTES, createUri(node))
            : getFactoryClient().connect(BYTES);
    addDisconnectListener(connection, onDisconnect);
    try {
      return new LettuceSender(connection);
    } catch (RuntimeException e) {
      closeOnce(connection);
      throw e;
    }
  }

  @Override
  public Connection subscribe(
      Node node, byte[] channel, Consumer<byte[]> onMessage, Runnable onDisconnect) {
    StatefulRedisPubSubConnection<byte[], byte[]> connection =
        isCluster()
            ? getNodeClient().connectPubSub(BYTES, createUri(node))
            : getFactoryClient().connectPubSub(BYTES);
    addDisconnectListener(connection, onDisconnect);
    connection.addListener(
        new RedisPubSubAdapter<byte[], byte[]>() {
          @Override
          public void message(byte[] from, byte[] message) {
            onMessage.accept(message);
          }

          @Override
          public void smessage(byte[] from, byte[] message) {
            onMessage.accept(message);
          }

          /** The channel's slot has moved. */
          @Override
          public void sunsubscribed(byte[] from, long count) {
            onDisconnect.run();
          }
        });
    try {
      if (isCluster()) {
        connection.sync().ssubscribe(channel);
      } else {
        connection.sync().subscribe(channel);
      }
    } catch (RuntimeException e) {
      closeOnce(connection);
      throw e;
    }
    return () -> closeOnce(connection);
  }

  /** Lettuce's threads end only when every client that has used them is shut down. */
  @Override
  public synchronized void close() {
    isClosed = true;
    shutDownNodeClient();
  }

  /** Lettuce would reconnect silently, but the server drops the waiters of a lost connection. */
  private void addDisconnectListener(StatefulConnection<?, ?> connection, Runnable onDisconnect) {
    connection.addListener(
        new RedisConnectionStateListener() {
          @Override
          public void onRedisDisconnected(RedisChannelHandler<?, ?> handler) {
            // The shutdown closes the node's other connection, and Lettuce warns of a second close.
            if (!isClosed) {
              onDisconnect.run();
            }
          }
        });
  }

  private boolean isCluster() {
    return factory.isClusterAware();
  }

  private RedisClient getFactoryClient() {
    return (RedisClient) factory.getRequiredNativeClient();
  }

  /** A factory that is stopped and started again has a new client, and may have new threads. */
  private synchronized RedisClient getNodeClient() {
    Assert.state(!isClosed, "The application is shutting down");
    AbstractRedisClient factoryClient = factory.getRequiredNativeClient();
    if (nodeClient == null || nodeClient.factoryClient != factoryClient) {
      shutDownNodeClient();
      nodeClient = new NodeClient(factoryClient, RedisClient.create(factoryClient.getResources()));
      nodeClient.client.setOptions(factoryClient.getOptions());
    }
    return nodeClient.client;
  }

  private void shutDownNodeClient() {
    if (nodeClient != null) {
      nodeClient.client.shutdownAsync();
    }
  }

  /** Builds it as the factory does, which has no public method for it. */
  private RedisURI createUri(Node node) {
    LettuceClientConfiguration settings = factory.getClientConfiguration();
    RedisURI.Builder uri =
        RedisURI.Builder.redis(node.host(), node.port())
            .withDatabase(factory.getDatabase())
            .withSsl(settings.isUseSsl())
            .withVerifyPeer(settings.getVerifyMode())
            .withStartTls(settings.isStartTls())
            .withTimeout(NodeConnection.REPLY_TIMEOUT);
    RedisClusterConfiguration credentials = factory.getClusterConfiguration();
    if (StringUtils.hasText(credentials.getUsername())) {
      uri.withAuthentication(
          credentials.getUsername(), credentials.getPassword().toOptional().orElse(new char[0]));
    } else {
      credentials.getPassword().toOptional().ifPresent(uri::withPassword);
    }
    settings
        .getRedisCredentialsProviderFactory()
        .ifPresent(
            providers -> uri.withAuthentication(providers.createCredentialsProvider(credentials)));
    settings.getClientName().ifPresent(uri::withClientName);
    return uri.build();
  }
}
