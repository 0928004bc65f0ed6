package checks;

import static checks.App.DEFAULT_TIMEOUT;
import static checks.App.getSerialock;
import static checks.App.newKey;
import static checks.App.runInThread;
import static checks.App.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import serialock.error.SerialockException;
import serialock.lock.HeldLock;
import serialock.lock.Lock;
import serialock.lock.Locked;

class LocksTest {
  private final String key = newKey();
  private final Lock lock = getSerialock().lock(key);

  static class Accounts {
    @Locked(value = "#account", waitFor = "${no.such.property:60s}")
    public long withLock(String account, Runnable work) {
      work.run();
      return HeldLock.current().fence();
    }

    @Locked("{#from, #to}")
    public void transfer(String from, String to, Runnable work) {
      work.run();
    }

    @Locked(
        "{'${no.such.region:eu}:' + (#id ?: 'none'), #root.methodName + ':' +"
            + " @environment.getProperty('serialock.timeout')}")
    public void withExpression(String id, Runnable work) {
      work.run();
    }

    @Locked("'account:' + #acount")
    public void misspelled(String account) {}
  }

  @Test
  @Tag("connection")
  void holdersAreExclusiveAndFencesIncrease() throws Exception {
    List<Long> fences = new ArrayList<>();
    AtomicInteger inside = new AtomicInteger();
    Runnable work =
        () -> {
          assertThat(inside.incrementAndGet()).isOne();
          fences.add(HeldLock.current().fence());
          inside.decrementAndGet();
        };
    App.runConcurrently(32, () -> App.getBean(Accounts.class).withLock(key, work));
    assertThat(fences).hasSize(32).isSorted().doesNotHaveDuplicates();
  }

  @Test
  void waitMayBeUnlimited() {
    HeldLock held = lock.acquire(DEFAULT_TIMEOUT);
    var waiter = lock.acquireAsync(ChronoUnit.FOREVER.getDuration());
    held.close();
    assertThat(waiter.thenCompose(HeldLock::closeAsync)).succeedsWithin(DEFAULT_TIMEOUT);
  }

  @Test
  void tokenNamesTheHostAndProcess() {
    HeldLock held = lock.acquire(DEFAULT_TIMEOUT);
    assertThat(App.call("LOCK.INFO", key).getFields().get("token"))
        .matches(".+:" + ProcessHandle.current().pid() + ":[0-9a-f-]{36}");
    held.close();
  }

  @Test
  void holderReentersAndOnlyTheOutermostCloseReleases() throws Exception {
    try (HeldLock outer = lock.acquire(DEFAULT_TIMEOUT)) {
      assertThat(App.getBean(Accounts.class).withLock(key, () -> {})).isEqualTo(outer.fence());
      assertThatThrownBy(runInThread(() -> lock.acquire(Duration.ofMillis(50)))::get)
          .hasCauseInstanceOf(SerialockException.LockTimeout.class);
    }
    assertThat(isFreeForOthers(lock)).isTrue();
  }

  @Test
  void waitersShareTheConnectionsAndKeepTheirOrder() throws Exception {
    HeldLock held = lock.acquire(DEFAULT_TIMEOUT);
    Set<String> before = getConnectionIds();
    List<Future<Long>> waiters = new ArrayList<>();
    for (int count = 1; count <= 12; count++) {
      waiters.add(enqueueWaiter());
    }
    assertThat(before).containsAll(getConnectionIds());
    held.close();
    List<Long> fences = new ArrayList<>();
    for (Future<Long> waiter : waiters) {
      fences.add(waiter.get());
    }
    assertThat(fences).isSorted();
  }

  @Test
  void interruptedWaiterLeavesTheQueue() throws Exception {
    try (HeldLock held = lock.acquire(DEFAULT_TIMEOUT)) {
      AtomicReference<Thread> thread = new AtomicReference<>();
      Future<Boolean> waiter =
          runInThread(() -> {
            thread.set(Thread.currentThread());
            assertThatThrownBy(() -> lock.acquire(DEFAULT_TIMEOUT))
                .isInstanceOf(SerialockException.Interrupted.class);
            return Thread.interrupted();
          });
      waitUntil(() -> getWaiterCount() > 0);
      thread.get().interrupt();
      assertThat(waiter.get()).isTrue();
      assertThat(getWaiterCount()).isZero();
      assertThat(held.isHeld()).isTrue();
    }
  }

  @Test
  @Tag("connection")
  void waiterOutlivesItsConnections() throws Exception {
    HeldLock held = lock.acquire(DEFAULT_TIMEOUT);
    final Future<Long> waiter = enqueueWaiter();
    waitUntil(() -> getWaiterCount() > 0);
    App.callEachPrimary("CLIENT", "KILL", "TYPE", "pubsub");
    held.close();
    assertThat(waiter.get()).isGreaterThan(held.fence());
  }

