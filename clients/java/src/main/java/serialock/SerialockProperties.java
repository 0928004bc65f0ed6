package serialock;

import java.time.Duration;
import java.time.Instant;
import java.time.LocalTime;
import java.time.MonthDay;
import java.time.ZoneId;
import java.util.Map;
import java.util.Objects;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.NestedConfigurationProperty;
import org.springframework.boot.context.properties.bind.DefaultValue;
import org.springframework.util.Assert;
import serialock.cache.CacheSettings;
import serialock.serial.Ids;
import serialock.serial.Series;

/**
 * The settings. None is needed.
 *
 * @param enabled Whether the annotations, the start-up check, the health check and the cache use
 *     Redis. Set it to false in tests.
 * @param keyPrefix Text that is put before every Redis key, so that applications can share a
 *     server.
 * @param timeout How long a call is resent while Redis is unavailable.
 * @param series Series of serial numbers, by name.
 * @param ids Sources of IDs, by key.
 * @param cache How cache entries are kept.
 */
@ConfigurationProperties("serialock")
public record SerialockProperties(
    @DefaultValue("true") boolean enabled,
    @DefaultValue("") String keyPrefix,
    @DefaultValue("10s") Duration timeout,
    @DefaultValue Map<String, SeriesSettings> series,
    @DefaultValue Map<String, IdSettings> ids,
    @DefaultValue @NestedConfigurationProperty CacheSettings cache) {

  /**
   * The options of {@link Series}. The key is the series' name by default. With {@code define}, the
   * start-up stores the definition on the server, with the three flags after it. That is not the
   * default, because the server would then refuse {@code seededBy} and {@code nextFor(document,
   * keep)}, which the properties do not show.
   */
  public record SeriesSettings(
      @Nullable String key,
      Integer width,
      @Nullable String format,
      Series.@Nullable Reset reset,
      @Nullable ZoneId zone,
      @Nullable String dayStart,
      @Nullable String yearStart,
      @Nullable Long start,
      Series.@Nullable Overflow overflow,
      @Nullable Duration keep,
      boolean define,
      boolean seeded,
      boolean gapless,
      boolean replace) {

    /** Refuses a series with no width. */
    public SeriesSettings {
      Assert.notNull(width, "A series needs a width");
      Assert.isTrue(
          define || !(seeded || gapless || replace),
          "seeded, gapless and replace need define=true");
    }

    Series.DefineFlag[] getDefineFlags() {
      return Stream.of(
              seeded ? Series.DefineFlag.SEEDED : null,
              gapless ? Series.DefineFlag.GAPLESS : null,
              replace ? Series.DefineFlag.REPLACE : null)
          .filter(Objects::nonNull)
          .toArray(Series.DefineFlag[]::new);
    }

    Series applyTo(Series plain) {
      Series series = format == null ? plain : plain.format(format);
      series = reset == null ? series : series.reset(reset);
      series = zone == null ? series : series.zone(zone);
      series = dayStart == null ? series : series.dayStart(LocalTime.parse(dayStart));
      series = yearStart == null ? series : series.yearStart(MonthDay.parse("--" + yearStart));
      series = start == null ? series : series.start(start);
      series = keep == null ? series : series.keep(keep);
      return overflow == null ? series : series.overflow(overflow);
    }
  }

  /** The options of {@link Ids}. */
  public record IdSettings(Instant epoch) {}
}
