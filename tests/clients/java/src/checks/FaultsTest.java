package checks;

import static checks.App.DEFAULT_TIMEOUT;
import static checks.App.HOST;
import static checks.App.getSerialock;
import static checks.App.newKey;
import static checks.App.runInThread;
import static checks.App.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;

import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.data.redis.connection.ClusterSlotHashUtil;
import redis.clients.jedis.Jedis;
import redis.clients.jedis.args.ClusterFailoverOption;
import redis.clients.jedis.params.ClientKillParams;
import serialock.Serialock;
import serialock.error.SerialockException;
import serialock.lock.HeldLock;
import serialock.lock.Lock;
import serialock.stock.Sale;
import serialock.transport.Command;
import serialock.transport.Reply;
import serialock.transport.Transport;

/** Frozen servers, and connections that close. */
@Tag("faults")
class FaultsTest {

  /** Well below the minute for which a call is resent, and for which Lettuce waits by default. */
  private static final Duration FAILURE_TIMEOUT = Duration.ofSeconds(40);

  /** Three primaries, and then a replica of each. */
  private final List<Integer> cluster =
      Arrays.stream(App.getProperty("ports.replicated.cluster").split(","))
          .map(Integer::valueOf)
          .toList();

  @Test
  void blockedWriteDoesNotBlockOtherCallers() throws Exception {
    Transport transport = getSerialock().getTransport();
    // More than the sockets' buffers hold.
    Command big =
        new Command("CACHE.SET", newKey(), "1s", new byte[24 << 20]).timeout(Duration.ZERO);
    Command small = new Command("EXISTS", newKey()).timeout(Duration.ZERO);
    try (var _ = FrozenServer.freeze(App.getPort())) {
      Future<Reply> write = transport.send(big);
      assertUnavailable(transport.send(small));
      assertUnavailable(write);
    }
    assertThat(App.call("EXISTS", newKey()).getText()).isEqualTo("0");
  }

  @Test
  void reapIsNotResentWhenItsReplyIsLost() throws Exception {
    Sale sale = getSerialock().sale(newKey());
    sale.set(1, Sale.Rules.SAME);
    try (var _ = FrozenServer.freeze(App.getPort())) {
      assertUnavailable(runInThread(sale::reap));
    }
    assertThat(sale.reap()).isEmpty();
  }

  @Test
  void reapIsNotResentAfterNoreplicas() {
    Sale sale = getSerialock().sale(newKey());
    sale.set(1, Sale.Rules.SAME);
    App.call("CONFIG", "SET", "min-replicas-to-write", 1);
    try {
      assertUnavailable(runInThread(sale::reap));
    } finally {
      App.call("CONFIG", "SET", "min-replicas-to-write", 0);
    }
  }

  @Test
  void releaseIsResentAfterAnOutage() throws Exception {
    String key = newKey();
    HeldLock held = getSerialock().lock(key).ttl(Duration.ofMinutes(10)).acquire(DEFAULT_TIMEOUT);
    App.call("CONFIG", "SET", "min-replicas-to-write", 1);
    try {
      held.close();
      assertThat(App.isLocked(key)).isTrue();
    } finally {
      App.call("CONFIG", "SET", "min-replicas-to-write", 0);
    }
    waitUntil(() -> !App.isLocked(key));
  }

  /** It has its own user, as CLIENT KILL would leave closed connections in a shared Jedis pool. */
  @Test
  void newConnectionsKeepTheLoginAndTheDatabase() throws Exception {
    App.call("ACL", "SETUSER", "killed", "on", ">secret", "~*", "&*", "+@all");
    try (var app = App.start(ConfigurationTest.Empty.class, "--spring.data.redis.username=killed");
        Jedis admin = App.connect(App.getPort())) {
      Transport transport = app.getBean(Serialock.class).getTransport();
      Command clientInfo = new Command("CLIENT", "INFO");
      for (int round = 0; round < 5; round++) {
        Future<List<Reply>> replies =
            runInThread(() -> Stream.generate(() -> transport.call(clientInfo)).limit(50).toList());
        assertThat(admin.clientKill(ClientKillParams.clientKillParams().user("killed")))
            .isPositive();
        assertThat(replies.get())
            .map(Reply::getText)
            .allMatch(info -> info.contains(" db=3 ") && info.contains(" user=killed "));
        // The calls above may all have ended before CLIENT KILL.
        transport.call(clientInfo);
      }
    }
  }

