package checks;

import static checks.App.DEFAULT_TIMEOUT;
import static checks.App.getSerialock;
import static checks.App.newKey;
import static checks.App.waitUntil;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static reactor.core.publisher.Mono.delay;

import java.io.IOException;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.scheduling.annotation.Async;
import org.springframework.scheduling.annotation.EnableAsync;
import org.springframework.scheduling.annotation.EnableScheduling;
import org.springframework.scheduling.annotation.Scheduled;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;
import serialock.error.SerialockException;
import serialock.job.JobRun;
import serialock.job.RunOnce;
import serialock.lock.HeldLock;
import serialock.lock.Lock;
import serialock.lock.Locked;
import serialock.serial.Ids;
import serialock.serial.Series;
import serialock.stock.Sale;
import serialock.stock.StockOutcome;

class AsyncTest {
  /** Each method returns what {@code work} supplies. */
  static class Service {
    @Locked(value = "#key", waitFor = "60s")
    public <T> CompletionStage<T> lockFuture(String key, Supplier<CompletionStage<T>> work) {
      return work.get();
    }

    @Locked(value = "#key", waitFor = "60s")
    public <T> Mono<T> lockMono(String key, Supplier<Mono<T>> work) {
      return work.get();
    }

    @Locked(value = "#key", waitFor = "60s")
    public <T> Flux<T> lockFlux(String key, Supplier<Flux<T>> work) {
      return work.get();
    }

    @Locked(value = "#key", ttl = "300ms")
    public Mono<Object> lockBriefly(String key, Mono<Object> work) {
      return work;
    }

    @Scheduled(cron = "@yearly")
    @RunOnce("future")
    public CompletableFuture<Object> runFuture(Supplier<CompletableFuture<Object>> work) {
      return work.get();
    }

    @Scheduled(cron = "@yearly")
    @RunOnce(value = "flux", attempts = 2)
    public Flux<Object> runFlux(Supplier<Flux<Object>> work) {
      return work.get();
    }

    @Cacheable(cacheNames = "pages", key = "#key", sync = true)
    public CompletableFuture<Integer> loadFuture(
        String key, Supplier<CompletableFuture<Integer>> work) {
      return work.get();
    }

    @Cacheable(cacheNames = "pages", key = "#key")
    public CompletableFuture<Integer> loadFutureWithoutSync(String key, Integer value) {
      return completedFuture(value);
    }

    @Cacheable(cacheNames = "pages", key = "#key", sync = true)
    public Mono<Integer> loadMono(String key, Mono<Integer> work) {
      return work;
    }

    @Cacheable(cacheNames = "pages", key = "#key")
    public Flux<Integer> loadFlux(String key, Flux<Integer> work) {
      return work;
    }
  }

  static class PlainFuture {
    @Locked("'key'")
    Future<String> run() {
      return completedFuture("");
    }
  }

  @EnableAsync
  static class Pooled {
    @Async
    @Locked("#key")
    public Future<Boolean> isLocked(String key) {
      return completedFuture(App.isLocked(key) && HeldLock.current().isHeld());
    }
  }

  @EnableScheduling
  static class Frequent {
    static final List<Instant> TICKS = new CopyOnWriteArrayList<>();

    @Scheduled(fixedRate = 100)
    @RunOnce
    Mono<Boolean> run() {
      return Mono.deferContextual(
          context -> Mono.just(TICKS.add(context.get(JobRun.class).tick())));
    }
  }

  private static final Duration BRIEFLY = Duration.ofMillis(3);

  private final Service service = App.getBean(Service.class);
  private final SuspendingCaller kotlin =
      new SuspendingCaller(App.getBean(SuspendingService.class));
  private final String key = newKey();
  private final AtomicInteger counter = new AtomicInteger();

  @Test
  void manyWaitersNeedNoThreads() {
    Lock lock = getSerialock().lock(key);
    HeldLock first = lock.acquire(DEFAULT_TIMEOUT);
    List<CompletableFuture<Void>> waiters =
        Stream.generate(() -> lock.acquireAsync(DEFAULT_TIMEOUT))
            .limit(50)
            .map(waiter ->
                waiter.thenCompose(
                    held -> incrementSlowly().toFuture().thenCompose(_ -> held.closeAsync())))
            .toList();
    assertThat(lock.tryAcquireAsync(Duration.ZERO).join()).isEmpty();
    assertThat(waiters).noneMatch(Future::isDone);
    first.close();
    waiters.forEach(CompletableFuture::join);
    assertThat(counter).hasValue(50);
  }

