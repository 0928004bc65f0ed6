package serialock;

import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.springframework.context.SmartLifecycle;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.util.Assert;
import serialock.cache.SerialockCacheManager;
import serialock.error.SerialockException;
import serialock.job.JobManager;
import serialock.job.ManualJob;
import serialock.lease.LeaseRenewer;
import serialock.lock.Lock;
import serialock.lock.LockManager;
import serialock.serial.Ids;
import serialock.serial.Series;
import serialock.stock.Cart;
import serialock.stock.Sale;
import serialock.transport.Transport;

/** The entry point: inject this bean. All its objects are safe to share between threads. */
public final class Serialock implements AutoCloseable {
  private final SerialockProperties properties;
  private final int factoryPhase;
  private final Transport transport;
  private final LockManager lockManager;
  private final JobManager jobs;
  private final Map<String, Series> declared = new HashMap<>();

  /** The starter makes this bean, unless the application declares its own. */
  public Serialock(RedisConnectionFactory factory, SerialockProperties properties) {
    this.properties = properties;
    this.factoryPhase = factory instanceof SmartLifecycle lifecycle ? lifecycle.getPhase() : 0;
    this.transport = new Transport(factory, properties.timeout(), properties.keyPrefix());
    properties
        .series()
        .forEach((name, settings) -> {
          String key = Objects.requireNonNullElse(settings.key(), name);
          declared.put(name, settings.applyTo(new Series(transport, key, settings.width())));
        });
    LeaseRenewer renewer = new LeaseRenewer(transport);
    this.lockManager = new LockManager(transport, renewer);
    this.jobs = new JobManager(transport, renewer);
  }

  /** A series whose numbers have {@code width} digits. The key is also the default prefix. */
  public Series series(String key, int width) {
    return new Series(transport, key, width);
  }

  /** The series that the properties {@code serialock.series.<name>.*} declare. */
  public Series series(String name) {
    Series series = declared.get(name);
    Assert.notNull(series, () -> "Declare the series: serialock.series." + name + ".width");
    return series;
  }

  /** A source of IDs, with the epoch {@code serialock.ids.<key>.epoch} if that is set. */
  public Ids ids(String key) {
    SerialockProperties.IdSettings settings = properties.ids().get(key);
    return new Ids(transport, key, settings == null ? null : settings.epoch());
  }

  /** The lock on one key, or on several at once. */
  public Lock lock(String... keys) {
    return lockManager.getLock(List.of(keys));
  }

  /** The lock on all these keys at once. In Cluster they need the same hash tag. */
  public Lock lock(Collection<String> keys) {
    return lockManager.getLock(keys);
  }

  /** The job with the key of {@code @RunOnce}, or with any other key, to run it from code. */
  public ManualJob job(String key) {
    return jobs.getManualJob(key);
  }

  /** A flash sale. */
  public Sale sale(String key) {
    return new Sale(transport, key);
  }

  /** A cart, from each sale's key to its quantity. In Cluster they need the same hash tag. */
  public Cart cart(Map<String, ? extends Number> quantities) {
    return new Cart(transport, quantities);
  }

  /** A cache manager with this serializer. Declare it as a bean. */
  public SerialockCacheManager cacheManager(RedisSerializer<Object> serializer) {
    var configuration =
        RedisCacheConfiguration.defaultCacheConfig()
            .serializeValuesWith(SerializationPair.fromSerializer(serializer));
    return new SerialockCacheManager(transport, properties.cache(), configuration, Map.of());
  }

  /**
   * For the starter's own use: defines each declared series, or compares it with its definition.
   */
  public void defineOrCheckDeclaredSeries() {
    properties
        .series()
        .forEach((name, settings) -> {
          try {
            if (settings.define()) {
              declared.get(name).define(settings.getDefineFlags());
            } else {
              declared.get(name).checkDefinition();
            }
          } catch (SerialockException.Refused e) {
            throw new IllegalStateException(
                "Redis refuses serialock.series." + name + ": " + e.getMessage(), e);
          }
        });
  }

  /** For the starter's own use. */
  public Transport getTransport() {
    return transport;
  }

  /** For the starter's own use. */
  public JobManager getJobManager() {
    return jobs;
  }

  /** For the starter's own use. */
  public LockManager getLockManager() {
    return lockManager;
  }

  /** For the starter's own use: the lifecycle phase of the connection factory. */
  public int getFactoryPhase() {
    return factoryPhase;
  }

  @Override
  public void close() {
    jobs.stop();
    lockManager.abandonLocks();
    transport.close();
  }
}
