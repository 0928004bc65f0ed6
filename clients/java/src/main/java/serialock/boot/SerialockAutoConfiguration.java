package serialock.boot;

import java.time.Duration;
import java.util.function.Supplier;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBooleanProperty;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Import;
import org.springframework.core.Ordered;
import org.springframework.core.env.Environment;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.util.Assert;
import org.springframework.util.function.SingletonSupplier;
import serialock.Serialock;
import serialock.SerialockProperties;
import serialock.annotation.AnnotationValues;
import serialock.job.RunOnce;
import serialock.job.RunOnceAdvice;
import serialock.lock.Locked;
import serialock.lock.LockedAdvice;

/** Sets up the {@link Serialock} bean, the annotations and, if it is enabled, the cache manager. */
@AutoConfiguration(
    beforeName = {
      "org.springframework.boot.autoconfigure.cache.CacheAutoConfiguration",
      "org.springframework.boot.cache.autoconfigure.CacheAutoConfiguration"
    })
@EnableConfigurationProperties(SerialockProperties.class)
public class SerialockAutoConfiguration {
  private static final String ENABLED = "serialock.enabled";

  /** Before the processor of {@code @Scheduled}, which must be given the advised bean. */
  private static final int RUN_ONCE_ORDER = Ordered.LOWEST_PRECEDENCE - 1;

  /** Earlier is further in: only the node that has the tick takes the lock. */
  private static final int LOCKED_ORDER = RUN_ONCE_ORDER - 1;

  @Bean
  @ConditionalOnMissingBean
  Serialock serialock(RedisConnectionFactory factory, SerialockProperties properties) {
    return new Serialock(factory, properties);
  }

  @Bean
  static AnnotationProcessor<Locked> serialockLockedProcessor(
      ObjectProvider<Serialock> provider,
      ConfigurableListableBeanFactory beans,
      Environment environment) {
    Supplier<Serialock> serialock = SingletonSupplier.of(provider::getObject);
    return new AnnotationProcessor<>(
        Locked.class,
        LOCKED_ORDER,
        (type, method, locked) ->
            isEnabled(environment)
                ? LockedAdvice.create(
                    type,
                    method,
                    locked,
                    new AnnotationValues(beans),
                    keys -> serialock.get().lock(keys))
                : LockedAdvice.createPassThrough(type, method));
  }

  @Bean
  static AnnotationProcessor<RunOnce> serialockRunOnceProcessor(
      ObjectProvider<Serialock> provider,
      ConfigurableListableBeanFactory beans,
      Environment environment) {
    return new AnnotationProcessor<>(
        RunOnce.class,
        RUN_ONCE_ORDER,
        (type, method, once) ->
            isEnabled(environment)
                ? RunOnceAdvice.create(
                    type,
                    method,
                    once,
                    new AnnotationValues(beans),
                    requireReal(provider.getObject()).getJobManager())
                : RunOnceAdvice.createPassThrough(type, method));
  }

  private static boolean isEnabled(Environment environment) {
    return environment.getProperty(ENABLED, Boolean.class, true);
  }

  private static Serialock requireReal(Serialock serialock) {
    Assert.state(
        serialock.getTransport() != null,
        "The Serialock bean is a mock. Set serialock.enabled=false in this test");
    return serialock;
  }

  /** Everything that contacts the server without a call from the application. */
  @Configuration(proxyBeanMethods = false)
  @ConditionalOnBooleanProperty(name = ENABLED, matchIfMissing = true)
  @Import({ActuatorConfiguration.class, CacheConfiguration.class})
  static class ServerConfiguration {
    private static final Duration DEFAULT_SHUTDOWN_TIMEOUT = Duration.ofSeconds(30);

    @Bean
    SmartInitializingSingleton serialockModuleCheck(Serialock serialock) {
      return () -> new ServerCheck(serialock.getTransport()).checkAtStartup(serialock);
    }

    @Bean
    SerialockLifecycle serialockLifecycle(Serialock serialock, ApplicationContext context) {
      Duration timeout =
          Binder.get(context.getEnvironment())
              .bind("spring.lifecycle.timeout-per-shutdown-phase", Duration.class)
              .orElse(DEFAULT_SHUTDOWN_TIMEOUT);
      return new SerialockLifecycle(requireReal(serialock), context, timeout);
    }

    @Bean
    static TransactionManagerProcessor serialockTransactionManagerProcessor() {
      return new TransactionManagerProcessor();
    }
  }
}
