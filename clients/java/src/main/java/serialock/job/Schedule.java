package serialock.job;

import java.time.Duration;
import java.time.ZoneId;
import java.util.List;
import java.util.Optional;
import java.util.function.UnaryOperator;
import org.jspecify.annotations.Nullable;
import org.springframework.format.annotation.DurationFormat.Unit;
import org.springframework.format.datetime.standard.DurationFormatterUtils;
import org.springframework.scheduling.annotation.Scheduled;
import org.springframework.util.Assert;
import org.springframework.util.StringUtils;

/** A {@code @Scheduled} annotation as the options of JOB.CLAIM. */
final class Schedule {
  static final Schedule MANUAL = new Schedule(null, "MANUAL");

  private static final long MAX_MARGIN_MS = 5_000;

  private final List<Object> options;
  private final @Nullable Duration rate;
  private @Nullable Duration early;

  private Schedule(@Nullable Duration rate, Object... options) {
    this.rate = rate;
    this.options = List.of(options);
  }

  /** Empty for the cron expression that turns a job off. */
  static Optional<Schedule> of(Scheduled scheduled, UnaryOperator<String> placeholders) {
    String cron = placeholders.apply(scheduled.cron());
    if (cron.equals(Scheduled.CRON_DISABLED)) {
      return Optional.empty();
    }
    if (!cron.isEmpty()) {
      String zone = placeholders.apply(scheduled.zone());
      ZoneId id =
          zone.isEmpty()
              ? ZoneId.systemDefault()
              : StringUtils.parseTimeZoneString(zone).toZoneId();
      return Optional.of(new Schedule(null, "CRON", cron, "TZ", id.normalized()));
    }
    Duration rate =
        parseInterval(
            scheduled, scheduled.fixedRate(), placeholders.apply(scheduled.fixedRateString()));
    if (rate != null) {
      return Optional.of(new Schedule(rate, "EVERY", rate));
    }
    Duration delay =
        parseInterval(
            scheduled, scheduled.fixedDelay(), placeholders.apply(scheduled.fixedDelayString()));
    Assert.notNull(
        delay,
        "a one-time task counts from each node's own start, so the nodes have no ticks in common."
            + " Use cron, fixedRate or fixedDelay");
    return Optional.of(new Schedule(null, "DELAY", delay));
  }

  /** Returns null if the annotation has neither the {@code number} nor the {@code text} form. */
  private static @Nullable Duration parseInterval(Scheduled scheduled, long number, String text) {
    if (number < 0 && text.isEmpty()) {
      return null;
    }
    Duration interval =
        DurationFormatterUtils.detectAndParse(
            number < 0 ? text : Long.toString(number),
            Unit.fromChronoUnit(scheduled.timeUnit().toChronoUnit()));
    Assert.isTrue(interval.toMillis() > 0, "fixedRate and fixedDelay must be at least 1 ms");
    return interval;
  }

  Object[] options() {
    return options.toArray();
  }

  /**
   * EARLY for a firing, or null for the server's default. A fixed rate fires at whatever point
   * between two ticks the node started. If the boundary between ticks were near that point, jitter
   * would claim one tick twice and skip the next. So the first firing moves the boundary away from
   * itself.
   */
  synchronized @Nullable Duration early(long nowMs) {
    if (rate != null && early == null) {
      long margin = Math.min(rate.toMillis() / 4, MAX_MARGIN_MS);
      boolean isNearTick = (nowMs + margin) % rate.toMillis() < 2 * margin;
      early = Duration.ofMillis(isNearTick ? 2 * margin : 0);
    }
    return early;
  }
}
