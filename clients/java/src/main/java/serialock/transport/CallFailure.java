package serialock.transport;

import org.jspecify.annotations.Nullable;
import serialock.async.Futures;

/** Why one attempt failed: an error reply, or one of the two codes here. */
final class CallFailure extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** The connection failed. */
  static final String DISCONNECTED = "DISCONNECTED";

  /** The server deferred its reply, and has not published it yet. */
  static final String UNANSWERED = "UNANSWERED";

  CallFailure(String reply) {
    this(reply, null);
  }

  private CallFailure(String reply, @Nullable Throwable cause) {
    super(reply, cause, false, false);
  }

  /** Anything but an error reply is a failure of the connection. */
  static CallFailure of(Throwable failure) {
    Throwable cause = Futures.unwrap(failure);
    return cause instanceof CallFailure known
        ? known
        : new CallFailure(DISCONNECTED + " " + cause, cause);
  }

  String getCode() {
    return getMessage().split(" ", 2)[0];
  }

  /** Returns the node that ASK names. An empty host means the host of {@code sender}. */
  Node getRedirectTarget(Node sender) {
    String address = getMessage().split(" ")[2];
    int colon = address.lastIndexOf(':');
    return new Node(
        colon == 0 ? sender.host() : address.substring(0, colon),
        Integer.parseInt(address.substring(colon + 1)));
  }
}
