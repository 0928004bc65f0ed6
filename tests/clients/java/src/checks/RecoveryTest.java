package checks;

import static checks.App.newKey;
import static checks.App.runConcurrently;
import static checks.App.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.springframework.data.redis.serializer.RedisSerializer;
import redis.clients.jedis.Jedis;
import serialock.Serialock;
import serialock.error.SerialockException;
import serialock.serial.Series;
import serialock.stock.Cart;
import serialock.stock.Sale;
import serialock.stock.SaleSnapshot;
import serialock.stock.StockOutcome;

@Tag("once")
class RecoveryTest {
  private static final Sale.Rules RULES = Sale.Rules.SAME.limit(0).hold(Duration.ofHours(1));

  @Test
  void emptyReplacementServerRepeatsNothingAndRecoversFromTheDatabase() throws Exception {
    int original = App.getPort("port.original");
    try (var address = new Forwarder(original);
        var app =
            App.start(
                ConfigurationTest.Empty.class, "--spring.data.redis.port=" + address.getPort());
        Jedis admin = App.connect(original)) {
      Serialock serialock = app.getBean(Serialock.class);
      Series series = serialock.series("invoices", 3).format("{n}");
      assertThat(series.next()).isEqualTo("001");
      // The starter sends a refresh only after it has stored the reply to the one before.
      waitUntil(() ->
          !series.next().isEmpty()
              && admin.info("commandstats").matches("(?s).*serialock.verify:calls=(?![01],).*"));
      String latest = series.next();

      int replacement = App.getPort("port.replacement");
      try (Jedis server = App.connect(replacement)) {
        // The connection opens while the server refuses all writes, and so also the checkpoint.
        server.configSet("min-replicas-to-write", "1");
        address.switchTo(replacement);
        assertThat(serialock.cacheManager(RedisSerializer.java()).getCache("pages").get("home"))
            .isNull();
        server.configSet("min-replicas-to-write", "0");
      }
      assertThatThrownBy(series::next).isInstanceOf(SerialockException.NoSeed.class);
      assertThat(series.seededBy(() -> latest, 0).next()).isGreaterThan(latest);
      assertSaleRecovers(serialock);
      assertCartRecovers(serialock);
      assertSetKeepsTheMargin(serialock);
    }
  }

  private static void assertSaleRecovers(Serialock serialock) throws Exception {
    assertThatThrownBy(() -> serialock.sale("tea").reserve("eve", "new", 1))
        .isInstanceOf(SerialockException.Unsure.class);
    List<SaleSnapshot.Order> orders =
        IntStream.range(0, 1200)
            .mapToObj(index -> new SaleSnapshot.Order("ann", "order" + index, 2, index > 0))
            .toList();
    var queryCount = new AtomicInteger();
    Supplier<SaleSnapshot> query =
        () -> {
          queryCount.incrementAndGet();
          return new SaleSnapshot(2410, RULES, orders);
        };
    Sale sale = serialock.sale("tea").seededBy(query, 4).stream("events");
    assertThat(runConcurrently(8, () -> sale.reserve("eve", newKey(), 1)))
        .filteredOn(StockOutcome::isOk)
        .hasSize(6);
    assertThat(queryCount).hasValue(1);
    assertThat(sale.counts()).contains(new Sale.Counts(2406, 0, 8, 2398));
  }

  private static void assertSetKeepsTheMargin(Serialock serialock) {
    var order = new SaleSnapshot.Order("ann", "old", 2, true);
    Sale sale =
        serialock.sale("mug").seededBy(() -> new SaleSnapshot(10, RULES, List.of(order)), 3);
    sale.set(20, Sale.Rules.SAME.limit(1));
    assertThat(sale.reserve("eve", "large", 2)).isEqualTo(StockOutcome.LIMIT);
    assertThat(sale.reserve("eve", "small", 1)).isEqualTo(StockOutcome.OK);
    assertThat(sale.counts()).contains(new Sale.Counts(17, 14, 1, 2));
  }

  private static void assertCartRecovers(Serialock serialock) {
    var order = new SaleSnapshot.Order("ann", "old", 1, true);
    Cart cart =
        serialock
            .cart(Map.of("cup", 1, "pot", 1))
            .seededBy(
                name -> new SaleSnapshot(name.equals("pot") ? 2 : 9, RULES, List.of(order)), 0);
    assertThat(cart.reserveAsync("eve", "first").join().isOk()).isTrue();
    assertThat(cart.reserve("eve", "second").refusedBy()).contains("pot");
  }
}