  @Test
  void cancelledWaiterLeavesTheQueue() throws Exception {
    Lock lock = getSerialock().lock(key);
    try (HeldLock _ = lock.acquire(DEFAULT_TIMEOUT)) {
      CompletableFuture<HeldLock> waiter = lock.acquireAsync(DEFAULT_TIMEOUT);
      waitUntil(() -> !App.call("LOCK.INFO", key).getFields().get("waiters").equals("0"));
      waiter.cancel(true);
      assertThat(App.call("LOCK.INFO", key).getFields()).containsEntry("waiters", "0");
    }
    for (int round = 0; round < 50; round++) {
      CompletableFuture<HeldLock> racing =
          lock.ttl(Duration.ofMinutes(5)).acquireAsync(DEFAULT_TIMEOUT);
      LockSupport.parkNanos(round * 10_000L);
      if (!racing.cancel(true)) {
        racing.join().close();
      }
    }
    waitUntil(() -> !App.isLocked(key));
  }

  @Test
  void callbacksMayBlockOnOtherCalls() {
    Series series = getSerialock().series(key, 2).format("{n}").seededBy(() -> "07", 0);
    assertThat(series.nextAsync().thenApply(first -> first + series.next()).join())
        .isEqualTo("0809");
    assertThat(series.nextAsync(2).join()).containsExactly("10", "11");
    Series documents = getSerialock().series(newKey(), 2).format("{n}");
    assertThat(documents.nextForAsync("a").join()).isEqualTo(documents.nextFor("a"));
    Ids ids = getSerialock().ids(newKey());
    assertThat(ids.nextAsync().join()).isLessThan(ids.nextAsync(2).join().getFirst());
    assertThatThrownBy(getSerialock().series(newKey(), 99).nextAsync()::join)
        .hasCauseInstanceOf(SerialockException.Refused.class);
  }

  @Test
  void stockCallsDoNotBlock() {
    Sale sale = getSerialock().sale(key);
    sale.set(3, Sale.Rules.SAME.limit(0).hold(Duration.ofHours(1)));
    assertThat(sale.reserveAsync("ann", "a", 2).join()).isEqualTo(StockOutcome.OK);
    assertThat(getSerialock().cart(Map.of(key, 2)).reserveAsync("bob", "b").join().refusedBy())
        .contains(key);
    assertThat(sale.confirmAsync("a").join()).isEqualTo(StockOutcome.OK);
    assertThat(sale.cancelAsync("a").join()).isEqualTo(StockOutcome.SOLD);
    assertThat(sale.refundAsync("a", 1, "r").join()).isEqualTo(StockOutcome.OK);
    assertThat(sale.countsAsync().join()).contains(new Sale.Counts(3, 2, 0, 1));
  }

  @Test
  @Tag("once")
  void lockLastsUntilAsynchronousWorkEnds() {
    List<Supplier<Mono<?>>> callers =
        List.of(
            () ->
                Mono.fromCompletionStage(
                    service.lockFuture(key, () -> incrementSlowly().toFuture())),
            () -> service.lockMono(key, this::incrementSlowly),
            () -> service.lockFlux(key, () -> incrementSlowly().flux()).last(),
            () -> kotlin.increment(key, counter));
    for (Supplier<Mono<?>> caller : callers) {
      counter.set(0);
      Flux.range(0, 8).flatMap(_ -> caller.get()).blockLast();
      assertThat(counter).hasValue(8);
      assertThat(App.isLocked(key)).isFalse();
    }
    assertThat(kotlin.emitTwice(key, () -> assertThat(App.isLocked(key)).isTrue()).block())
        .containsExactly(0, 1);
  }

  @Test
  @Tag("once")
  void tasksUnderOneOuterLockTakeTurns() {
    Supplier<Flux<Integer>> tasks =
        () -> Flux.range(0, 5).flatMap(_ -> service.lockMono(key, this::incrementSlowly));
    service.lockFlux(key, tasks).blockLast();
    try (HeldLock _ = getSerialock().lock(key).acquire(DEFAULT_TIMEOUT)) {
      Stream.generate(() -> service.lockFuture(key, () -> incrementSlowly().toFuture()))
          .limit(5)
          .toList()
          .forEach(task -> task.toCompletableFuture().join());
    }
    assertThat(counter).hasValue(10);
  }

