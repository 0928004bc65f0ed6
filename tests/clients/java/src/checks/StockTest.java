package checks;

import static checks.App.getSerialock;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.math.BigDecimal;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.junit.jupiter.api.Test;
import serialock.stock.Cart;
import serialock.stock.Sale;
import serialock.stock.StockOutcome;

class StockTest {
  private final String tag = "{" + App.newKey() + "}";
  private final Sale sale = getSerialock().sale(tag + "a");

  @Test
  void onlyTheStockIsSold() throws Exception {
    assertThat(sale.counts()).isEmpty();
    sale.set(10, Sale.Rules.SAME);
    List<StockOutcome> outcomes =
        App.runConcurrently(50, () -> sale.reserve(App.newKey(), App.newKey(), 1));
    assertThat(outcomes)
        .containsOnly(StockOutcome.OK, StockOutcome.SOLDOUT)
        .filteredOn(StockOutcome::isOk)
        .hasSize(10);
    assertThat(sale.counts()).contains(new Sale.Counts(10, 0, 0, 10));
  }

  @Test
  void everyRefusalHasItsValue() throws Exception {
    sale.set(
        9,
        Sale.Rules.SAME.limit(6).hold(Duration.ofHours(1)).from(Instant.now().plusSeconds(3600)));
    assertThat(sale.reserve("ann", "o1", 6)).isEqualTo(StockOutcome.EARLY);
    sale.set(9, Sale.Rules.SAME.from(Instant.EPOCH));
    assertThat(sale.stream(tag + "events").reserve("ann", "o1", 6)).isEqualTo(StockOutcome.OK);
    assertThat(App.call("XLEN", tag + "events").getText()).isEqualTo("1");
    assertThat(sale.reserve("ann", "o2", 1)).isEqualTo(StockOutcome.LIMIT);
    assertThat(sale.confirm("o9")).isEqualTo(StockOutcome.UNKNOWN);
    assertThat(sale.confirm("o1")).isEqualTo(StockOutcome.OK);
    assertThat(sale.cancel("o1")).isEqualTo(StockOutcome.SOLD);
    assertThat(sale.refund("o1", 4, "r1")).isEqualTo(StockOutcome.OK);
    assertThat(sale.counts()).contains(new Sale.Counts(9, 7, 0, 2));
    assertThat(sale.refund("o1")).isEqualTo(StockOutcome.OK);
    assertThat(sale.confirm("o1")).isEqualTo(StockOutcome.CANCELLED);

    sale.set(9, Sale.Rules.SAME.hold(Duration.ofMillis(1)));
    sale.reserve("bob", "o3", 1);
    App.waitUntil(() -> sale.reap().equals(List.of("o3")));
    assertThat(sale.confirm("o3")).isEqualTo(StockOutcome.EXPIRED);
    sale.set(9, Sale.Rules.SAME.until(Instant.now().minusSeconds(3600)));
    assertThat(sale.reserve("bob", "o4", 1)).isEqualTo(StockOutcome.CLOSED);
  }

  @Test
  void cartAcceptsSqlDecimalsAndRefusesFractions() {
    sale.set(100, Sale.Rules.SAME.limit(0));
    for (Number quantity : List.<Number>of(new BigDecimal("2.0000"), new BigDecimal("1E+1"), 3.0)) {
      getSerialock().cart(Map.of(tag + "a", quantity)).reserve("ann", App.newKey());
    }
    assertThatThrownBy(() -> getSerialock().cart(Map.of(tag + "a", 2.5)).reserve("ann", "half"))
        .hasMessageContaining("smaller unit");
    assertThat(sale.counts()).contains(new Sale.Counts(100, 85, 0, 15));
  }

  @Test
  void cartNamesTheSaleThatRefused() {
    Sale.Rules rules = Sale.Rules.SAME.limit(0).hold(Duration.ofHours(1));
    sale.set(5, rules);
    getSerialock().sale(tag + "b").set(2, rules);
    Cart cart = getSerialock().cart(Map.of(tag + "a", 1, tag + "b", 2));
    assertThat(cart.reserve("ann", "o1").isOk()).isTrue();
    assertThat(cart.reserve("bob", "o2"))
        .isEqualTo(new Cart.Result(StockOutcome.SOLDOUT, Optional.of(tag + "b")));
    assertThat(cart.extend("o1", Duration.ofDays(2)).isOk()).isTrue();
    assertThat(Long.parseLong(App.call("STOCK.GET", tag + "b", "o1").getFields().get("deadline")))
        .isGreaterThan(Instant.now().plus(Duration.ofDays(1)).toEpochMilli());
    assertThat(sale.extendAsync("o9", Duration.ofHours(1)).join()).isEqualTo(StockOutcome.UNKNOWN);
    assertThat(cart.confirm("o1").isOk()).isTrue();
    assertThat(sale.extend("o1", Duration.ofHours(1))).isEqualTo(StockOutcome.SOLD);
    assertThat(cart.cancel("o1").outcome()).isEqualTo(StockOutcome.SOLD);
    assertThat(cart.refund("o1").isOk()).isTrue();
    assertThat(sale.counts()).contains(new Sale.Counts(5, 5, 0, 0));
  }
}
