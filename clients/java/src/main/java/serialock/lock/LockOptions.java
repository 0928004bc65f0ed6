package serialock.lock;

import java.time.Duration;
import java.util.List;
import org.jspecify.annotations.Nullable;
import serialock.transport.Command;

/** The Redis keys, the mode and the durations of a lock request. */
record LockOptions(
    List<String> keys, List<String> modeArguments, Duration ttl, @Nullable Duration longestHold) {
  static final List<String> EXCLUSIVE = List.of();
  static final List<String> SHARED = List.of("SHARED");

  Duration getInitialTtl() {
    return longestHold != null && longestHold.compareTo(ttl) < 0 ? longestHold : ttl;
  }

  LockOptions withKeys(List<String> otherKeys) {
    return new LockOptions(otherKeys, modeArguments, ttl, longestHold);
  }

  /** Creates a command on all the keys. */
  Command createCommand(String name, Object... operands) {
    Command command = new Command(name, keys.getFirst()).with(operands);
    keys.subList(1, keys.size()).forEach(command::also);
    return command;
  }

  /** Whether a holder in this mode already has all that the mode of {@code requested} gives. */
  boolean coversMode(LockOptions requested) {
    return modeArguments.isEmpty() || modeArguments.equals(requested.modeArguments);
  }
}
