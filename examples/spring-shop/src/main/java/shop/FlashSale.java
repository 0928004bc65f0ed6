package shop;

import org.springframework.http.HttpStatus;
import org.springframework.http.ResponseEntity;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PutMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;
import serialock.Serialock;
import serialock.stock.Sale;
import serialock.stock.StockOutcome;

/** A sale of one unit a buyer. */
@RestController
class FlashSale {
  private final JdbcClient db;
  private final Sale sale;

  FlashSale(JdbcClient db, Serialock serialock) {
    this.db = db;
    this.sale = serialock.sale("sale");
  }

  @PutMapping("/sale")
  void setStock(@RequestParam long total) {
    sale.set(total, Sale.Rules.SAME.limit(1));
  }

  /** The client names the order, so that it can repeat the request, at any copy of the shop. */
  @PutMapping("/sale/orders/{order}")
  ResponseEntity<String> buy(@PathVariable String order, @RequestParam String buyer) {
    StockOutcome outcome = sale.reserve(buyer, order, 1);
    if (!outcome.isOk()) {
      return ResponseEntity.status(HttpStatus.CONFLICT).body(outcome.name());
    }
    db.sql("INSERT INTO orders VALUES (?, ?) ON CONFLICT DO NOTHING").params(order, buyer).update();
    return ResponseEntity.ok(order);
  }
}
