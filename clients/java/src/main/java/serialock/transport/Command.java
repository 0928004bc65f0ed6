package serialock.transport;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.function.BooleanSupplier;
import org.jspecify.annotations.Nullable;

/** One call to build and send. Its first operand, if it has one, chooses the Cluster node. */
public final class Command {
  private final String name;
  private final List<byte[]> arguments = new ArrayList<>();
  private final List<byte[]> alsoClauses = new ArrayList<>(0);
  private byte @Nullable [] routingKey;
  private @Nullable Duration timeout;
  private boolean isTimeoutStrict;
  private BooleanSupplier retryCondition = () -> false;
  private boolean isOnce;
  private boolean isDeferrable;
  private Duration wait = Duration.ZERO;

  /** Each operand is a byte array, a duration, or an object whose text is sent in UTF-8. */
  public Command(String name, Object... operands) {
    this.name = name;
    append(arguments, operands);
  }

  /** Appends arguments. */
  public Command with(Object... more) {
    append(arguments, more);
    return this;
  }

  /** Adds a keyword and its value, unless the value is null. */
  public Command option(String keyword, @Nullable Object value) {
    return value == null ? this : with(keyword, value);
  }

  /** Adds an ALSO clause. These come after every other option. */
  public Command also(Object... clause) {
    append(alsoClauses, "ALSO");
    append(alsoClauses, clause);
    return this;
  }

  /** Sends the command to the primary of {@code key}, whatever its first operand is. */
  public Command routeBy(String key) {
    routingKey = key.getBytes(UTF_8);
    return this;
  }

  /** Sends it with NOTIFY, so that a wait for the disk or a replica blocks no other call. */
  public Command deferrable() {
    isDeferrable = true;
    return this;
  }

  /** Sends it with NOTIFY and WAIT, to queue for at most {@code wait}. */
  public Command waitFor(Duration wait) {
    this.wait = wait.isNegative() ? Duration.ZERO : wait;
    return deferrable();
  }

  /** Overrides the time, beyond its wait, after which no further attempt starts. */
  public Command timeout(Duration timeout) {
    this.timeout = timeout;
    return this;
  }

  /** Like {@link #timeout}, but it also abandons an attempt that is in progress. */
  public Command strictTimeout(Duration timeout) {
    isTimeoutStrict = true;
    return timeout(timeout);
  }

  /** Continues to retry after the timeout, for as long as {@code condition} is true. */
  public Command retryWhile(BooleanSupplier condition) {
    retryCondition = condition;
    return this;
  }

  /** Forbids a retry after an attempt that may have taken effect. */
  public Command once() {
    isOnce = true;
    return this;
  }

  boolean isOnce() {
    return isOnce;
  }

  /** True for the module's commands, except those that only read and those of the cache. */
  boolean mayGrant() {
    return name.contains(".") && !name.startsWith("CACHE.") && !name.endsWith(".INFO");
  }

  boolean isDeferrable() {
    return isDeferrable;
  }

  boolean isTimeoutStrict() {
    return isTimeoutStrict;
  }

  boolean mayRetryAfterTimeout() {
    return retryCondition.getAsBoolean();
  }

  Duration getWait() {
    return wait;
  }

  Duration getTimeoutOrDefault(Duration defaultTimeout) {
    return timeout == null ? defaultTimeout : timeout;
  }

  String getName() {
    return name;
  }

  byte[] getRoutingKey() {
    return routingKey == null ? arguments.getFirst() : routingKey;
  }

  /** Returns all arguments, including the options that differ from one attempt to the next. */
  List<byte[]> getArguments(Object... attemptOptions) {
    List<byte[]> all =
        new ArrayList<>(arguments.size() + attemptOptions.length + alsoClauses.size());
    all.addAll(arguments);
    append(all, attemptOptions);
    all.addAll(alsoClauses);
    return all;
  }

  private static void append(List<byte[]> list, Object... arguments) {
    for (Object argument : arguments) {
      list.add(
          switch (argument) {
            case null -> throw new IllegalArgumentException("An argument for Redis is null");
            case byte[] bytes -> bytes;
            case Duration duration ->
                (duration.plusNanos(999_999).toMillis() + "ms").getBytes(UTF_8);
            default -> argument.toString().getBytes(UTF_8);
          });
    }
  }
}
