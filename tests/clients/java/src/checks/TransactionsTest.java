package checks;

import static checks.App.DEFAULT_TIMEOUT;
import static checks.App.newKey;
import static checks.App.runConcurrently;
import static checks.App.runInThread;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.Executors;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.springframework.context.ConfigurableApplicationContext;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import serialock.Serialock;
import serialock.error.SerialockException;
import serialock.lock.Lock;

@Tag("once")
class TransactionsTest {
  private static ConfigurableApplicationContext app;

  private final Database.Counters counters = app.getBean(Database.Counters.class);
  private final Database.Callers callers = app.getBean(Database.Callers.class);
  private final Serialock serialock = app.getBean(Serialock.class);
  private final String id = newKey();

  @BeforeAll
  static void startApplication() {
    app = App.start(Database.class);
  }

  @AfterAll
  static void closeApplication() {
    app.close();
  }

  @BeforeEach
  void createCounter() {
    counters.write(id, 0);
  }

  @Test
  void jdbcCallerLosesNoUpdate() throws Exception {
    assertCountsTo40(() -> callers.runWithJdbc(() -> counters.incrementWithJdbc(id)));
  }

  @Test
  void jpaCallerLosesNoUpdate() throws Exception {
    assertCountsTo40(() -> callers.runWithJpa(() -> counters.incrementWithJpa(id)));
  }

  @Test
  void reactiveCallerLosesNoUpdate() throws Exception {
    assertCountsTo40(() -> callers.runWithR2dbc(counters.incrementWithR2dbc(id)).block());
  }

  @Test
  void repeatableReadWorksWithTheLockOutsideTheTransaction() throws Exception {
    assertCountsTo40(() -> counters.incrementInOwnTransaction(id, () -> {}));
  }

  @Test
  void concurrentCallsInOneReactiveTransactionTakeTurns() {
    callers
        .runWithR2dbc(Flux.range(0, 5).flatMap(_ -> counters.incrementWithR2dbc(id)).then())
        .block();
    assertThat(counters.read(id)).isEqualTo(5);
    assertThat(App.isLocked(id)).isFalse();
  }

  @Test
  void lockInCodeLastsUntilCommitOrRollback() {
    Lock lock = serialock.lock(id);
    List<Runnable> uses =
        List.of(
            () -> lock.acquire(DEFAULT_TIMEOUT).close(),
            () -> lock.acquireAsync(DEFAULT_TIMEOUT).join().close(),
            () -> lock.acquireAsync(DEFAULT_TIMEOUT).join().closeAsync().join(),
            () -> {
              lock.asJdkLock().lock();
              lock.asJdkLock().unlock();
            });
    for (Runnable use : uses) {
      Runnable work =
          () -> {
            use.run();
            assertThat(App.isLocked(id)).isTrue();
          };
      callers.runWithJdbc(work);
      assertThat(App.isLocked(id)).isFalse();
      runAndRollBack(work);
      assertThat(App.isLocked(id)).isFalse();
    }
  }

  @Test
  void lockThatIsLostBeforeTheCommitRollsBack() {
    Runnable deleteLock = () -> App.call("DEL", id);
    List<Runnable> transactions =
        List.of(
            () -> counters.incrementInOwnTransaction(id, deleteLock),
            () ->
                callers.runWithJdbc(() -> runAll(() -> counters.incrementWithJdbc(id), deleteLock)),
            () -> callers.runWithJpa(() -> runAll(() -> counters.incrementWithJpa(id), deleteLock)),
            () ->
                callers
                    .runWithR2dbc(
                        counters.incrementWithR2dbc(id).then(Mono.fromRunnable(deleteLock)))
                    .block());
    for (Runnable transaction : transactions) {
      assertThatThrownBy(transaction::run).isInstanceOf(SerialockException.LockLost.class);
      assertThat(counters.read(id)).isZero();
      assertThat(Thread.interrupted()).isFalse();
    }
  }

