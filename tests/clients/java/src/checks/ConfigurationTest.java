package checks;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.micrometer.core.instrument.MeterRegistry;
import java.lang.ref.WeakReference;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.cache.Cache;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.data.redis.connection.RedisClusterConfiguration;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.RedisStaticMasterReplicaConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.serializer.RedisSerializer;
import serialock.Serialock;
import serialock.SerialockProperties;
import serialock.error.SerialockException;
import serialock.lock.HeldLock;
import serialock.lock.Lock;
import serialock.transport.Command;
import serialock.transport.Reply;

class ConfigurationTest {
  @EnableAutoConfiguration
  static class Empty {}

  @Test
  void configuredDriverIsUsed() {
    assertThat(App.getBean(RedisConnectionFactory.class).getClass().getSimpleName())
        .startsWithIgnoringCase(App.getProperty(App.DRIVER));
  }

  @Test
  @Tag("connection")
  void connectionsHaveTheFactorysLogin() {
    assertThat(App.callEachPrimary("ACL", "WHOAMI")).extracting(Reply::getText).containsOnly("app");
  }

  /** Elsewhere the factory itself logs in. */
  @Test
  @Tag("cluster")
  void lettuceUserNeedsNoPasswordInCluster() {
    App.callEachPrimary("ACL", "SETUSER", "open", "on", "nopass", "~*", "&*", "+@all");
    String node = App.getProperty("spring.data.redis.cluster.nodes");
    var cluster = new RedisClusterConfiguration(List.of(node));
    cluster.setUsername("open");
    var factory = new LettuceConnectionFactory(cluster);
    factory.start();
    try (var serialock = new Serialock(factory, App.getBean(SerialockProperties.class))) {
      assertThat(serialock.getTransport().getPrimaries())
          .extracting(primary -> primary.apply(new Command("ACL", "WHOAMI")).getText())
          .containsOnly("open");
    } finally {
      factory.destroy();
    }
  }

  @Test
  void theDocumentedRightsAreEnough() throws Exception {
    String line =
        Files.readAllLines(Path.of("docs/spring.md")).stream()
            .filter(each -> each.startsWith("user shop "))
            .findFirst()
            .orElseThrow();
    App.callEachPrimary("ACL", (Object[]) line.replaceFirst("user", "SETUSER").split(" "));
    try (var app = App.start(Empty.class, "--spring.data.redis.username=shop")) {
      Serialock serialock = app.getBean(Serialock.class);
      Lock lock = serialock.lock(App.newKey());
      try (HeldLock held = lock.acquire(App.DEFAULT_TIMEOUT)) {
        // Long enough for the waiter to test its subscription.
        assertThat(App.runInThread(() -> lock.tryAcquire(Duration.ofMillis(2500))).get()).isEmpty();
        assertThat(held.isHeld()).isTrue();
      }
      Cache cache = serialock.cacheManager(RedisSerializer.java()).getCache(App.newKey());
      assertThat(cache.get("a", () -> 1)).isOne();
      cache.put("b", 2);
      cache.evict("a");
      assertThat(cache.get("a")).isNull();
      cache.clear();
      assertThat(cache.get("b")).isNull();
      assertThat(getHealth(app)).startsWith("UP");
    }
  }

  @Test
  @Tag("once")
  void serverWithoutTheModuleFailsAtStartUp() {
    assertThatThrownBy(() -> startOn("port.without.module", "60s"))
        .isInstanceOf(SerialockException.ModuleMissing.class)
        .hasMessageContaining("loadmodule");
  }

  @Test
  @Tag("once")
  void staticListOfNodesIsRefused() {
    var nodes = new RedisStaticMasterReplicaConfiguration("127.0.0.1", App.getPort("port.stopped"));
    var factory = new LettuceConnectionFactory(nodes);
    factory.start();
    try (var serialock = new Serialock(factory, App.getBean(SerialockProperties.class))) {
      assertThatThrownBy(serialock.ids("ids")::next)
          .isInstanceOf(SerialockException.Refused.class)
          .hasMessageContaining("static list");
    } finally {
      factory.destroy();
    }
  }

  @Test
  void healthIsUp() throws Exception {
    assertThat(getHealth(App.context)).startsWith("UP").contains("ledger_status", "doubt=none");
  }

  @Test
  @Tag("once")
  void healthIsDownWhenTheLedgerFails() throws Exception {
    try (var app = startOn("port.with.full.disk", "60s")) {
      assertThat(getHealth(app)).startsWith("DOWN").contains("ledger_status=failing");
    }
  }

  @Test
  @Tag("once")
  void stoppedServerAllowsStartUpAndHealthIsDown() throws Exception {
    try (var app = startOn("port.stopped", "100ms")) {
      assertThat(getHealth(app)).startsWith("DOWN").contains("DISCONNECTED");
    }
  }

  /** The driver's own timeout is ten minutes here, and its timer must not keep the call. */
  @Test
  void completedCallsAreGarbageCollected() throws Exception {
    byte[] value = new byte[1000];
    WeakReference<byte[]> sent = new WeakReference<>(value);
    App.call("CACHE.SET", App.newKey(), "1s", value);
    value = null;
    App.waitUntil(() -> {
      // Replaces the last call, to which a driver may still point.
      App.callEachPrimary("PING");
      System.gc();
      return sent.get() == null;
    });
  }

  @Test
  void callsAreTimed() {
    var timer =
        App.getBean(MeterRegistry.class)
            .timer("serialock.calls", "command", "ID.NEXT", "outcome", "ok");
    long before = timer.count();
    App.getSerialock().ids(App.newKey()).next();
    assertThat(timer.count()).isEqualTo(before + 1);
  }

  private static ConfigurableApplicationContext startOn(String portProperty, String timeout) {
    return App.startWithDefaults(
        "--spring.data.redis.host=127.0.0.1",
        "--spring.data.redis.port=" + App.getPort(portProperty),
        "--serialock.timeout=" + timeout);
  }

  /** By reflection, as the types are in another package in each version of Boot. */
  private static String getHealth(ConfigurableApplicationContext app) throws Exception {
    Object indicator = app.getBean("serialockHealthIndicator");
    return indicator.getClass().getInterfaces()[0].getMethod("health").invoke(indicator).toString();
  }
}
