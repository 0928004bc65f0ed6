package shop;

import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;
import serialock.Serialock;
import serialock.serial.Series;

/** A series that is declared in application.properties. */
@RestController
class Pickups {
  private final JdbcClient db;
  private final Series codes;

  Pickups(JdbcClient db, Serialock serialock) {
    this.db = db;
    this.codes = serialock.series("pickup").seededBy(this::findLatestCodeOfToday, 20);
  }

  @PostMapping("/pickups")
  String createPickup(@RequestParam String parcel) {
    String code = codes.next();
    db.sql("INSERT INTO pickups VALUES (date('now'), ?, ?)").params(code, parcel).update();
    return code;
  }

  private String findLatestCodeOfToday() {
    String query = "SELECT max(code) FROM pickups WHERE day = date('now')";
    return db.sql(query).query(String.class).optional().orElse(null);
  }
}
