package checks;

import static checks.App.newKey;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.mockito.Mockito;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.CachingConfigurer;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.cache.interceptor.CacheErrorHandler;
import org.springframework.cache.interceptor.LoggingCacheErrorHandler;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.jdbc.datasource.DriverManagerDataSource;
import org.springframework.jdbc.support.JdbcTransactionManager;
import org.springframework.transaction.support.TransactionTemplate;
import org.springframework.util.ClassUtils;
import serialock.cache.SerialockCacheManager;

@Tag("once")
class CacheConfigurationTest {
  @EnableAutoConfiguration
  @EnableCaching
  static class Caching {}

  static class TextValues extends Caching {
    @Bean
    RedisCacheConfiguration cacheConfiguration() {
      return RedisCacheConfiguration.defaultCacheConfig()
          .entryTtl(Duration.ofHours(2))
          .prefixCacheNameWith("text:")
          .serializeValuesWith(SerializationPair.fromSerializer(RedisSerializer.string()));
    }
  }

  @Import(CacheTest.Pages.class)
  static class Tolerant extends Caching implements CachingConfigurer {
    static final List<String> ERRORS = new CopyOnWriteArrayList<>();

    @Override
    public CacheErrorHandler errorHandler() {
      return new LoggingCacheErrorHandler() {
        @Override
        protected void logCacheError(Supplier<String> message, RuntimeException failure) {
          ERRORS.add(message.get().split(" ")[4] + " " + failure.getClass().getSimpleName());
        }
      };
    }
  }

  private final String key = newKey();

  @Test
  void existingCacheIsLeftAloneByDefault() {
    // App.start(Caching.class) would set serialock.cache.enabled.
    var builder = new SpringApplicationBuilder(Caching.class);
    try (var app = App.start(builder.properties(App.deployment.toArray(String[]::new)))) {
      assertThat(app.getBeansOfType(SerialockCacheManager.class)).isEmpty();
      assertThat(app.getBean(CacheManager.class)).isInstanceOf(RedisCacheManager.class);
    }
  }

  @Test
  void bootsPropertiesAreHonoured() {
    try (var app =
        App.start(
            Caching.class,
            "--spring.cache.cache-names=declared",
            "--spring.cache.redis.time-to-live=2h",
            "--spring.cache.redis.key-prefix=shop:",
            "--spring.cache.redis.cache-null-values=false")) {
      assertThat(app.getBean(CacheManager.class).getCacheNames()).containsExactly("declared");
      Cache cache = app.getBean(CacheManager.class).getCache("pages");
      cache.put(key, "value");
      assertHasTtlOfTwoHours("shop:serialock:cache:pages::" + key);
      assertThat(App.getBean(CacheManager.class).getCache("pages").get(key)).isNull();
      assertThatThrownBy(() -> cache.put(key, null)).hasMessageContaining("does not allow null");
    }
  }

  @Test
  void configurationBeanAndCustomizersAreHonoured() throws Exception {
    Class<?> customizerType =
        Stream.of("autoconfigure.cache", "cache.autoconfigure")
            .map(name -> "org.springframework.boot." + name + ".RedisCacheManagerBuilderCustomizer")
            .filter(name -> ClassUtils.isPresent(name, null))
            .map(name -> ClassUtils.resolveClassName(name, null))
            .findFirst()
            .orElseThrow();
    Object customizer =
        Mockito.mock(
            customizerType,
            call -> {
              var builder = call.<RedisCacheManager.RedisCacheManagerBuilder>getArgument(0);
              builder.withCacheConfiguration(
                  "special", builder.cacheDefaults().prefixCacheNameWith("own:"));
              return null;
            });
    try (var app =
        App.start(
            App.createBuilder(TextValues.class)
                .initializers(context ->
                    context.getBeanFactory().registerSingleton("customizer", customizer)))) {
      app.getBean(CacheManager.class).getCache("pages").put(key, "plain text");
      String redisKey = "text:serialock:cache:pages::" + key;
      assertThat(App.call("CACHE.PEEK", redisKey).getText()).isEqualTo("plain text");
      assertHasTtlOfTwoHours(redisKey);
      app.getBean(CacheManager.class).getCache("special").put(key, "text");
      assertHasTtlOfTwoHours("own:serialock:cache:special::" + key);
    }
  }

  /** With the retry timeout of ten minutes, this ends only because the shorter timeout is used. */
  @Test
  void outageReachesTheErrorHandlerWithinTheCommandTimeout() {
    try (var app =
        App.start(Tolerant.class, "--serialock.timeout=10m", "--spring.data.redis.timeout=200ms")) {
      CacheTest.Pages pages = app.getBean(CacheTest.Pages.class);
      var transactions =
          new TransactionTemplate(
              new JdbcTransactionManager(
                  new DriverManagerDataSource(Database.JDBC_URL, "postgres", "")));
      try (var _ = FrozenServer.freeze(App.getPort())) {
        assertThat(pages.read(key, () -> "loaded")).isEqualTo("loaded");
        assertThat(pages.readUnsynced(key, () -> "loaded")).isEqualTo("loaded");
        transactions.executeWithoutResult(_ -> pages.evict(key));
      }
      assertThat(Tolerant.ERRORS)
          .containsExactly(
              "get Unavailable", "get Unavailable", "put Unavailable", "evict Unavailable");
    }
  }

  private static void assertHasTtlOfTwoHours(String redisKey) {
    assertThat(Long.parseLong(App.call("TTL", redisKey).getText())).isBetween(6000L, 7200L);
  }
}