  /** Such a node has no slot for a channel, so the calls cannot use NOTIFY. */
  @Test
  void callsFollowAskToNodeWithoutSlots() throws Exception {
    int port = App.getPort("port.empty.cluster.node");
    // The third primary has the slot of this key.
    String key = "{a}" + newKey();
    int slot = ClusterSlotHashUtil.calculateSlot(key);
    try (var app = startOnCluster();
        Jedis source = App.connect(cluster.get(2));
        Jedis target = App.connect(port)) {
      source.clusterMeet(HOST, port);
      String targetId = target.clusterMyId();
      waitUntil(() ->
          target.clusterInfo().contains("cluster_state:ok")
              && source.clusterNodes().contains(targetId));
      target.clusterSetSlotImporting(slot, source.clusterMyId());
      source.clusterSetSlotMigrating(slot, targetId);
      Lock lock = app.getBean(Serialock.class).lock(key);
      HeldLock first = lock.acquire(DEFAULT_TIMEOUT);
      assertThat(target.clusterCountKeysInSlot(slot)).isOne();
      CompletableFuture<HeldLock> second = lock.acquireAsync(DEFAULT_TIMEOUT);
      first.close();
      second.get().close();
    }
  }

  @Test
  void frozenPrimaryDoesNotHideItsFailover() throws Exception {
    try (var app = startOnCluster();
        Jedis replica = App.connect(cluster.get(3))) {
      try (var _ = FrozenServer.freeze(cluster.getFirst())) {
        replica.clusterFailover(ClusterFailoverOption.TAKEOVER);
        // The first primary has the slot of this key.
        Future<String> count =
            runInThread(() ->
                app.getBean(Serialock.class)
                    .getTransport()
                    .call(new Command("EXISTS", "b"))
                    .getText());
        assertThat(count).succeedsWithin(FAILURE_TIMEOUT).isEqualTo("0");
      }
    }
  }

  @Test
  void noThreadOutlivesAnApplicationOnCluster() throws Exception {
    // A thread inherits the group of its creator, so this one has no thread of another suite.
    var group = new ThreadGroup("application");
    var application =
        new FutureTask<>(() -> {
          try (var app = startOnCluster()) {
            assertThat(app.getBean(Serialock.class).getTransport().getPrimaries()).hasSize(3);
            return countEventLoopThreads(group);
          }
        });
    new Thread(group, application).start();
    assertThat(application.get() > 0).isEqualTo(App.getProperty(App.DRIVER).equals("lettuce"));
    waitUntil(() -> countEventLoopThreads(group) == 0);
  }

  /** With the drivers' default timeouts. */
  private ConfigurableApplicationContext startOnCluster() {
    return App.startWithDefaults(
        "--spring.data.redis.cluster.nodes=%1$s:%2$d,%1$s:%3$d"
            .formatted(HOST, cluster.get(0), cluster.get(1)),
        "--serialock.timeout=60s");
  }

  private static long countEventLoopThreads(ThreadGroup group) {
    return Thread.getAllStackTraces().keySet().stream()
        .filter(thread -> thread.getThreadGroup() == group)
        .filter(thread -> thread.getName().matches("lettuce-.*EventLoop.*"))
        .count();
  }

  private static void assertUnavailable(Future<?> call) {
    assertThat(call)
        .failsWithin(FAILURE_TIMEOUT)
        .withThrowableOfType(ExecutionException.class)
        .withCauseInstanceOf(SerialockException.Unavailable.class);
  }
}
