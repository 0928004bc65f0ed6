package checks;

import static checks.App.DEFAULT_TIMEOUT;
import static checks.App.getSerialock;
import static checks.App.newKey;
import static checks.App.runConcurrently;
import static checks.App.runInThread;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.util.List;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import net.javacrumbs.shedlock.core.LockProvider;
import net.javacrumbs.shedlock.provider.redis.spring.RedisLockProvider;
import net.javacrumbs.shedlock.spring.annotation.EnableSchedulerLock;
import net.javacrumbs.shedlock.spring.annotation.SchedulerLock;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.redisson.Redisson;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;
import org.springframework.beans.factory.annotation.Qualifier;
import org.springframework.context.annotation.Bean;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.scheduling.annotation.Scheduled;
import serialock.Serialock;
import serialock.SerialockProperties;
import serialock.job.RunOnce;
import serialock.lock.HeldLock;

/** The rolling migrations of docs/migrating.md: each release runs beside the one before it. */
@Tag("once")
class MigrationTest {
  static class Billing {
    public void bill(Runnable work) {
      work.run();
    }
  }

  static class ShedLockBilling extends Billing {
    @Override
    @Scheduled(cron = "@yearly")
    @SchedulerLock(name = "billing", lockAtLeastFor = "5m")
    public void bill(Runnable work) {
      work.run();
    }
  }

  static class BridgeBilling extends Billing {
    @Override
    @Scheduled(cron = "@yearly")
    @SchedulerLock(name = "billing", lockAtLeastFor = "5m")
    @RunOnce("job:billing")
    public void bill(Runnable work) {
      work.run();
    }
  }

  static class RunOnceBilling extends Billing {
    @Override
    @Scheduled(cron = "@yearly")
    @RunOnce("job:billing")
    public void bill(Runnable work) {
      work.run();
    }
  }

  @EnableSchedulerLock(defaultLockAtMostFor = "10m")
  static class ShedLock {
    @Bean
    LockProvider lockProvider() {
      return new RedisLockProvider(App.getBean(RedisConnectionFactory.class));
    }
  }

  /** The beans that the start-up error asks for. */
  static class OwnFactory extends ConfigurationTest.Empty {
    @Bean(defaultCandidate = false)
    LettuceConnectionFactory serialockFactory() {
      return new LettuceConnectionFactory(App.HOST, App.getPort());
    }

    @Bean
    Serialock serialock(
        @Qualifier("serialockFactory") LettuceConnectionFactory factory,
        SerialockProperties properties) {
      return new Serialock(factory, properties);
    }
  }

  private final AtomicInteger counter = new AtomicInteger();

  @Test
  void adjacentReleasesExcludeEachOtherWhileLeavingRedisson() throws Exception {
    Config config = new Config();
    config.useSingleServer().setAddress("redis://" + App.HOST + ":" + App.getPort()).setDatabase(3);
    RedissonClient redisson = Redisson.create(config);
    String key = newKey();
    Consumer<Runnable> withRedisson =
        work -> {
          RLock lock = redisson.getLock(key);
          lock.lock();
          try {
            work.run();
          } finally {
            lock.unlock();
          }
        };
    Consumer<Runnable> withSerialock =
        work -> {
          try (HeldLock _ = getSerialock().lock("lock:" + key).acquire(DEFAULT_TIMEOUT)) {
            work.run();
          }
        };
    Consumer<Runnable> withBoth = work -> withRedisson.accept(() -> withSerialock.accept(work));
    try {
      assertNoUpdateIsLost(List.of(withRedisson, withBoth));
      assertNoUpdateIsLost(List.of(withBoth, withSerialock));
    } finally {
      redisson.shutdown(0, 5, TimeUnit.SECONDS);
    }
  }

  @Test
  void adjacentReleasesRunEachTickOnceWhileLeavingShedLock() throws Exception {
    try (var oldNode = App.startNode(ShedLock.class, ShedLockBilling.class);
        var bridgeNode = App.startNode(ShedLock.class, BridgeBilling.class);
        var newNode = App.startNode(RunOnceBilling.class)) {
      Billing bridge = bridgeNode.getBean(Billing.class);
      for (var neighbor : List.of(oldNode, newNode)) {
        Billing other = neighbor.getBean(Billing.class);
        assertTickRunsOnce(bridge, other);
        assertTickRunsOnce(other, bridge);
      }
    }
  }

  @Test
  void redissonStarterFailsWithTheBeansToAdd() {
    String withRedisson = "--test.redisson.exclusions=none";
    assertThatThrownBy(() -> App.start(ConfigurationTest.Empty.class, withRedisson))
        .hasStackTraceContaining("RedissonConnectionFactory")
        .hasStackTraceContaining("LettuceConnectionFactory serialockFactory()");
    try (var app = App.start(OwnFactory.class, withRedisson)) {
      assertThat(app.getBean(RedisConnectionFactory.class).getClass().getName())
          .contains("Redisson");
      assertThat(app.getBean(Serialock.class).ids(newKey()).next()).isPositive();
    }
  }

  private void assertNoUpdateIsLost(List<Consumer<Runnable>> releases) throws Exception {
    counter.set(0);
    Runnable increment =
        () -> {
          int before = counter.get();
          LockSupport.parkNanos(1_000_000);
          counter.set(before + 1);
        };
    var nodeIndex = new AtomicInteger();
    runConcurrently(
        4,
        Executors.callable(() -> {
          Consumer<Runnable> node = releases.get(nodeIndex.getAndIncrement() % 2);
          IntStream.range(0, 10).forEach(_ -> node.accept(increment));
        }));
    assertThat(counter).hasValue(40);
  }

  /** The second node fires during the first one's run, and again after it. */
  private void assertTickRunsOnce(Billing first, Billing second) {
    App.call("JOB.FORGET", "job:billing");
    App.call("DEL", "job-lock:default:billing");
    counter.set(0);
    Runnable fireSecond = () -> second.bill(counter::incrementAndGet);
    first.bill(() -> {
      counter.incrementAndGet();
      assertThat(runInThread(Executors.callable(fireSecond))).succeedsWithin(DEFAULT_TIMEOUT);
    });
    fireSecond.run();
    assertThat(counter).hasValue(1);
  }
}