  @Test
  void transactionMayLockOverlappingSetsOfKeys() {
    String second = newKey();
    String third = newKey();
    callers.runWithJdbc(() -> {
      serialock.lock(id, second).acquire(DEFAULT_TIMEOUT).close();
      serialock.lock(second, third).acquire(DEFAULT_TIMEOUT).close();
      assertThat(List.of(id, second, third)).allMatch(App::isLocked);
    });
    assertThat(List.of(id, second, third)).noneMatch(App::isLocked);
  }

  @Test
  void newTransactionReleasesOnlyItsOwnLocks() {
    String inner = newKey();
    callers.runWithJdbc(() -> {
      serialock.lock(id).acquire(DEFAULT_TIMEOUT).close();
      callers.runInNewTransaction(() -> serialock.lock(id, inner).acquire(DEFAULT_TIMEOUT).close());
      assertThat(App.isLocked(inner)).isFalse();
      assertThat(App.isLocked(id)).isTrue();
    });
    assertThat(App.isLocked(id)).isFalse();
  }

  @Test
  void transactionReadsItsOwnCacheWritesAndOthersDoNot() {
    List<Consumer<Integer>> writers =
        List.of(
            total -> counters.writeAndEvict(id, total),
            total -> counters.writeAndClear(id, total),
            total -> counters.writeAndPut(id, total));
    for (Consumer<Integer> writer : writers) {
      int before = counters.readCached(id);
      callers.runWithJdbc(() -> {
        writer.accept(before + 10);
        assertThat(counters.readCached(id)).isEqualTo(before + 10);
        assertThat(counters.readCachedWithoutSync(id)).isEqualTo(before + 10);
        assertThat(runInThread(() -> counters.readCached(id)))
            .succeedsWithin(DEFAULT_TIMEOUT)
            .isEqualTo(before);
      });
      assertThat(counters.readCached(id)).isEqualTo(before + 10);
    }
  }

  @Test
  void valueThatWasRolledBackIsNotCached() {
    Runnable loadUncommitted =
        () -> {
          counters.write(id, 99);
          assertThat(counters.readCached(id)).isEqualTo(99);
        };
    runAndRollBack(loadUncommitted);
    assertThat(counters.readCached(id)).isZero();

    counters.writeAndEvict(id, 1);
    callers.runWithJdbc(() ->
        assertThatThrownBy(
                () -> callers.runWithSavepoint(() -> runAll(loadUncommitted, this::fail)))
            .hasMessage("rollback"));
    assertThat(counters.readCached(id)).isOne();
  }

  @Test
  void asynchronousLoadCachesNoUncommittedValue() {
    runAndRollBack(() -> {
      counters.write(id, 99);
      assertThat(counters.readCachedAsync(id).join()).isZero();
    });
    assertThat(counters.readCached(id)).isZero();
  }

  @Test
  void valueThatWasLoadedInTransactionIsCachedAtTheCommit() {
    callers.runWithJdbc(() -> counters.readCached(id));
    counters.write(id, 5);
    assertThat(counters.readCached(id)).isZero();
  }

  @Test
  void transactionDoesNotWaitLongForTheLeaseOfAnother() {
    callers.runWithJdbc(() -> {
      counters.readCached(id);
      // The lease of the outer transaction lasts a minute.
      assertThat(
              runInThread(
                  Executors.callable(() -> callers.runWithJdbc(() -> counters.readCached(id)))))
          .succeedsWithin(Duration.ofSeconds(30));
    });
  }

  private void assertCountsTo40(Runnable increment) throws Exception {
    runConcurrently(
        4, Executors.callable(() -> IntStream.range(0, 10).forEach(_ -> increment.run())));
    assertThat(counters.read(id)).isEqualTo(40);
  }

  private void runAndRollBack(Runnable work) {
    assertThatThrownBy(() -> callers.runWithJdbc(() -> runAll(work, this::fail)))
        .hasMessage("rollback");
  }

  private void fail() {
    throw new IllegalStateException("rollback");
  }

  private static void runAll(Runnable... steps) {
    List.of(steps).forEach(Runnable::run);
  }
}