  @Test
  void lockRenewsItselfAndItsLossInterruptsTheHolder() throws Exception {
    final HeldLock held = lock.ttl(Duration.ofSeconds(6)).acquire(DEFAULT_TIMEOUT);
    App.call("PEXPIRE", key, 600_000);
    waitUntil(() -> (Long) App.call("PTTL", key).items().get(0) <= 6000);
    App.call("DEL", key);
    assertThatThrownBy(() -> Thread.sleep(DEFAULT_TIMEOUT.toMillis()))
        .isInstanceOf(InterruptedException.class);
    assertThat(held.isHeld()).isFalse();
    assertThatThrownBy(held::close).isInstanceOf(SerialockException.LockLost.class);
  }

  @Test
  void eachOpenEntryKeepsItsOwnActionAtTheLoss() throws Exception {
    final HeldLock outer = lock.ttl(Duration.ofSeconds(3)).acquire(DEFAULT_TIMEOUT);
    AtomicInteger closedCallbackCount = new AtomicInteger();
    try (HeldLock closed = lock.acquire(DEFAULT_TIMEOUT)) {
      closed.onLost(closedCallbackCount::incrementAndGet);
    }
    HeldLock inner = lock.acquire(DEFAULT_TIMEOUT);
    CountDownLatch innerCallback = new CountDownLatch(1);
    inner.onLost(innerCallback::countDown);
    App.call("DEL", key);
    assertThatThrownBy(() -> Thread.sleep(DEFAULT_TIMEOUT.toMillis()))
        .isInstanceOf(InterruptedException.class);
    innerCallback.await();
    assertThatThrownBy(inner::close).isInstanceOf(SerialockException.LockLost.class);
    assertThatThrownBy(outer::close).isInstanceOf(SerialockException.LockLost.class);
    assertThat(closedCallbackCount).hasValue(0);
  }

  @Test
  void longestHoldEndsTheLock() throws Exception {
    HeldLock held = lock.longestHold(Duration.ofMillis(500)).acquire(DEFAULT_TIMEOUT);
    CountDownLatch notified = new CountDownLatch(1);
    held.onLost(notified::countDown);
    // On a busy machine the loss can come before the callback is in place.
    Thread.interrupted();
    notified.await();
    runInThread(this::acquireAndRelease).get();
    assertThatThrownBy(held::close).isInstanceOf(SerialockException.LockLost.class);
  }

  @Test
  void readersShareAndCannotUpgrade() throws Exception {
    try (HeldLock reader = lock.shared().acquire(DEFAULT_TIMEOUT)) {
      assertThat(isFreeForOthers(lock.shared())).isTrue();
      assertThat(isFreeForOthers(lock)).isFalse();
      assertThatThrownBy(lock::tryAcquire).hasMessageContaining("would wait for itself");
      assertThat(reader.isHeld()).isTrue();
    }
  }

  @Test
  void semaphoreAdmitsItsPermits() throws Exception {
    Lock two = lock.permits(2);
    List<Optional<HeldLock>> tries = App.runConcurrently(3, two::tryAcquire);
    assertThat(tries).filteredOn(Optional::isPresent).hasSize(2);
    tries.forEach(held -> held.ifPresent(HeldLock::close));
    assertThat(isFreeForOthers(lock)).isTrue();
  }

  @Test
  void expressionLocksSeveralKeys() {
    String from = "{" + key + "}a";
    String to = "{" + key + "}b";
    Runnable bothAreHeld = () -> assertThat(App.call("EXISTS", from, to).getText()).isEqualTo("2");
    App.getBean(Accounts.class).transfer(from, to, bothAreHeld);
    App.getBean(Accounts.class).transfer(from, from, () -> {});
    assertThat(App.call("EXISTS", from, to).getText()).isEqualTo("0");
    assertThatThrownBy(() -> App.getBean(Accounts.class).misspelled("7"))
        .hasMessageContaining("#acount");
  }

  @Test
  @Tag("once")
  void expressionHasPlaceholdersBeansAndRoot() {
    App.getBean(Accounts.class)
        .withExpression(
            null,
            () -> assertThat(List.of("eu:none", "withExpression:60s")).allMatch(App::isLocked));
  }

  private long acquireAndRelease() {
    try (HeldLock held = lock.acquire(DEFAULT_TIMEOUT)) {
      return held.fence();
    }
  }

  /** Calls on one connection keep their order, so this waiter queues before any later one. */
  private Future<Long> enqueueWaiter() {
    return lock.acquireAsync(DEFAULT_TIMEOUT)
        .thenCompose(held -> held.closeAsync().thenApply(_ -> held.fence()));
  }

  private int getWaiterCount() {
    return Integer.parseInt(App.call("LOCK.INFO", key).getFields().get("waiters"));
  }

  private static Set<String> getConnectionIds() {
    return App.callEachPrimary("CLIENT", "LIST").stream()
        .flatMap(list -> list.getText().lines())
        .filter(client -> client.contains("cmd=lock.") || client.contains("cmd=client|list"))
        .map(client -> client.split(" ")[1])
        .collect(Collectors.toSet());
  }

  private static boolean isFreeForOthers(Lock lock) throws Exception {
    Optional<HeldLock> held = runInThread(lock::tryAcquire).get();
    held.ifPresent(HeldLock::close);
    return held.isPresent();
  }
}
