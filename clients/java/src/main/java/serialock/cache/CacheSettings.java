package serialock.cache;

import java.time.Duration;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import org.springframework.boot.context.properties.bind.DefaultValue;

/**
 * How entries are kept.
 *
 * @param enabled Whether the starter provides the application's CacheManager.
 * @param ttl How long a value is fresh, unless Spring's cache configuration says.
 * @param ttls The ttl of single caches, by name.
 * @param nullTtl How long a null is kept, if that is less than the ttl.
 * @param stale How long after its ttl a value is still served while one caller loads it again.
 * @param lease How long one caller may load before another takes over.
 */
public record CacheSettings(
    @DefaultValue("false") boolean enabled,
    @DefaultValue("10m") Duration ttl,
    @DefaultValue Map<String, Duration> ttls,
    @DefaultValue("30s") Duration nullTtl,
    @Nullable Duration stale,
    @DefaultValue("10s") Duration lease) {

  /** {@code configured} is from {@code RedisCacheConfiguration}, and is zero if that has none. */
  Duration getTtl(String cache, Duration configured, boolean isNull) {
    Duration valueTtl = ttls.getOrDefault(cache, configured.isPositive() ? configured : ttl);
    return isNull && nullTtl.compareTo(valueTtl) < 0 ? nullTtl : valueTtl;
  }
}
