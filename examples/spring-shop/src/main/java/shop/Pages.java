package shop;

import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PutMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;

/** A page that is loaded once for all readers of all copies. */
@RestController
class Pages {
  private final JdbcClient db;

  Pages(JdbcClient db) {
    this.db = db;
  }

  @GetMapping(path = "/pages/{name}", produces = "text/plain")
  @Cacheable(cacheNames = "pages", sync = true)
  String read(@PathVariable String name) {
    String query = "SELECT body FROM pages WHERE name = ?";
    return db.sql(query).param(name).query(String.class).optional().orElse("No such page");
  }

  @PutMapping("/pages/{name}")
  @CacheEvict(cacheNames = "pages", key = "#name")
  void write(@PathVariable String name, @RequestParam String body) {
    db.sql("REPLACE INTO pages VALUES (?, ?)").params(name, body).update();
  }
}
