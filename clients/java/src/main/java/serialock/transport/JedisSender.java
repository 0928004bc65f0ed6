package serialock.transport;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Executor;
import java.util.concurrent.LinkedBlockingQueue;
import org.jspecify.annotations.Nullable;
import redis.clients.jedis.CommandArguments;
import redis.clients.jedis.Connection;
import redis.clients.jedis.exceptions.JedisDataException;

/** Shares one Jedis connection. Its own thread sends all queued requests as one pipeline. */
final class JedisSender implements Driver.Sender {
  private static final Driver.Request STOP =
      new Driver.Request("", List.of(), false, new ReplyFuture());

  private final JedisConnection connection;
  private final BlockingQueue<Driver.Request> queue = new LinkedBlockingQueue<>();

  JedisSender(JedisConnection connection, Executor executor) {
    this.connection = connection;
    executor.execute(this::sendUntilClosed);
  }

  @Override
  public void send(Driver.Request request) {
    queue.add(request);
  }

  @Override
  public void close() {
    queue.add(STOP);
    connection.close();
  }

  private void sendUntilClosed() {
    try {
      while (true) {
        List<Driver.Request> batch = new ArrayList<>();
        batch.add(queue.take());
        queue.drainTo(batch);
        if (batch.stream().anyMatch(request -> request == STOP)) {
          return;
        }
        sendBatch(batch);
      }
    } catch (InterruptedException _) {
      connection.close();
    }
  }

  private void sendBatch(List<Driver.Request> batch) {
    Connection jedis = connection.getNativeConnection();
    int repliedCount = 0;
    try {
      for (Driver.Request request : batch) {
        if (request.isAsked()) {
          write(jedis, "ASKING", List.of());
        }
        write(jedis, request.name(), request.arguments());
      }
      for (Driver.Request request : batch) {
        Object reply = jedis.getMany(request.isAsked() ? 2 : 1).getLast();
        repliedCount++;
        if (reply instanceof JedisDataException error) {
          request.handler().onFailure(new CallFailure(error.getMessage()));
        } else {
          request.handler().onReply(toItems(reply));
        }
      }
    } catch (RuntimeException e) {
      connection.close();
      batch.stream()
          .skip(repliedCount)
          .forEach(each -> each.handler().onFailure(CallFailure.of(e)));
    }
  }

  private static void write(Connection jedis, String name, List<byte[]> arguments) {
    jedis.sendCommand(new CommandArguments(() -> name.getBytes(UTF_8)).addObjects(arguments));
  }

  private static List<?> toItems(@Nullable Object reply) {
    if (!(reply instanceof List<?> list)) {
      return Collections.singletonList(reply);
    }
    List<Object> items = new ArrayList<>();
    for (Object item : list) {
      // A map of RESP3.
      if (item instanceof Map.Entry<?, ?> field) {
        items.add(field.getKey());
        items.add(field.getValue());
      } else {
        items.add(item);
      }
    }
    return items;
  }
}
