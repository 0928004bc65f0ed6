package checks;

import static checks.App.getJobField;
import static checks.App.getSerialock;
import static checks.App.startNode;
import static checks.App.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import ch.qos.logback.classic.Logger;
import ch.qos.logback.classic.spi.ILoggingEvent;
import ch.qos.logback.core.AppenderBase;
import java.time.Instant;
import java.time.ZoneId;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.slf4j.LoggerFactory;
import org.springframework.scheduling.annotation.EnableScheduling;
import org.springframework.scheduling.annotation.Scheduled;
import org.springframework.scheduling.config.ScheduledTaskHolder;
import org.springframework.scheduling.config.TaskExecutionOutcome.Status;
import serialock.job.JobRun;
import serialock.job.ManualJob;
import serialock.job.RunOnce;
import serialock.lock.Locked;

class JobsTest {
  /** The main application does not schedule, so these run only when a test calls them. */
  static class Yearly {
    static volatile Runnable work;

    @Scheduled(cron = "#{'@year' + 'ly'}", zone = "${no.such.property:Asia/Shanghai}")
    @RunOnce(value = "once", lease = "6s")
    public void once() {
      work.run();
    }

    @Scheduled(cron = "@yearly")
    @RunOnce(value = "retried", attempts = 2)
    public void retried() {
      work.run();
    }

    @Scheduled(cron = "@yearly", zone = "UTC")
    @RunOnce(value = "late", attempts = 2, late = "1ms")
    public void late() {
      work.run();
    }
  }

  @EnableScheduling
  static class Frequent {
    static final List<Instant> TICKS = new CopyOnWriteArrayList<>();

    @Scheduled(fixedRateString = "0s200ms")
    @RunOnce
    void run() {
      TICKS.add(JobRun.current().tick());
    }
  }

  static class Delayed {
    @Scheduled(fixedDelayString = "${no.such.property:1h}")
    @RunOnce("delayed")
    public void run(Runnable work) {
      work.run();
    }
  }

  @EnableScheduling
  public static class Daily {
    public static final String KEY = App.newKey();

    @Scheduled(fixedDelay = 1, timeUnit = TimeUnit.DAYS)
    @RunOnce("#{T(checks.JobsTest.Daily).KEY}")
    public void run() {}
  }

  static class OneTime {
    @Scheduled(initialDelay = 1000)
    @RunOnce
    void run() {}
  }

  static class Uneven {
    @Scheduled(cron = "0 */90 * * * *")
    @RunOnce
    void run() {}
  }

  static class Hidden {
    @Locked("'key'")
    private void run() {}
  }

  private final Yearly yearly = App.getBean(Yearly.class);

  @BeforeEach
  void forgetRuns() {
    App.call("JOB.FORGET", "once");
    App.call("JOB.FORGET", "retried");
  }

  @Test
  void oneCallerRunsTheTickOfTheScheduleAndRenewsItsLease() throws Exception {
    List<Instant> ticks = new CopyOnWriteArrayList<>();
    CompletableFuture<Void> mayEnd = new CompletableFuture<>();
    Yearly.work =
        () -> {
          ticks.add(JobRun.current().tick());
          mayEnd.join();
        };
    final Future<?> callers =
        App.runInThread(() -> App.runConcurrently(3, Executors.callable(yearly::once)));
    waitUntil(() -> !ticks.isEmpty());
    String until = getJobField("once", "lease_until");
    waitUntil(() -> !getJobField("once", "lease_until").equals(until));
    mayEnd.complete(null);
    callers.get();
    assertThat(ticks).singleElement().asString().endsWith("-12-31T16:00:00Z");
    assertThat(getJobField("once", "state")).isEqualTo("done");
  }

  @Test
  void failureIsReportedAndThrown() {
    Yearly.work = () -> Integer.parseInt("one");
    assertThatThrownBy(yearly::once).isInstanceOf(NumberFormatException.class);
    assertThat(getJobField("once", "state")).isEqualTo("failed");
  }

  @Test
  void lastOfSeveralAttemptsIsThrown() {
    AtomicInteger runs = new AtomicInteger();
    Yearly.work = () -> Integer.parseInt("attempt " + runs.incrementAndGet());
    assertThatThrownBy(yearly::retried).hasMessageContaining("attempt 2");
    assertThat(getJobField("retried", "state")).isEqualTo("failed");
  }

