package checks;

import static org.assertj.core.api.Assertions.assertThat;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.function.BooleanSupplier;
import java.util.stream.Stream;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Import;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import redis.clients.jedis.DefaultJedisClientConfig;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.Jedis;
import runner.StartupLock;
import serialock.Serialock;
import serialock.boot.SerialockAutoConfiguration;
import serialock.transport.Command;
import serialock.transport.Reply;

/** The application under test, and what the tests share. */
final class App {
  /** Long enough for a loaded machine. */
  static final Duration DEFAULT_TIMEOUT = Duration.ofSeconds(60);

  static final String HOST = "127.0.0.1";

  static final String DRIVER = "spring.data.redis.client-type";

  static List<String> deployment;
  static ConfigurableApplicationContext context;

  @EnableAutoConfiguration
  @EnableCaching
  @Import({
    LocksTest.Accounts.class,
    CacheTest.Pages.class,
    JobsTest.Yearly.class,
    AsyncTest.Service.class,
    SuspendingService.class
  })
  static class Beans {}

  private App() {}

  static ConfigurableApplicationContext start(Class<?> beans, String... arguments) {
    return start(createBuilder(beans), arguments);
  }

  static ConfigurableApplicationContext start(
      SpringApplicationBuilder builder, String... arguments) {
    return StartupLock.runExclusively(() -> builder.run(arguments));
  }

  /** Starts an application that has the suite's driver, but not its servers, login or timeouts. */
  static ConfigurableApplicationContext startWithDefaults(String... arguments) {
    var builder = new SpringApplicationBuilder(ConfigurationTest.Empty.class);
    return start(builder.properties(DRIVER + "=" + getProperty(DRIVER)), arguments);
  }

  static SpringApplicationBuilder createBuilder(Class<?> beans) {
    return new SpringApplicationBuilder(beans)
        .properties(deployment.toArray(String[]::new))
        .properties(
            "spring.data.redis.repositories.enabled=false",
            "spring.data.redis.username=app",
            "spring.data.redis.password=secret",
            "spring.data.redis.timeout=10m",
            "serialock.timeout=60s",
            "serialock.cache.enabled=true",
            "serialock.cache.lease=60s",
            "serialock.series.ticket.key=T",
            "serialock.series.ticket.width=3",
            "serialock.series.ticket.format=票{n}",
            "serialock.series.ticket.start=7");
  }

  /** Another application, with nothing but the starter, on the same connection factory. */
  static AnnotationConfigApplicationContext startNode(Class<?>... beans) {
    var node = new AnnotationConfigApplicationContext();
    node.getBeanFactory()
        .registerResolvableDependency(
            RedisConnectionFactory.class, getBean(RedisConnectionFactory.class));
    node.register(SerialockAutoConfiguration.class);
    node.register(beans);
    node.refresh();
    return node;
  }

  /** The port of the standalone server. */
  static int getPort() {
    return getPort("spring.data.redis.port");
  }

  static int getPort(String property) {
    return Integer.parseInt(getProperty(property));
  }

  static String getProperty(String name) {
    return context.getEnvironment().getRequiredProperty(name);
  }

  static Jedis connect(int port) {
    return new Jedis(
        new HostAndPort(HOST, port),
        DefaultJedisClientConfig.builder()
            .resp3()
            .timeoutMillis((int) DEFAULT_TIMEOUT.toMillis())
            .build());
  }

  static boolean isLocked(String key) {
    return call("EXISTS", key).getText().equals("1");
  }

  static String getJobField(String job, String field) {
    return call("JOB.INFO", job).getFields().get(field);
  }

  static <T> T getBean(Class<T> type) {
    return context.getBean(type);
  }

  static Serialock getSerialock() {
    return getBean(Serialock.class);
  }

  static Reply call(String command, Object... arguments) {
    return getSerialock().getTransport().call(new Command(command, arguments));
  }

  static List<Reply> callEachPrimary(String command, Object... arguments) {
    return getSerialock().getTransport().getPrimaries().stream()
        .map(primary -> primary.apply(new Command(command, arguments)))
        .toList();
  }

  /** A new key, on any node. */
  static String newKey() {
    return "k" + UUID.randomUUID().toString().replace('-', 'x');
  }

  static void waitUntil(BooleanSupplier condition) throws InterruptedException {
    long deadline = System.nanoTime() + DEFAULT_TIMEOUT.toNanos();
    while (!condition.getAsBoolean()) {
      assertThat(deadline - System.nanoTime()).as("time left").isPositive();
      Thread.sleep(10);
    }
  }

  /** Runs the work on a new thread, which {@code cancel(true)} interrupts. */
  static <T> Future<T> runInThread(Callable<T> work) {
    FutureTask<T> task = new FutureTask<>(work);
    new Thread(task).start();
    return task;
  }

  static <T> List<T> runConcurrently(int threads, Callable<T> work) throws Exception {
    List<T> results = new ArrayList<>();
    for (Future<T> task : Stream.generate(() -> runInThread(work)).limit(threads).toList()) {
      results.add(task.get());
    }
    return results;
  }
}
