package oracle;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.text.ParseException;
import java.time.Duration;
import java.time.Instant;
import java.time.LocalDateTime;
import java.time.ZoneId;
import java.time.ZoneOffset;
import java.time.ZonedDateTime;
import java.time.zone.ZoneOffsetTransition;
import java.time.zone.ZoneRules;
import java.util.Date;
import java.util.List;
import java.util.TimeZone;
import org.springframework.scheduling.support.CronExpression;

/**
 * Compares the module's ticks with those of Spring and Quartz. It reads lines of {@code
 * keyword|expression|zone|now|tick}, with times in Unix milliseconds, and prints a result for each.
 */
public final class Oracle {
  private static final Instant NEVER = Instant.parse("9999-01-01T00:00:00Z");
  private static final Instant MIN_INSTANT = Instant.parse("1980-01-01T00:00:00Z");
  private static final Duration MAX_OFFSET_CHANGE = Duration.ofHours(1);
  private static final int MIN_FREQUENT_TICKS_PER_DAY = 12;

  /** The first time after {@code after} at which a job fires. */
  private interface Schedule {
    Instant next(Instant after);
  }

  private Oracle() {}

  public static void main(String[] args) {
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    input.lines().map(line -> compareTick(line.split("\\|"))).forEach(System.out::println);
  }

  private static String compareTick(String[] fields) {
    ZoneId zone = ZoneId.of(fields[2]);
    Schedule zoned;
    Schedule localSchedule;
    try {
      zoned = parse(fields[0], fields[1], zone);
      localSchedule = parse(fields[0], fields[1], ZoneOffset.UTC);
    } catch (ParseException | IllegalArgumentException refusal) {
      return fields[4].equals("refused") ? "both refuse" : "only they refuse";
    }
    if (fields[4].equals("refused")) {
      return "only we refuse";
    }
    Instant now = Instant.ofEpochMilli(Long.parseLong(fields[3]));
    Instant tick = fields[4].equals("nil") ? null : Instant.ofEpochMilli(Long.parseLong(fields[4]));
    if (isLatest(zoned, tick, now)) {
      return "same";
    }
    if (isLatest(after -> nextByDocumentedRule(localSchedule, zone.getRules(), after), tick, now)) {
      return "clock change";
    }
    Instant from = tick == null ? MIN_INSTANT : tick.minusSeconds(1);
    Instant first = zoned.next(from);
    return "differs: we name %s at %s, they go on with %s and %s"
        .formatted(tick, now, first.atZone(zone), zoned.next(first).atZone(zone));
  }

  private static boolean isLatest(Schedule schedule, Instant tick, Instant now) {
    if (tick == null) {
      return schedule.next(MIN_INSTANT).isAfter(now);
    }
    return !tick.isAfter(now)
        && schedule.next(tick.minusSeconds(1)).equals(tick)
        && schedule.next(tick).isAfter(now);
  }

  private static Schedule parse(String keyword, String text, ZoneId zone) throws ParseException {
    if (keyword.equals("CRON")) {
      CronExpression spring = CronExpression.parse(text);
      return after -> {
        ZonedDateTime next = spring.next(after.atZone(zone));
        // With L-28 to L-30, Spring can answer with a time in the past.
        return next == null || !next.toInstant().isAfter(after) ? NEVER : next.toInstant();
      };
    }
    var quartz = new org.quartz.CronExpression(text);
    quartz.setTimeZone(TimeZone.getTimeZone(zone));
    return after -> {
      Date next = quartz.getTimeAfter(Date.from(after));
      return next == null ? NEVER : next.toInstant();
    };
  }

  /**
   * Takes the wall-clock times from the library, and converts them to instants by the documented
   * rule.
   */
  private static Instant nextByDocumentedRule(
      Schedule localSchedule, ZoneRules rules, Instant after) {
    Instant earliest = NEVER;
    Instant wall = toWallTime(rules, after).minus(MAX_OFFSET_CHANGE).minusSeconds(1);
    while ((wall = localSchedule.next(wall))
            .isBefore(toWallTime(rules, earliest).plus(MAX_OFFSET_CHANGE))
        && !wall.equals(NEVER)) {
      for (Instant tick : toInstants(localSchedule, rules, wall)) {
        if (tick.isAfter(after) && tick.isBefore(earliest)) {
          earliest = tick;
        }
      }
    }
    return earliest;
  }

  private static List<Instant> toInstants(Schedule localSchedule, ZoneRules rules, Instant wall) {
    LocalDateTime local = LocalDateTime.ofInstant(wall, ZoneOffset.UTC);
    List<Instant> ticks = rules.getValidOffsets(local).stream().map(local::toInstant).toList();
    ZoneOffsetTransition change = rules.getTransition(local);
    if (change == null || isFrequent(localSchedule, local)) {
      return ticks;
    }
    return List.of(change.isGap() ? change.getInstant() : ticks.getFirst());
  }

  private static boolean isFrequent(Schedule localSchedule, LocalDateTime day) {
    Instant midnight = day.toLocalDate().atStartOfDay().toInstant(ZoneOffset.UTC);
    Instant tick = midnight.minusSeconds(1);
    for (int count = 0; count < MIN_FREQUENT_TICKS_PER_DAY && !tick.equals(NEVER); count++) {
      tick = localSchedule.next(tick);
    }
    return tick.isBefore(midnight.plus(Duration.ofDays(1)));
  }

  private static Instant toWallTime(ZoneRules rules, Instant instant) {
    return instant.plusSeconds(rules.getOffset(instant).getTotalSeconds());
  }
}
