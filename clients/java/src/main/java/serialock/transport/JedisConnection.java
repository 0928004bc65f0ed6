package serialock.transport;

import java.io.IOException;
import java.net.Socket;
import org.jspecify.annotations.Nullable;
import redis.clients.jedis.Connection;
import redis.clients.jedis.DefaultJedisSocketFactory;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.JedisClientConfig;
import redis.clients.jedis.exceptions.JedisConnectionException;

/** A Jedis connection that any thread can close, even during a blocked read or write. */
final class JedisConnection implements Driver.Connection {
  private final Connection connection;
  private volatile @Nullable Socket socket;

  JedisConnection(HostAndPort address, JedisClientConfig config) {
    var sockets = new DefaultJedisSocketFactory(address, config);
    this.connection =
        new Connection(
            () -> {
              // Jedis would reopen a closed socket, with no login and in database 0.
              if (socket != null) {
                throw new JedisConnectionException("The connection closed");
              }
              socket = sockets.createSocket();
              return socket;
            },
            config);
  }

  /** Only one thread may use the result. */
  Connection getNativeConnection() {
    return connection;
  }

  @Override
  public void close() {
    try {
      socket.close();
    } catch (IOException _) {
      // The socket is unusable either way.
    }
  }
}