  @Test
  @Tag("once")
  void errorReleasesTheLock() {
    var failure = new IllegalStateException("failed");
    List<Mono<?>> failing =
        List.of(
            Mono.defer(() ->
                Mono.fromCompletionStage(service.lockFuture(key, () -> failedFuture(failure)))),
            service.lockMono(key, () -> delay(BRIEFLY).then(Mono.error(failure))),
            service
                .lockFlux(
                    key,
                    () -> {
                      throw failure;
                    })
                .then(),
            kotlin.fail(key));
    for (Mono<?> each : failing) {
      assertThatThrownBy(each::block).hasMessageStartingWith("failed");
      assertThat(App.isLocked(key)).isFalse();
    }
    assertThat(service.lockFuture(key, () -> completedFuture(1))).isCompletedWithValue(1);
  }

  @Test
  @Tag("once")
  void cancellationReleasesTheLockOnlyOnceTheWorkHasStopped() throws Exception {
    var wasLockedAtTheEnd = new CompletableFuture<Boolean>();
    Runnable onEnd =
        () -> {
          LockSupport.parkNanos(100_000_000);
          wasLockedAtTheEnd.complete(App.isLocked(key));
        };
    var subscription = kotlin.suspendForever(key, counter::incrementAndGet, onEnd).subscribe();
    waitUntil(() -> counter.get() == 1);
    subscription.dispose();
    assertThat(wasLockedAtTheEnd.get()).isTrue();
    waitUntil(() -> !App.isLocked(key));

    var work = new CompletableFuture<Integer>();
    service.lockFuture(key, () -> work).toCompletableFuture().cancel(true);
    String second = newKey();
    Mono<Integer> blocking = Mono.fromCallable(() -> counter.incrementAndGet() + work.join());
    subscription =
        service
            .lockMono(second, () -> blocking)
            .subscribeOn(Schedulers.boundedElastic())
            .subscribe();
    waitUntil(() -> counter.get() == 2);
    subscription.dispose();
    assertThat(List.of(key, second)).allMatch(App::isLocked);
    work.complete(0);
    waitUntil(() -> !App.isLocked(key) && !App.isLocked(second));
  }

  @Test
  @Tag("once")
  void lossCancelsReactiveWork() {
    Mono<Object> work =
        Mono.fromRunnable(() -> App.call("DEL", key))
            .then(Mono.never())
            .doOnCancel(counter::incrementAndGet);
    assertThatThrownBy(service.lockBriefly(key, work)::block)
        .isInstanceOf(SerialockException.LockLost.class);
    assertThat(counter).hasValue(1);
  }

  @Test
  @Tag("once")
  void jobLastsUntilAsynchronousWorkEnds() throws Exception {
    var work = new CompletableFuture<Object>();
    final CompletableFuture<Object> run = service.runFuture(() -> work);
    waitUntil(() -> "running".equals(App.getJobField("future", "state")));
    assertThat(service.runFuture(() -> completedFuture("second")).join()).isNull();
    work.complete("first");
    assertThat(run.join()).isEqualTo("first");
    assertThat(App.getJobField("future", "state")).isEqualTo("done");

    List<Object> ticks = new ArrayList<>();
    kotlin.runJob(ticks).repeat(1).blockLast();
    assertThat(ticks).hasSize(1);
    assertThat(App.getJobField("suspending", "state")).isEqualTo("done");
  }

  @Test
  @Tag("once")
  void reactiveJobRetriesErrorsAndReportsCancellation() throws Exception {
    Supplier<Flux<Object>> failing =
        () -> Flux.error(new IllegalStateException("attempt " + counter.incrementAndGet()));
    assertThatThrownBy(service.runFlux(failing)::blockLast).hasMessage("attempt 2");

    App.call("JOB.FORGET", "flux");
    var subscription = service.runFlux(Flux::never).subscribe();
    waitUntil(() -> "running".equals(App.getJobField("flux", "state")));
    subscription.dispose();
    waitUntil(() -> "failed".equals(App.getJobField("flux", "state")));
    assertThat(service.runFlux(() -> Flux.just(1, 2)).collectList().block()).containsExactly(1, 2);
    assertThat(App.getJobField("flux", "state")).isEqualTo("done");
  }

  @Test
  @Tag("once")
  void futureJobReportsItsErrorAndOutlastsCancellation() throws Exception {
    App.call("JOB.FORGET", "future");
    assertThatThrownBy(service.runFuture(() -> failedFuture(new IOException("failed")))::join)
        .hasRootCauseMessage("failed");
    assertThat(App.getJobField("future", "state")).isEqualTo("failed");
    App.call("JOB.FORGET", "future");
    var work = new CompletableFuture<Object>();
    service.runFuture(() -> work).cancel(true);
    waitUntil(() -> "running".equals(App.getJobField("future", "state")));
    work.complete("late");
    waitUntil(() -> "done".equals(App.getJobField("future", "state")));
    App.call("JOB.FORGET", "future");
  }

