package bench;

import java.util.List;
import java.util.function.BooleanSupplier;
import java.util.stream.Stream;
import org.redisson.client.RedisException;
import serialock.Serialock;
import serialock.error.SerialockException;

/**
 * Each library tries once to take a lock of its own, and keeps it. Arguments: a primary's port and
 * its replica's. Prints "result|library|true" for a grant.
 */
public final class Takers {
  private Takers() {}

  public static void main(String[] args) {
    List<Integer> ports = Stream.of(args).map(Integer::valueOf).toList();
    try {
      Serialock serialock = Libraries.serialock(Libraries.lettuce(ports.getFirst()));
      report("serialock", () -> serialock.lock("ours").tryAcquire().isPresent());
      report("Redisson", Libraries.redisson(ports).getLock("replicated")::tryLock);
      report(
          "Redisson, single-server mode",
          Libraries.redisson(ports.subList(0, 1)).getLock("single")::tryLock);
      System.exit(0);
    } catch (RuntimeException e) {
      // The libraries' threads would keep the JVM alive.
      e.printStackTrace();
      System.exit(1);
    }
  }

  private static void report(String library, BooleanSupplier tryLock) {
    boolean isGranted;
    try {
      isGranted = tryLock.getAsBoolean();
    } catch (SerialockException.Unavailable | RedisException e) {
      isGranted = false;
    }
    System.out.println("result|" + library + "|" + isGranted);
  }
}
