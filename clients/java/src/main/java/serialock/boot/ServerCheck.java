package serialock.boot;

import java.time.Duration;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.function.Function;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import serialock.Serialock;
import serialock.error.SerialockException;
import serialock.transport.Command;
import serialock.transport.Reply;
import serialock.transport.Transport;

/** Checks that every primary has the module, and reads its health. */
final class ServerCheck {
  private static final Log LOG = LogFactory.getLog(ServerCheck.class);

  private static final Set<String> HEALTHY_LEDGER_STATES = Set.of("ok", "unused");

  /** A health probe must not wait for an outage to end. */
  private static final Duration HEALTH_TIMEOUT = Duration.ofMillis(500);

  private final Transport transport;

  /** What a health indicator shows. */
  record Report(boolean isUp, Map<String, String> details) {}

  ServerCheck(Transport transport) {
    this.transport = transport;
  }

  /**
   * Throws if a server lacks the module or refuses a schedule or a series. As with plain Redis, a
   * server that is down is no error.
   */
  void checkAtStartup(Serialock serialock) {
    try {
      transport.getPrimaries().forEach(ServerCheck::requireModule);
      serialock.getJobManager().checkSchedules();
      serialock.defineOrCheckDeclaredSeries();
    } catch (SerialockException.Unavailable e) {
      LOG.warn(
          "Could not check that Redis has the serialock module and accepts the jobs and series: "
              + e.getMessage());
    }
  }

  /**
   * A call with no arguments needs no right and changes nothing, and its error shows whether the
   * command exists.
   */
  private static void requireModule(Function<Command, Reply> primary) {
    try {
      primary.apply(new Command("CACHE.PEEK"));
    } catch (SerialockException.Refused e) {
      if (!e.getMessage().contains("wrong number of arguments")) {
        throw e;
      }
    }
  }

  /** The first primary that is unhealthy, or else the last. */
  Report getReport() {
    Report report = new Report(false, Map.of("error", "The cluster has no primary"));
    try {
      for (Function<Command, Reply> primary : transport.getPrimaries(HEALTH_TIMEOUT)) {
        report = readReport(primary);
        if (!report.isUp) {
          break;
        }
      }
      return report;
    } catch (SerialockException e) {
      return new Report(false, Map.of("error", e.getMessage()));
    }
  }

  private static Report readReport(Function<Command, Reply> primary) {
    Command command = new Command("INFO", "serialock").timeout(HEALTH_TIMEOUT);
    Map<String, String> details = new TreeMap<>(primary.apply(command).getInfoFields());
    details.keySet().retainAll(Set.of("ledger_status", "replicas_in_sync", "doubt"));
    if (details.isEmpty()) {
      requireModule(primary);
    }
    return new Report(
        HEALTHY_LEDGER_STATES.contains(details.getOrDefault("ledger_status", "")), details);
  }
}
