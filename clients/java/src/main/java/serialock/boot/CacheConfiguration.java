package serialock.boot;

import java.lang.reflect.Method;
import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBooleanProperty;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.context.properties.bind.Bindable;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.cache.CacheManager;
import org.springframework.cache.interceptor.CacheAspectSupport;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheManager.RedisCacheManagerBuilder;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;
import serialock.Serialock;
import serialock.SerialockProperties;
import serialock.cache.SerialockCacheManager;

/** The cache manager, which takes its settings from wherever Boot's own for Redis would. */
@Configuration(proxyBeanMethods = false)
@ConditionalOnBooleanProperty("serialock.cache.enabled")
@ConditionalOnBean(CacheAspectSupport.class)
@ConditionalOnMissingBean(value = CacheManager.class, name = "cacheResolver")
class CacheConfiguration {
  /** The same interface in Boot 3 and Boot 4. */
  private static final List<String> CUSTOMIZER_TYPES =
      List.of(
          "org.springframework.boot.autoconfigure.cache.RedisCacheManagerBuilderCustomizer",
          "org.springframework.boot.cache.autoconfigure.RedisCacheManagerBuilderCustomizer");

  @Bean
  SerialockCacheManager cacheManager(
      Serialock serialock,
      SerialockProperties properties,
      ObjectProvider<RedisCacheConfiguration> declared,
      ApplicationContext context) {
    Binder binder = Binder.get(context.getEnvironment());
    RedisCacheManagerBuilder builder =
        RedisCacheManager.builder()
            .cacheDefaults(
                declared.getIfAvailable(() -> bindConfiguration(binder, context.getClassLoader())));
    binder
        .bind("spring.cache.cache-names", Bindable.setOf(String.class))
        .ifBound(builder::initialCacheNames);
    applyCustomizers(builder, context);
    Map<String, RedisCacheConfiguration> configurations = new LinkedHashMap<>();
    for (String name : builder.getConfiguredCaches()) {
      configurations.put(name, builder.getCacheConfigurationFor(name).orElseThrow());
    }
    return new SerialockCacheManager(
        serialock.getTransport(), properties.cache(), builder.cacheDefaults(), configurations);
  }

  private static RedisCacheConfiguration bindConfiguration(Binder binder, ClassLoader loader) {
    var defaults = RedisCacheConfiguration.defaultCacheConfig(loader);
    var configuration =
        defaults
            .entryTtl(
                binder
                    .bind("spring.cache.redis.time-to-live", Duration.class)
                    .orElse(Duration.ZERO))
            .prefixCacheNameWith(
                binder.bind("spring.cache.redis.key-prefix", String.class).orElse(""));
    if (!binder.bind("spring.cache.redis.cache-null-values", Boolean.class).orElse(true)) {
      configuration = configuration.disableCachingNullValues();
    }
    return binder.bind("spring.cache.redis.use-key-prefix", Boolean.class).orElse(true)
        ? configuration
        : configuration.disableKeyPrefix();
  }

  private static void applyCustomizers(
      RedisCacheManagerBuilder builder, ApplicationContext context) {
    for (String name : CUSTOMIZER_TYPES) {
      if (ClassUtils.isPresent(name, context.getClassLoader())) {
        Class<?> type = ClassUtils.resolveClassName(name, context.getClassLoader());
        Method customize = ClassUtils.getMethod(type, "customize", RedisCacheManagerBuilder.class);
        context
            .getBeanProvider(type)
            .orderedStream()
            .forEach(customizer -> ReflectionUtils.invokeMethod(customize, customizer, builder));
      }
    }
  }
}
