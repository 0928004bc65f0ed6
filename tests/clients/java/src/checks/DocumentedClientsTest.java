package checks;

import static org.assertj.core.api.Assertions.assertThat;
import static runner.DocumentedClients.loadClient;

import java.nio.file.Path;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.springframework.data.redis.connection.RedisConnection;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import redis.clients.jedis.Connection;
import redis.clients.jedis.Jedis;
import redis.clients.jedis.UnifiedJedis;
import serialock.transport.Reply;

/** Runs the class in docs/clients.md for this driver, and Spring's. */
class DocumentedClientsTest {
  @TempDir Path directory;

  @Test
  void documentedClientsWork() throws Exception {
    RedisConnectionFactory factory = App.getBean(RedisConnectionFactory.class);
    Object spring =
        loadClient("Spring Data Redis", directory)
            .getConstructor(RedisConnectionFactory.class)
            .newInstance(factory);
    checkBasicCalls(spring);
    String sale = App.newKey();
    assertThat((List<?>) call(spring, "callForList", "STOCK.INFO", sale)).singleElement().isNull();
    call(spring, "call", "STOCK.SET", sale, "5");
    assertThat(
            new Reply((List<?>) call(spring, "callForList", "STOCK.INFO", sale), 0, false)
                .getFields())
        .containsEntry("total", "5");

    if (factory instanceof JedisConnectionFactory) {
      try (RedisConnection connection = factory.getConnection()) {
        Object jedis =
            loadClient("Jedis", directory)
                .getConstructor(UnifiedJedis.class)
                .newInstance(unified(connection));
        checkBasicCalls(jedis);
        assertThat(call(jedis, "callAndWait", "LOCK.ACQUIRE", App.newKey(), "1s", "WAIT", "5s"))
            .isNotNull();
      }
    }
  }

  /** With enough keys to reach every node of a cluster. */
  private static void checkBasicCalls(Object client) throws Exception {
    for (String key : Stream.generate(App::newKey).limit(8).toList()) {
      assertThat(call(client, "call", "SERIAL.NEXT", key, "2", "FORMAT", "单{n}")).isEqualTo("单01");
      Object batch =
          call(client, "callForList", "SERIAL.NEXT", key, "2", "FORMAT", "单{n}", "COUNT", "2");
      assertThat(new Reply((List<?>) batch, 0, false).getTexts()).containsExactly("单02", "单03");
      assertThat(call(client, "call", "LOCK.RELEASE", App.newKey(), "nobody")).isNull();
    }
  }

  private static Object call(Object client, String method, String command, String... args)
      throws Exception {
    return client
        .getClass()
        .getMethod(method, String.class, String[].class)
        .invoke(client, command, args);
  }

  /** Boot 3 gives a plain Jedis outside a cluster. Only its Jedis has this constructor public. */
  private static Object unified(RedisConnection connection) throws Exception {
    return connection.getNativeConnection() instanceof Jedis jedis
        ? UnifiedJedis.class.getConstructor(Connection.class).newInstance(jedis.getConnection())
        : connection.getNativeConnection();
  }
}
