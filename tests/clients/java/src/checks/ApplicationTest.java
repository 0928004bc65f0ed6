package checks;

import static checks.App.DEFAULT_TIMEOUT;
import static checks.App.getSerialock;
import static checks.App.newKey;
import static checks.App.runInThread;
import static checks.App.waitUntil;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.nio.file.FileSystems;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.function.Consumer;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.mockito.Mockito;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.integration.support.locks.LockRegistry;
import org.springframework.scheduling.annotation.Scheduled;
import reactor.core.publisher.Mono;
import redis.clients.jedis.Jedis;
import serialock.Serialock;
import serialock.error.SerialockException;
import serialock.integration.SerialockLockRegistry;
import serialock.job.JobRun;
import serialock.job.RunOnce;
import serialock.job.TestJobRuns;
import serialock.lock.HeldLock;
import serialock.lock.Lock;
import serialock.lock.Locked;
import serialock.lock.TestLocks;
import serialock.serial.Series;
import serialock.stock.Sale;

/** What an application needs beside the calls: adapters, key prefixes and its own tests. */
@Tag("once")
class ApplicationTest {
  static class Annotated {
    @Locked("'key'")
    public long getFence() {
      return HeldLock.current().fence();
    }

    @Locked("'key'")
    public Mono<Long> getFenceReactively() {
      return Mono.deferContextual(context -> Mono.just(context.get(HeldLock.class).fence()));
    }

    @Scheduled(cron = "@yearly")
    @RunOnce("annotated")
    public void reportTick(Consumer<Instant> listener) {
      listener.accept(JobRun.current().tick());
    }
  }

  @EnableAutoConfiguration
  @Import(Annotated.class)
  static class Real {}

  static class Mocked extends Real {
    @Bean
    Serialock serialock() {
      return Mockito.mock(Serialock.class);
    }
  }

  private final String key = newKey();

  @Test
  void jdkViewIsReentrantAndBelongsToItsThread() throws Exception {
    var lock = getSerialock().lock(key).asJdkLock();
    lock.lock();
    assertThat(getSerialock().lock(key).asJdkLock().tryLock()).isTrue();
    assertThat(runInThread(() -> lock.tryLock(20, MILLISECONDS)).get()).isFalse();
    assertThatThrownBy(runInThread(Executors.callable(lock::unlock))::get)
        .hasCauseInstanceOf(IllegalMonitorStateException.class);
    lock.unlock();
    assertThat(App.isLocked(key)).isTrue();

    Future<Boolean> uninterruptible =
        runInThread(() -> {
          Thread.currentThread().interrupt();
          assertThatThrownBy(lock::lockInterruptibly).isInstanceOf(InterruptedException.class);
          Thread.currentThread().interrupt();
          lock.lock();
          lock.unlock();
          return Thread.interrupted();
        });
    waitUntil(() -> !App.call("LOCK.INFO", key).getFields().get("waiters").equals("0"));
    lock.unlock();
    assertThat(uninterruptible.get()).isTrue();
    assertThat(App.isLocked(key)).isFalse();
  }

  /** The type is generic in Spring Integration 7, and has no parameter in version 6. */
  @Test
  @SuppressWarnings({"rawtypes", "unchecked"})
  void registryLocksItsKeys() throws Throwable {
    LockRegistry registry = new SerialockLockRegistry(getSerialock(), "flows");
    registry.executeLocked(
        key,
        () -> {
          assertThat(App.isLocked("flows:" + key)).isTrue();
        });
    assertThat(App.isLocked("flows:" + key)).isFalse();
  }

