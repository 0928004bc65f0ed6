package serialock.transport;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import io.lettuce.core.RedisChannelHandler;
import io.lettuce.core.RedisCommandExecutionException;
import io.lettuce.core.api.StatefulConnection;
import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.output.ArrayOutput;
import io.lettuce.core.protocol.AsyncCommand;
import io.lettuce.core.protocol.CommandArgs;
import io.lettuce.core.protocol.ProtocolKeyword;
import io.lettuce.core.protocol.RedisCommand;
import io.lettuce.core.resource.ClientResources;
import io.lettuce.core.resource.Transports;
import io.netty.channel.EventLoopGroup;
import io.netty.util.concurrent.EventExecutor;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicBoolean;

/**
 * Shares one Lettuce connection. The connection's event loop writes all queued requests with one
 * system call, where Lettuce would make one for each.
 */
final class LettuceSender implements Driver.Sender {
  static final ByteArrayCodec BYTES = ByteArrayCodec.INSTANCE;

  private static final long CLOSE_TIMEOUT_MS = 1000;

  private final StatefulConnection<byte[], byte[]> connection;
  private final Executor eventLoop;
  private final Queue<Driver.Request> queue = new ConcurrentLinkedQueue<>();
  private final AtomicBoolean isWriteScheduled = new AtomicBoolean();

  private record Keyword(String name) implements ProtocolKeyword {
    @Override
    public byte[] getBytes() {
      return name.getBytes(UTF_8);
    }

    @Override
    public String toString() {
      return name;
    }
  }

  /** Blocks for one round trip. */
  LettuceSender(StatefulConnection<byte[], byte[]> connection) {
    this.connection = connection;
    // NodeConnection enforces the timeouts, so Lettuce needs no timer for each command.
    connection.setTimeout(Duration.ZERO);
    this.eventLoop = findEventLoop(connection);
  }

  @Override
  public void send(Driver.Request request) {
    queue.add(request);
    if (!isWriteScheduled.get() && isWriteScheduled.compareAndSet(false, true)) {
      eventLoop.execute(this::writeQueued);
    }
  }

  @Override
  public void close() {
    closeOnce(connection);
  }

  /** Blocks. The factory closes it too when it stops, and Lettuce warns of a second close. */
  static void closeOnce(StatefulConnection<?, ?> connection) {
    if (!(connection instanceof RedisChannelHandler<?, ?> handler && handler.isClosed())) {
      connection
          .closeAsync()
          .exceptionally(_ -> null)
          .completeOnTimeout(null, CLOSE_TIMEOUT_MS, MILLISECONDS)
          .join();
    }
  }

  private void writeQueued() {
    isWriteScheduled.set(false);
    List<RedisCommand<byte[], byte[], ?>> batch = new ArrayList<>();
    for (Driver.Request request = queue.poll(); request != null; request = queue.poll()) {
      if (request.isAsked()) {
        batch.add(createCommand("ASKING", List.of()));
      }
      batch.add(toLettuceCommand(request));
    }
    try {
      if (!batch.isEmpty()) {
        connection.dispatch(batch);
      }
    } catch (RuntimeException e) {
      batch.forEach(command -> command.completeExceptionally(e));
    }
  }

  private static RedisCommand<byte[], byte[], ?> toLettuceCommand(Driver.Request request) {
    var command = createCommand(request.name(), request.arguments());
    Driver.ReplyHandler handler = request.handler();
    command.onComplete((items, failure) -> {
      switch (failure) {
        case null -> handler.onReply(items);
        case RedisCommandExecutionException error ->
            handler.onFailure(new CallFailure(error.getMessage()));
        default -> handler.onFailure(CallFailure.of(failure));
      }
    });
    return command;
  }

  /** Lettuce does not expose a connection's event loop, but completes each command on it. */
  private static Executor findEventLoop(StatefulConnection<byte[], byte[]> connection) {
    var replyThread = new CompletableFuture<Thread>();
    var ping = createCommand("PING", List.of());
    ping.onComplete((_, failure) -> {
      if (failure == null || failure instanceof RedisCommandExecutionException) {
        replyThread.complete(Thread.currentThread());
      } else {
        replyThread.completeExceptionally(failure);
      }
    });
    connection.dispatch(ping);
    Thread thread =
        replyThread.orTimeout(NodeConnection.REPLY_TIMEOUT.toMillis(), MILLISECONDS).join();
    ClientResources resources = connection.getResources();
    EventLoopGroup group =
        resources.eventLoopGroupProvider().allocate(Transports.eventLoopGroupClass());
    try {
      for (EventExecutor candidate : group) {
        if (candidate.inEventLoop(thread)) {
          return candidate;
        }
      }
      // A Unix socket can be in another group. Any single thread keeps the order of the writes.
      return resources.eventExecutorGroup().next();
    } finally {
      resources.eventLoopGroupProvider().release(group, 0, CLOSE_TIMEOUT_MS, MILLISECONDS);
    }
  }

  private static AsyncCommand<byte[], byte[], List<Object>> createCommand(
      String name, List<byte[]> arguments) {
    CommandArgs<byte[], byte[]> commandArgs = new CommandArgs<>(BYTES);
    arguments.forEach(commandArgs::add);
    return new AsyncCommand<>(
        new io.lettuce.core.protocol.Command<>(
            new Keyword(name), new ArrayOutput<>(BYTES), commandArgs));
  }
}
