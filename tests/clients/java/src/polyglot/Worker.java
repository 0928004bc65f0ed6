package polyglot;

import static java.nio.file.StandardOpenOption.APPEND;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.UUID;
import java.util.concurrent.ExecutorCompletionService;
import org.springframework.beans.factory.annotation.Qualifier;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.annotation.Bean;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.core.StringRedisTemplate;
import serialock.Serialock;
import serialock.SerialockProperties;
import serialock.error.SerialockException;
import serialock.lock.HeldLock;
import serialock.stock.StockOutcome;

/** The Java process of polyglot.rs, which describes the log. Its argument is the directory. */
public final class Worker {
  private final Serialock serialock;
  private final Path directory;

  /** As in "Beside a hosted Redis": spring.data.redis.* names a server without the module. */
  @EnableAutoConfiguration
  static class Beans {
    @Bean(defaultCandidate = false)
    LettuceConnectionFactory serialockRedis(@Value("${SERIALOCK_URL}") String url) {
      return new LettuceConnectionFactory(LettuceConnectionFactory.createRedisConfiguration(url));
    }

    @Bean
    Serialock serialock(
        @Qualifier("serialockRedis") LettuceConnectionFactory factory,
        SerialockProperties properties) {
      return new Serialock(factory, properties);
    }
  }

  private Worker(Serialock serialock, Path directory) {
    this.serialock = serialock;
    this.directory = directory;
  }

  /** Runs until it is killed or a call fails. */
  public static void main(String[] arguments) throws Exception {
    var context = SpringApplication.run(Beans.class, arguments);
    context.getBean(StringRedisTemplate.class).opsForValue().set("application-data", "1");
    var worker = new Worker(context.getBean(Serialock.class), Path.of(arguments[0]));
    var tasks = new ExecutorCompletionService<Void>(Thread.ofPlatform().daemon()::start);
    tasks.submit(worker::takeLocks);
    tasks.submit(worker::placeOrders);
    try (context) {
      tasks.take().get();
    }
  }

  private Void takeLocks() throws IOException, InterruptedException {
    var door = serialock.lock("door").ttl(Duration.ofSeconds(4));
    Path pauseFile = directory.resolve("pause-java");
    while (true) {
      try (HeldLock lock = door.acquire(Duration.ofMinutes(10))) {
        // Replaces the interrupt.
        lock.onLost(() -> {});
        logEvent("enter", lock.fence());
        Thread.sleep(10);
        if (Files.exists(pauseFile)) {
          logEvent("pause", lock.fence());
        }
        while (Files.exists(pauseFile) && lock.isHeld()) {
          Thread.sleep(10);
        }
        logEvent("exit", lock.fence());
        if (lock.isHeld()) {
          logEvent("held", lock.fence());
        }
      } catch (SerialockException.LockLost e) {
        System.out.println(e.getMessage());
      }
    }
  }

  private Void placeOrders() throws IOException, InterruptedException {
    while (true) {
      logEvent("serial", serialock.series("WT", 7).next());
      String order = UUID.randomUUID().toString();
      if (serialock.sale("sale").reserve(order, order, 1) == StockOutcome.OK) {
        logEvent("bought", order);
      }
      Thread.sleep(20);
    }
  }

  private void logEvent(String event, Object value) throws IOException {
    Files.writeString(directory.resolve("log"), "java " + event + " " + value + "\n", APPEND);
  }
}