  @Test
  void keyPrefixIsOnEveryKeyAndInNoResult() {
    String prefix = key + ":";
    try (var app = App.start(App.Beans.class, "--serialock.key-prefix=" + prefix)) {
      Serialock serialock = app.getBean(Serialock.class);
      assertThat(serialock.series("WT", 3).next()).matches("WT\\d{8}001");
      Series series = serialock.series("{A}", 1).format("{{key}}{key}-{n}");
      series.seed("{key}{A}-4", 0);
      assertThat(series.next()).isEqualTo("{key}{A}-5");
      serialock.ids("ids").next();
      serialock.sale("tea").set(1, Sale.Rules.SAME);
      assertThat(serialock.cart(Map.of("tea", 2)).reserve("ann", "a").refusedBy()).contains("tea");
      serialock.sale("tea").stream("events").reserve("ann", "b", 1);
      app.getBean(CacheTest.Pages.class).write("home", "text");
      JobsTest.Yearly.work = () -> {};
      app.getBean(JobsTest.Yearly.class).once();
      try (HeldLock _ = serialock.lock("door").acquire(DEFAULT_TIMEOUT)) {
        assertThat(App.call("KEYS", prefix + "*").getTexts())
            .map(each -> each.substring(prefix.length()))
            .containsExactlyInAnyOrder(
                "WT", "{A}", "ids", "tea", "events", "serialock:cache:pages::home", "once", "door");
      }
    }
  }

  @Test
  void disabledStarterRunsOnPlainRedis() {
    String port = "--spring.data.redis.port=" + App.getPort("port.without.module");
    try (var app = App.start(Real.class, port, "--serialock.enabled=false")) {
      Annotated bean = app.getBean(Annotated.class);
      assertThat(bean.getFence()).isZero();
      assertThat(bean.getFenceReactively().block()).isZero();
      List<Instant> ticks = new ArrayList<>();
      bean.reportTick(ticks::add);
      TestJobRuns.runWithTick(Instant.EPOCH, () -> bean.reportTick(ticks::add));
      assertThat(ticks).hasSize(2).endsWith(Instant.EPOCH);
      TestLocks.runWithLock(7, () -> assertThat(bean.getFence()).isEqualTo(7));
    }
  }

  @Test
  void mockedBeanWorksWhenTheStarterIsDisabled() {
    try (var app = App.start(Mocked.class, "--serialock.enabled=false")) {
      assertThat(app.getBean(Annotated.class).getFence()).isZero();
    }
    assertThatThrownBy(() -> App.start(Mocked.class))
        .hasStackTraceContaining("serialock.enabled=false");
  }

  @Test
  void helpersNeedNoContext() {
    TestLocks.runWithLock(7, () -> assertThat(new Annotated().getFence()).isEqualTo(7));
    List<Instant> ticks = new ArrayList<>();
    TestJobRuns.runWithTick(Instant.EPOCH, () -> new Annotated().reportTick(ticks::add));
    assertThat(ticks).containsExactly(Instant.EPOCH);
    assertThatThrownBy(JobRun::current).hasMessageContaining("TestJobRuns");
  }

  @Test
  void timeoutNamesTheDoubt() {
    int port = App.getPort("port.stale.replica");
    try (var app = App.start(ConfigurationTest.Empty.class, "--spring.data.redis.port=" + port)) {
      try (Jedis replica = App.connect(port)) {
        replica.replicaofNoOne();
      }
      Lock lock = app.getBean(Serialock.class).lock(key);
      assertThatThrownBy(() -> lock.acquire(Duration.ZERO))
          .isInstanceOf(SerialockException.LockTimeout.class)
          .hasMessageContainingAll("in doubt (stale)", "SERIALOCK.DOCTOR");
    }
  }

  @Test
  void jarDescribesItsProperties() throws Exception {
    var jar = Path.of(Serialock.class.getProtectionDomain().getCodeSource().getLocation().toURI());
    try (var files = FileSystems.newFileSystem(jar)) {
      assertThat(Files.readString(files.getPath("META-INF/spring-configuration-metadata.json")))
          .contains("serialock.enabled", "serialock.key-prefix", "serialock.cache.enabled")
          .contains("How long a null is kept");
    }
  }
}