  @Test
  void anotherNodeTakesOverFromOneThatDied() {
    App.call(
        "JOB.CLAIM",
        "retried",
        App.newKey(),
        "CRON",
        "@yearly",
        "TZ",
        ZoneId.systemDefault(),
        "LEASE",
        "400ms");
    AtomicInteger runs = new AtomicInteger();
    Yearly.work = runs::incrementAndGet;
    yearly.retried();
    assertThat(runs).hasValue(1);
    assertThat(getJobField("retried", "attempt")).isEqualTo("2");
    assertThat(getJobField("retried", "state")).isEqualTo("done");
  }

  @Test
  void lateAttemptIsNotAwaited() {
    String token = App.newKey();
    App.call("JOB.CLAIM", "late", token, "CRON", "@yearly", "TZ", "UTC", "EARLY", "0ms");
    App.call("JOB.FAIL", "late", token);
    Yearly.work = () -> {};
    assertThat(App.runInThread(Executors.callable(yearly::late)))
        .succeedsWithin(App.DEFAULT_TIMEOUT);
    assertThat(getJobField("late", "state")).isEqualTo("failed");
  }

  @Test
  void twoSchedulersShareTheTicks() throws Exception {
    Frequent.TICKS.clear();
    try (var first = startNode(Frequent.class);
        var second = startNode(Frequent.class)) {
      waitUntil(() -> Frequent.TICKS.size() >= 4);
      assertThat(first.isActive() && second.isActive()).isTrue();
    }
    assertThat(Frequent.TICKS)
        .doesNotHaveDuplicates()
        .allMatch(tick -> tick.toEpochMilli() % 200 == 0);
  }

  @Test
  @Tag("once")
  void fixedDelayCountsFromTheLastRunOfAnyNode() {
    AtomicInteger runs = new AtomicInteger();
    try (var first = startNode(Delayed.class);
        var second = startNode(Delayed.class)) {
      first.getBean(Delayed.class).run(runs::incrementAndGet);
      second.getBean(Delayed.class).run(runs::incrementAndGet);
    }
    assertThat(runs).hasValue(1);
    assertThat(getJobField("delayed", "state")).isEqualTo("done");
  }

  @Test
  void manualRunUsesNoTickAndOverlapsNoRun() {
    ManualJob job = getSerialock().job("once");
    List<Boolean> nestedResults = new ArrayList<>();
    Yearly.work = () -> nestedResults.add(job.runNow(() -> {}));
    assertThat(job.runNow(yearly::once)).isTrue();
    yearly.once();
    yearly.once();
    assertThat(job.runNow(yearly::once)).isTrue();
    assertThat(nestedResults).containsExactly(false, false, false);
    assertThatThrownBy(() -> job.runNow(() -> Integer.parseInt("one")))
        .isInstanceOf(NumberFormatException.class);
    assertThat(getJobField("once", "state")).isEqualTo("failed");
  }

  @Test
  @Tag("once")
  void refusalIsLoggedForDirectCallsOnly() throws Exception {
    var warningCount = new AtomicInteger();
    var appender =
        new AppenderBase<ILoggingEvent>() {
          @Override
          protected void append(ILoggingEvent event) {
            if (event.getMessage().contains(Daily.KEY + " was called directly")) {
              warningCount.incrementAndGet();
            }
          }
        };
    appender.start();
    ((Logger) LoggerFactory.getLogger("serialock.job")).addAppender(appender);
    assertThat(getSerialock().job(Daily.KEY).runNow(() -> {})).isTrue();
    try (var node = startNode(Daily.class)) {
      var task = node.getBean(ScheduledTaskHolder.class).getScheduledTasks().iterator().next();
      waitUntil(() -> task.getTask().getLastExecutionOutcome().status() == Status.SUCCESS);
      assertThat(warningCount).hasValue(0);
      node.getBean(Daily.class).run();
      assertThat(warningCount).hasValue(1);
    }
  }

  @Test
  void startUpClaimsNoTick() {
    startNode(Yearly.class).close();
    assertThat(App.call("JOB.INFO", "once").isNil()).isTrue();
  }

  @Test
  void annotationsThatCannotWorkFailAtStartUp() {
    assertThatThrownBy(() -> startNode(OneTime.class))
        .hasMessageContainingAll("OneTime.run", "one-time", "no ticks");
    assertThatThrownBy(() -> startNode(Uneven.class)).hasMessageContainingAll("Uneven.run", "*/90");
    assertThatThrownBy(() -> startNode(Hidden.class))
        .hasMessageContainingAll("Hidden.run", "private");
  }
}
