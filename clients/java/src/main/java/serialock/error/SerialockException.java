package serialock.error;

import java.time.Duration;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Every error of the starter. An error of the server keeps its text, which starts with its code.
 */
public abstract sealed class SerialockException extends RuntimeException {
  private static final long serialVersionUID = 1;

  private SerialockException(String message, @Nullable Throwable cause) {
    super(message, cause);
  }

  /** The exception for an error reply that a retry would not resolve. */
  public static SerialockException of(String code, String reply) {
    if (reply.startsWith("ERR unknown command")) {
      return new ModuleMissing();
    }
    return switch (code) {
      case "FULL" -> new Full(reply);
      case "NOSEED" -> new NoSeed(reply);
      case "UNSURE" -> new Unsure(reply);
      case "PENDING" -> new Pending(reply);
      case "IOERR", "OOM", "MISCONF", "TOOMANY" -> new Unavailable(reply, null);
      default -> new Refused(reply);
    };
  }

  /** The call is wrong: a bad argument, a key of another type, or a missing ACL right. */
  public static final class Refused extends SerialockException {
    private static final long serialVersionUID = 1;

    private Refused(String reply) {
      super(reply, null);
    }
  }

  /** The width, the ID or the sale has no room. */
  public static final class Full extends SerialockException {
    private static final long serialVersionUID = 1;

    private Full(String reply) {
      super(reply, null);
    }
  }

  /** The server may have forgotten numbers of this series, and needs a seed. */
  public static final class NoSeed extends SerialockException {
    private static final long serialVersionUID = 1;

    private NoSeed(String reply) {
      super(reply, null);
    }
  }

  /** The server may have granted this tick or these units before, so it does not grant them. */
  public static final class Unsure extends SerialockException {
    private static final long serialVersionUID = 1;

    private Unsure(String reply) {
      super(reply, null);
    }
  }

  /** Another caller was still loading the cache entry when the wait ran out. */
  public static final class Pending extends SerialockException {
    private static final long serialVersionUID = 1;

    private Pending(String reply) {
      super(reply, null);
    }
  }

  /** The server did not serve the call in time. The call may or may not have taken effect. */
  public static final class Unavailable extends SerialockException {
    private static final long serialVersionUID = 1;

    /** For the starter's own use. */
    public Unavailable(String message, @Nullable Throwable cause) {
      super(message, cause);
    }
  }

  /** The server has no serialock module, or one that is too old. */
  public static final class ModuleMissing extends SerialockException {
    private static final long serialVersionUID = 1;

    private ModuleMissing() {
      super(
          "Redis does not have the serialock module, version 0.3.0 or later. Install it on every"
              + " Redis server, add this line to redis.conf and restart the server: loadmodule"
              + " /usr/lib/redis/modules/libserialock.so",
          null);
    }
  }

  /** The thread was interrupted while it waited. Its interrupt flag is still set. */
  public static final class Interrupted extends SerialockException {
    private static final long serialVersionUID = 1;

    /** Sets the interrupt flag again. */
    public Interrupted(InterruptedException cause) {
      super("Interrupted while waiting for Redis", cause);
      Thread.currentThread().interrupt();
    }
  }

  /** Others held the lock for the whole wait, or the server was in doubt about it. */
  public static final class LockTimeout extends SerialockException {
    private static final long serialVersionUID = 1;

    /** For the starter's own use. */
    public LockTimeout(List<String> keys, Duration wait) {
      super("The lock " + keys + " was not free within " + wait.toMillis() + " ms", null);
    }

    /** For the starter's own use. {@code doubt} is the cause that INFO shows. */
    public LockTimeout(List<String> keys, Duration wait, String doubt, long remainingMs) {
      super(
          ("The lock %s was not granted within %d ms: Redis is in doubt (%s), so it refuses locks"
                  + " for another %d ms. SERIALOCK.DOCTOR explains the cause")
              .formatted(keys, wait.toMillis(), doubt, remainingMs),
          null);
    }
  }

  /** The lock ended before its holder released it, so another holder may have run meanwhile. */
  public static final class LockLost extends SerialockException {
    private static final long serialVersionUID = 1;

    /** For the starter's own use. */
    public LockLost(List<String> keys) {
      super("The lock " + keys + " was lost before it was released", null);
    }
  }
}
