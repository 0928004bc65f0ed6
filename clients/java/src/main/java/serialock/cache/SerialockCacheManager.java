package serialock.cache;

import java.util.Collection;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.beans.factory.BeanFactoryAware;
import org.springframework.cache.Cache;
import org.springframework.cache.interceptor.CacheAspectSupport;
import org.springframework.cache.interceptor.CacheErrorHandler;
import org.springframework.cache.interceptor.SimpleCacheErrorHandler;
import org.springframework.cache.support.AbstractCacheManager;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.util.Assert;
import serialock.transport.Transport;

/** Makes caches as they are asked for. In a transaction, writes follow its commit. */
public final class SerialockCacheManager extends AbstractCacheManager implements BeanFactoryAware {
  private final Transport transport;
  private final CacheSettings settings;
  private final RedisCacheConfiguration defaults;
  private final Map<String, RedisCacheConfiguration> configurations;
  private volatile @Nullable BeanFactory beanFactory;

  /**
   * For the starter's own use: see {@code Serialock.cacheManager}.
   *
   * @param configurations the caches to create at start-up, by name
   */
  public SerialockCacheManager(
      Transport transport,
      CacheSettings settings,
      RedisCacheConfiguration defaults,
      Map<String, RedisCacheConfiguration> configurations) {
    this.transport = transport;
    this.settings = settings;
    this.defaults = defaults;
    this.configurations = configurations;
    Assert.isTrue(
        !defaults.isTimeToIdleEnabled()
            && configurations.values().stream()
                .noneMatch(RedisCacheConfiguration::isTimeToIdleEnabled),
        "serialock's cache does not support time-to-idle");
  }

  @Override
  public void setBeanFactory(BeanFactory beanFactory) {
    this.beanFactory = beanFactory;
  }

  @Override
  protected Collection<Cache> loadCaches() {
    return configurations.keySet().stream().map(this::getMissingCache).toList();
  }

  @Override
  protected Cache getMissingCache(String name) {
    var store =
        new CacheStore(name, transport, settings, configurations.getOrDefault(name, defaults));
    return new LeasedCache(name, store, settings.lease(), this::findErrorHandler);
  }

  /** A deferred write fails outside Spring's interceptor, which would have called its handler. */
  private CacheErrorHandler findErrorHandler() {
    CacheAspectSupport interceptor =
        beanFactory == null
            ? null
            : beanFactory.getBeanProvider(CacheAspectSupport.class).getIfUnique();
    return interceptor == null ? new SimpleCacheErrorHandler() : interceptor.getErrorHandler();
  }
}
