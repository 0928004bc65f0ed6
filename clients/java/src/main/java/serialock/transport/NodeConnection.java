package serialock.transport;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.LongAdder;
import org.jspecify.annotations.Nullable;
import serialock.transport.Driver.ReplyHandler;
import serialock.transport.Driver.Request;

/**
 * Two connections to one primary: one for calls, and one for the replies that NOTIFY publishes. If
 * either breaks, both are closed and every pending call fails, so that it is retried on a new one.
 */
final class NodeConnection {
  /** How long a published reply is awaited before its call is resent. */
  static final Duration RESEND_INTERVAL = Duration.ofSeconds(2);

  /** No call blocks, so a server that is silent for this long is treated as unreachable. */
  static final Duration REPLY_TIMEOUT = Duration.ofSeconds(5);

  private static final byte[] NOTIFY = "NOTIFY".getBytes(UTF_8);
  private static final byte[] WAIT = "WAIT".getBytes(UTF_8);

  private final Node node;
  private final byte @Nullable [] channel;
  private final Driver.Sender sender;
  private final CheckpointStore checkpoints;
  private final CheckpointRefresher refresher;
  private final LongAdder completedCallCount = new LongAdder();
  private final long openedAt = System.nanoTime();
  private final AtomicLong nextCallId = new AtomicLong();
  private final Map<Long, PendingCall> pendingCalls = new ConcurrentHashMap<>();
  private final CompletableFuture<Void> closed = new CompletableFuture<>();
  private final List<CompletableFuture<?>> closeTasks = new CopyOnWriteArrayList<>();
  private volatile long lastReplyAt = openedAt;
  private volatile long lastMessageAt = openedAt;
  private volatile boolean isProbing;
  private volatile CompletableFuture<?> presentation;

  /** Why the server has not compared the checkpoints yet. Until it has, nothing may be granted. */
  private volatile @Nullable CallFailure checkpointRefusal;

  /**
   * Blocks until it is connected and has presented its checkpoints. Without a {@code channel}, it
   * cannot use NOTIFY.
   */
  NodeConnection(
      Driver driver,
      Node node,
      @Nullable String channel,
      CheckpointStore checkpoints,
      Executor executor) {
    this.node = node;
    this.checkpoints = checkpoints;
    this.channel = channel == null ? null : channel.getBytes(UTF_8);
    this.sender = driver.connect(node, this::close);
    closeTasks.add(closed.thenRunAsync(sender::close, executor));
    this.refresher = new CheckpointRefresher(driver, node, checkpoints, executor);
    closeTasks.add(closed.thenRunAsync(refresher::close, executor));
    try {
      presentCheckpoints();
      presentation.join();
      if (this.channel != null) {
        Driver.Connection subscriber =
            driver.subscribe(node, this.channel, this::onMessage, this::close);
        closeTasks.add(closed.thenRunAsync(subscriber::close, executor));
      }
    } catch (RuntimeException e) {
      close();
      throw e;
    }
  }

  Node getNode() {
    return node;
  }

  boolean isOpen() {
    return !closed.isDone();
  }

  boolean hasChannel() {
    return channel != null;
  }

  boolean isOlderThan(Duration age) {
    return System.nanoTime() - openedAt > age.toNanos();
  }

  void close() {
    if (closed.complete(null)) {
      pendingCalls.values().forEach(PendingCall::failAsClosed);
    }
  }

  /** Closes it, and blocks until the driver has been told. */
  void closeAndWait() {
    close();
    closeTasks.forEach(task -> task.exceptionally(_ -> null).join());
  }

  /** Sends a command without NOTIFY. */
  void send(Command command, boolean isAsked, ReplyHandler handler) {
    new PendingCall(handler, null).send(command, isAsked);
  }

  /**
   * Sends a command with NOTIFY, and with WAIT if {@code wait} is positive. If its reply is
   * deferred for longer than {@code publishTimeout}, it fails with UNANSWERED.
   */
  void sendWithNotify(
      Command command,
      boolean isAsked,
      Duration wait,
      Duration publishTimeout,
      ReplyHandler handler) {
    PendingCall call = new PendingCall(handler, publishTimeout);
    if (wait.isPositive()) {
      call.send(command, isAsked, WAIT, wait, NOTIFY, channel, call.id);
    } else {
      call.send(command, isAsked, NOTIFY, channel, call.id);
    }
  }

