package shop;

import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;
import serialock.Serialock;
import serialock.serial.Series;

/** A series that is declared in code, and recovers by itself if Redis loses its disk. */
@RestController
class WorkOrders {
  /** The latest day, then its highest number. max(number) would put 999 above 1000. */
  private static final String LATEST =
      "SELECT number FROM work_orders ORDER BY substr(number, 1, 10) DESC,"
          + " CAST(substr(number, 11) AS DECIMAL(19)) DESC LIMIT 1";

  private final JdbcClient db;
  private final Series numbers;

  WorkOrders(JdbcClient db, Serialock serialock) {
    this.db = db;
    this.numbers =
        serialock
            .series("WT", 7)
            .seededBy(() -> db.sql(LATEST).query(String.class).optional().orElse(null), 100);
  }

  @PostMapping("/work-orders")
  String createWorkOrder(@RequestParam String title) {
    String number = numbers.next();
    db.sql("INSERT INTO work_orders VALUES (?, ?)").params(number, title).update();
    return number;
  }
}