  @Test
  @Tag("once")
  void suspendingJobReportsErrorsAndCancellation() throws Exception {
    assertThatThrownBy(kotlin.runEndlessJob(() -> Integer.parseInt("one"))::block)
        .isInstanceOf(NumberFormatException.class);
    assertThat(App.getJobField("endless", "state")).isEqualTo("failed");
    App.call("JOB.FORGET", "endless");
    var subscription = kotlin.runEndlessJob(counter::incrementAndGet).subscribe();
    waitUntil(() -> counter.get() == 1);
    assertThat(App.getJobField("endless", "state")).isEqualTo("running");
    subscription.dispose();
    waitUntil(() -> "failed".equals(App.getJobField("endless", "state")));
  }

  @Test
  @Tag("once")
  void loadContinuesForOthersAfterItsCallerCancels() throws Exception {
    var value = new CompletableFuture<Integer>();
    Mono<Integer> load = Mono.fromFuture(value).doOnSubscribe(_ -> counter.incrementAndGet());
    var subscription = service.loadMono(key, load).subscribe();
    waitUntil(() -> counter.get() == 1);
    CompletableFuture<Integer> waiter = service.loadMono(key, Mono.just(2)).toFuture();
    subscription.dispose();
    value.complete(1);
    // The lease lasts a minute.
    assertThat(waiter).succeedsWithin(Duration.ofSeconds(30)).isEqualTo(1);
  }

  @Test
  @Tag("once")
  void schedulerRunsReactiveJobOnceForEachTick() throws Exception {
    try (var _ = App.startNode(Frequent.class);
        var _ = App.startNode(Frequent.class)) {
      waitUntil(() -> Frequent.TICKS.size() >= 3);
    }
    assertThat(Frequent.TICKS).doesNotHaveDuplicates();
  }

  @Test
  @Tag("once")
  void oneAsynchronousCallerLoadsForAll() {
    Mono<Integer> load = delay(Duration.ofMillis(50)).map(_ -> counter.incrementAndGet());
    List<Function<String, Mono<Integer>>> readers =
        List.of(
            name -> Mono.fromFuture(service.loadFuture(name, load::toFuture)),
            name -> service.loadMono(name, load),
            name -> kotlin.load(name, counter));
    for (Function<String, Mono<Integer>> reader : readers) {
      counter.set(0);
      String name = newKey();
      assertThat(Flux.range(0, 8).flatMap(_ -> reader.apply(name)).collectList().block())
          .hasSize(8)
          .containsOnly(1);
    }
  }

  @Test
  @Tag("once")
  void asynchronousResultsAreCachedAndFailuresAreNot() throws Exception {
    assertThatThrownBy(
            service.loadMono(key, Mono.error(new IllegalStateException("failed")))::block)
        .hasMessageContaining("failed");
    // The lease lasts a minute, so this shows that the failed load gave it up.
    assertThat(service.loadFuture(key, () -> completedFuture(2)))
        .succeedsWithin(Duration.ofSeconds(30))
        .isEqualTo(2);
    assertThat(service.loadFutureWithoutSync(key, 3).join()).isEqualTo(2);

    String absent = newKey();
    assertThat(service.loadFutureWithoutSync(absent, null).join()).isNull();
    assertThat(service.loadFutureWithoutSync(absent, 4).join()).isNull();

    String list = newKey();
    service.loadFlux(list, Flux.just(1, 2).delayElements(BRIEFLY)).blockLast();
    waitUntil(() -> App.getBean(CacheManager.class).getCache("pages").get(list) != null);
    assertThat(service.loadFlux(list, Flux.just(9)).collectList().block()).containsExactly(1, 2);
  }

  @Test
  @Tag("once")
  void plainFutureNeedsAsync() throws Exception {
    assertThatThrownBy(() -> App.startNode(PlainFuture.class))
        .hasMessageContainingAll("PlainFuture.run", "continues after the method returns");
    try (var node = App.startNode(Pooled.class)) {
      assertThat(node.getBean(Pooled.class).isLocked(key).get()).isTrue();
    }
  }

  /** Loses updates unless it runs alone. */
  private Mono<Integer> incrementSlowly() {
    int before = counter.get();
    return delay(BRIEFLY).thenReturn(before + 1).doOnNext(counter::set);
  }
}