  /** Does the periodic work. It does not block. */
  void poll(long now) {
    if (isOpen()) {
      expireCalls(now);
      if (checkpointRefusal == null) {
        refresher.refreshIfDue(now, completedCallCount.sum());
      } else if (presentation.isDone()) {
        presentCheckpoints();
      }
    }
  }

  private void presentCheckpoints() {
    presentation =
        checkpoints
            .present(node, sender)
            .handle((_, failure) ->
                checkpointRefusal = failure == null ? null : CallFailure.of(failure));
  }

  /** Enforces the timeouts of all pending calls. One scan is cheaper than a timer for each. */
  private void expireCalls(long now) {
    for (PendingCall call : pendingCalls.values()) {
      if (!call.isDeferred) {
        if (Math.min(now - call.sentAt, now - lastReplyAt) > REPLY_TIMEOUT.toNanos()) {
          close();
        }
      } else if (now - call.sentAt > call.publishTimeout.toNanos()) {
        verifySubscription(now);
        call.onFailure(
            new CallFailure(CallFailure.UNANSWERED + " Redis has not confirmed the call"));
      }
    }
  }

  /** A firewall can drop an idle subscription, and a failover can leave it on the old primary. */
  private void verifySubscription(long now) {
    if (isProbing || now - lastMessageAt < RESEND_INTERVAL.toNanos()) {
      return;
    }
    isProbing = true;
    PendingCall probe = new Probe();
    String publish = node.equals(Node.ONLY) ? "PUBLISH" : "SPUBLISH";
    probe.send(new Command(publish, channel, probe.id + " _"), false);
  }

  /** A message is a call's id, a space and its encoded reply. */
  private void onMessage(byte[] message) {
    lastMessageAt = System.nanoTime();
    long id = 0;
    int index = 0;
    for (; index < message.length && message[index] != ' '; index++) {
      id = id * 10 + message[index] - '0';
    }
    PendingCall call = pendingCalls.get(id);
    if (call != null && index + 1 < message.length) {
      call.decodeReply(message, index + 1);
    }
  }

  /** One attempt. Whoever removes it from {@code pendingCalls} delivers its result. */
  private class PendingCall implements ReplyHandler {
    final Long id = nextCallId.incrementAndGet();
    final long sentAt = System.nanoTime();
    final ReplyHandler handler;
    final @Nullable Duration publishTimeout;
    volatile boolean isDeferred;

    PendingCall(ReplyHandler handler, @Nullable Duration publishTimeout) {
      this.handler = handler;
      this.publishTimeout = publishTimeout;
    }

    void send(Command command, boolean isAsked, Object... options) {
      pendingCalls.put(id, this);
      if (!isOpen()) {
        failAsClosed();
        return;
      }
      CallFailure refusal = checkpointRefusal;
      if (refusal != null && command.mayGrant()) {
        onFailure(refusal);
        return;
      }
      try {
        sender.send(new Request(command.getName(), command.getArguments(options), isAsked, this));
      } catch (RuntimeException e) {
        onFailure(CallFailure.of(e));
      }
    }

    @Override
    public void onReply(List<?> items) {
      lastReplyAt = System.nanoTime();
      if (publishTimeout == null) {
        complete(items);
      } else if (items.getFirst() instanceof byte[] encoded) {
        decodeReply(encoded, 0);
      } else {
        isDeferred = true;
      }
    }

    @Override
    public void onFailure(CallFailure failure) {
      if (pendingCalls.remove(id) != null) {
        handler.onFailure(failure);
      }
    }

    void failAsClosed() {
      onFailure(new CallFailure(CallFailure.DISCONNECTED + " The connection closed"));
    }

    /** The byte at {@code offset} is '+' for a string, '-' for an error or '_' for nil. */
    void decodeReply(byte[] encoded, int offset) {
      byte[] payload = Arrays.copyOfRange(encoded, offset + 1, encoded.length);
      if (encoded[offset] == '-') {
        onFailure(new CallFailure(new String(payload, UTF_8)));
      } else {
        complete(Collections.singletonList(encoded[offset] == '+' ? payload : null));
      }
    }

    private void complete(List<?> items) {
      if (pendingCalls.remove(id) != null) {
        completedCallCount.increment();
        handler.onReply(items);
      }
    }
  }

  /** A message to the connection's own channel. If it does not arrive, the connection is closed. */
  private final class Probe extends PendingCall {
    Probe() {
      super(
          new ReplyHandler() {
            @Override
            public void onReply(List<?> items) {
              isProbing = false;
            }

            @Override
            public void onFailure(CallFailure failure) {
              close();
            }
          },
          REPLY_TIMEOUT);
    }
  }
}
