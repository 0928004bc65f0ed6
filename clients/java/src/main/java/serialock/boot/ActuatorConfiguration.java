package serialock.boot;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Timer;
import io.micrometer.core.instrument.binder.MeterBinder;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.springframework.boot.actuate.health.Health;
import org.springframework.boot.actuate.health.HealthIndicator;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import serialock.Serialock;
import serialock.transport.Transport;

/** The health check and the timers, each where its library is present. */
@Configuration(proxyBeanMethods = false)
class ActuatorConfiguration {
  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(HealthIndicator.class)
  static class Boot3Health {
    @Bean
    HealthIndicator serialockHealthIndicator(Serialock serialock) {
      return () -> {
        ServerCheck.Report report = new ServerCheck(serialock.getTransport()).getReport();
        return Health.status(report.isUp() ? "UP" : "DOWN").withDetails(report.details()).build();
      };
    }
  }

  /** The same types, in the package to which Boot 4 moved them. */
  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(org.springframework.boot.health.contributor.HealthIndicator.class)
  static class Boot4Health {
    @Bean
    org.springframework.boot.health.contributor.HealthIndicator serialockHealthIndicator(
        Serialock serialock) {
      return () -> {
        ServerCheck.Report report = new ServerCheck(serialock.getTransport()).getReport();
        return org.springframework.boot.health.contributor.Health.status(
                report.isUp() ? "UP" : "DOWN")
            .withDetails(report.details())
            .build();
      };
    }
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(MeterBinder.class)
  static class Timers {
    @Bean
    MeterBinder serialockTimers(Serialock serialock) {
      return registry -> serialock.getTransport().setObserver(createObserver(registry));
    }

    private static Transport.Observer createObserver(MeterRegistry registry) {
      Map<List<String>, Timer> timers = new ConcurrentHashMap<>();
      return (command, outcome, nanos) ->
          timers
              .computeIfAbsent(
                  List.of(command, outcome),
                  key -> registry.timer("serialock.calls", "command", command, "outcome", outcome))
              .record(nanos, NANOSECONDS);
    }
  }
}
