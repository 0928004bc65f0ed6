package minimal;

import static java.util.concurrent.CompletableFuture.completedFuture;

import java.util.concurrent.CompletableFuture;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.scheduling.annotation.Scheduled;
import serialock.job.RunOnce;
import serialock.lock.HeldLock;
import serialock.lock.Locked;

/** Uses each annotation, on a class path without Lettuce, Reactor, Kotlin or Actuator. */
@EnableAutoConfiguration
@EnableCaching
public class Application {
  /** Calls each annotated method once. */
  public static void main(String[] arguments) {
    try (var context = SpringApplication.run(Application.class, arguments)) {
      Application bean = context.getBean(Application.class);
      bean.runReport(() -> bean.loadFence("latest", HeldLock.current().fence()).join());
    }
  }

  @Scheduled(cron = "@yearly")
  @RunOnce("report")
  @Locked("'report:lock'")
  void runReport(Runnable work) {
    work.run();
  }

  /** Caches {@code fence}. */
  @Locked("#key")
  @Cacheable(cacheNames = "fences", key = "#key")
  public CompletableFuture<Long> loadFence(String key, long fence) {
    return completedFuture(fence);
  }
}
