package serialock.transport;

import java.time.Duration;
import java.util.List;
import java.util.function.Consumer;

/**
 * What differs between Lettuce and Jedis. Connecting blocks, and throws the client's exceptions.
 */
interface Driver {
  /** Returns the configured nodes of a cluster, or an empty list outside a cluster. */
  List<Node> getClusterSeeds();

  /** Returns the command timeout that the application has configured for its own calls. */
  Duration getCommandTimeout();

  /** Opens a connection that nothing else uses. */
  Sender connect(Node node, Runnable onDisconnect);

  /** Opens another, and returns once it is subscribed: to a shard channel, in a cluster. */
  Connection subscribe(
      Node node, byte[] channel, Consumer<byte[]> onMessage, Runnable onDisconnect);

  /** Releases the resources that the driver created itself. */
  default void close() {}

  /** An open connection. */
  interface Connection {
    void close();
  }

  /** A connection that many threads send on. */
  interface Sender extends Connection {
    /** Queues the request without blocking. Requests are written in the order of these calls. */
    void send(Request request);
  }

  /** Receives the result of one request on an I/O thread, so it must not block. */
  interface ReplyHandler {
    /** {@code items} is the reply as a list, even if it is one value. */
    void onReply(List<?> items);

    void onFailure(CallFailure failure);
  }

  /** One command to write. If {@code isAsked}, ASKING is written directly before it. */
  record Request(String name, List<byte[]> arguments, boolean isAsked, ReplyHandler handler) {}
}
