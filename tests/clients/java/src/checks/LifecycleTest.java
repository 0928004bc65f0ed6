package checks;

import static checks.App.DEFAULT_TIMEOUT;
import static checks.App.newKey;
import static checks.App.runInThread;
import static checks.App.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.event.ContextClosedEvent;
import org.springframework.context.event.EventListener;
import org.springframework.scheduling.annotation.EnableScheduling;
import org.springframework.scheduling.annotation.Scheduled;
import serialock.Serialock;
import serialock.job.JobRun;
import serialock.job.RunOnce;
import serialock.lock.HeldLock;
import serialock.lock.Locked;

@Tag("once")
class LifecycleTest {
  /** The first run of the slow job continues for longer than its lease after the shutdown began. */
  @EnableAutoConfiguration
  @EnableScheduling
  static class Jobs {
    private final CompletableFuture<Void> closing = new CompletableFuture<>();
    private final List<String> events = new CopyOnWriteArrayList<>();

    @Scheduled(fixedRate = 1, timeUnit = TimeUnit.DAYS)
    @RunOnce(value = "${test.key}:job", lease = "1500ms", attempts = 2)
    @Locked(value = "'${test.key}:lock'", ttl = "1500ms")
    public void runSlowly() throws InterruptedException {
      events.add("started");
      closing.join();
      Thread.sleep(1600);
      events.add("held: " + (JobRun.current().isHeld() && HeldLock.current().isHeld()));
    }

    @Scheduled(fixedRate = 1, initialDelay = 1, timeUnit = TimeUnit.DAYS)
    @RunOnce("${test.key}:other")
    public void runOther() {
      events.add("other");
    }

    @EventListener(ContextClosedEvent.class)
    public void onClose() {
      closing.complete(null);
    }

    public List<String> getEvents() {
      return events;
    }
  }

  private final String key = newKey();

  @Test
  void jobEndsWhileTheSchedulerAwaitsTermination() throws Exception {
    assertJobEndsAtShutdown("--spring.task.scheduling.shutdown.await-termination=true");
  }

  @Test
  void jobEndsOnVirtualThreads() throws Exception {
    assertJobEndsAtShutdown("--spring.threads.virtual.enabled=true");
  }

  @Test
  void shutdownWaitsForLocksInCodeAndReleasesItsOwn() throws Exception {
    var app = App.start(ConfigurationTest.Empty.class);
    Serialock serialock = app.getBean(Serialock.class);
    final HeldLock lifetime = serialock.lock(key).acquire(DEFAULT_TIMEOUT);
    String busyKey = newKey();
    HeldLock busy = serialock.lock(busyKey).acquireAsync(DEFAULT_TIMEOUT).join();
    Future<Boolean> worker =
        runInThread(() -> {
          try (busy) {
            waitUntil(() -> !App.isLocked(key));
            return busy.isHeld() && App.isLocked(busyKey);
          }
        });
    app.close();
    assertThat(App.isLocked(busyKey)).isFalse();
    assertThat(worker.get()).isTrue();
    assertThat(lifetime.isHeld()).isFalse();
    lifetime.close();
  }

  @Test
  void workThatOutlastsTheTimeoutIsToldAndKeepsOthersOut() {
    var lost = new CompletableFuture<Void>();
    try (var app =
        App.start(
            ConfigurationTest.Empty.class, "--spring.lifecycle.timeout-per-shutdown-phase=100ms")) {
      app.getBean(Serialock.class)
          .lock(key)
          .acquireAsync(DEFAULT_TIMEOUT)
          .join()
          .onLost(() -> lost.complete(null));
    }
    assertThat(lost).succeedsWithin(DEFAULT_TIMEOUT);
    assertThat(App.isLocked(key)).isTrue();
  }

  @Test
  void stoppedContextClaimsAgainAfterItsRestart() {
    App.call("JOB.FORGET", "once");
    var runCount = new AtomicInteger();
    JobsTest.Yearly.work = runCount::incrementAndGet;
    try (var node = App.startNode(JobsTest.Yearly.class)) {
      node.stop();
      node.getBean(JobsTest.Yearly.class).once();
      assertThat(runCount).hasValue(0);
      node.start();
      node.getBean(JobsTest.Yearly.class).once();
      assertThat(runCount).hasValue(1);
    }
  }

  private void assertJobEndsAtShutdown(String setting) throws Exception {
    var app = App.start(Jobs.class, setting, "--test.key=" + key);
    Jobs jobs = app.getBean(Jobs.class);
    waitUntil(() -> !jobs.getEvents().isEmpty());
    Future<?> shutdown = runInThread(Executors.callable(app::close));
    waitUntil(() -> jobs.getEvents().size() > 1);
    jobs.runOther();
    shutdown.get();
    assertThat(jobs.getEvents()).containsExactly("started", "held: true");
    assertThat(App.getJobField(key + ":job", "state")).isEqualTo("done");
    assertThat(App.getJobField(key + ":other", "state")).isNull();
    assertThat(App.isLocked(key + ":lock")).isFalse();
  }
}
