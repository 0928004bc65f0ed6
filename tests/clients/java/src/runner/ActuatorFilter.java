package runner;

import java.util.regex.Pattern;
import org.springframework.boot.autoconfigure.AutoConfigurationImportFilter;
import org.springframework.boot.autoconfigure.AutoConfigurationMetadata;

/** Shortens each start-up by omitting the parts of Actuator that the starter does not touch. */
public final class ActuatorFilter implements AutoConfigurationImportFilter {
  private static final Pattern UNRELATED =
      Pattern.compile(
          "(?<!Health|Caches|ScheduledTasks|\\.)EndpointAuto|(?<!Simple)MetricsExport"
              + "|(Jvm|System|Logback|Log4J2|Ssl|StartupTime|TaskExecutor|Repository)Metrics"
              + "|Jmx|Audit|InfoContributor|(DiskSpace|Ssl|Availability)Health");

  @Override
  public boolean[] match(String[] classNames, AutoConfigurationMetadata metadata) {
    boolean[] matches = new boolean[classNames.length];
    for (int index = 0; index < classNames.length; index++) {
      // An earlier filter sets the names that it rejects to null.
      matches[index] = classNames[index] != null && !UNRELATED.matcher(classNames[index]).find();
    }
    return matches;
  }
}
